"""Deep quantised networks. Their codes are exact, so no way of compiling them may change a bit."""

import unittest

import cases
import numpy as np
import support
from arenac_model import Model
from checks import Case
from sheet import INT8, UINT8, Sheet

RANGES = {"batch": (1, 2), "length": (24, 64)}
WIDTH = 40


def convolved(s, x, filters, size=3, stride=1, group=1):
    how = cases.same_window([size] * 2, group) | {"strides": [stride] * 2}
    y = cases.convolution(s, x, filters, [size] * 2, how)
    return s.quantize(s.pick(s.Relu, lambda y: y)(y), x.codes.kind)


def block(s, x):
    """It keeps the image's size."""
    channels, kind = s.shape(x)[1], x.codes.kind

    def residual():
        y = convolved(s, convolved(s, x, 2 * channels, 1), 2 * channels, 3, group=2 * channels)
        return s.Relu(s.Add(convolved(s, y, channels, 1), x))

    def pooled():
        window = {"kernel_shape": [3, 3], "strides": [1, 1], "pads": [1] * 4, "ceil_mode": 0}
        average = s.AveragePool(x, count_include_pad=s.draw(0, 1), **window)
        return s.Sub(s.quantize(s.MaxPool(x, **window), grid=x.grid), s.quantize(average))

    def gated():
        gate = convolved(s, s.quantize(s.GlobalAveragePool(x), kind), channels, 1)
        return s.Mul(x, s.quantize(s.Sigmoid(gate)))

    return s.quantize(
        s.pick(
            residual,
            residual,
            pooled,
            gated,
            lambda: s.Concat(convolved(s, x, 8, 1), convolved(s, x, 16, 5), axis=1),
            lambda: s.HardSwish(convolved(s, x, 24)),
        )(),
        kind,
    )


def network(seed, has_ranges):
    s = Sheet(seed, has_ranges, RANGES)
    x = convolved(s, s.activation("batch", 3, "length", WIDTH, kind=s.pick(UINT8, INT8)), 16)
    for depth in range(4):
        x = block(s, convolved(s, x, 24, stride=2) if depth == 2 else x)
    w = s.weights(s.shape(x)[1], 4, 3, 3, axis=1, depth=50)
    how = cases.same_window([3, 3]) | {"strides": [2, 2]}
    s.output(s.quantize(s.ConvTranspose(x, w, **how)), spread=25)
    features = s.quantize(s.Flatten(s.GlobalAveragePool(x)))
    for columns in 700, 300:
        depth = s.shape(features)[1]
        features = s.quantize(s.MatMul(features, s.weights(depth, columns, axis=1, depth=depth)))
    s.output(features, spread=25)
    return s


class Networks(Case):
    def check(self, seed, has_ranges, *choices):
        sheet = network(seed, has_ranges)
        plain = self.assert_right(sheet)
        for options in choices:
            with self.subTest(seed=seed, options=options):
                np.testing.assert_equal(self.runs(sheet, *options), plain)


class Quick(Networks):
    def test_tiles_streams_and_threads_change_no_bit(self):
        self.check(0, True, ("--budget=min", "--threads=2"))

    def test_activations_and_streamed_weights_stay_narrow(self):
        sheet = network(0, has_ranges=False)
        wide = self.plan(sheet, "--disable=integers,weights")
        plain, tiled, streamed = (
            self.plan(sheet, *options) for options in ([], ["--max-arena=min"], ["--budget=min"])
        )
        self.assertLess(plain["arena_bytes"], 0.3 * wide["arena_bytes"])
        self.assertLess(tiled["arena_bytes"], plain["arena_bytes"])
        self.assertTrue(any(weight["streamed"] for weight in streamed["weights"]))
        for plan in plain, tiled, streamed:
            self.assertLess(plan["weight_bytes"], 1.15 * sheet.model().ByteSize())
            self.assertNotIn("float32", {b["type"] for b in plan["buffers"] if b["size"] > 4096})


class Thorough(Networks):
    def test_no_option_changes_a_bit(self):
        for seed in range(1, 7):
            self.check(
                seed,
                seed % 2,
                ("--max-arena=min",),
                ("--budget=min", "--threads=3"),
                ("--workspace=fast", "--threads=2"),
                ("--arch=generic", "--max-arena=min"),
            )

    def test_a_library_agrees_with_an_executable(self):
        sheet, folder = network(0, has_ranges=False), self.scratch()
        support.arenac("compile", self.save(sheet), "--emit=lib", "--name=net", "-o", folder)
        ((sizes, expected),) = self.runs(sheet)
        with Model(folder, "net") as model:
            np.testing.assert_equal(list(model.run(*sheet.arrays(sizes)).values()), expected)


if __name__ == "__main__":
    unittest.main()
