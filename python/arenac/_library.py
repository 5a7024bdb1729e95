"""A compiled model's shared library, and the contexts that run it.

ctypes releases the GIL for the length of each call.
"""

import ctypes
import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

from . import _abi
from ._devices import Device, device_of
from ._errors import DamagedBuildError, InputError, RunError
from ._ports import Port, port_of


def _load(path: Path) -> ctypes.CDLL:
    """The loader knows a library by its path, and would hand back one that has been replaced."""
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, path.name)
        link.symlink_to(path)
        try:
            return ctypes.CDLL(str(link))
        except OSError as error:
            raise DamagedBuildError(str(error).replace(str(link), str(path))) from None


class Library:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self._code = _load(folder / f"lib{name}.so")
        self._functions: dict[str, Any] = {}
        if not self.has("describe_shapes"):
            raise RunError(f"lib{name}.so in {folder} is too old for Python; compile it again")
        self.description = self.described("describe", _abi.Description).contents
        self.shapes = self.described("describe_shapes", _abi.Shapes).contents
        self.inputs, self.outputs = self._ports("input"), self._ports("output")
        self.device: Device = device_of(self._code, folder / f"{name}.pc")

    def files(self) -> list[Path]:
        names = [
            "{}.h",
            "lib{}.a",
            "lib{}.so",
            "{}.pc",
            "{}-shared.pc",
            "{}Config.cmake",
            "{}.weights",
        ]
        paths = (self.folder / name.format(self.name) for name in names)
        return [path for path in paths if path.exists()]

    def has(self, function: str) -> bool:
        return hasattr(self._code, f"{self.name}_{function}")

    def function(self, name: str) -> Any:
        if name not in self._functions:
            self._functions[name] = self._code[f"{self.name}_{name}"]
        return self._functions[name]

    def described(self, name: str, kind: Any) -> Any:
        function = self.function(name)
        function.restype = ctypes.POINTER(kind)
        return function()

    def _ports(self, noun: str) -> list[Port]:
        count = getattr(self.description, f"{noun}_count")
        tensors = getattr(self.description, f"{noun}s")[:count]
        axes = getattr(self.shapes, f"{noun}s")
        return [port_of(tensor, axes[i][: tensor.rank]) for i, tensor in enumerate(tensors)]


_ERRORS = {
    _abi.BAD_INPUT: InputError,
    _abi.BAD_SHAPE: InputError,
    _abi.BAD_WEIGHTS: DamagedBuildError,
}


def _close(close: Any, memory: Any, opener: int, _state: object) -> None:
    if os.getpid() == opener:  # a forked child lacks the threads that it would wait for
        close(memory)


class Context:
    """One arena and one state. `with context:` takes a thread's turn at it."""

    def __init__(self, library: Library, flags: int) -> None:
        self.library, self.flags = library, flags
        description = library.description
        self._memory = (ctypes.c_int64 * -(-description.context_bytes // 8))()
        self._turn, self._opener = threading.Lock(), os.getpid()
        library.function("error").restype = ctypes.c_char_p
        self.state = library.device.allocate(description.state_bytes)
        options = _abi.Options(
            weights_path=os.fsencode(library.folder / f"{library.name}.weights"),
            state=self.state.address,
            state_bytes=description.state_bytes,
            flags=flags,
        )
        self.call("open", ctypes.byref(options))
        self._closer = weakref.finalize(
            self, _close, library.function("close"), self._memory, self._opener, self.state
        )
        self._closer.atexit = False  # a daemon thread may be in a run

    def call(self, function: str, *arguments: Any) -> None:
        if status := self.library.function(function)(self._memory, *arguments):
            message = self.library.function("error")(self._memory).decode(errors="replace")
            raise _ERRORS.get(status, RunError)(message)

    def close(self) -> None:
        with self._turn:
            self._closer()
            self.state = self.library.device.allocate(0)

    def __enter__(self) -> "Context":
        if os.getpid() != self._opener:
            raise RunError("the session was opened before a fork; use its clone() in the child")
        self._turn.acquire()
        if not self._closer.alive:
            self._turn.release()
            raise RunError("the session is closed")
        return self

    def __exit__(self, *_: object) -> None:
        self._turn.release()
