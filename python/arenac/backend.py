"""arenac behind ONNX's own interface for back ends.

    outputs = arenac.backend.prepare(model).run([image])

That interface gives no ranges ahead, so a model is compiled for the inputs of each run that no
earlier build suits. Keywords are those of `arenac.compile`.
"""

import ctypes
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.backend.base as base
from numpy.typing import NDArray

from ._api import compile as compile_model
from ._errors import InputError, OptionError
from ._session import Session

_MOST_SESSIONS = 8
_TOLERANCES = ("rtol", "atol")  # which ONNX's runner passes along, and which are not ours


class BackendRep(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, options
        graph = model.graph
        constants = {tensor.name for tensor in graph.initializer}
        constants |= {tensor.values.name for tensor in graph.sparse_initializer}
        self._names = [value.name for value in graph.input if value.name not in constants]
        self._outputs = base.namedtupledict("Outputs", [value.name for value in graph.output])
        self._sessions: dict[Any, Session] = {}  # the last that was used comes last

    def _feeds(self, inputs: Any) -> dict[str, NDArray[Any]]:
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._names):
                raise InputError(f"the model takes {len(self._names)} inputs, not {len(values)}")
            inputs = dict(zip(self._names, values))
        if set(inputs) != set(self._names):
            raise InputError(f"the model's inputs are {self._names}, not {list(inputs)}")
        return {name: _as_array(name, inputs[name]) for name in self._names}

    def _compile_for(self, feeds: Mapping[str, NDArray[Any]]) -> Session:
        with tempfile.TemporaryDirectory() as sample:
            for i, array in enumerate(feeds.values()):
                onnx.save_tensor(onnx.numpy_helper.from_array(array), Path(sample, f"input_{i}.pb"))
            session: Session = compile_model(self._model, sample=sample, **self._options)
        return session

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        feeds = self._feeds(inputs)
        shapes = tuple(array.shape for array in feeds.values())
        session = self._sessions.pop(shapes, None) or self._compile_for(feeds)
        try:
            return self._run(session, shapes, feeds)
        except InputError as error:
            if "was pinned to the sample" not in str(error):
                raise
        return self._run(self._compile_for(feeds), shapes, feeds)

    def _run(self, session: Session, shapes: Any, feeds: Mapping[str, Any]) -> tuple[Any, ...]:
        self._sessions[shapes] = session
        for oldest in list(self._sessions)[:-_MOST_SESSIONS]:
            del self._sessions[oldest]
        return tuple.__new__(self._outputs, session.run(None, feeds))


def _as_array(name: str, value: Any) -> NDArray[Any]:
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if value is None or isinstance(value, list | dict):
        raise InputError(f"input '{name}' is no array, and arenac takes only tensors")
    return np.asarray(value)


def _has_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in ("CPU", "CPU:0") or (device in ("CUDA", "CUDA:0") and _has_gpu())

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
        if not cls.supports_device(device) and not options.get("emulate"):
            raise OptionError(f"there is no device '{device}' to run on")
        ours = {name: value for name, value in options.items() if name not in _TOLERANCES}
        return BackendRep(model, {"target": device.partition(":")[0].lower(), **ours})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` is by default the latest that onnx knows."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs))
        feeds = {name: _as_array(name, value) for name, value in given.items()}
        helper = onnx.helper
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = options.pop("opset_version", None) or _latest_opset(node)
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, results),
            opset_imports=[helper.make_opsetid(node.domain, version)],
        )
        return cls.prepare(model, device, **options).run(feeds)


def _latest_opset(node: onnx.NodeProto) -> int:
    if not onnx.defs.has(node.op_type, domain=node.domain):
        return 1
    return int(onnx.defs.get_schema(node.op_type, domain=node.domain).since_version)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
