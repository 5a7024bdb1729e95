"""The three ways in: compile a model, plan one, or load one that was compiled."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack, overload

from . import _abi
from ._build import LIBRARY_NAME, Build
from ._compiler import tell
from ._errors import DamagedBuildError, OptionError, RunError
from ._library import Library
from ._options import Options, StrPath, TrainingOptions
from ._plan import Plan, plan_from
from ._request import Request
from ._session import Session
from ._trainer import Trainer

if TYPE_CHECKING:
    import onnx
    import torch

Model: TypeAlias = "StrPath | bytes | onnx.ModelProto | torch.nn.Module | torch.onnx.ONNXProgram"


def _open(folder: Path, name: str, flags: int, build: Build | None) -> Session:
    library = Library(folder, name)
    kind = Trainer if library.has("set") else Session
    return kind(library, _abi.MAP_WEIGHTS | flags, build)


@overload
def compile(
    model: Model,
    example_inputs: Any = None,
    *,
    train: None = None,
    dynamic_shapes: Any = None,
    cache_dir: StrPath | None = None,
    **options: Unpack[Options],
) -> Session: ...


@overload
def compile(
    model: Model,
    example_inputs: Any = None,
    *,
    train: str,
    dynamic_shapes: Any = None,
    cache_dir: StrPath | None = None,
    **options: Unpack[TrainingOptions],
) -> Trainer: ...


def compile(
    model: Model,
    example_inputs: Any = None,
    *,
    dynamic_shapes: Any = None,
    cache_dir: StrPath | None = None,
    **options: Any,
) -> Session:
    """Compiles a model, or finds its build in the cache, and opens it.

    Args:
        model: A path, a ModelProto or its bytes, or a torch module.
        example_inputs: For a module: a tensor, a tuple of arguments or a dict of keywords.
        dynamic_shapes: For a module, as `torch.export` takes them. Each Dim's range is planned.
        cache_dir: In place of ~/.cache/arenac/builds.
        train: A loss, such as "cross-entropy". Each run is then a training step.
        options: Those of the command line, such as budget="64MiB" or dims={"batch": (1, 8)}.

    Raises:
        LimitError: No plan meets the limit. It holds the smallest that works.
        CompileError: The model or an option was refused.
    """
    build = Build(Request.of(model, example_inputs, dynamic_shapes, cache_dir, options))
    try:
        session = _open(build.library, LIBRARY_NAME, 0, build)
    except DamagedBuildError:
        if not build.was_cached:
            raise
        build.redo()
        session = _open(build.library, LIBRARY_NAME, 0, build)
    tell(build.log())
    return session


def plan(
    model: Model,
    example_inputs: Any = None,
    *,
    train: str | None = None,
    dynamic_shapes: Any = None,
    cache_dir: StrPath | None = None,
    **options: Unpack[TrainingOptions],
) -> Plan:
    """The plan that `compile` would follow with the same arguments. It needs no C compiler."""
    request = Request.of(
        model, example_inputs, dynamic_shapes, cache_dir, {**options, "train": train}
    )
    said = request.run("plan", "-v", "--json")
    tell(said.log)
    return plan_from(said, request)


def load(
    folder: StrPath,
    name: str | None = None,
    *,
    threads: int | None = None,
    lazy_checksum: bool = False,
) -> Session:
    """Opens what `Session.save_library` or `arenac compile --emit lib` wrote. It runs that code.

    Args:
        folder: The library's.
        name: Which one, if the folder has several.
        threads: Up to the number that it was compiled for, which is the default.
        lazy_checksum: Check each part of the weights when it is first read.
    """
    path = Path(os.path.abspath(folder))
    names = sorted(file.stem for file in path.glob("*.weights"))
    if name is None and len(names) == 1:
        name = names[0]
    if name is None or name not in names:
        found = f"name one of {', '.join(names)}" if names else "it holds none"
        raise RunError(f"cannot load a compiled model from {folder}: {found}")
    if threads is not None and not 1 <= threads <= _abi.MAX_THREADS:
        raise OptionError(f"threads takes a count of at least 1, not {threads}")
    flags = (threads or 0) << _abi.THREADS_SHIFT | (_abi.LAZY_CHECKSUM if lazy_checksum else 0)
    return _open(path, name, flags, None)
