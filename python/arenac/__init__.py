"""An ahead-of-time ONNX compiler whose point is memory.

session = arenac.compile("model.onnx", budget="64MiB")
outputs = session.run(None, {"image": image})
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from ._api import compile, load, plan
from ._cache import clear_cache
from ._errors import CompileError, Error, InputError, LimitError, OptionError, RunError
from ._options import Options, TrainingOptions
from ._plan import Buffer, Module, NearMiss, Plan, Size, Step, Tradeoff
from ._ports import Port
from ._session import Session
from ._trainer import Trainer

__all__ = [
    "Buffer",
    "CompileError",
    "Error",
    "InputError",
    "LimitError",
    "Module",
    "NearMiss",
    "OptionError",
    "Options",
    "Plan",
    "Port",
    "RunError",
    "Session",
    "Size",
    "Step",
    "Tradeoff",
    "Trainer",
    "TrainingOptions",
    "clear_cache",
    "compile",
    "load",
    "plan",
]


if not TYPE_CHECKING:  # which would take any misspelt name for a module

    def __getattr__(name: str) -> ModuleType:
        """The back end comes on first use, since it needs onnx, which is slow to import."""
        if name != "backend":
            raise AttributeError(f"module 'arenac' has no attribute '{name}'")
        return import_module(".backend", __name__)
