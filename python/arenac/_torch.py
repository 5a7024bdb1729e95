"""Exports a torch module to ONNX, and refuses one that the export would not be true to."""

import contextlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from . import _torch_training as training
from ._errors import CompileError, OptionError
from ._options import ends_of


def _apart(value: Any) -> Any:
    """With a new tensor in each place, since the exporter takes one that comes twice for one."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if type(value) in (tuple, list):
        return type(value)(map(_apart, value))
    return {key: _apart(part) for key, part in value.items()} if type(value) is dict else value


def _in_order(module: torch.nn.Module, by_name: Mapping[str, Any]) -> dict[str, Any]:
    """That of the parameters of `forward`, which the model's inputs then have."""
    first = [name for name in inspect.signature(module.forward).parameters if name in by_name]
    return {name: by_name[name] for name in (*first, *by_name)}


def _arguments(module: torch.nn.Module, example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if example is None:
        raise OptionError("a torch module needs example inputs: arenac.compile(module, (x,))")
    if isinstance(example, Mapping):
        return (), _apart(_in_order(module, example))
    return _apart(tuple(example) if isinstance(example, tuple | list) else (example,)), {}


@contextlib.contextmanager
def _for_inference(module: torch.nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for part in module.modules():
            undo.callback(setattr, part, "training", part.training)
        module.eval()
        yield


@contextlib.contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # as all of the exporter's are
        cause = error.__cause__ or error
        refusal = CompileError(f"PyTorch cannot export the module: {cause}")
        if "Constraints violated" in str(cause):
            refusal.add_note("PyTorch asks less of an axis that a string names; see `dims`.")
        raise refusal from error


def _name_outputs(program: Any) -> None:
    """After the keys or the fields of what the module returns, where it has any."""
    graph, spec = program.model.graph, program.exported_program.call_spec.out_spec
    if spec.num_leaves != len(graph.outputs):
        return
    returned = spec.unflatten(list(graph.outputs))
    named = returned._asdict() if hasattr(returned, "_asdict") else returned
    values = (value for node in graph.all_nodes() for value in node.outputs)
    taken = {value.name for value in (*values, *graph.inputs)} | set(graph.initializers)
    for key, value in named.items() if isinstance(named, Mapping) else ():
        if str(key) not in taken and any(value is output for output in graph.outputs):
            value.name = str(key)


def _leaves(tree: Any) -> Iterator[Any]:
    if not isinstance(tree, Mapping | tuple | list):
        yield tree
        return
    for branch in tree.values() if isinstance(tree, Mapping) else tree:
        yield from _leaves(branch)


def _declared_ranges(dynamic_shapes: Any) -> dict[str, tuple[int, int]]:
    dims = (getattr(leaf, "root", leaf) for leaf in _leaves(dynamic_shapes))  # as of 2 * batch
    bounded = (dim for dim in dims if isinstance(dim, torch.export.Dim) and dim.max < sys.maxsize)
    return {dim.__name__: (max(dim.min, 1), int(dim.max)) for dim in bounded}


def _varying_axes(program: Any) -> Iterator[tuple[str, Any]]:
    """The formula of each axis of an input that varies, and the sizes that the trace holds for."""
    exported = program.exported_program
    traced = {node.name: node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")}
    for value in program.model.graph.inputs:
        for dim, size in zip(value.shape, getattr(traced.get(value.name), "shape", ())):
            if isinstance(size, torch.SymInt) and not isinstance(dim, int):
                yield dim.value, exported.range_constraints.get(size.node.expr)


def _ranges(program: Any, dynamic_shapes: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    declared, dims = _declared_ranges(dynamic_shapes), dict(given)
    for formula, valid in _varying_axes(program):
        for name in re.findall(r"[^\W\d]\w*", formula):
            if dims.setdefault(name, declared.get(name)) is None:
                raise OptionError(
                    f"memory is planned ahead, so '{name}' needs a largest size: "
                    f"give its Dim a max, or add dims={{'{name}': (1, N)}}"
                )
        ends = ends_of(dims.get(formula))
        # PyTorch takes every size for at least 2, and its exports serve 0 and 1 too.
        if ends and valid and (max(ends[0], 2) < valid.lower or ends[1] > valid.upper):
            upper = valid.upper if valid.upper < sys.maxsize else "any size"
            raise CompileError(
                f"the module's code depends on '{formula}', and its export holds only from "
                f"{valid.lower} to {upper}, not from {ends[0]} to {ends[1]}"
            )
    return dims


def export_module(
    module: torch.nn.Module,
    example_inputs: Any,
    dynamic_shapes: Any,
    options: Mapping[str, Any],
    path: Path,
) -> dict[str, Any]:
    """Returns the options with what the module says of ranges and of the weights to train.

    For training nothing is folded, so that the weights keep the names of the parameters.
    """
    module = getattr(module, "_orig_mod", module)  # of one that torch.compile has wrapped
    positional, named = _arguments(module, example_inputs)
    if isinstance(dynamic_shapes, Mapping):
        dynamic_shapes = _in_order(module, dynamic_shapes)
    trains = options.get("train") is not None
    chooses_weights = trains and options.get("trainable") is None
    mode = training.exportable_batch_norms if trains else _for_inference
    with mode(module), _as_refusal():
        program = torch.onnx.export(
            module,
            positional,
            kwargs=named,
            dynamic_shapes=dynamic_shapes,
            dynamo=True,
            optimize=not trains,
            verbose=False,
        )
        # The first has lost its detaches by now.
        whole = torch.export.export(module, positional, named) if chooses_weights else None
    for name in program.exported_program.graph_signature.buffers_to_mutate.values():
        raise CompileError(
            f"the module writes to its buffer '{name}', which ONNX cannot say; "
            "have it take and return that tensor, and carry it with `state`"
        )
    settled = {**options, "dims": _ranges(program, dynamic_shapes, options.get("dims") or {})}
    if whole:
        parameters = training.trained_parameters(module, whole)
        settled["trainable"] = training.patterns_for(module, parameters, program.model)
        if not settled["trainable"]:
            raise OptionError("no parameter of the module gets a gradient")
    training.reveal_batch_norms(program.model)
    _name_outputs(program)
    program.save(path)
    return settled
