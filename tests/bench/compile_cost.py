#!/usr/bin/env python3
"""Measure what compiling costs in time and memory, and hold it to the targets.

Each FOLDER/NAME/model.onnx is planned and compiled for the CPU. Then chains of 10,000 and 100,000
nodes are planned. Exits with 1 if a target is missed.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from onnx import TensorProto, helper

MB = 10**6
PLAN_SECONDS, COMPILE_SECONDS = 3, 15
MEMORY_FACTOR, MEMORY_ALLOWANCE = 2.5, 100 * MB
SHORT_CHAIN, LONG_CHAIN = 10_000, 100_000
CHAIN_SECONDS, CHAIN_RATIO = 10, 15
# One that fuses away almost entirely, and one that leaves a step and a buffer for each node.
CHAINS = {"elementwise": ["Relu", "Neg", "Tanh"], "unfused": ["Softmax", "MatMul"]}


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def measure(*command: object) -> Cost:
    """The wall time, and the resident peak of the largest process that the command starts."""
    words = list(map(str, command))
    silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status, usage = os.wait4(
        os.posix_spawnp(words[0], words, os.environ, file_actions=silence), 0
    )
    if status != 0:
        sys.exit(f"failed: {' '.join(words)}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024)


def weight_bytes(model: Path) -> int:
    """The size of the model's file and of the external data beside it."""
    return sum(file.stat().st_size for file in model.parent.glob(f"{model.name}*"))


def report(holds: bool, *cells: str) -> bool:
    print("|", " | ".join([*cells, "met" if holds else "MISSED"]), "|", flush=True)
    return holds


def heading(*titles: str) -> None:
    print("\n|", " | ".join([*titles, "Target"]), "|\n" + "| --- " * (len(titles) + 1) + "|")


def check_model(arenac: str, model: Path, scratch: Path) -> bool:
    plan = measure(arenac, "plan", model)
    build = measure(arenac, "compile", model, "-o", scratch / "model")
    peak = max(plan.peak_bytes, build.peak_bytes)
    limit = MEMORY_FACTOR * weight_bytes(model) + MEMORY_ALLOWANCE
    holds = plan.seconds < PLAN_SECONDS and build.seconds < COMPILE_SECONDS and peak <= limit
    times = f"{plan.seconds:.2f}", f"{build.seconds:.2f}"
    return report(holds, model.parent.name, *times, f"{peak / MB:.0f}", f"{limit / MB:.0f}")


def write_chain(path: Path, operators: list[str], length: int) -> Path:
    first, last = (
        helper.make_tensor_value_info(f"t{i}", TensorProto.FLOAT, [8, 8]) for i in (0, length)
    )
    graph = helper.make_graph([], "chain", [first], [last])
    for i in range(length):
        operator = operators[i % len(operators)]
        inputs = [f"t{i}", "t0"] if operator == "MatMul" else [f"t{i}"]
        graph.node.add(op_type=operator, input=inputs, output=[f"t{i + 1}"])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    path.write_bytes(model.SerializeToString())
    return path


def check_chain(arenac: str, name: str, scratch: Path) -> bool:
    short, long = (
        measure(arenac, "plan", write_chain(scratch / "chain.onnx", CHAINS[name], length)).seconds
        for length in (SHORT_CHAIN, LONG_CHAIN)
    )
    holds = long < CHAIN_SECONDS and long <= CHAIN_RATIO * short
    return report(holds, name, f"{short:.2f}", f"{long:.2f}", f"{long / short:.1f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="without one, only the chains run")
    parser.add_argument("--arenac", default=os.environ.get("ARENAC", "build/arenac"))
    parser.add_argument("--only", default="", help="a pattern for the models and chains to run")
    options = parser.parse_args()
    models = sorted(options.folder.glob("*/model.onnx")) if options.folder else []
    if options.folder and not models:
        parser.error(f"{options.folder} has no NAME/model.onnx")
    models = [model for model in models if re.search(options.only, model.parent.name)]
    chains = [name for name in CHAINS if re.search(options.only, name)]

    with tempfile.TemporaryDirectory() as scratch:
        if models:
            heading("Model", "Plan, s", "Compile, s", "Peak, MB", "Limit, MB")
        results = [check_model(options.arenac, model, Path(scratch)) for model in models]
        if chains:
            heading("Chain", f"{SHORT_CHAIN:,} nodes, s", f"{LONG_CHAIN:,} nodes, s", "Ratio")
        results += [check_chain(options.arenac, name, Path(scratch)) for name in chains]
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
