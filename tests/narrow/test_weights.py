"""Weights stay narrow: as a model has them, as --weights makes them, and frozen in training."""

import unittest

import cases
import numpy as np
import reference
from checks import Case
from sheet import BFLOAT16, FLOAT, FLOAT16, INT4, INT8, UINT4, UINT8, Sheet

SIDE = 256
FORMATS = {"fp16": 2, "int8": 1, "int4": 0.5 + 3 / 32}  # bytes to a weight of a matrix


def widened(s, kind, *shape):
    s.real = kind
    halves = s.normal(*shape, scale=1 / 16)
    s.real = FLOAT
    return s.cast(halves, FLOAT)


# Each makes a square matrix whose sums run along `axis`, with the bytes that a weight takes.
SOURCES = [
    (lambda s, axis: widened(s, FLOAT16, SIDE, SIDE), 2),
    (lambda s, axis: widened(s, BFLOAT16, SIDE, SIDE), 2),
    (lambda s, axis: s.weights(SIDE, SIDE, kind=UINT8), 1),
    (lambda s, axis: s.weights(SIDE, SIDE, axis=1 - axis, kind=INT8), 1),
    (lambda s, axis: s.weights(SIDE, SIDE, axis=1 - axis, kind=INT4), 0.5),
    (lambda s, axis: s.weights(SIDE, SIDE, axis=axis, block=32, kind=UINT4), 0.5 + 5 / 32),
]
READERS = [
    lambda s, matrix: s.MatMul(s.floats(2, SIDE), matrix(0)),
    lambda s, matrix: s.quantize(s.MatMul(s.activation(2, SIDE), matrix(0))),
    lambda s, matrix: s.Gemm(s.floats(2, SIDE), matrix(1), transB=1),
    lambda s, matrix: s.MatMul(matrix(1), s.floats(SIDE, 2)),
    lambda s, matrix: s.Gather(matrix(1), s.indices(SIDE, 2)),
]


def exact_in(s, name, *shape, axis):
    """Floats that the format holds, with an extreme code in every block along `axis`."""
    if name == "fp16":
        return s.constant(np.float16(s.rng.standard_normal(shape) / 8))
    low, high = (-127, 127) if name == "int8" else (-6, 9)
    codes = s.rng.integers(low, high + 1, shape)
    along = np.moveaxis(codes, axis, 0)
    along[0::32], along[1::32] = low, high
    return s.constant(codes / (high - low + 1 + (name == "int8")))


def float_layers(name):
    """Weights that --weights cannot spoil. Only matrices and tables get 4 bits."""
    s, other = Sheet(has_ranges=True), name.replace("int4", "int8")
    table = exact_in(s, name, 40, 70, axis=1)
    rows = s.Gather(table, s.indices(40, "length"))
    hidden = s.Tanh(s.MatMul(rows, exact_in(s, name, 70, 70, axis=0)))
    s.output(s.Gemm(hidden, table, s.normal(40), transB=1))
    s.output(s.MatMul(exact_in(s, name, 30, 70, axis=1), s.Transpose(hidden, perm=[1, 0])))
    x, how = s.floats("batch", 12, "length", 5), cases.same_window([3, 3])
    y = s.Relu(s.Conv(x, exact_in(s, other, 20, 12, 3, 3, axis=1), s.normal(20), **how))
    s.output(s.ConvTranspose(y, exact_in(s, other, 20, 7, 3, 3, axis=0), **how))
    w, r = (exact_in(s, other, 1, 80, depth, axis=2) for depth in (14, 20))
    sequence, bias = s.floats("length", "batch", 14), s.normal(1, 160)
    s.output(s.LSTM(sequence, w, r, bias, hidden_size=20, direction="forward"))
    return s


