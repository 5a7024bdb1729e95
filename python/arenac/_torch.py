"""Exports a torch module to ONNX."""

import contextlib
import glob
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from ._errors import CompileError, OptionError

# The exporter takes a batch norm out of training mode if nothing reads its new statistics, unless
# it is in a domain that it does not know.
_HIDDEN = "arenac.hidden"


def _arguments(example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if example_inputs is None:
        raise OptionError("a torch module needs example inputs: arenac.compile(module, (x,))")
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    is_several = isinstance(example_inputs, tuple | list)
    return tuple(example_inputs) if is_several else (example_inputs,), {}


def _batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """ONNX's node in training mode, which moves the statistics without a write to a buffer."""
    if not training or running_mean is None:
        return torch.batch_norm(
            x, weight, bias, running_mean, running_var, training, momentum, eps, False
        )
    scale = torch.ones_like(running_mean) if weight is None else weight
    shift = torch.zeros_like(running_mean) if bias is None else bias
    results = torch.onnx.ops.symbolic_multi_out(
        f"{_HIDDEN}::BatchNormalization",
        (x, scale, shift, running_mean, running_var),
        {"epsilon": eps, "momentum": 1.0 - momentum, "training_mode": 1},
        dtypes=(x.dtype, running_mean.dtype, running_var.dtype),
        shapes=(x.shape, running_mean.shape, running_var.shape),
        version=1,
    )
    return results[0]


@contextlib.contextmanager
def _for_training(module: torch.nn.Module) -> Iterator[None]:
    """PyTorch's exporter cannot follow a batch norm's writes to its statistics and its count."""
    with contextlib.ExitStack() as undo:
        for name, part in module.named_modules():
            if not part.training or getattr(part, "num_batches_tracked", None) is None:
                continue
            if part.momentum is None:
                raise CompileError(f"'{name}' has no momentum, which ONNX's batch norm needs")
            undo.callback(setattr, part, "num_batches_tracked", part.num_batches_tracked)
            part.num_batches_tracked = None
        undo.enter_context(mock.patch.object(torch.nn.functional, "batch_norm", _batch_norm))
        yield


@contextlib.contextmanager
def _for_inference(module: torch.nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for part in module.modules():
            undo.callback(setattr, part, "training", part.training)
        module.eval()
        yield


def export_module(
    module: torch.nn.Module, example_inputs: Any, dynamic_shapes: Any, trains: bool, path: Path
) -> list[str]:
    """Returns a pattern for each initializer that PyTorch would train.

    For training nothing is folded, so that those keep the names of the parameters.
    """
    positional, named = _arguments(example_inputs)
    try:
        with _for_training(module) if trains else _for_inference(module):
            program = torch.onnx.export(
                module,
                positional,
                kwargs=named,
                dynamic_shapes=dynamic_shapes,
                dynamo=True,
                optimize=not trains,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ or error
        refusal = CompileError(f"PyTorch cannot export the module: {cause}")
        if "Constraints violated" in str(cause):
            refusal.add_note("PyTorch asks less of an axis that a string names; see `dims`.")
        raise refusal from error
    for node in program.model.graph.all_nodes():
        if node.domain == _HIDDEN:
            node.domain = ""
    program.model.opset_imports.pop(_HIDDEN, None)
    program.save(path)
    parameters = module.named_parameters(remove_duplicate=False)
    trained = (name for name, parameter in parameters if parameter.requires_grad)
    used = (name for name in trained if name in program.model.graph.initializers)
    return [glob.escape(name).replace(",", "?") for name in used]  # commas part the patterns


def _leaves(tree: Any) -> Iterator[Any]:
    if not isinstance(tree, Mapping | tuple | list):
        yield tree
        return
    for branch in tree.values() if isinstance(tree, Mapping) else tree:
        yield from _leaves(branch)


def declared_ranges(dynamic_shapes: Any) -> dict[str, tuple[int, int] | None]:
    """By the name of each Dim. None where it has no largest size, which `dims` must then give."""
    ranges: dict[str, tuple[int, int] | None] = {}
    for leaf in _leaves(dynamic_shapes):
        dim = getattr(leaf, "root", leaf)  # of one such as 2 * batch
        if isinstance(dim, str):
            ranges.setdefault(dim, None)
        elif isinstance(dim, torch.export.Dim):
            is_bounded = dim.max < sys.maxsize
            ranges[dim.__name__] = (max(dim.min, 1), int(dim.max)) if is_bounded else None
    return ranges
