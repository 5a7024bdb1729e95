"""The keyword options, which are those of the command line, and their flags."""

import difflib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._errors import OptionError

StrPath = str | os.PathLike[str]
Bytes = int | str  # such as 4096, "64MiB" or "min"
Extent = int | tuple[int, int] | range | str  # a tuple has both its ends, as "1..8" has


class Options(TypedDict, total=False):
    """Each is the flag of its name. None means the default."""

    budget: Bytes | None
    max_arena: Bytes | None
    workspace: Bytes | None
    target: Literal["cpu", "cuda"] | None
    arch: str | None
    emulate: bool | None
    threads: int | None
    precision: Literal["fp32", "tf32", "fp16"] | None
    io_precision: Literal["fp32", "fp16"] | None
    weights: Literal["fp16", "int8", "int4"] | None
    dims: Mapping[str, Extent] | None
    shapes: Mapping[str, Sequence[Extent]] | None
    bounds: Mapping[str, int] | None
    sample: StrPath | None
    state: Mapping[str, str] | None  # from outputs to the inputs that they become
    last: str | Sequence[str] | None
    cache_type: Literal["fp16", "int8"] | None
    allowances: Mapping[str, Bytes] | None
    disable: str | Sequence[str] | None
    tuning: StrPath | None


class TrainingOptions(Options, total=False):
    """Those that go with `train`."""

    prediction: str | None
    trainable: str | Sequence[str] | None
    initialize: int | None
    optimizer: Literal["sgd", "adamw"] | None
    learning_rate: float | None
    momentum: float | None
    weight_decay: float | None
    betas: tuple[float, float] | None
    epsilon: float | None
    accumulate: int | None
    clip_norm: float | None


def _extent(value: Extent) -> str:
    if isinstance(value, range) and value.step == 1 and value:
        value = value[0], value[-1]
    return "..".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def ends_of(value: Extent | None) -> tuple[int, int] | None:
    """None for what is no range, of which the compiler will tell."""
    found = re.fullmatch(r"(\d+)(?:\.\.(\d+))?", "" if value is None else _extent(value))
    return (int(found[1]), int(found[2] or found[1])) if found else None


def _shape(axes: Sequence[Extent] | str) -> str:
    return axes if isinstance(axes, str) else ",".join(map(_extent, axes))


def _each(values: Any) -> list[str]:
    return [values] if isinstance(values, str) else [str(value) for value in values]


def _pairs(spell: Callable[[Any], str] = str) -> Callable[[Mapping[str, Any]], list[str]]:
    return lambda mapping: [f"{name}={spell(value)}" for name, value in mapping.items()]


def _path(value: StrPath) -> list[str]:
    return [os.path.abspath(value)]


# The flag and its values, for the options whose value is not simply one word.
_SPELLINGS: dict[str, tuple[str, Callable[[Any], list[str]]]] = {
    "dims": ("dim", _pairs(_extent)),
    "shapes": ("shape", _pairs(_shape)),
    "bounds": ("bound", _pairs()),
    "state": ("state", _pairs()),
    "allowances": ("allowance", _pairs()),
    "last": ("last", _each),
    "disable": ("disable", _each),
    "trainable": ("trainable", _each),
    "betas": ("betas", lambda pair: [",".join(_each(pair))]),
    "sample": ("sample", _path),
    "tuning": ("tuning", _path),
}
_NAMES = sorted({"train", *TrainingOptions.__annotations__})


def _flags_of(name: str, value: Any) -> list[str]:
    if name == "emulate":
        return ["--emulate"] if value else []
    if name == "trainable" and not value:
        raise OptionError("trainable names no weight; None trains them all")
    if name not in _SPELLINGS:
        is_whole = isinstance(value, float) and value.is_integer()  # as 64e6 is
        return [f"--{name.replace('_', '-')}={int(value) if is_whole else value}"]
    flag, spell = _SPELLINGS[name]
    try:
        return [f"--{flag}={word}" for word in spell(value)]
    except (AttributeError, TypeError):
        wanted = TrainingOptions.__annotations__[name]
        raise OptionError(f"{name} takes {wanted}, not {value!r}") from None


def to_flags(options: Mapping[str, Any]) -> list[str]:
    """In one order, so that equal options name the same build. The compiler judges the values."""
    for name in options.keys() - _NAMES:
        nearest = difflib.get_close_matches(name, _NAMES, n=1)
        advice = f"did you mean '{nearest[0]}'?" if nearest else f"there are {', '.join(_NAMES)}"
        raise TypeError(f"there is no option '{name}'; {advice}")
    given = (name for name in _NAMES if options.get(name) is not None)
    return [flag for name in given for flag in _flags_of(name, options[name])]
