"""What a budget costs, with the weights in the file cache and without."""

import math
import os
from dataclasses import dataclass, field
from itertools import product

from contenders import Executable
from tables import Column, print_table, ratio

MIB = 1 << 20
# Whether each has the budget, and its options.
STARTS = {
    "default": (False, ()),
    "budget": (True, ()),
    "budget, `--lazy-checksum`": (True, ("--lazy-checksum",)),
}
CACHES = "Cold", "Warm"  # in this order, since a cold start warms the cache


def drop_from_cache(executable: Executable) -> None:
    with open(f"{executable.path}.weights", "rb") as weights:
        os.fsync(weights)  # a page that is still to be written cannot be dropped
        os.posix_fadvise(weights.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass
class BudgetResult:
    name: str
    budget: int
    ours: Executable
    usual: Executable
    first_ms: dict[tuple[str, str], float] = field(default_factory=dict)  # by start and cache

    def measure_first_results(self, rounds: int) -> None:
        for _, start, cache in product(range(rounds), STARTS, CACHES):
            has_budget, options = STARTS[start]
            executable = self.ours if has_budget else self.usual
            if cache == "Cold":
                drop_from_cache(executable)
            best = self.first_ms.get((start, cache), math.inf)
            self.first_ms[start, cache] = min(best, executable.time_to_result(*options))

    def is_kept(self) -> bool:
        return self.ours.peak_bytes <= self.budget


def first_results(cache: str) -> list[Column]:
    def column(start: str) -> Column:
        return Column(f"{cache}: {start}", lambda r: r.first_ms[start, cache])

    usual, tight, lazy = map(column, STARTS)
    return [usual, tight, ratio("Slowdown", tight, usual), lazy, ratio("Slowdown", lazy, usual)]


def print_budget_tables(results: list[BudgetResult]) -> None:
    tight_ms = Column("ms", lambda r: r.ours.ms)
    steady = [
        Column("`--budget`, MiB", lambda r: r.budget / MIB),
        Column("Resident peak, MiB", lambda r: r.ours.peak_bytes / MIB),
        tight_ms,
        ratio("Slowdown", tight_ms, Column("Default", lambda r: r.usual.ms)),
    ]
    print_table("Under a budget, on one thread", steady, results)
    first = [*first_results("Warm"), *first_results("Cold")]
    print_table("Time to first result by the file cache, ms", first, results)
