"""Runs any CPU library of arenac from Python, with ctypes and NumPy.

    arenac compile models/digits/model.onnx --emit lib --name digits -o lib
    python3 examples/arenac_model.py lib digits models/digits/samples/input_0.npy

Copy this file into a program to use its Model class, or Trainer for a library that was compiled
with --train.
"""

import ctypes
import math
import os
import sys
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any, TypeVar

import numpy as np

# By ONNX's numbers. NumPy has no bfloat16, which travels as its bits.
TYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?"}
TYPES |= {10: "f2", 11: "f8", 12: "u4", 13: "u8", 16: "u2"}

MAP_WEIGHTS, ARENA_PER_RUN, LAZY_CHECKSUM = 0x100, 0x200, 0x400  # of Options.flags
ONE_THREAD = 1 << 16  # likewise, times the number of threads
MAY_WAIT, NO_GRAPH = 1, 2  # of Launch.flags
MAX_RANK = 12
ROLES = "carried", "weight", "statistic", "optimizer", "setting"


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("bytes", c_size_t),
        ("offset", c_size_t),
    )


class Description(ctypes.Structure):
    _fields_ = (
        ("context_bytes", c_size_t),
        ("alignment", c_size_t),
        ("arena_bytes", c_size_t),
        ("state_bytes", c_size_t),
        ("resident_bytes", c_size_t),
        ("weights_file_bytes", c_size_t),
        ("input_count", c_size_t),
        ("output_count", c_size_t),
        ("state_count", c_size_t),
        ("inputs", POINTER(Tensor)),
        ("outputs", POINTER(Tensor)),
        ("states", POINTER(Tensor)),
    )


class Options(ctypes.Structure):
    _fields_ = (
        ("weights_path", c_char_p),
        ("weights", c_void_p),
        ("weights_bytes", c_size_t),
        ("read", c_void_p),
        ("reader", c_void_p),
        ("arena", c_void_p),
        ("state", c_void_p),
        ("resident", c_void_p),
        ("stream", c_void_p),
        ("arena_bytes", c_size_t),
        ("state_bytes", c_size_t),
        ("resident_bytes", c_size_t),
        ("flags", c_size_t),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        ("inputs", POINTER(c_void_p)),
        ("outputs", POINTER(c_void_p)),
        ("input_bytes", POINTER(c_size_t)),
        ("output_bytes", POINTER(c_size_t)),
        ("arena", c_void_p),
        ("arena_bytes", c_size_t),
        ("stream", c_void_p),
        ("flags", c_uint32),
        ("how", c_uint32),
        ("reserved", c_void_p * 4),
    )


class Shaped(ctypes.Structure):
    """An arenac_input or an arenac_output."""

    _fields_ = (
        ("data", c_void_p),
        ("bytes", c_size_t),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
    )


class Dimension(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("least", c_int64),
        ("largest", c_int64),
        ("depends_on_data", c_int32),
    )


class Axis(ctypes.Structure):
    _fields_ = (
        ("formula", c_char_p),
        ("least", c_int64),
        ("largest", c_int64),
        ("dimension", c_int32),
        ("depends_on_data", c_int32),
    )


class Shapes(ctypes.Structure):
    _fields_ = (
        ("dimension_count", c_size_t),
        ("dimensions", POINTER(Dimension)),
        ("inputs", POINTER(POINTER(Axis))),
        ("outputs", POINTER(POINTER(Axis))),
        ("states", POINTER(POINTER(Axis))),
    )


class State(ctypes.Structure):
    _fields_ = (("role", c_int32), ("order", POINTER(c_int64)))


class Length(ctypes.Structure):
    _fields_ = (("length", c_int64), ("capacity", c_int64), ("dimension", c_int32))


class Loaded(ctypes.Structure):
    _fields_ = (
        ("loaded", c_size_t),
        ("missing", c_size_t),
        ("unused", c_size_t),
        ("has_optimizer", c_int32),
        ("first_missing", c_char_p),
        ("first_unused", ctypes.c_char * 128),
    )


