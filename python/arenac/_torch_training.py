"""What a module needs in order to train through ONNX as it does in PyTorch."""

import contextlib
import glob
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch

from ._errors import CompileError

# The exporter takes a batch norm out of training mode if nothing reads its new statistics, unless
# it is in a domain that it does not know.
_HIDDEN = "arenac.hidden"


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
def exportable_batch_norms(module: torch.nn.Module) -> Iterator[None]:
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


def reveal_batch_norms(model: Any) -> None:
    for node in model.graph.all_nodes():
        if node.domain == _HIDDEN:
            node.domain = ""
    model.opset_imports.pop(_HIDDEN, None)


def _stops_gradients(node: torch.fx.Node) -> bool:
    if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
        return not node.args[0]
    return node.target in (torch.ops.aten.detach.default, torch.ops.aten.detach_.default)


def _carries_no_gradient(node: torch.fx.Node) -> bool:
    """A size or an index, or a tensor that is only shaped like another."""
    value = node.meta.get("val")
    if isinstance(value, torch.Tensor) and not value.is_floating_point():
        return True
    return isinstance(value, torch.SymInt) or "_like" in str(node.target)


def _ancestors(
    nodes: Iterable[torch.fx.Node], is_wall: Callable[[torch.fx.Node], bool]
) -> set[torch.fx.Node]:
    """With the nodes themselves and the walls that are met, but nothing behind those."""
    waiting = list(nodes)
    found = set(waiting)
    while waiting:
        node = waiting.pop()
        if not is_wall(node):
            waiting += (source for source in node.all_input_nodes if source not in found)
            found.update(node.all_input_nodes)
    return found


def _warn_of_padding(nodes: Iterable[torch.fx.Node], trained: dict[torch.fx.Node, str]) -> None:
    for node in nodes:
        has_padding = node.target is torch.ops.aten.embedding.default and node.args[2:3] > (-1,)
        if has_padding and (name := trained.get(node.all_input_nodes[0])):
            logging.getLogger("arenac").warning(
                "note: ONNX has no padding_idx, so that row of '%s' is trained like any other", name
            )


def trained_parameters(module: torch.nn.Module, program: torch.export.ExportedProgram) -> list[Any]:
    """Those that autograd reaches. ONNX has no `detach`, so none of them may lie behind one."""
    graph, parameters = program.graph, dict(module.named_parameters(remove_duplicate=False))
    names = program.graph_signature.inputs_to_parameters
    reached = _ancestors(
        graph.find_nodes(op="output"), lambda n: _stops_gradients(n) or _carries_no_gradient(n)
    )
    trained = {
        node: names[node.name]
        for node in graph.find_nodes(op="placeholder")
        if node in reached and node.name in names and parameters[names[node.name]].requires_grad
    }
    behind = _ancestors(filter(_stops_gradients, reached), _carries_no_gradient)
    for name in (name for node, name in trained.items() if node in behind):
        raise CompileError(
            f"'{name}' is trained, and also read behind a detach or a no_grad, which ONNX cannot "
            "say; name the weights in `trainable` to let the gradients flow through those"
        )
    _warn_of_padding(graph.nodes, trained)
    return [parameters[name] for name in trained.values()]


def patterns_for(module: torch.nn.Module, parameters: list[Any], model: Any) -> list[str]:
    """A tied parameter has several names, of which the export keeps one."""
    wanted = set(map(id, parameters))
    names = (name for name, p in module.named_parameters(remove_duplicate=False) if id(p) in wanted)
    kept = (name for name in names if name in model.graph.initializers)
    return [glob.escape(name).replace(",", "?") for name in kept]  # commas part the patterns
