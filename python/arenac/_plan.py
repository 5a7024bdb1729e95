"""A plan as objects. Their fields are those of `arenac plan --json`."""

import dataclasses
import functools
import html
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._compiler import Said
from ._options import StrPath
from ._request import Request


@dataclass(frozen=True)
class Buffer:
    name: str
    kind: str
    size: int
    offset: int
    tensors: tuple[str, ...]
    module: str | None = None
    type: str | None = None
    shape: tuple[int, ...] | None = None
    first: int | None = None  # in the arena: its steps, both inclusive
    last: int | None = None
    streamed: bool = False
    category: str | None = None


@dataclass(frozen=True)
class Step:
    name: str
    kernel: str | None
    module: str | None
    live_bytes: int
    phase: str | None = None


@dataclass(frozen=True)
class Module:
    name: str
    parent: str | None
    weight_bytes: int
    peak_bytes: int
    live_bytes: int


@dataclass(frozen=True)
class NearMiss:
    rule: str
    text: str
    node: str | None
    expected: str | None
    found: str | None


@dataclass(frozen=True)
class Size:
    name: str
    least: int
    largest: int
    from_data: bool


@dataclass(frozen=True)
class Tradeoff:
    """A plan that a limit can choose. `total_bytes` is a budget, where it is one of those."""

    arena_bytes: int
    estimated_ns: float
    tiled_chains: int
    recomputes: bool
    default: bool
    total_bytes: int | None = None
    streamed_weight_bytes: int = 0


def _rows(kind: Any, rows: list[dict[str, Any]]) -> tuple[Any, ...]:
    names = {member.name for member in dataclasses.fields(kind)}

    def frozen(value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else value

    return tuple(kind(**{name: frozen(row[name]) for name in names & row.keys()}) for row in rows)


@dataclass(frozen=True, eq=False)
class Plan:
    """Where every tensor lies, and when. A notebook draws it as the page.

    The methods ask the compiler again, so a model's file must still be as it was.
    """

    target: str
    arena_bytes: int
    live_peak_bytes: int
    weight_bytes: int
    resident_weight_bytes: int
    io_bytes: int
    state_bytes: int
    total_tensor_bytes: int = field(repr=False)
    peak_step: int = field(repr=False)
    optimal: bool = field(repr=False)
    estimated_ns: float = field(repr=False)
    fusions: dict[str, int] = field(repr=False)
    categories: dict[str, int] = field(repr=False)
    buffers: tuple[Buffer, ...] = field(repr=False)
    weights: tuple[Buffer, ...] = field(repr=False)
    io: tuple[Buffer, ...] = field(repr=False)
    steps: tuple[Step, ...] = field(repr=False)
    modules: tuple[Module, ...] = field(repr=False)
    near_misses: tuple[NearMiss, ...] = field(repr=False)
    sizes: tuple[Size, ...] = field(repr=False)
    json: dict[str, Any] = field(repr=False)  # with the fields that have no attribute, too
    log: str = field(repr=False)  # each fusion and near miss, as -v tells them
    _request: Request = field(repr=False)

    def alive(self, step: int | None = None) -> list[Buffer]:
        """The arena's buffers at a step, by default that of the peak, largest first."""
        at = self.peak_step if step is None else step
        needed = (b for b in self.buffers if b.kind != "spare")
        alive = (b for b in needed if (b.first or 0) <= at <= (b.last or 0))
        return sorted(alive, key=lambda buffer: -buffer.size)

    def report(self) -> str:
        """The text of `arenac plan`."""
        return self._request.run("plan").output

    def why(self, name: str) -> str:
        """What became of a tensor, node, module, buffer or fusion rule."""
        return self._request.run("plan", f"--why={name}").output

    def tradeoffs(self) -> tuple[Tradeoff, ...]:
        """The plans that `max_arena` chooses among, largest first."""
        return _rows(Tradeoff, self._choices["tradeoffs"])

    def budgets(self) -> tuple[Tradeoff, ...]:
        """The same for `budget`."""
        return _rows(Tradeoff, self._choices["budgets"])

    def save_html(self, path: StrPath) -> None:
        """Writes the page, which needs no other file."""
        Path(path).write_text(self._page, "utf-8")

    @functools.cached_property
    def _choices(self) -> Any:
        unlimited = self._request.without("budget", "max_arena", "tuning")
        return json.loads(unlimited.run("plan", "--tradeoff", "--json").output)

    @functools.cached_property
    def _page(self) -> str:
        return self._request.run("plan", "--html=-").output

    def _repr_html_(self) -> str:
        """In a frame, so that neither the page's styles nor its scripts meet the notebook's."""
        return (
            '<iframe title="arenac plan" sandbox="allow-scripts" '
            'style="width: 100%; height: 80vh; min-height: 640px; border: 0" '
            f'srcdoc="{html.escape(self._page)}"></iframe>'
        )


_LISTS = {
    "buffers": Buffer,
    "weights": Buffer,
    "io": Buffer,
    "steps": Step,
    "modules": Module,
    "near_misses": NearMiss,
    "sizes": Size,
}


def plan_from(said: Said, request: Request) -> Plan:
    data = json.loads(said.output)
    lists = {name: _rows(kind, data.get(name, [])) for name, kind in _LISTS.items()}
    fields = {**data, **lists, "json": data, "log": said.log, "_request": request}
    return Plan(**{member.name: fields[member.name] for member in dataclasses.fields(Plan)})
