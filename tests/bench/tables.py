"""Markdown tables with a row for each model, and the geometric mean of each ratio."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Figure = Callable[[Any], float]  # of one model's result


@dataclass
class Column:
    title: str
    figure: Figure
    is_ratio: bool = False


def ratio(title: str, above: Column, below: Column) -> Column:
    return Column(title, lambda r: above.figure(r) / (below.figure(r) or math.nan), True)


def spell(number: float, is_ratio: bool) -> str:
    if math.isnan(number):
        return "–"
    return f"{number:,.{2 if is_ratio or number < 10 else 1 if number < 100 else 0}f}"


def print_table(title: str, columns: list[Column], results: Sequence[Any]) -> None:
    def print_row(*cells: str) -> None:
        print("|", " | ".join(cells), "|")

    def mean(column: Column) -> str:
        figures = [x for x in map(column.figure, results) if x > 0]
        return f"**{statistics.geometric_mean(figures):.2f}**" if figures else "–"

    print(f"\n### {title}\n")
    print_row("Model", *(column.title for column in columns))
    print_row("---", *["---:"] * len(columns))
    for result in results:
        print_row(result.name, *(spell(c.figure(result), c.is_ratio) for c in columns))
    print_row("Geometric mean", *(mean(c) if c.is_ratio else "" for c in columns))
