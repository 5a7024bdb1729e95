"""No option lets one sample of a batch change another's bits, where the model itself does not.

A case adds a part to a model, and gives its result with the samples along axis 0.
"""

import json
import os
import unittest
from random import Random

import numpy as np
import support
from graphs import Graph

THOROUGH = "THOROUGH" in os.environ
# The narrowest vectors, with which Strassen's product takes the smallest matrices.
FAST = ("--workspace", "fast", "--arch", "generic")
WIDTH, ROWS = 256, 66


class Batch(Graph):
    """Knows where the samples lie in each input."""

    def __init__(self, count, width=WIDTH):
        super().__init__()
        self.count, self.width, self.sample_of = count, width, {}

    def samples(self, *shape, axis=0):
        """An input of `shape` for each sample, with the samples along `axis`."""
        name = self.input(np.moveaxis(self.normal(self.count, *shape), 0, axis).copy())
        self.sample_of[name] = lambda values, k: np.moveaxis(values, axis, 0)[k]
        return name

    def dense(self, x):
        return self.MatMul(x, self.normal(self.width, self.width, scale=0.06))

    def attend(self, x):
        """Mixes the rows of [samples, rows, width]."""
        scores = self.MatMul(self.dense(x), self.Transpose(self.dense(x), perm=[0, 2, 1]))
        return self.Add(x, self.MatMul(self.Softmax(self.Mul(scores, 0.06)), self.dense(x)))

    def conv(self, x, *weights, **attributes):
        pads = [size // 2 for size in weights[2:]] * 2
        return self.Conv(x, self.normal(*weights, scale=0.1), pads=pads, **attributes)

    def poisoned(self, sample, value):
        inputs = {name: values.copy() for name, values in self.inputs.items()}
        for name, pick in self.sample_of.items():
            pick(inputs[name], sample)[...] = value
        return inputs.values()


# Products whose every row is a sample


def plain_rows(g):
    return g.dense(g.samples(g.width))


def rows_of_one(g):
    return g.dense(g.samples(1, g.width))


def rows_behind_a_unit_axis(g):
    return g.Squeeze(g.dense(g.Unsqueeze(g.samples(g.width), [0])), [0])


def rows_that_were_columns(g):
    return g.dense(g.Transpose(g.samples(g.width, axis=1)))


def rows_whose_mean_is_another_output(g):
    y = g.dense(g.samples(g.width))
    g.side_outputs = [g.ReduceMean(y, axes=[0])]
    return y


def rows_that_are_separate_inputs(g):
    rows = [g.input(g.normal(1, g.width)) for _ in range(g.count)]
    for k, name in enumerate(rows):
        g.sample_of[name] = lambda values, sample, k=k: values[: int(sample == k)]
    return g.dense(g.Concat(*rows, axis=0))


def rows_that_were_channels(g):
    x = g.Unsqueeze(g.samples(g.width), [0])
    return g.Squeeze(g.dense(g.conv(x, g.count, 1, 3, group=g.count)), [0])


def rows_in_reverse(g):
    backwards = np.arange(g.count)[::-1]
    return g.Gather(g.dense(g.Gather(g.samples(g.width), backwards)), backwards)


def rows_pooled_by_sample(g):
    x = g.Reshape(g.Transpose(g.samples(3, g.width), perm=[2, 0, 1]), [1, g.width, -1])
    pooled = g.Squeeze(g.MaxPool(x, kernel_shape=[3], strides=[3]), [0])
    return g.dense(g.Transpose(pooled))


ROW_CASES = [value for name, value in globals().items() if "rows" in name]

# Samples of many rows, which the model mixes


def sequences(g):
    return g.dense(g.attend(g.samples(23, g.width)))


def sequences_with_time_first(g):
    x = g.dense(g.samples(23, g.width, axis=1))
    return g.Transpose(g.dense(g.CumSum(x, 0)), perm=[1, 0, 2])


def sequences_laid_end_to_end(g):
    x = g.Reshape(g.CumSum(g.samples(23, g.width), 1), [-1, g.width])
    return g.Reshape(g.dense(x), [g.count, 23, g.width])


def images(g):
    x = g.Relu(g.conv(g.samples(3, 15, 13), 37, 3, 3, 3))
    x = g.Add(x, g.conv(g.Relu(g.conv(x, 48, 37, 3, 3)), 37, 48, 5, 5))
    x = g.conv(g.conv(x, 37, 1, 3, 3, group=37, strides=[2, 2]), 18, 37, 1, 1)
    x = g.ConvTranspose(g.conv(x, 18, 2, 3, 3, group=9), g.normal(18, 5, 3, 3), strides=[2, 2])
    x = g.AveragePool(g.InstanceNormalization(x, g.normal(5), g.normal(5)), kernel_shape=[2, 2])
    return g.Flatten(g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2]))


