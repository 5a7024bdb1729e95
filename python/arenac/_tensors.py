"""Checks the tensors that a caller gives against the model's ports."""

from typing import Any

import numpy as np

from . import _abi, _dlpack
from ._devices import Array
from ._errors import InputError
from ._ports import Port

_KINDS_TAKEN = {"b": "b", "i": "biu", "u": "biu"}  # and a float takes any number


def _from_numbers(value: Any, dtype: np.dtype[Any]) -> Array:
    """Python's own numbers have no width, so they take the port's if they are of its kind."""
    try:
        found = np.asarray(value)
        if found.size and found.dtype.kind not in _KINDS_TAKEN.get(dtype.kind, "biuf"):
            raise InputError(f"it holds {found.dtype.name}, and the model takes {dtype.name}")
        return np.asarray(value, dtype)
    except (OverflowError, ValueError) as error:
        raise InputError(str(error)) from None


def _viewed(port: Port, value: Any, takes_numbers: bool) -> Array:
    array: Array
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
    elif hasattr(value, "__dlpack__"):
        array = _dlpack.view(value)
    elif takes_numbers:
        array = _from_numbers(value, port.dtype)
    else:
        raise InputError(f"it is a {type(value).__name__}, and neither a NumPy nor a DLPack array")
    if array.dtype != port.dtype:
        raise InputError(f"its type is {array.dtype}, and the model's is {port.dtype}")
    if len(array.shape) > _abi.MAX_RANK:
        raise InputError(f"it has {len(array.shape)} axes, and the model's has {len(port.shape)}")
    return array


def as_input(port: Port, value: Any) -> Array:
    """It is copied only if it has gaps. The library checks its shape."""
    try:
        array = _viewed(port, value, takes_numbers=True)
    except InputError as error:
        raise InputError(f"input '{port.name}': {error}") from error.__cause__
    if isinstance(array, np.ndarray) and not (array.flags.c_contiguous and array.flags.aligned):
        return array.copy()
    return array


def as_output(port: Port, value: Any, shape: tuple[int, ...]) -> Array:
    try:
        if port.data_axes:
            raise InputError("its shape depends on the data, so it cannot be given in `out`")
        array = _viewed(port, value, takes_numbers=False)
        if array.shape != shape:
            raise InputError(f"its shape is {array.shape}, and this run's is {shape}")
        if not (array.flags.carray if isinstance(array, np.ndarray) else array.is_writeable):
            raise InputError("it must be contiguous and writeable")
    except InputError as error:
        raise InputError(f"output '{port.name}': {error}") from error.__cause__
    return array
