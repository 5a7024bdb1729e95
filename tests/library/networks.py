"""The models that the tests of libraries share, and a way to compile them."""

from pathlib import Path

import numpy as np
import support
from arenac_model import ModelError
from support import node

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "models/digits"
WIDTH = 64
SEQUENCE = [[1, 2], [-1, 7], [499, 0]]  # of tokens, for the tagger
BAD_ARGUMENT, BAD_WEIGHTS, BAD_INPUT, BUSY, PENDING, BAD_SHAPE = 1, 2, 3, 6, 7, 8
IMAGES = DIGITS / "samples/input_0.npy"
LABELS = np.load(DIGITS / "samples/output_0.npy").ravel()
STRICT = "-Wall", "-Wextra", "-Wpedantic", "-Werror"


def aligned(content, skew=0):
    room = np.zeros(len(content) + 128, np.uint8)
    start = -room.ctypes.data % 64 + skew
    room[start : start + len(content)] = np.frombuffer(content, np.uint8)
    return room[start : start + len(content)]


class Case(support.Case):
    def assert_fails(self, status, cause, function, *arguments, **keywords):
        with self.assertRaisesRegex(ModelError, cause) as caught:
            function(*arguments, **keywords)
        self.assertEqual(caught.exception.status, status)


def build(folder, name, model, *options, emit="lib", **keywords):
    if not isinstance(model, Path):
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
        model = folder / f"{name}.onnx"
    words = "--emit", emit, "--name", name, "-o", folder, *options
    return support.arenac("compile", model, *words, **keywords)


def global_symbols(*nm_arguments):
    lines = support.call("nm", "--defined-only", "-g", *nm_arguments).stdout.splitlines()
    return {line.split()[2] for line in lines if len(line.split()) == 3}


def public_names(name):
    functions = "open", "run", "enqueue", "wait", "poll", "reset", "close", "error", "describe"
    functions += "run_shaped", "enqueue_shaped", "infer_shapes", "describe_shapes"
    return {f"{name}_{function}" for function in functions}


class Tagger:
    """Looks tokens up, and feeds them to a recurrence whose state is h."""

    STATE = "--state", "next=h"

    def __init__(self):
        self.weights = {
            "table": support.random(500, WIDTH),
            **{f"w{i}": support.random(WIDTH, WIDTH, seed=i) / 8 for i in range(3)},
        }
        nodes = [
            node("Gather", "table tokens", "x"),
            node("MatMul", "x w0", "a"),
            node("MatMul", "h w1", "b"),
            node("Add", "a b", "c"),
            node("Tanh", "c", "next"),
            node("MatMul", "next w2", "y"),
        ]
        inputs = {"h": np.zeros((2, WIDTH), np.float32), "tokens": np.int64([0, 0])}
        self.model = support.make_model(nodes, inputs, ["next", "y"], self.weights)

    def expected(self, sequence):
        h, w = np.zeros((2, WIDTH)), self.weights
        for tokens in sequence:
            h = np.tanh(w["table"][tokens] @ w["w0"] + h @ w["w1"])
            yield h @ w["w2"]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
