"""A session whose run is a training step."""

import ctypes
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _abi
from ._cache import Folder
from ._compiler import run_compiler
from ._errors import RunError
from ._options import StrPath
from ._ports import ELEMENT_TYPES
from ._session import Session


class Trainer(Session):
    """What `arenac.compile(model, train=...)` returns. `reset` restores the model's own weights."""

    def step(self, *inputs: Any, **named: Any) -> float:
        """Takes a batch, with its labels last, and returns the loss before the update."""
        return float(self(*inputs, **named).item())

    def get(self, name: str) -> float:
        """A setting, or a count such as "step"."""
        value = ctypes.c_double()
        self._call("get", name.encode(), ctypes.byref(value))
        return value.value

    def set(self, name: str, value: float) -> None:
        """Changes "learning_rate", "momentum", "weight_decay" or dropout's "seed"."""
        self._call("set", name.encode(), ctypes.c_double(value))

    @property
    def learning_rate(self) -> float:
        return self.get("learning_rate")

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self.set("learning_rate", value)

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Copies of the trained weights and the running statistics, as the model has them."""
        description = self._library.description
        tensors = description.states[: description.state_count]
        states = self._library.described("describe_states", _abi.State)[: len(tensors)]
        arrays = {}
        with self._context as context:
            for tensor, state in zip(tensors, states):
                if state.role not in (_abi.WEIGHT, _abi.STATISTIC):
                    continue
                held = np.empty(tensor.shape[: tensor.rank], ELEMENT_TYPES[tensor.type][1])
                self._library.device.read(context.state.address + tensor.offset, held)
                if state.order:
                    held = held.transpose(np.argsort(state.order[: tensor.rank])).copy()
                arrays[tensor.name.decode(errors="surrogateescape")] = held
        return arrays

    def save_checkpoint(self, path: StrPath, weights_only: bool = False) -> None:
        """Writes a safetensors file, from which training can go on as if never stopped."""
        self._call("save", os.fsencode(path), ctypes.c_uint32(weights_only))

    def load_checkpoint(self, path: StrPath, weights_only: bool = False) -> int:
        """Returns how many tensors it loaded. With `weights_only` the file may lack some."""
        loaded = _abi.Loaded()
        self._call("load", os.fsencode(path), ctypes.c_uint32(weights_only), ctypes.byref(loaded))
        return int(loaded.loaded)

    def save_onnx(self, path: StrPath) -> None:
        """Copies the model, with the weights as they now are."""
        build = self._compiled_here("saving as ONNX")
        request = build.request
        if request.is_module:
            raise RunError(
                "a module's export is in training mode; load state_dict() into the module instead"
            )
        build.check_source()
        scratch = Folder(request.root)
        checkpoint = scratch.path / "weights.safetensors"
        self.save_checkpoint(checkpoint, weights_only=True)
        output = f"--output={os.path.abspath(path)}"
        run_compiler("export", f"--checkpoint={checkpoint}", output, str(request.source.path))
