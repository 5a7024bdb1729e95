"""Holds arenac against ONNX's backend tests.

Every case goes through the evaluator, and those that pass go through the compiler and are run. A
case must pass unless exceptions.txt lists it, and one that is listed must fail as the list says.

The cases come with ONNX's wheel, in onnx/backend/test/data. $ONNX_TEST_DATA names that folder.
"""

import argparse
import fnmatch
import math
import os
import re
import sys
from pathlib import Path

import cases
import onnx

SKIPPED = 77
SAMPLED_CASES = 8  # of each operator


def read_exceptions(path):
    """Maps each pattern to its verdict and, for a refusal, the words that the message must have."""
    exceptions, expectation = {}, None
    for line in path.read_text().splitlines():
        if heading := re.fullmatch(r"(refused|differs)(?: '(.*)')?: .+", line):
            expectation = {"refused": "refused", "differs": "WRONG"}[heading[1]], heading[2] or ""
        elif line.startswith(" "):
            exceptions |= dict.fromkeys(line.split(), expectation)
    return exceptions


def surprises(verdicts, exceptions):
    for name, (verdict, cause) in verdicts.items():
        listed = (v for pattern, v in exceptions.items() if fnmatch.fnmatchcase(name, pattern))
        expected, words = next(listed, ("pass", ""))
        if verdict != expected or words not in cause:
            yield f"{name}: expected {expected} {words}, found {verdict} {cause}"


def sample_of(folders):
    """Some cases of each operator. An "expanded" one repeats another in simpler operators."""
    by_operators = {}
    for folder in (each for each in folders if "_expanded" not in each.name):
        nodes = onnx.load(str(folder / "model.onnx")).graph.node
        by_operators.setdefault(frozenset(node.op_type for node in nodes), []).append(folder)
    return {
        f
        for alike in by_operators.values()
        for f in alike[:: math.ceil(len(alike) / SAMPLED_CASES)]
    }


def to_compile(folders, part):
    if part in ("all", "none"):
        return folders if part == "all" else []
    sample = sample_of(folders)
    return [folder for folder in folders if (folder in sample) == (part == "sample")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("ONNX_TEST_DATA"))
    parser.add_argument("--exceptions", type=Path, default=Path(__file__).parent / "exceptions.txt")
    parser.add_argument("--only", default="", help="a pattern for the names of the cases to run")
    parser.add_argument(
        "--compile",
        choices=["all", "sample", "rest", "none"],
        default="all",
        help="which cases to compile",
    )
    parser.add_argument("options", nargs="*", help="for arenac, after --")
    arguments = parser.parse_args()

    models = arguments.data.glob("*/*/model.onnx") if arguments.data else []
    folders = sorted(model.parent for model in models)
    if not folders:
        print("no cases: run ./dev test, or set $ONNX_TEST_DATA")
        return SKIPPED
    exceptions = read_exceptions(arguments.exceptions)
    names = [folder.name for folder in folders]
    problems = [f"{p}: matches no case" for p in exceptions if not fnmatch.filter(names, p)]

    folders = [folder for folder in folders if re.search(arguments.only, folder.name)]
    verdicts = cases.evaluate(folders)
    problems += surprises(verdicts, exceptions)
    passed = [folder for folder in folders if verdicts[folder.name][0] == "pass"]
    chosen = to_compile(passed, arguments.compile)
    wrong = cases.run_compiled(chosen, arguments.options)
    problems += (f"{name}: compiled: {cause}" for name, cause in wrong.items())

    refused = sum(verdict == "refused" for verdict, _ in verdicts.values())
    print(*problems, sep="\n")
    right = len(passed) - len(wrong)
    print(f"{right} of {len(folders)} pass and {refused} are refused; {len(chosen)} compiled")
    return 1 if problems or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
