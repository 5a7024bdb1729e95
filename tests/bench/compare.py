"""Measure arenac beside ONNX Runtime and OpenVINO, and print the tables as Markdown.

All take turns on each model, and a time is the best of the rounds' medians. Every executable has
first passed --check. What fails is reported and left out, and makes the exit status 1.
On a processor with AVX-512, the times are taken again with everyone held to AVX2.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib import import_module, metadata, util
from pathlib import Path
from typing import Any

from budget import BudgetResult, print_budget_tables
from contenders import Contender, Executable, Failure, Peer, call
from tables import Column, print_table, ratio

ROOT = Path(__file__).resolve().parents[2]
MIB = 1 << 20
THREADS = {1: "One thread", 2: "Two threads"}
NATIVE, AVX2 = "native", "x86-64-v3"
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


@dataclass
class Race:
    """Those that run with the same instructions and the same number of threads."""

    ours: Executable
    peers: dict[str, Contender] = field(default_factory=dict)


@dataclass
class Result:
    name: str
    floor: int
    races: dict[tuple[str, int], Race] = field(default_factory=dict)  # by --arch and threads
    smallest: Executable = field(init=False)
    tight: BudgetResult = field(init=False)
    arena: int = 0
    smallest_arena: int = 0


# Measuring


def processor_has(flag: str) -> bool:
    return flag in Path("/proc/cpuinfo").read_text().split()


def floor_of(folder: Path) -> int:
    kept = folder / "floor.txt"
    if not kept.exists() or kept.stat().st_mtime < (folder / "model.onnx").stat().st_mtime:
        said = call(sys.executable, Path(__file__).with_name("floor.py"), folder).stdout
        kept.write_text(said.split()[-1])
    return int(kept.read_text())


def arch_flags(arch: str) -> list[str]:
    return [] if arch == NATIVE else ["--arch", arch]


def build_all(result: Result, folder: Path, scratch: Path, options: argparse.Namespace) -> None:
    def build(name: str, *flags: object) -> Executable:
        words = [*options.flags.split(), *map(str, flags)]
        return Executable(options.arenac, folder, scratch / name, words)

    def plan(*flags: str) -> Any:
        words = ["plan", folder / "model.onnx", "--json", *options.flags.split(), *flags]
        return json.loads(call(options.arenac, *words).stdout)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        usual_plan, smallest_plan = pool.submit(plan), pool.submit(plan, "--max-arena", "min")
        smallest = pool.submit(build, "smallest", "--max-arena", "min")
        budget = result.floor // 2 + usual_plan.result()["io_bytes"] + 8 * MIB
        tight = pool.submit(build, "tight", "--budget", budget)
        usual = {
            (arch, n): pool.submit(build, f"{arch}-{n}", "--threads", n, *arch_flags(arch))
            for arch in options.archs
            for n in THREADS
        }
    result.arena = usual_plan.result()["arena_bytes"]
    result.smallest_arena = smallest_plan.result()["arena_bytes"]
    result.races = {key: Race(built.result()) for key, built in usual.items()}
    result.smallest = smallest.result()
    result.tight = BudgetResult(result.name, budget, tight.result(), result.races[NATIVE, 1].ours)


def avx512_hider(scratch: Path) -> Path:
    library = scratch / "hide_avx512.so"
    if not library.exists():
        call("cc", "-shared", "-fPIC", Path(__file__).with_name("hide_avx512.c"), "-o", library)
    return library.resolve()


def start_peers(
    result: Result, folder: Path, scratch: Path, stack: ExitStack, failures: list[str]
) -> list[Peer]:
    peers = []
    for (arch, threads), race in result.races.items():
        if arch == AVX2 and not processor_has("cpuid_fault"):
            race.peers = {runtime: Contender() for runtime in PEERS}  # they cannot be held to it
            continue
        preload = avx512_hider(scratch) if arch == AVX2 else None
        for runtime in PEERS:
            peer = race.peers[runtime] = Peer(runtime, folder, threads, preload)
            stack.callback(peer.close)
            try:
                peer.first_ms = peer.answer()["first_ms"]
                peers.append(peer)
            except Failure as failure:
                failures.append(str(failure))
    return peers


def measure(folder: Path, options: argparse.Namespace, failures: list[str]) -> Result:
    result = Result(folder.name, floor_of(folder))
    with ExitStack() as stack:
        # Beside the models, since the system's temporary folder may be memory, which is never cold.
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=options.models, prefix="."))
        build_all(result, folder, Path(scratch), options)
        result.tight.measure_first_results(options.rounds)
        ours = [*(race.ours for race in result.races.values()), result.smallest, result.tight.ours]
        for executable in ours:
            executable.first_ms = executable.time_to_result()
        peers = start_peers(result, folder, Path(scratch), stack, failures)
        everyone: list[Contender] = [*ours, *peers]
        for _ in range(options.rounds):
            for contender in everyone:
                contender.take_turn()
    return result


# The tables


def beside_peers(
    title: str, arch: str, threads: int, read: Callable[[Contender], float]
) -> list[Column]:
    def of_peer(runtime: str) -> Column:
        return Column(PEERS[runtime], lambda r: read(r.races[arch, threads].peers[runtime]))

    def least(result: Result) -> float:
        figures = (peer.figure(result) for peer in peers)
        return min((x for x in figures if not math.isnan(x)), default=math.nan)

    ours = Column(title, lambda r: read(r.races[arch, threads].ours))
    peers = list(map(of_peer, PEERS))
    rivals = peers[0], Column("best", least)
    return [ours, *peers, *(ratio(f"÷ {rival.title}", ours, rival) for rival in rivals)]


def by_threads(arch: str, read: Callable[[Contender], float]) -> list[Column]:
    return [c for n, title in THREADS.items() for c in beside_peers(title, arch, n, read)]


def print_tables(results: list[Result], archs: list[str]) -> None:
    floor = Column("Classical floor", lambda r: r.floor / MIB)
    arena = Column("Arena", lambda r: r.arena / MIB)
    resident = beside_peers("Resident peak", NATIVE, 1, lambda c: c.peak_bytes / MIB)
    print_table("Memory, MiB", [arena, floor, ratio("÷ floor", arena, floor), *resident], results)

    times = by_threads(NATIVE, lambda c: c.ms)
    print_table("Time with AVX-512, ms" if AVX2 in archs else "Time, ms", times, results)
    if AVX2 in archs:
        print_table("Time with AVX2, ms", by_threads(AVX2, lambda c: c.ms), results)
    print_table("Time to first result, ms", by_threads(NATIVE, lambda c: c.first_ms), results)

    smallest = Column("`--max-arena min`, MiB", lambda r: r.smallest_arena / MIB)
    smallest_ms = Column("ms", lambda r: r.smallest.ms)
    limited = [
        smallest,
        ratio("÷ floor", smallest, floor),
        smallest_ms,
        ratio("Slowdown", smallest_ms, times[0]),
    ]
    print_table("The smallest arena, on one thread", limited, results)
    print_budget_tables([result.tight for result in results])


def print_setting(options: argparse.Namespace) -> None:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [f"{PEERS[name]} {metadata.version(name)}" for name in PEERS if util.find_spec(name)]
    ours = f"{call(options.arenac, '--version').stdout.strip()} {options.flags}".strip()
    print(
        f"{', '.join([ours, *versions])}; float32; --rounds {options.rounds}; "
        f"{len(os.sched_getaffinity(0))} cores of {processor[1] if processor else os.uname()[4]}."
    )


# The command


def export_models(script: str, folder: Path, pattern: str) -> None:
    """Export those of models/SCRIPT.py that are wanted and missing."""
    sys.path.insert(0, str(ROOT / "models"))
    names = [name for name in import_module(script).CASES if re.search(pattern, name)]
    if names:
        command = [sys.executable, str(ROOT / f"models/{script}.py"), str(folder), *names]
        subprocess.run(command, stdout=sys.stderr, check=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    models = parser.add_mutually_exclusive_group()
    models.add_argument("--kinds", action="store_true", help="take the ten of models/kinds.py")
    models.add_argument(
        "--models",
        type=Path,
        help="a folder of NAME/model.onnx and NAME/test_data_set_0; "
        "by default the twelve of models/zoo.py, exported into the cache",
    )
    parser.add_argument("--only", default="", help="a regular expression for the models' names")
    parser.add_argument("--rounds", type=int, default=3, help="default 3")
    parser.add_argument("--no-avx2", action="store_true", help="with AVX-512, time only that")
    parser.add_argument("--flags", default="", help="for arenac, as in --flags='--workspace fast'")
    parser.add_argument("--arenac", default=os.environ.get("ARENAC", str(ROOT / "build/arenac")))
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        re.compile(options.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    has_both = processor_has("avx512f") and "--arch" not in options.flags
    options.archs = [NATIVE, AVX2] if has_both and not options.no_avx2 else [NATIVE]
    if not options.models:
        script = "kinds" if options.kinds else "zoo"
        options.models = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        options.models /= f"arenac/{script}"
        export_models(script, options.models, options.only)
    folders = sorted(model.parent for model in options.models.glob("*/model.onnx"))
    options.folders = [folder for folder in folders if re.search(options.only, folder.name)]
    if not options.folders:
        parser.error(f"{options.models} has no NAME/model.onnx that matches '{options.only}'")
    return options


def main() -> int:
    options = parse_options()
    results = []
    failures: list[str] = []
    for folder in options.folders:
        start = time.perf_counter()
        try:
            results.append(measure(folder, options, failures))
        except Failure as failure:
            failures.append(str(failure))
        print(f"{folder.name}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
    failures += [f"{r.name} passed its budget" for r in results if not r.tight.is_kept()]
    if results:
        print_setting(options)
        print_tables(results, options.archs)
    for message in failures:
        print(f"failed: {message}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