class ModelError(RuntimeError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def as_input(tensor: Tensor, value: Any, varies: bool = False) -> Any:
    array, shape = np.asarray(value), tuple(tensor.shape[: tensor.rank])
    if array.shape != shape and not varies:
        raise ValueError(f"{tensor.name.decode()} has the shape {shape}, not {array.shape}")
    return np.require(array.astype(TYPES[tensor.type], casting="same_kind", copy=False), None, "CA")


def addresses(arrays: list[Any]) -> Any:
    return (c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def shaped(arrays: list[Any]) -> Any:
    entries = (Shaped(a.ctypes.data, a.nbytes, a.ndim, a.shape) for a in arrays)
    return (Shaped * len(arrays))(*entries)


def filled_part(room: Any, output: Shaped) -> Any:
    shape = output.shape[: output.rank]
    return room[: math.prod(shape)].reshape(shape)


Opened = TypeVar("Opened", bound="Model")


class Model:
    """One context of the library `name` in `folder`. Each thread needs its own."""

    def __init__(self, folder: str, name: str, options: Options | None = None) -> None:
        self.library = ctypes.CDLL(os.path.abspath(f"{folder}/lib{name}.so"))
        self.name = name
        self.description = self.call("describe", returns=POINTER(Description)).contents
        self.inputs = self.description.inputs[: self.description.input_count]
        self.outputs = self.description.outputs[: self.description.output_count]
        self.shapes = self.call("describe_shapes", returns=POINTER(Shapes)).contents
        self.dimensions = self.shapes.dimensions[: self.shapes.dimension_count]
        self.context = (c_int64 * (self.description.context_bytes // 8))()
        options = options or Options(weights_path=os.fsencode(f"{folder}/{name}.weights"))
        self.check("open", ctypes.byref(options))

    def call(self, function: str, *arguments: Any, returns: Any = c_int32) -> Any:
        symbol = getattr(self.library, f"{self.name}_{function}")
        symbol.restype = returns
        return symbol(*arguments)

    def check(self, function: str, *arguments: Any) -> None:
        if status := self.call(function, self.context, *arguments):
            message = self.call("error", self.context, returns=c_char_p)
            raise ModelError(status, message.decode(errors="replace"))

    def run(self, *values: Any) -> dict[str, Any]:
        """Takes the inputs in order, and returns the outputs by name, in their true shapes."""
        pairs = zip(self.inputs, values, strict=True)
        arrays = [as_input(tensor, value, bool(self.dimensions)) for tensor, value in pairs]
        inputs, outputs = shaped(arrays), (Shaped * len(self.outputs))()
        self.check("infer_shapes", inputs, outputs)
        rooms = [np.empty(output.bytes, np.uint8) for output in outputs]
        for output, room in zip(outputs, rooms):
            output.data = room.ctypes.data
        self.check("run_shaped", inputs, outputs)
        return {
            tensor.name.decode(): filled_part(room.view(TYPES[tensor.type]), output)
            for tensor, room, output in zip(self.outputs, rooms, outputs)
        }

    def enqueue(self, launch: Launch) -> None:
        """Takes addresses, so it also suits a CUDA library and tensors that are on the device."""
        self.check("enqueue", ctypes.byref(launch))

    def enqueue_shaped(self, launch: Launch, inputs: Any, outputs: Any) -> None:
        """The same with two arrays of Shaped. It sets the shapes of the outputs."""
        self.check("enqueue_shaped", ctypes.byref(launch), inputs, outputs)

    def wait(self) -> None:
        self.check("wait")

    def reset(self) -> None:
        self.check("reset")

    def state_length(self, dimension: bytes | None = None) -> Length:
        """This and the next three are in a library that was compiled with --state."""
        length = Length()
        self.check("state_length", dimension, ctypes.byref(length))
        return length

    def truncate_state(self, length: int, dimension: bytes | None = None) -> None:
        self.check("truncate_state", dimension, c_int64(length))

    def save_state(self, path: str | os.PathLike[str]) -> None:
        self.check("save_state", os.fsencode(path))

    def load_state(self, path: str | os.PathLike[str]) -> None:
        self.check("load_state", os.fsencode(path))

    def close(self) -> None:
        self.call("close", self.context, returns=None)

    def __enter__(self: Opened) -> Opened:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Trainer(Model):
    """A library whose run is a training step. `reset` goes back to the model's own weights."""

    def step(self, *values: Any) -> float:
        """Takes a batch with its labels last, and returns the loss before the update."""
        (loss,) = self.run(*values).values()
        return float(loss.item())

    def get(self, name: str) -> float:
        value = c_double()
        self.check("get", name.encode(), ctypes.byref(value))
        return value.value

    def set(self, name: str, value: float) -> None:
        self.check("set", name.encode(), c_double(value))

    def save(self, path: str | os.PathLike[str], weights_only: bool = False) -> None:
        self.check("save", os.fsencode(path), c_uint32(weights_only))

    def load(self, path: str | os.PathLike[str], weights_only: bool = False) -> Loaded:
        loaded = Loaded()
        self.check("load", os.fsencode(path), c_uint32(weights_only), ctypes.byref(loaded))
        return loaded

    def roles(self) -> dict[str, str]:
        """What each state is for, by its name."""
        tensors = self.description.states[: self.description.state_count]
        states = self.call("describe_states", returns=POINTER(State))
        return {tensor.name.decode(): ROLES[states[i].role] for i, tensor in enumerate(tensors)}


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(f"usage: {sys.argv[0]} FOLDER NAME INPUT.npy...")
    with Model(sys.argv[1], sys.argv[2]) as model:
        for name, array in model.run(*map(np.load, sys.argv[3:])).items():
            print(name, np.array2string(array, precision=2, suppress_small=True))


if __name__ == "__main__":
    main()
