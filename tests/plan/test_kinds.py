"""Each kind of tiling as a real program, against the same model untiled."""

import os
import shutil
import unittest

import numpy as np
import support
from support import node, random

HAS_CUDA = shutil.which("nvcc") is not None or "CI" in os.environ
SMALLEST = "--max-arena", "min"


def scaled(*shape, seed=0):
    return random(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape) / max(shape)))


def resizes():
    """Up and down in turn by every mapping, and borders, between filters."""
    steps = [
        ("nearest", "asymmetric", 2),
        ("linear", "half_pixel", 0.5),
        ("cubic", "align_corners", 3),
        ("nearest", "half_pixel", 0.5),
        ("linear", "align_corners", 0.5),
        ("linear", "pytorch_half_pixel", 2),
    ]
    weights = {"first": scaled(16, 1, 1, 1), "last": scaled(1, 16, 1, 1)}
    weights["pads"] = np.int64([0, 0, 2, 0, 0, 0, 1, 0])
    nodes = [
        node("Conv", "x first", "wide"),
        node("Pad", "wide pads", "edged", mode="edge"),
        node("Pad", "edged pads", "t0", mode="reflect"),
    ]
    for i, (mode, mapping, scale) in enumerate(steps):
        weights[f"s{i}"] = np.float32([1, 1, scale, 1])
        how = {"mode": mode, "coordinate_transformation_mode": mapping}
        nodes.append(node("Resize", [f"t{i}", "", f"s{i}"], f"t{i + 1}", **how))
    nodes.append(node("Conv", f"t{len(steps)} last", "y"))
    model = support.make_model(nodes, {"x": random(1, 1, 2, 32)}, ["y"], weights)
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "height"
    return model


def encoder():
    """Attention of four heads from one projection, and a wide perceptron."""
    weights = {
        "qkv": random(64, 192) / 8,
        "out": random(64, 64) / 8,
        "up": random(64, 512) / 8,
        "down": random(512, 64) / 22,
        "bias": random(64),
        "heads": np.int64([1, 24, 4, 16]),
        "tokens": np.int64([1, 24, 64]),
    }
    nodes = [node("MatMul", "x qkv", "all"), node("Split", "all", "q k v", axis=2)]
    for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
        nodes.append(node("Reshape", f"{name} heads", f"{name}4"))
        nodes.append(node("Transpose", f"{name}4", f"{name}t", perm=order))
    nodes += [
        node("MatMul", "qt kt", "scores"),
        node("Softmax", "scores", "shares", axis=3),
        node("MatMul", "shares vt", "mixed"),
        node("Transpose", "mixed", "back", perm=[0, 2, 1, 3]),
        node("Reshape", "back tokens", "flat"),
        node("MatMul", "flat out", "projected"),
        node("Add", "projected x", "middle"),
        node("MatMul", "middle up", "raised"),
        node("Relu", "raised", "hidden"),
        node("MatMul", "hidden down", "lowered"),
        node("Add", "lowered bias", "biased"),
        node("Add", "biased middle", "y"),
    ]
    x = random(1, 24, 64)
    return support.make_model(nodes, {"x": x}, ["y"], weights), x


def tagger():
    weights = {"table": random(50, 48), "w": random(2, 128, 48) / 7, "r": random(2, 128, 32) / 6}
    weights |= {"head": random(64, 3), "rows": np.int64([150, 2, 64])}
    nodes = [
        node("Gather", "table x", "words"),
        node("LSTM", "words w r", "both last", hidden_size=32, direction="bidirectional"),
        node("Transpose", "both", "turned", perm=[0, 2, 1, 3]),
        node("Reshape", "turned rows", "joined"),
        node("MatMul", "joined head", "y"),
    ]
    x = np.random.default_rng(0).integers(50, size=(150, 2))
    return support.make_model(nodes, {"x": x}, ["y", "last"], weights), x


def looped_filters():
    """Three rounds of two filters on a wide image, in the model's own loop."""
    x = random(1, 2, 40, 160)
    nodes = [
        node("Conv", "image widen", "wide", pads=[1] * 4),
        node("Conv", "wide narrow", "next", pads=[1] * 4),
        node("Identity", "going", "still"),
    ]
    inputs = {"trip": np.int64(0), "going": np.bool_(True), "image": x}
    body = support.make_graph(nodes, inputs, ["still", "next"])
    weights = {"widen": random(48, 2, 3, 3) / 4, "narrow": random(2, 48, 3, 3) / 20}
    loop = node("Loop", ["count", "", "x"], "y", body=body)
    weights["count"] = np.int64(30)
    return support.make_model([loop], {"x": x}, ["y"], weights), x


class Kinds(support.Case):
    def expect_close(self, got, expected, tolerance=2e-5):
        for a, b in zip(got, expected, strict=True):
            self.assertLess(np.linalg.norm(a - b), tolerance * np.linalg.norm(b))

    def check(self, model, x, said, share, *options, targets=(("--threads", 2),)):
        whole = self.compile(model, "--disable", "tile", *options)
        expected = whole.outputs(x)
        for target in targets:
            limit = int(share * whole.plan()["arena_bytes"])
            tiled = self.compile(model, "--max-arena", limit, "-vv", *target, *options)
            self.assertRegex(tiled.log, said)
            self.expect_close(tiled.outputs(x, options=["--poison"]), expected)

    def both_targets(self):
        return [("--threads", 2), ("--target", "cuda", "--emulate")][: 1 + HAS_CUDA]

    def test_resizes_at_every_height(self):
        model, sizes = resizes(), ("--dim", "height=1..200")
        whole = self.compile(model, *sizes, "--disable", "tile")
        tiled = self.compile(model, *sizes, *SMALLEST)
        self.assertLess(4 * tiled.plan()["arena_bytes"], whole.plan()["arena_bytes"])
        for height in (1, 2, 3, 4, 5, 6, 7, 8, 31, 100, 199, 200):
            x = random(1, 1, height, 32)
            self.expect_close(tiled.outputs(x, options=["--poison"]), whole.outputs(x))

    def test_heads_and_hidden_units(self):
        self.check(*encoder(), "bands of", 0.8, targets=self.both_targets())

    def test_narrow_weights_are_summed_in_parts(self):
        model, x = encoder()
        for weights in ("fp16", "int8", "int4"):
            options = "--weights", weights
            whole = self.compile(model, *options, "--disable", "tile")
            tiled = self.compile(model, *options, *SMALLEST)
            self.assertLess(tiled.plan()["weight_bytes"], 1.15 * whole.plan()["weight_bytes"])
            self.expect_close(tiled.outputs(x), whole.outputs(x))

    def test_both_directions_a_few_steps_at_a_time(self):
        self.check(*tagger(), "backwards", 0.25, targets=self.both_targets())

    def test_within_a_loop(self):
        self.check(*looped_filters(), "bands of", 0.2)

    def test_the_evaluator_agrees(self):
        for model, _ in (encoder(), tagger()):
            path = self.scratch() / "model.onnx"
            path.write_bytes(model.SerializeToString())
            support.arenac("verify", path, *SMALLEST)


if __name__ == "__main__":
    unittest.main()
