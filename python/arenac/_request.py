"""A model with its options, and the cached build that they name."""

import functools
import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._cache import Folder, cache_root, trim
from ._compiler import PROGRAM, Said, run_compiler
from ._errors import CompileError, OptionError
from ._options import StrPath, to_flags
from ._source import Source, source_of

LIBRARY_NAME = "model"

# What the compiler chooses its tools and their flags by.
_TOOL_VARIABLES = re.compile(
    "AR|OBJCOPY|CC|CXX|CFLAGS|CXXFLAGS|LDFLAGS|NVCC.*|CUDA_HOME|CUDNN_HOME|CUBLAS_HOME"
)


def _digest(path: Path) -> str | None:
    """None for what is no readable file, of which the compiler will tell."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _compiler_and_processor() -> tuple[str | None, list[str]]:
    """A home folder may be shared by machines that differ in what `native` means."""
    features = re.findall(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return _digest(Path(PROGRAM)), features[:1]


def _tools() -> dict[str, str | None]:
    variables = {name: text for name, text in os.environ.items() if _TOOL_VARIABLES.fullmatch(name)}
    found = {name: shutil.which(name) for name in ("cc", "nvcc")}
    return {**variables, **{name: path and os.path.realpath(path) for name, path in found.items()}}


@dataclass(frozen=True)
class Request:
    source: Source
    options: Mapping[str, Any]
    root: Path

    @classmethod
    def of(
        cls,
        model: Any,
        example_inputs: Any,
        dynamic_shapes: Any,
        cache_dir: StrPath | None,
        options: Mapping[str, Any],
    ) -> "Request":
        to_flags(options)  # a misspelt one is told before a slow export
        root, trains = cache_root(cache_dir), options.get("train") is not None
        source = source_of(model, example_inputs, dynamic_shapes, trains, root)
        dims = {**source.dims, **(options.get("dims") or {})}
        for name in (name for name, extent in dims.items() if extent is None):
            raise OptionError(
                f"memory is planned ahead, so '{name}' needs a largest size: "
                f"give its Dim a max, or add dims={{'{name}': (1, N)}}"
            )
        trainable = options.get("trainable") or source.trainable
        if trainable == []:
            raise OptionError("no parameter of the module requires a gradient")
        return cls(source, {**options, "dims": dims, "trainable": trainable}, root)

    def without(self, *names: str) -> "Request":
        return Request(self.source, {**self.options, **dict.fromkeys(names)}, self.root)

    def run(self, command: str, *words: str) -> Said:
        flags = to_flags(self.options)
        return run_compiler(command, "--emit=lib", *flags, *words, str(self.source.path))

    def key(self) -> str:
        """By the content of each file, wherever it lies."""
        files = self.source.files()
        if tuning := self.options.get("tuning"):
            files.append(Path(tuning))
        samples = self.options.get("sample")
        inputs = sorted(Path(samples).glob("input_*")) if samples else []
        facts = [
            [_digest(file) for file in files],
            samples and {file.name: _digest(file) for file in inputs},
            to_flags(self.without("tuning", "sample").options),
            _compiler_and_processor(),
            _tools(),
        ]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:40]


class Build:
    """A request's library. The plan is written last, and so marks a build as complete."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._key = request.key()
        self._folder = Folder(request.root, self._key)
        self.library = self._folder.path / "library"
        self._log, self._plan = self._folder.path / "log.txt", self._folder.path / "plan.json"
        with self._folder.alone():
            self.was_cached = self._plan.exists() and self._log.exists()
            if not self.was_cached:
                self._compile()

    def redo(self) -> None:
        with self._folder.alone():
            self._compile()
        self.was_cached = False

    def _compile(self) -> None:
        self._plan.unlink(missing_ok=True)
        shutil.rmtree(self.library, ignore_errors=True)
        said = self.request.run(
            "compile", "-v", "--json", f"--name={LIBRARY_NAME}", f"--output={self.library}"
        )
        if self.request.key() != self._key:
            raise CompileError(f"{self.request.source.path} changed while it was being compiled")
        self._log.write_text(said.log, "utf-8")
        draft = self._plan.with_suffix(".draft")
        draft.write_text(said.output, "utf-8")
        draft.replace(self._plan)
        trim(self.request.root)

    def log(self) -> str:
        return self._log.read_text("utf-8")

    def said(self) -> Said:
        return Said(self._plan.read_text("utf-8"), self.log())