def odd_sizes(g):
    """Vectors that run past a row's end would hold the next sample."""
    x = g.LayerNormalization(g.MatMul(g.samples(5, 3), g.normal(3, 19)), g.normal(19))
    scores = g.MatMul(x, g.Transpose(g.Sin(x), perm=[0, 2, 1]))
    x = g.MatMul(g.Softmax(g.MatMul(g.Softmax(scores), g.Cos(x))), g.samples(19, 1))
    return g.MatMul(g.Squeeze(x, [2]), g.normal(5, 1))


def recurrences(g):
    x = g.samples(4, 7, axis=1)
    x = g.Squeeze(g.LSTM(x, g.normal(1, 36, 7), g.normal(1, 36, 9), hidden_size=9), [1])
    x = g.Squeeze(g.GRU(x, g.normal(1, 15, 9), g.normal(1, 15, 5), hidden_size=5), [1])
    return g.Transpose(x, perm=[1, 0, 2])


SEQUENCE_CASES = [sequences, sequences_with_time_first, sequences_laid_end_to_end]
OTHER_CASES = [images, odd_sizes, recurrences]


def build(cases, count, width=WIDTH):
    g = Batch(count, width)
    g.side_outputs = []
    g.outputs = [case(g) for case in cases] + g.side_outputs
    return g


class Poison(support.Case):
    def check(self, cases, count, *options, width=WIDTH, seed=0):
        g = build(cases, count, width)
        program = self.compile(g.model(), *options)
        clean = program.outputs(*g.inputs.values())
        random = Random(seed)
        for value in 1e8, np.inf, np.nan:
            sample = random.randrange(count)
            others = np.arange(count) != sample
            for case, before, after in zip(
                cases, clean, program.outputs(*g.poisoned(sample, value))
            ):
                with self.subTest(case.__name__, value=value, options=options):
                    self.assertTrue(np.isfinite(before).all())
                    self.assertNotEqual(before[sample].tobytes(), after[sample].tobytes())
                    self.assertEqual(before[others].tobytes(), after[others].tobytes())
        return program

    def test_rows_that_are_samples(self):
        self.check(ROW_CASES, ROWS, *FAST)

    def test_the_fast_algorithms_within_samples(self):
        program = self.check([*SEQUENCE_CASES, images], 3, *FAST, "--threads", 3)
        self.assertLessEqual(
            {"strassen", "winograd"}, {s["kernel"] for s in program.plan()["steps"]}
        )

    def test_random_options(self):
        for seed in range(24 if THOROUGH else 2):
            random = Random(seed)
            options = ["--arch", random.choice(["native", "generic"])]
            options += ["--threads", random.randint(1, 4)]
            options += ["--workspace", random.choice(["min", "fast", "fast", "64KiB"])]
            options += random.choice([[], ["--max-arena", "min"], ["--disable", "reuse,attention"]])
            self.check(SEQUENCE_CASES + OTHER_CASES, random.randint(3, 6), *options, seed=seed)

    def test_cuda(self):
        choices = [("--precision", "fp16", "--disable", "cudnn,cublas"), ("--workspace", "fast")]
        for options in choices[: 2 if THOROUGH else 1]:
            options += "--target", "cuda", "--emulate"
            self.check([sequences, plain_rows, *OTHER_CASES], 3, *options, width=24)


class Speed(support.Case):
    def count_strassens(self, case, count):
        path = self.scratch() / "model.onnx"
        path.write_bytes(build([case], count).model().SerializeToString())
        plan = json.loads(support.arenac("plan", path, "--json", *FAST).stdout)
        return sum(step["kernel"] == "strassen" for step in plan["steps"])

    def test_strassen_takes_the_rows_that_the_model_mixes_before_or_after(self):
        self.assertEqual(self.count_strassens(sequences, 3), 4)
        self.assertEqual(self.count_strassens(sequences_with_time_first, 3), 2)


if __name__ == "__main__":
    unittest.main()
