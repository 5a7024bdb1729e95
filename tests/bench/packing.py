#!/usr/bin/env python3
"""Time `arenac pack` on every CSV file in a folder, and check each packing.

Files have the columns id, lower, upper and size. With --variants, each is also packed with its rows
shuffled, every second time mirrored in time, to show how much of a result is luck.
"""

import argparse
import bisect
import csv
import io
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Buffer(NamedTuple):
    lower: int
    upper: int
    size: int
    offset: int


class Run(NamedTuple):
    height: int
    live_peak: int
    seconds: float


def parse(text: str) -> list[Buffer]:
    rows = csv.DictReader(io.StringIO(text))
    return [Buffer(*(int(row.get(column, 0)) for column in Buffer._fields)) for row in rows]


def vary(buffers: list[Buffer], variant: int) -> list[Buffer]:
    if variant % 2:
        buffers = [b._replace(lower=-b.upper, upper=-b.lower) for b in buffers]
    return random.Random(variant).sample(buffers, len(buffers)) if variant else buffers


def checked_live_peak(buffers: list[Buffer]) -> int:
    held = [b for b in buffers if b.size and b.lower < b.upper]
    events = sorted([(b.upper, False, b) for b in held] + [(b.lower, True, b) for b in held])
    edges: list[int] = []  # the bottom and the top of each live buffer, in order
    live = peak = 0
    for _, starts, buffer in events:
        at = bisect.bisect_right(edges, buffer.offset)
        top = buffer.offset + buffer.size
        if not starts:
            del edges[at - 1 : at + 1]
        elif buffer.offset < 0 or at % 2 or (at < len(edges) and edges[at] < top):
            sys.exit(f"{buffer} overlaps another")
        else:
            edges[at:at] = buffer.offset, top
        live += buffer.size if starts else -buffer.size
        peak = max(peak, live)
    return peak


def pack(buffers: list[Buffer], options: list[str]) -> Run:
    rows = "".join(f"{i},{b.lower},{b.upper},{b.size}\n" for i, b in enumerate(buffers))
    command = [os.environ.get("ARENAC", "build/arenac"), "pack", "-", *options]
    start = time.perf_counter()
    done = subprocess.run(
        command, input="id,lower,upper,size\n" + rows, capture_output=True, text=True, check=False
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    packed = parse(done.stdout)
    if [b[:3] for b in packed] != [b[:3] for b in buffers]:
        sys.exit("the buffers changed")
    return Run(max(b.offset + b.size for b in packed), checked_live_peak(packed), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to arenac pack.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*", help="a shell pattern for the names, without .csv")
    parser.add_argument("--variants", type=int, default=1, help="runs of each file")
    arguments, options = parser.parse_known_args()
    paths = sorted(arguments.folder.glob(arguments.only + ".csv"))
    if not paths:
        sys.exit(f"{arguments.folder} has no such files")
    print("| File | Buffers | Live peak | Worst height | Excess | Median s | Longest s |")
    print("| --- " * 7 + "|")
    for path in paths:
        buffers = parse(path.read_text())
        runs = [pack(vary(buffers, variant), options) for variant in range(arguments.variants)]
        height, peak, _ = max(runs)
        times = [run.seconds for run in runs]
        print(
            f"| {path.stem} | {len(buffers):,} | {peak:,} | {height:,} | {height / peak - 1:.2%}"
            f" | {statistics.median(times):.3f} | {max(times):.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