def adapted():
    """A frozen layer in each form, with a trained bias before it and a low-rank term beside it."""
    s = Sheet()
    shift, down, up = s.normal(32), s.normal(32, 2, scale=0.2), s.normal(2, 32, scale=0.2)
    x = s.Add(s.Add(s.floats(4, 32), s.Gather(s.weights(9, 32, axis=0), [1, 5, 0, 8])), shift)
    frozen = s.MatMul(x, s.weights(32, 32, axis=0, block=16, kind=INT4))
    x = s.Tanh(s.Add(frozen, s.MatMul(s.MatMul(x, down), up)))
    x = s.Tanh(s.Gemm(x, s.weights(32, 32, axis=0, kind=INT8), transB=1))
    x = s.Reshape(s.MatMul(x, widened(s, FLOAT16, 32, 32)), [4, 8, 4])
    s.output(s.Conv(x, s.weights(16, 8, 3, axis=0), **cases.same_window([3])))
    return s, [shift, down, up]


class Weights(Case):
    def check_compressed(self, name, *options):
        sheet = float_layers(name)
        self.assert_right(sheet, f"--weights={name}", *options)

    def check_training(self, *options):
        sheet, trained = adapted()
        y, values = sheet.outputs[0].tensor, {w.name: sheet.sample(w).copy() for w in trained}
        labels = np.float32(sheet.rng.standard_normal(sheet.shape(y)))
        flags = "--train=mse", "--learning-rate=1", f"--trainable={','.join(values)}"
        program = self.compile(sheet.model(), *flags, *options)
        saved = program.folder / "saved.safetensors"
        program.run("--data", program.data([*sheet.arrays(sheet.largest), labels]), "--save", saved)
        for name, after in reference.read_checkpoint(saved).items():
            if name in values:
                slope = reference.gradient(
                    lambda: reference.mse(sheet.value_with(y, values), labels), values[name]
                )
                np.testing.assert_allclose(values[name] - after, slope, atol=1e-5, err_msg=name)
                trained.pop()
        self.assertEqual(trained, [])


class Quick(Weights):
    def test_every_reader_takes_every_form_as_it_is(self):
        for i, (source, size) in enumerate(SOURCES):
            for j, reader in enumerate(READERS):
                with self.subTest(source=i, reader=j):
                    s = Sheet()
                    s.output(reader(s, lambda axis, s=s, source=source: source(s, axis)))
                    plan = self.plan(s)
                    self.assertLess(plan["weight_bytes"], 1.1 * size * SIDE**2)
                    self.assertLess(plan["arena_bytes"], SIDE**2 / 4)

    def test_compression_takes_what_it_says(self):
        for name, size in FORMATS.items():
            for j, reader in enumerate(READERS):
                with self.subTest(name=name, reader=j):
                    s = Sheet()
                    s.output(reader(s, lambda _, s=s: s.normal(SIDE, SIDE)))
                    plan = self.plan(s, f"--weights={name}")
                    self.assertLess(plan["weight_bytes"], 1.1 * size * SIDE**2)
                    self.assertLess(plan["arena_bytes"], SIDE**2 / 4)

    def test_weights_that_4_bits_hold_are_unchanged(self):
        self.check_compressed("int4")

    def test_gradients_pass_frozen_weights(self):
        self.check_training()

    def test_frozen_weights_stay_narrow_in_training(self):
        for i, (source, size) in enumerate(SOURCES):
            with self.subTest(source=i):
                s = Sheet()
                shift = s.normal(SIDE)
                y = s.Add(s.floats(2, SIDE), shift)
                for _ in range(6):
                    y = s.Tanh(s.MatMul(y, source(s, 0)))
                s.output(y)
                plan = self.plan(s, "--train=mse", f"--trainable={shift.name}")
                self.assertLess(plan["weight_bytes"], 6 * 2.2 * size * SIDE**2)
                self.assertLess(plan["arena_bytes"], 2 * 4 * SIDE**2)


class Thorough(Weights):
    def test_weights_that_a_format_holds_are_unchanged(self):
        for name in FORMATS:
            for options in (), ("--budget=min", "--threads=2"), ("--disable=weights",):
                with self.subTest(name=name, options=options):
                    self.check_compressed(name, *options)

    def test_training_under_limits(self):
        for options in ("--max-arena=min",), ("--threads=2", "--workspace=fast"):
            with self.subTest(options=options):
                self.check_training(*options)


if __name__ == "__main__":
    unittest.main()
