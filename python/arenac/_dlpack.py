"""Sees another library's tensor where it lies, by the DLPack protocol.

The capsule is never consumed, so it frees the tensor when the view that holds it goes.
"""

import ctypes
import math
from ctypes import POINTER, Structure, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError
from ._ports import ELEMENT_TYPES

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_LEGACY_DEFAULT_STREAM = 1  # on which a library runs
_READ_ONLY, _IS_COPIED = 1, 2
_TYPE_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_DTYPES = {np.dtype(kind).name: np.dtype(kind) for _, kind in ELEMENT_TYPES.values()}


class _Tensor(Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),  # in elements; NULL if it is dense
        ("byte_offset", c_uint64),
    )


class _Versioned(Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, since those of ctypes.pythonapi are shared with every other module.
_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class GpuArray:
    """A dense tensor in a GPU's memory."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    gpu: int
    is_writeable: bool
    owner: object

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class _HostMemory:
    __array_interface__: dict[str, Any]
    owner: object


def _capsule_of(value: Any) -> Any:
    is_on_gpu = value.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
    stream = {"stream": _LEGACY_DEFAULT_STREAM} if is_on_gpu else {}
    try:
        return value.__dlpack__(**stream, max_version=(1, 0))
    except TypeError:  # which is how the protocol says to meet an older producer
        return value.__dlpack__(**stream)


def _open(capsule: Any) -> tuple[_Tensor, bool]:
    """The tensor, and whether writing to it reaches the producer's."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(address), True
    versioned = _Versioned.from_address(address)
    if name != b"dltensor_versioned" or versioned.version[0] != 1:
        raise InputError("it is of a version of DLPack after the first")
    return versioned.tensor, not versioned.flags & (_READ_ONLY | _IS_COPIED)


def _is_dense(shape: tuple[int, ...], strides: list[int]) -> bool:
    dense = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense))


def view(value: Any) -> NDArray[Any] | GpuArray:
    if getattr(value, "is_neg", bool)():  # a sign that PyTorch keeps apart, and does not export
        raise InputError("its negative bit is set; use resolve_neg()")
    try:
        capsule = _capsule_of(value)
    except (BufferError, RuntimeError) as error:
        raise InputError(str(error)) from error
    tensor, is_writeable = _open(capsule)
    name = _TYPE_NAMES.get(tensor.code, f"number {tensor.code} of DLPack").format(tensor.bits)
    dtype = _DTYPES.get(name)
    if dtype is None or tensor.lanes != 1:
        raise InputError(f"no model takes its type, {name}")
    address, shape = tensor.data + tensor.byte_offset, tuple(tensor.shape[: tensor.rank])
    strides = tensor.strides[: tensor.rank] if tensor.strides else []
    if tensor.device_type in (_CUDA, _CUDA_MANAGED):
        if not _is_dense(shape, strides):
            raise InputError("a tensor on the GPU must be contiguous")
        return GpuArray(address, shape, dtype, tensor.device_id, is_writeable, capsule)
    if tensor.device_type not in (_CPU, _CUDA_HOST):
        raise InputError(f"it is on neither the CPU nor CUDA, but on {tensor.device_type}")
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (address, not is_writeable),
        "shape": shape,
        "strides": tuple(stride * dtype.itemsize for stride in strides) or None,
        "typestr": np.dtype(f"u{dtype.itemsize}").str,  # NumPy has no spelling of bfloat16
    }
    array: NDArray[Any] = np.asarray(_HostMemory(interface, capsule))
    return array.view(dtype)
