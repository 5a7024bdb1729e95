"""ONNX's own runner on arenac.backend, with its own tolerances but for two cases.

A case must pass unless tests/operators/exceptions.txt, which holds the command line to the same
cases, lists it. One that is listed as refused must raise one of arenac's errors.
"""

import argparse
import collections
import fnmatch
import multiprocessing
import os
import re
import sys
import tempfile
import unittest
import warnings
from pathlib import Path

import arenac.backend
import onnx.backend.test
from conformance import read_exceptions

EXCEPTIONS = read_exceptions(Path(__file__).parents[1] / "operators/exceptions.txt")
# Where the exact result is 0, their data has a float32 FFT's noise, which is over the usual 1e-7.
LOOSER = {name: {"atol": 1e-6} for name in ("test_dft_inverse", "test_dft_inverse_opset19")}
CASES = {}


def list_cases():
    warnings.simplefilter("ignore")
    runner = onnx.backend.test.BackendTest(arenac.backend, __name__, LOOSER)
    for kind in runner.test_cases.values():
        for method in unittest.defaultTestLoader.getTestCaseNames(kind):
            if method.endswith("_cpu"):
                CASES[method.removesuffix("_cpu")] = getattr(kind(method), method)


def verdict_on(name):
    try:
        CASES[name]()
    except arenac.Error as error:
        return name, "refused", str(error)
    except Exception as error:
        return name, "WRONG", " ".join(f"{type(error).__name__}: {error}".split())[:300]
    return name, "pass", ""


def expected_of(name):
    listed = (v for pattern, (v, _) in EXCEPTIONS.items() if fnmatch.fnmatchcase(name, pattern))
    return next(listed, "pass")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the names of the cases")
    parser.add_argument("--every", type=int, default=1, help="take one case in so many")
    arguments = parser.parse_args()
    list_cases()
    names = [name for name in sorted(CASES) if re.search(arguments.only, name)][:: arguments.every]
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ONNX_MODELS"] = scratch  # where the runner unpacks its whole models
        prepare = arenac.backend.prepare
        arenac.backend.prepare = lambda *given, **more: prepare(*given, cache_dir=scratch, **more)
        with multiprocessing.get_context("fork").Pool() as pool:
            for name, verdict, cause in pool.imap_unordered(verdict_on, names):
                counts[verdict] += 1
                if verdict != expected_of(name):
                    counts["unexpected"] += 1
                    print(
                        f"{name}: expected {expected_of(name)}, found {verdict} {cause}", flush=True
                    )
    print(f"{counts['pass']} of {len(names)} pass and {counts['refused']} are refused")
    return 1 if counts["unexpected"] or not counts["pass"] else 0


if __name__ == "__main__":
    sys.exit(main())
