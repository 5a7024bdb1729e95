"""Holds arenac against ONNX's backend tests.

Every case goes through the evaluator, and those that pass go through the compiler and are run. A
case must pass unless exceptions.txt lists it, and one that is listed must fail as the list says.
"""

import argparse
import fnmatch
import re
import sys
from pathlib import Path

import cases

SKIPPED = 77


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/libonnx-testdata/data")
    parser.add_argument("--exceptions", type=Path, default=Path(__file__).parent / "exceptions.txt")
    parser.add_argument("--only", default="", help="a pattern for the names of the cases to run")
    parser.add_argument("--no-compile", action="store_true", help="use only the evaluator")
    parser.add_argument("options", nargs="*", help="for arenac, after --")
    arguments = parser.parse_args()

    folders = sorted(model.parent for model in arguments.data.glob("*/*/model.onnx"))
    if not folders:
        print(f"no cases in {arguments.data}: install libonnx-testdata")
        return SKIPPED
    exceptions = read_exceptions(arguments.exceptions)
    names = [folder.name for folder in folders]
    problems = [f"{p}: matches no case" for p in exceptions if not fnmatch.filter(names, p)]

    folders = [folder for folder in folders if re.search(arguments.only, folder.name)]
    verdicts = cases.evaluate(folders)
    problems += surprises(verdicts, exceptions)
    passed = [folder for folder in folders if verdicts[folder.name][0] == "pass"]
    wrong = {} if arguments.no_compile else cases.run_compiled(passed, arguments.options)
    problems += (f"{name}: compiled: {cause}" for name, cause in wrong.items())

    refused = sum(verdict == "refused" for verdict, _ in verdicts.values())
    print(*problems, sep="\n")
    print(f"{len(passed) - len(wrong)} of {len(folders)} pass and {refused} are refused")
    return 1 if problems or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
