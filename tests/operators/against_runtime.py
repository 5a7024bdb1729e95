"""Compares arenac with ONNX Runtime on single operators with seeded random shapes and attributes.

It needs onnxruntime, so it is no part of the test suite. Run it after changing an operator:

    PYTHONPATH=tests python3 tests/operators/against_runtime.py --only 'resize|pool' --count 500

With --references it checks the NumPy answers of microsoft_nodes.py, which the suite relies on.
"""

import argparse
import itertools
import os
import re
import sys
import tempfile
from pathlib import Path

import cases
import onnxruntime
from microsoft_nodes import EXAMPLES, Draw
from onnx import numpy_helper
from random_nodes import GENERATORS, Dice


def expected_outputs(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def write_case(folder, node):
    model, inputs = node.model()
    model.ir_version = 10
    cases.write(folder, model, inputs.values(), expected_outputs(model, inputs))


def succeeds(function, *arguments, quietly=True):
    """ONNX Runtime aborts on some nodes, so each call gets a process of its own."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    status = 1
    try:
        os.close(sys.stderr.fileno())
        function(*arguments)
        status = 0
    finally:
        if status and not quietly:
            print(sys.exc_info()[1], flush=True)
        os._exit(status)


def confirm(node, *answers):
    model, inputs = node.model()
    model.ir_version = 10
    for answer, output in zip(answers, expected_outputs(model, inputs), strict=True):
        problem = cases.difference(answer, numpy_helper.from_array(output))
        assert not problem, problem


def check_references(pattern, seeds):
    names, disputed = [name for name in EXAMPLES if re.search(pattern, name)], 0
    for name, seed in itertools.product(names, seeds):
        node, *answers = EXAMPLES[name](Draw(seed))
        if not succeeds(confirm, node, *answers, quietly=False):
            print(f"    {name}_{seed}: {node}", flush=True)
            disputed += 1
    print(f"ONNX Runtime refuses or disputes {disputed} of {len(names) * len(seeds)} references")
    return 1 if disputed else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the names of the generators")
    parser.add_argument("--count", type=int, default=100, help="of nodes from each generator")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="also run generated code")
    parser.add_argument("--references", action="store_true", help="check NumPy's answers instead")
    parser.add_argument("options", nargs="*", help="for arenac, after --")
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    if arguments.references:
        return check_references(arguments.only, seeds)

    nodes = {
        f"{name}_{seed}": generate(Dice(seed))
        for name, generate in GENERATORS.items()
        for seed in seeds
        if re.search(arguments.only, name)
    }
    with tempfile.TemporaryDirectory() as scratch:
        folders = [
            Path(scratch, n) for n in nodes if succeeds(write_case, Path(scratch, n), nodes[n])
        ]
        problems = cases.problems(folders, arguments.options if arguments.compile else None)
    for name, cause in problems.items():
        print(f"{name}: {cause}\n    {nodes[name]}")
    print(f"ONNX Runtime ran {len(folders)} of {len(nodes)} nodes; {len(problems)} differ")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
