"""The memory that a model runs in, and how a caller's tensors get there and back."""

import ctypes
import shlex
import weakref
from ctypes import c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._dlpack import GpuArray
from ._errors import DamagedBuildError, InputError, RunError

Array: TypeAlias = NDArray[Any] | GpuArray


class Memory(NamedTuple):
    address: int
    size: int
    owner: object  # that keeps it


class Device(Protocol):
    def allocate(self, size: int) -> Memory: ...

    def read(self, address: int, into: NDArray[Any]) -> None: ...

    def place(self, array: Array, staging: dict[int, Memory], slot: int) -> Memory:
        """Where a run has the array: its own memory, or else that slot of the staging."""

    def send(self, array: Array, memory: Memory) -> None:
        """Fills the place of an input."""

    def fetch(self, memory: Memory, array: Array, size: int) -> None:
        """Brings so many bytes from the place of an output."""


def _address(array: Array) -> int:
    return array.address if isinstance(array, GpuArray) else array.ctypes.data


class Cpu:
    ALIGNMENT = 64

    def allocate(self, size: int) -> Memory:
        room = np.empty(size + self.ALIGNMENT, np.uint8)  # whose pages are taken as they are used
        address = room.ctypes.data
        return Memory(address + -address % self.ALIGNMENT if size else 0, size, room)

    def read(self, address: int, into: NDArray[Any]) -> None:
        ctypes.memmove(into.ctypes.data, address, into.nbytes)

    def place(self, array: Array, staging: dict[int, Memory], slot: int) -> Memory:
        if isinstance(array, GpuArray):
            raise InputError("a tensor is on the GPU, and the model was compiled for the CPU")
        return Memory(array.ctypes.data, array.nbytes, array)

    def send(self, array: Array, memory: Memory) -> None:
        pass

    def fetch(self, memory: Memory, array: Array, size: int) -> None:
        pass


class _Allocation:
    def __init__(self, runtime: ctypes.CDLL, address: c_void_p) -> None:
        weakref.finalize(self, runtime.cudaFree, address).atexit = False


class Cuda:
    """All on the default stream, as the library's runs are."""

    ALIGNMENT = 256
    _BY_ADDRESS = 4  # cudaMemcpyDefault

    def __init__(self, runtime: ctypes.CDLL) -> None:
        self._runtime = runtime
        runtime.cudaGetErrorString.restype = ctypes.c_char_p
        try:
            self._gpu = self._current_gpu()
        except RunError as error:
            error.add_note(
                "With no GPU, emulate=True runs the model on the CPU, and "
                "`arenac compile --emit lib` builds it for arenac.load on another machine."
            )
            raise

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._runtime, function)(*arguments):
            raise RunError(f"{function}: {self._runtime.cudaGetErrorString(status).decode()}")

    def _current_gpu(self) -> int:
        gpu = ctypes.c_int()
        self._call("cudaGetDevice", ctypes.byref(gpu))
        return gpu.value

    def _copy(self, to: int, source: int, size: int) -> None:
        if size and to != source:
            self._call(
                "cudaMemcpy", c_void_p(to), c_void_p(source), c_size_t(size), self._BY_ADDRESS
            )

    def allocate(self, size: int) -> Memory:
        address = c_void_p()
        if not size:
            return Memory(0, 0, None)
        self._call("cudaMalloc", ctypes.byref(address), c_size_t(size))
        return Memory(address.value or 0, size, _Allocation(self._runtime, address))

    def read(self, address: int, into: NDArray[Any]) -> None:
        self._copy(into.ctypes.data, address, into.nbytes)

    def place(self, array: Array, staging: dict[int, Memory], slot: int) -> Memory:
        """The staging stays from run to run, so that a recorded graph can be replayed."""
        if (current := self._current_gpu()) != self._gpu:
            raise RunError(f"the model is on GPU {self._gpu}, and this thread is on GPU {current}")
        if isinstance(array, GpuArray):
            if array.gpu != self._gpu:
                raise InputError(f"a tensor is on GPU {array.gpu}, and the model on {self._gpu}")
            if array.address % self.ALIGNMENT == 0:
                return Memory(array.address, array.nbytes, array)
        if slot not in staging or staging[slot].size < array.nbytes:
            staging.pop(slot, None)  # first, so that the two never exist together
            staging[slot] = self.allocate(array.nbytes)
        return staging[slot]

    def send(self, array: Array, memory: Memory) -> None:
        self._copy(memory.address, _address(array), array.nbytes)

    def fetch(self, memory: Memory, array: Array, size: int) -> None:
        self._copy(_address(array), memory.address, size)
        if isinstance(array, GpuArray) and array.address != memory.address:
            self._call("cudaStreamSynchronize", None)  # a copy on the device does not wait


def device_of(code: ctypes.CDLL, pkg_config: Path) -> Device:
    """The emulator is its own CUDA runtime. A real one is found where the library was linked."""
    if hasattr(code, "cudaMalloc"):
        return Cuda(code)
    if not pkg_config.is_file():
        raise DamagedBuildError(f"{pkg_config} is missing, which says what the library links")
    links = shlex.split(pkg_config.read_text().partition("\nLibs:")[2])
    if "-lcudart_static" not in links:
        return Cpu()
    folders = [Path(word[2:]) for word in links if word.startswith("-L")]
    for runtime in (path for folder in folders for path in sorted(folder.glob("libcudart.so*"))):
        return Cuda(ctypes.CDLL(str(runtime)))
    raise RunError(f"there is no libcudart.so in {', '.join(map(str, folders))}")
