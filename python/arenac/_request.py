"""A model with its options, and the key of the build that they name."""

import functools
import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ._cache import Folder, cache_root
from ._compiler import PROGRAM, Said, run_compiler
from ._errors import OptionError
from ._options import StrPath, to_flags
from ._source import Source, digest, is_module, source_of

# What the compiler chooses its tools and their flags by.
_TOOL_VARIABLES = re.compile(
    "AR|OBJCOPY|CC|CXX|CFLAGS|CXXFLAGS|LDFLAGS|NVCC.*|CUDA_HOME|CUDNN_HOME|CUBLAS_HOME"
)


@functools.cache
def _compiler_and_processor() -> tuple[str | None, list[str]]:
    """A home folder may be shared by machines that differ in what `native` means."""
    features = re.findall(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return digest(Path(PROGRAM)), features[:1]


def _tools() -> dict[str, str | None]:
    variables = {name: text for name, text in os.environ.items() if _TOOL_VARIABLES.fullmatch(name)}
    found = {name: shutil.which(name) for name in ("cc", "nvcc")}
    return {**variables, **{name: path and os.path.realpath(path) for name, path in found.items()}}


@dataclass(frozen=True)
class Request:
    source: Source
    options: Mapping[str, Any]
    root: Path
    is_module: bool = False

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
        root = cache_root(cache_dir)
        if not is_module(model):
            if example_inputs is not None or dynamic_shapes is not None:
                raise OptionError("example_inputs and dynamic_shapes are for a torch module")
            return cls(source_of(model, root), options, root)
        from ._torch import export_module

        folder = Folder(root)
        path = folder.path / f"{type(model).__name__}.onnx"
        settled = export_module(model, example_inputs, dynamic_shapes, options, path)
        return cls(Source(path, folder), settled, root, is_module=True)

    def without(self, *names: str) -> "Request":
        return replace(self, options={**self.options, **dict.fromkeys(names)})

    def run(self, command: str, *words: str) -> Said:
        flags = to_flags(self.options)
        return run_compiler(command, "--emit=lib", *flags, *words, str(self.source.path))

    def key(self, source_digests: list[str | None]) -> str:
        """By the content of each file, wherever it lies."""
        tuning = self.options.get("tuning")
        samples = self.options.get("sample")
        inputs = sorted(Path(samples).glob("input_*")) if samples else []
        facts = [
            source_digests,
            tuning and digest(Path(tuning)),
            samples and {file.name: digest(file) for file in inputs},
            to_flags(self.without("tuning", "sample").options),
            _compiler_and_processor(),
            _tools(),
        ]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:40]
