"""Plans as real programs: sharing bytes, tiling and streaming must not change what they compute."""

import json
import os
import re
import shutil
import unittest

import numpy as np
import support
from support import node, random

HAS_CUDA = shutil.which("nvcc") is not None or "CI" in os.environ


def conv(x, weights, y, size, stride=1):
    return node("Conv", [x, weights], y, pads=[size // 2] * 4, strides=[stride] * 2)


def image_model(dtype=np.float32):
    """A residual block, a concatenation, a pool and a squeeze-and-excite, on odd sizes."""
    shapes = {"w1": (16, 3, 3, 3), "w2": (48, 16, 1, 1), "w3": (16, 48, 3, 3), "w4": (24, 32, 5, 5)}
    weights = {k: (random(*s) / np.sqrt(np.prod(s[1:]))).astype(dtype) for k, s in shapes.items()}
    weights["head"] = (random(24 * 16 * 6, 96) / 48).astype(dtype)
    nodes = [
        conv("x", "w1", "stem", 3),
        conv("stem", "w2", "wide", 1),
        node("Relu", "wide", "active"),
        conv("active", "w3", "narrow", 3),
        node("Add", "narrow stem", "block"),
        node("Concat", "block stem", "both", axis=1),
        node("MaxPool", "both", "pooled", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        conv("pooled", "w4", "deep", 5, stride=2),
        node("GlobalAveragePool", "deep", "mean"),
        node("Sigmoid", "mean", "gate"),
        node("Mul", "deep gate", "excited"),
        node("Flatten", "excited", "flat"),
        node("MatMul", "flat head", "y"),
    ]
    x = random(1, 3, 61, 23).astype(dtype)
    return support.make_model(nodes, {"x": x}, ["y"], weights), x


def view_model():
    """Results read again after a chance to overwrite them, through views and reductions."""
    nodes = [
        node("MatMul", "x w", "t"),
        node("Transpose", "t", "flipped"),
        node("Add", "t flipped", "sum"),
        node("Softmax", "sum", "soft"),
        node("Concat", "soft t", "both", axis=1),
        node("ReduceMean", "both", "mean", axes=[1]),
        node("Sub", "soft mean", "centred"),
        node("TopK", "centred k", "top where"),
        node("CumSum", "top axis", "y"),
    ]
    x = random(33, 33)
    weights = {"w": random(33, 33, seed=1), "k": np.int64([20]), "axis": np.int64(0)}
    return support.make_model(nodes, {"x": x}, ["y", "where"], weights), x


def relative_error(got, expected):
    return np.linalg.norm(got.astype(float) - expected) / np.linalg.norm(expected)


class Sharing(support.Case):
    def test_results_are_bit_identical_without_reuse_and_under_poison(self):
        for (model, x), options in ((image_model(), ("--max-arena", "min")), (view_model(), ())):
            shared = self.compile(model, *options)
            apart = self.compile(model, *options, "--disable", "reuse")
            self.assertLess(shared.plan()["arena_bytes"], apart.plan()["arena_bytes"])
            expected = [y.tobytes() for y in apart.outputs(x)]
            for extra in ((), ("--poison",)):
                self.assertEqual([y.tobytes() for y in shared.outputs(x, options=extra)], expected)

    def test_the_evaluator_agrees(self):
        for model, _ in (image_model(), view_model()):
            support.arenac("verify", self.compile(model).model, "--max-arena", "min")


class Limits(support.Case):
    def setUp(self):
        self.model, self.x = image_model()
        self.untiled = self.shared(self.model)
        (self.expected,) = self.untiled.outputs(self.x)

    def check(self, *options, tolerance=1e-5):
        program = self.compile(self.model, *options)
        (got,) = program.outputs(self.x, options=["--poison"])
        self.assertLess(relative_error(got, self.expected), tolerance)
        return program

    def offer(self, flag, *options):
        refusal = support.arenac("plan", self.untiled.model, flag, 64, *options, status=3).stderr
        self.assertRegex(refusal, r"step \d+")
        return int(re.search(rf"{flag} (\d+)", refusal)[1])

    def test_every_limit_is_kept(self):
        least, most = self.offer("--max-arena"), self.untiled.plan()["arena_bytes"]
        self.assertLess(least, most / 3)
        for limit, threads in ((least, 1), ((least + most) // 2, 2)):
            program = self.check("--max-arena", limit, "--threads", threads)
            memory = json.loads(program.run("--memory", "--json").stdout)
            self.assertLessEqual(memory["actual_arena_bytes"], limit)

    def test_no_workspace_stands_in_the_way_of_a_limit(self):
        self.assertLessEqual(
            self.offer("--max-arena"), self.offer("--max-arena", "--disable", "winograd,sums")
        )

    def test_the_smallest_budget_streams_and_works(self):
        plan = self.check("--budget", self.offer("--budget")).plan()
        self.assertIn("window", {buffer["kind"] for buffer in plan["buffers"]})

    @unittest.skipUnless(HAS_CUDA, "there is no CUDA toolkit")
    def test_tiles_and_half_precision_in_the_emulator(self):
        cuda = "--target", "cuda", "--emulate"
        self.check(*cuda, "--max-arena", "min")
        self.check(*cuda, "--precision", "fp16", tolerance=5e-3)

    def test_half_precision_weights_stay_narrow(self):
        model, x = image_model(np.float16)
        program = self.compile(model)
        self.assertLess(relative_error(program.outputs(x)[0], self.expected), 5e-3)
        self.assertLess(program.plan()["weight_bytes"], 0.55 * self.untiled.plan()["weight_bytes"])


class Ranges(support.Case):
    def test_streamed_tables_and_a_joined_skip_at_each_size(self):
        """The halved and doubled length has to equal the skip's, which only even ones do."""
        nodes = [
            node("Shape", "x", "length", end=1),
            node("Slice", "positions zero length", "prefix"),
            node("Add", "x prefix", "skip"),
            node("Slice", "skip one end zero two", "odd"),
            node("Concat", "odd odd", "doubled", axis=0),
            node("MatMul", "doubled w", "up"),
            node("Concat", "skip up", "y", axis=1),
            node("Add", "p four", "past"),
            node("Slice", "table p past", "rows"),
            node("Neg", "rows", "z"),
        ]
        positions, table, w = random(64, 96), random(8192, 32), random(96, 1024)
        numbers = {"zero": 0, "one": 1, "two": 2, "four": 4, "end": 2**63 - 1}
        weights = {"positions": positions, "table": table, "w": w}
        weights |= {name: np.int64([number]) for name, number in numbers.items()}
        inputs = {"x": random(2, 96), "p": np.int64([0])}
        model = support.make_model(nodes, inputs, ["y", "z"], weights)
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "length"
        program = self.compile(model, "--dim", "length=0..64", "--budget", "min")
        plan = program.plan()
        self.assertLess(plan["arena_bytes"], w.nbytes / 2)
        self.assertLess(plan["weight_bytes"], 1.01 * (positions.nbytes + table.nbytes + w.nbytes))
        for length, p in ((64, 8188), (0, 0), (6, 77)):
            x = random(length, 96)
            y, z = program.outputs(x, np.int64([p]), options=["--poison"])
            skip = x + positions[:length]
            expected = np.hstack([skip, np.vstack([skip[1::2]] * 2) @ w])
            np.testing.assert_allclose(y, expected, atol=1e-3)
            np.testing.assert_array_equal(z, -table[p : p + 4])


class Recomputation(support.Case):
    def test_an_image_is_computed_again_rather_than_held_for_its_gate(self):
        nodes = [
            conv("x", "w1", "stem", 1),
            node("Relu", "stem", "wide"),
            node("GlobalAveragePool", "wide", "mean"),
            node("Sigmoid", "mean", "gate"),
            node("Mul", "wide gate", "excited"),
            conv("excited", "w2", "y", 1),
        ]
        x, w1, w2 = random(1, 3, 96, 40), random(64, 3, 1, 1), random(2, 64, 1, 1)
        model = support.make_model(nodes, {"x": x}, ["y"], {"w1": w1, "w2": w2})
        wide = np.maximum(np.einsum("oc,nchw->nohw", w1[..., 0, 0], x), 0)
        excited = wide / (1 + np.exp(-wide.mean((2, 3), keepdims=True)))
        expected = np.einsum("oc,nchw->nohw", w2[..., 0, 0], excited)

        limit = "--max-arena", wide.nbytes // 4
        for target in [(), ("--target", "cuda", "--emulate")][: 1 + HAS_CUDA]:
            program = self.compile(model, *limit, *target)
            why = support.arenac("plan", program.model, *limit, *target, "--why", "wide")
            self.assertIn("wide is computed again", why.stdout)
            (got,) = program.outputs(x, options=["--poison"])
            self.assertLess(relative_error(got, expected), 1e-5)
            support.arenac("plan", program.model, *limit, *target, "--disable=recompute", status=3)


@unittest.skipUnless(HAS_CUDA, "there is no CUDA toolkit")
class HalfPrecision(support.Case):
    def outputs(self, nodes, inputs, outputs, weights=None):
        model = support.make_model(nodes, inputs, outputs, weights)
        program = self.compile(model, "--target", "cuda", "--emulate", "--precision", "fp16")
        return program.outputs(*inputs.values())

    def test_coordinates_squares_areas_and_scales_stay_wide(self):
        nodes = [
            node("GridSample", "x grid", "sampled", align_corners=1),
            node("GlobalLpPool", "x", "norm"),
            node("NonMaxSuppression", "boxes scores most overlap", "kept"),
            node("Mul", "scale scale", "tiny"),
            node("Mul", "x tiny", "small"),
            node("Div", "x tiny", "large"),
        ]
        x = np.float32([0, 400] * 1500 + [0]).reshape(1, 1, 1, -1)
        inputs = {
            "x": x,
            "grid": np.float32([2500.25 / 1500 - 1, 0]).reshape(1, 1, 1, 2),
            "boxes": np.float32([[[0, 0, 600, 600], [0, 0, 600, 590], [0, 500, 600, 1100]]]),
            "scores": np.float32([[[0.9, 0.8, 0.7]]]),
            "scale": np.float32([1e-4]),
        }
        weights = {"most": np.int64([3]), "overlap": np.float32([0.5])}
        sampled, norm, kept, small, large = self.outputs(
            nodes, inputs, ["sampled", "norm", "kept", "small", "large"], weights
        )
        np.testing.assert_allclose(sampled, 100, rtol=5e-3)
        np.testing.assert_allclose(norm, np.linalg.norm(x), rtol=1e-3)
        self.assertEqual(kept[:, 2].tolist(), [0, 2])
        np.testing.assert_allclose(small, x * 1e-8, rtol=1e-3)
        np.testing.assert_allclose(large, x * 1e8, rtol=1e-3)

    def test_the_finite_stays_finite_and_the_infinite_stays_infinite(self):
        nodes = [
            node("Softmax", "mask", "weights"),
            node("Neg", "mask", "negated"),
            node("Concat", "negated mask", "both", axis=0),
            node("IsInf", "both", "infinite"),
        ]
        lowest = np.finfo(np.float32).min
        mask = np.float32([[lowest] * 4, [0, 0, -1e9, -np.inf]])
        weights, infinite = self.outputs(nodes, {"mask": mask}, ["weights", "infinite"])
        self.assertEqual(weights.tolist(), [[0.25] * 4, [0.5, 0.5, 0, 0]])
        self.assertEqual(infinite.tolist(), np.isinf(np.vstack([mask, mask])).tolist())


if __name__ == "__main__":
    unittest.main()
