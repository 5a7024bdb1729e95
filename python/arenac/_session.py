"""A compiled model that is open to run."""

import ctypes
import functools
import math
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from . import _abi
from ._build import Build
from ._devices import Array, Memory
from ._errors import InputError, RunError
from ._library import Context, Library
from ._options import StrPath
from ._plan import Plan, plan_from
from ._ports import Port
from ._tensors import as_input, as_output

Feeds = Mapping[str, Any]


def _refuse_unknown(names: Any, ports: Mapping[str, Any], noun: str) -> None:
    for name in names:
        if name not in ports:
            known = ", ".join(map(repr, ports)) or "none"
            raise InputError(f"the model has no {noun} {name!r}; it has {known}")


def _shape(entry: _abi.Shaped) -> tuple[int, ...]:
    return tuple(entry.shape[: entry.rank])


class Session:
    """One arena and one state for a compiled model, as `arenac.compile` returns it.

    Threads may share it, and then take turns. For runs side by side, give each a `clone`.
    """

    def __init__(self, library: Library, flags: int, build: Build | None) -> None:
        self._library, self._build = library, build
        self._context = Context(library, flags)
        self._staging: dict[int, Memory] = {}
        self._inputs = {port.name: port for port in library.inputs}
        positions = {port.name: i for i, port in enumerate(library.outputs)}
        # An output that is held at its upper bound has another, which says how much is filled.
        self._extents = {
            positions[port.name]: positions.pop(f"{port.name}:extent")
            for port in library.outputs
            if port.data_axes and f"{port.name}:extent" in positions
        }
        self._outputs = positions

    def get_inputs(self) -> list[Port]:
        return list(self._library.inputs)

    def get_outputs(self) -> list[Port]:
        ports = self._library.outputs
        return ports[: len(ports) - len(self._extents)]

    @property
    def dims(self) -> dict[str, tuple[int, int]]:
        """The least and the largest of each size that the inputs may vary."""
        shapes = self._library.shapes
        given = (d for d in shapes.dimensions[: shapes.dimension_count] if not d.depends_on_data)
        return {d.name.decode(errors="replace"): (d.least, d.largest) for d in given}

    @property
    def arena_bytes(self) -> int:
        return int(self._library.description.arena_bytes)

    @property
    def state_bytes(self) -> int:
        return int(self._library.description.state_bytes)

    @functools.cached_property
    def plan(self) -> Plan:
        build = self._compiled_here("a plan")
        return plan_from(build.said(), build.request)

    def _compiled_here(self, what: str) -> Build:
        if self._build is None:
            raise RunError(f"{what} needs the model, which a session from arenac.load lacks")
        return self._build

    # Running

    def run(
        self,
        output_names: Iterable[str] | None,
        feeds: Feeds | None = None,
        run_options: None = None,
        *,
        out: Feeds | None = None,
        input_feed: Feeds | None = None,
    ) -> list[Any]:
        """Returns the named outputs, or all for None, as new NumPy arrays.

        `feeds`, which ONNX Runtime calls `input_feed`, has a NumPy or DLPack array for each input.
        An output that `out` has an array for is made in that, which is then what is returned.
        """
        if run_options is not None:
            raise TypeError("there are no options for one run; `out` is given by its keyword")
        names = [output_names] if isinstance(output_names, str) else list(output_names or ())
        _refuse_unknown([*names, *(out or ())], self._outputs, "output")
        inputs = self._checked(feeds if feeds is not None else input_feed or {})
        with self._context as context:
            results = self._run(context, inputs, out or {})
        if not names:
            return results[: len(results) - len(self._extents)]
        return [results[self._outputs[name]] for name in names]

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """As a module is called: returns the one output, or a tuple of several."""
        if len(inputs) > len(self._inputs):
            raise InputError(f"the model takes {len(self._inputs)} inputs, not {len(inputs)}")
        outputs = self.run(None, dict(**dict(zip(self._inputs, inputs)), **named))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _checked(self, feeds: Feeds) -> list[Array]:
        if not isinstance(feeds, Mapping):
            raise InputError(f"feeds maps the inputs' names to arrays, and is no {type(feeds)}")
        _refuse_unknown(feeds, self._inputs, "input")
        if missing := [name for name in self._inputs if name not in feeds]:
            raise InputError(f"the feeds lack {', '.join(map(repr, missing))}")
        return [as_input(port, feeds[name]) for name, port in self._inputs.items()]

    def _run(self, context: Context, inputs: list[Array], out: Feeds) -> list[Any]:
        device, ports = self._library.device, self._library.outputs
        shapes = (_abi.Shaped(rank=len(array.shape), shape=array.shape) for array in inputs)
        given = (_abi.Shaped * len(inputs))(*shapes)
        made = (_abi.Shaped * len(ports))()
        context.call("infer_shapes", given, made)
        outputs = [
            as_output(port, out[port.name], _shape(entry))
            if port.name in out
            else np.empty(_shape(entry), port.dtype)
            for port, entry in zip(ports, made)
        ]
        places = [device.place(a, self._staging, slot) for slot, a in enumerate(inputs + outputs)]
        for entry, place in zip([*given, *made], places):
            entry.data, entry.bytes = place.address, place.size
        for array, place in zip(inputs, places):
            device.send(array, place)

        context.call("run_shaped", given, made)
        context.call("wait")

        for array, place, entry in zip(outputs, places[len(inputs) :], made):
            device.fetch(place, array, math.prod(_shape(entry)) * array.dtype.itemsize)
        return [
            out[port.name] if port.name in out else self._filled(i, outputs, _shape(made[i]))
            for i, port in enumerate(ports)
        ]

    def _filled(self, index: int, outputs: list[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """A copy where that is less than the room, so that the room is freed."""
        room: NDArray[Any] = outputs[index]
        if index in self._extents:
            (axis,) = self._library.outputs[index].data_axes
            return room.take(range(int(outputs[self._extents[index]])), axis)
        if shape == room.shape:
            return room
        return room.reshape(-1)[: math.prod(shape)].reshape(shape).copy()

    # State

    def _call(self, function: str, *arguments: Any) -> None:
        if not self._library.has(function):
            raise RunError("the model carries no state; compile it with `state`")
        with self._context as context:
            context.call(function, *arguments)

    def reset(self) -> None:
        """Puts the state back to how it started."""
        self._call("reset")

    def _length(self, dim: str | None) -> _abi.Length:
        length = _abi.Length()
        self._call("state_length", dim and dim.encode(), ctypes.byref(length))
        return length

    def state_length(self, dim: str | None = None) -> int:
        """The positions that a growing state holds. `dim` names it where there are several."""
        return int(self._length(dim).length)

    def state_capacity(self, dim: str | None = None) -> int:
        return int(self._length(dim).capacity)

    def truncate_state(self, length: int, dim: str | None = None) -> None:
        """Keeps only the first positions of a growing state."""
        self._call("truncate_state", dim and dim.encode(), ctypes.c_int64(length))

    def save_state(self, path: StrPath) -> None:
        self._call("save_state", os.fsencode(path))

    def load_state(self, path: StrPath) -> None:
        self._call("load_state", os.fsencode(path))

    # Lifetime

    def clone(self) -> Self:
        """Another session with a new arena and a fresh state. On the CPU they share the weights."""
        return type(self)(self._library, self._context.flags, self._build)

    def save_library(self, folder: StrPath) -> None:
        """Copies the library, for `arenac.load` or a C program on a machine with no compiler.

        It has the model's own weights, and nothing of the state or of what has been trained.
        """
        Path(folder).mkdir(parents=True, exist_ok=True)
        for file in self._library.files():
            draft = Path(folder, f".{file.name}.draft")  # a session may have the old one mapped
            shutil.copy(file, draft)
            draft.replace(Path(folder, file.name))

    def close(self) -> None:
        """Frees the arena and the state now, and not when the session is collected."""
        self._context.close()
        self._staging.clear()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a session cannot be pickled or copied; use clone(), or for another process "
            "save_library() and arenac.load()"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        def listed(ports: list[Port]) -> str:
            return ", ".join(f"{p.name}: {p.dtype}[{','.join(map(str, p.shape))}]" for p in ports)

        return (
            f"<arenac.{type(self).__name__} ({listed(self.get_inputs())}) -> "
            f"({listed(self.get_outputs())}), arena of {self.arena_bytes:,} bytes>"
        )
