"""Holds the CPU kernels, as the compiler describes and packs them, against the evaluator.

Each model is many seeded layers side by side, so that one compilation tries them all.
"""

import itertools
import json
import platform
import re
import unittest
from collections import Counter
from random import Random

import numpy as np
import support

ARCHS = ["native", "generic"] + (["x86-64-v3"] if platform.machine() == "x86_64" else [])


class Layers:
    """Builds a graph, naming its tensors as it goes."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.nodes, self.inputs, self.weights, self.outputs = [], {}, {}, []
        self.names = (f"t{i}" for i in itertools.count())

    def tensor(self, *shape, constant=False, scale=1.0):
        name = next(self.names)
        values = support.random(*shape, seed=self.random.getrandbits(16)) * scale
        (self.weights if constant else self.inputs)[name] = values.astype("float32")
        return name

    def weight(self, *shape):
        return self.tensor(*shape, constant=True, scale=0.2)

    def apply(self, op, *inputs, **attributes):
        name = next(self.names)
        self.nodes.append(support.node(op, list(inputs), [name], **attributes))
        return name

    def computed(self, *shape):
        """A tensor whose layout the compiler may choose."""
        return self.apply("Sin", self.tensor(*shape))

    def permuted(self, *shape):
        order = self.random.sample(range(len(shape)), len(shape))
        stored = self.tensor(*(shape[axis] for axis in order), constant=self.chance(0.2))
        return self.apply("Transpose", stored, perm=[order.index(i) for i in range(len(shape))])

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def sizes(self, count, low, high):
        return [self.random.randint(low, high) for _ in range(count)]

    def finish(self, x):
        activation = self.random.choice(["Identity", "Relu", "Sigmoid", "LeakyRelu", "HardSwish"])
        y = self.apply(activation, x)
        self.outputs.append(self.apply("Cos", y) if self.chance(0.7) else y)


def add_conv(g):
    rank, transposed = g.random.choice([1, 2, 2, 3]), g.chance(0.3)
    groups, channels, filters = g.random.choice(
        [(1, 3, 20), (1, 18, 70), (2, 5, 3), (21, 1, 1), (3, 1, 2), (9, 2, 2), (5, 4, 4)]
    )
    taps, image = g.sizes(rank, 1, 3), g.sizes(rank, 5, 12 // rank + 3)
    x = (g.computed if g.chance(0.7) else g.tensor)(
        g.random.randint(1, 2), groups * channels, *image
    )
    if g.chance(0.3):
        statistics = [g.weight(groups * channels) for _ in range(3)]
        variance = g.apply("Exp", g.weight(groups * channels))
        x = g.apply("Relu", g.apply("BatchNormalization", x, *statistics, variance))
    shape = (groups * channels, filters) if transposed else (groups * filters, channels)
    y = g.apply(
        "ConvTranspose" if transposed else "Conv",
        x,
        g.weight(*shape, *taps),
        g.weight(groups * filters),
        group=groups,
        strides=g.sizes(rank, 1, 3),
        dilations=g.sizes(rank, 1, 2),
        pads=g.sizes(2 * rank, 0, 2),
    )
    g.finish(y)


def add_residual_conv(g, taps):
    x = g.computed(1, 48, *g.sizes(2, 17, 22))
    weights = g.weight(72, 48, *taps)
    y = g.apply("Conv", x, weights, g.weight(72), auto_pad="SAME_UPPER")
    g.finish(g.apply("Add", y, g.apply("Conv", x, g.weight(72, 48, 1, 1))))


def add_pool(g):
    rank = g.random.randint(1, 3)
    taps = g.sizes(rank, 2, 3)
    attributes = {
        "kernel_shape": taps,
        "strides": g.sizes(rank, 1, 2),
        "ceil_mode": int(g.chance()),
    }
    attributes["pads"] = g.sizes(2 * rank, 0, int(g.chance()))
    x = g.computed(2, g.random.randint(4, 20), *g.sizes(rank, 4, 7))
    if g.chance():
        g.finish(g.apply("MaxPool", x, **attributes))
    else:
        g.finish(g.apply("AveragePool", x, count_include_pad=int(g.chance()), **attributes))


def add_matmul(g):
    batch = g.sizes(g.random.randint(0, 2), 1, 3)
    rows, depth, columns = (g.random.choice([1, 7, 33, 70]) for _ in range(3))
    a = (g.permuted if g.chance() else g.tensor)(*batch, rows, depth)
    shared = [extent if g.chance() else 1 for extent in batch]
    b = (g.weight if g.chance() else g.permuted)(*shared, depth, columns)
    y = g.apply("Add", g.apply("MatMul", a, b), g.weight(columns))
    g.finish(g.apply("Add", y, g.permuted(*batch, rows, columns)) if g.chance() else y)


def add_rows(g):
    shape = [2, *g.sizes(2, 1, 5), g.random.randint(1, 40)]
    axis = g.random.randint(1, 3)
    x = (g.permuted if g.chance() else g.computed)(*shape)
    g.finish(g.apply(g.random.choice(["Softmax", "LogSoftmax"]), x))
    g.finish(g.apply("LayerNormalization", x, g.weight(*shape[axis:]), axis=axis))
    g.finish(g.apply("LayerNormalization", x, g.weight(shape[-1]), g.weight(1), axis=axis))
    g.finish(g.apply("InstanceNormalization", x, g.weight(shape[1]), g.weight(shape[1])))


def add_attention(g):
    queries, keys, depth, width = g.sizes(4, 2, 70)
    q, k = g.permuted(2, 3, queries, depth), g.permuted(2, 3, depth, keys)
    scores = g.apply("MatMul", q, k)
    if g.chance(0.7):
        scores = g.apply("Add", scores, g.tensor(2, 1, queries if g.chance() else 1, keys))
    g.finish(g.apply("MatMul", g.apply("Softmax", scores), g.tensor(2, 3, keys, width)))


def add_recurrent(g, op, gates, **attributes):
    steps, batch, inputs, hidden = *g.sizes(2, 1, 9), *g.sizes(2, 3, 70)
    weight = g.weight if g.chance(0.7) else lambda *shape: g.tensor(*shape, scale=0.1)
    x, w = g.permuted(steps, batch, inputs), weight(2, gates * hidden, inputs)
    r, bias = weight(2, gates * hidden, hidden), g.weight(2, 2 * gates * hidden)
    states = [g.tensor(2, batch, hidden) for _ in range(1 + (op == "LSTM"))]
    outputs = [next(g.names) for _ in range(1 + len(states))]
    attributes |= {"hidden_size": hidden, "direction": "bidirectional"}
    g.nodes.append(support.node(op, [x, w, r, bias, "", *states], outputs, **attributes))
    g.outputs += outputs


class Kernels(support.Case):
    def verify(self, build, expected, *options):
        """`expected` gives the fewest steps that each kernel must get."""
        for seed, arch in enumerate(ARCHS):
            with self.subTest(arch=arch):
                g = Layers(seed)
                build(g)
                path = self.scratch() / "model.onnx"
                model = support.make_model(g.nodes, g.inputs, g.outputs, g.weights)
                path.write_bytes(model.SerializeToString())
                flags = "--arch", arch, "--threads", 1 + seed, *options
                plan = support.arenac("plan", path, "--dump-ir", "pack", *flags)
                used = Counter(re.findall(r"(?m)^ *\d+: (\w+)", plan.stdout + plan.stderr))
                for kernel, least in expected.items():
                    self.assertGreaterEqual(used[kernel], least, kernel)
                support.arenac("verify", path, *flags)

    def test_windows(self):
        def build(g):
            for _ in range(24):
                add_conv(g)
            for _ in range(10):
                add_pool(g)
            add_residual_conv(g, (3, 3))

        self.verify(build, {"conv": 8, "depthwise": 3, "pool": 6})

    def test_winograd(self):
        def build(g):
            for taps in (3, 3), (5, 5), (1, 7), (2, 3), (7, 1):
                add_residual_conv(g, taps)

        self.verify(build, {"winograd": 3}, "--workspace", "fast")

    def test_winograd_runs_in_bands_on_the_direct_weights(self):
        g = Layers(0)
        x = g.apply("Conv", g.tensor(1, 3, 50, 70), g.weight(32, 3, 1, 1))
        for dilation in 1, 2, 1:
            window = {"pads": [dilation] * 4, "dilations": [dilation] * 2}
            x = g.apply("Relu", g.apply("Conv", x, g.weight(32, 32, 3, 3), **window))
        y = g.apply("Conv", x, g.weight(2, 32, 1, 1))
        path = self.scratch() / "model.onnx"
        path.write_bytes(support.make_model(g.nodes, g.inputs, [y], g.weights).SerializeToString())

        def plan(*options):
            found = json.loads(support.arenac("plan", path, "--json", *options).stdout)
            return sum(s["kernel"] == "winograd" for s in found["steps"]), found["weight_bytes"]

        steps, weights = plan("--max-arena", "600KiB")
        self.assertGreater(steps, 3)
        self.assertEqual(plan("--disable", "winograd"), (0, weights))
        self.assertEqual(plan("--arch", "generic")[0], 0)
        support.arenac("verify", path, "--max-arena", "600KiB")

    def test_winograd_reads_narrow_weights(self):
        g = Layers(0)
        x = g.computed(1, 72, 20, 28)
        for dtype, taps, groups in ("int8", (3, 3), 1), ("uint8", (3, 3), 2), ("int8", (1, 5), 1):
            limits = np.iinfo(dtype)
            draw = np.random.default_rng(groups)
            names = [next(g.names) for _ in range(3)]
            codes = draw.integers(limits.min, limits.max, (84, 72 // groups, *taps), dtype)
            zeros = draw.integers(100, 150, 84, dtype) if dtype == "uint8" else np.zeros(84, dtype)
            g.weights |= zip(names, (codes, draw.random(84, "float32") / 999, zeros), strict=True)
            weights = g.apply("DequantizeLinear", *names, axis=0)
            g.outputs.append(g.apply("Sin", g.apply("Conv", x, weights, group=groups)))
        path = self.scratch() / "model.onnx"
        path.write_bytes(
            support.make_model(g.nodes, g.inputs, g.outputs, g.weights).SerializeToString()
        )
        options = "--workspace", "fast"
        steps = json.loads(support.arenac("plan", path, "--json", *options).stdout)["steps"]
        self.assertEqual(sum(s["kernel"] == "narrow_winograd" for s in steps), 3)
        support.arenac("verify", path, "--tolerance", 1e-4, *options)

    def test_strassen(self):
        def build(g):
            lanes = 16  # of the widest vector, which the least sizes go by
            a = g.permuted(3, 6 * lanes + 1, 64 * lanes + 2)
            a = g.apply("Add", a, g.apply("Softmax", a, axis=1))  # so that rows are not samples
            b = g.apply(
                "Transpose", g.tensor(64 * lanes + 6, 64 * lanes + 2, constant=True, scale=0.01)
            )
            y = g.apply("Add", g.apply("MatMul", a, b), g.weight(64 * lanes + 6))
            g.finish(g.apply("Add", y, g.computed(3, 6 * lanes + 1, 64 * lanes + 6)))

        self.verify(build, {"strassen": 1}, "--workspace", "fast")

    def test_matrices(self):
        def build(g):
            for _ in range(20):
                add_matmul(g)
            for _ in range(4):
                add_rows(g)
                add_attention(g)

        self.verify(build, {"matmul": 12, "softmax": 2, "normalize": 4, "attention": 3})

    def test_transposing_copies(self):
        def build(g):
            for shape in (70, 130), (3, 17, 2, 90), (16, 5, 65):
                for order in itertools.permutations(range(len(shape))):
                    if order[-1] != len(shape) - 1 and (len(shape) < 4 or g.chance(0.3)):
                        g.outputs.append(g.apply("Transpose", g.tensor(*shape), perm=order))

        self.verify(build, {"map": 5})

    def test_a_last_layer_runs_only_for_the_token_that_is_read(self):
        def build(g):
            x = g.computed(2, 30, 16)
            q, k, v = (g.apply("MatMul", x, g.weight(16, 16)) for _ in range(3))
            scores = g.apply("MatMul", q, g.apply("Transpose", k, perm=[0, 2, 1]))
            x = g.apply("Add", x, g.apply("MatMul", g.apply("Softmax", scores), v))
            g.weights["token"] = np.int64(7)
            y = g.apply("Relu", g.apply("MatMul", x, g.weight(16, 40)))
            g.outputs.append(g.apply("Gather", y, "token", axis=1))

        self.verify(build, {"attention": 1})
        g = Layers(0)
        build(g)
        path = self.scratch() / "model.onnx"
        model = support.make_model(g.nodes, g.inputs, g.outputs, g.weights)
        path.write_bytes(model.SerializeToString())
        log = support.arenac("plan", path, "-v").stderr
        self.assertIn("computes only [2,1,40] of [2,30,40]", log)
        self.assertEqual(log.count("computes only [2,1,16] of [2,30,16]"), 2)  # Q and attention

    def test_norms_over_pixels_copy_nothing_and_keep_their_digits(self):
        g = Layers(0)
        x = g.tensor(1, 1, 250, 250)
        g.inputs[x] += 1000
        g.weights |= {"groups": np.int64([1, 4, -1]), "image": np.int64([1, 8, 250, 250])}
        g.weights |= {"ones": np.ones((8, 1, 1, 1), np.float32)}
        image = g.apply("Conv", x, "ones")
        merged = g.apply("Reshape", image, "groups")
        by_group = g.apply("InstanceNormalization", merged, g.weight(4), g.weight(4))
        by_channel = g.apply("InstanceNormalization", image, g.weight(8), g.weight(8))
        both = g.apply("Add", g.apply("Reshape", by_group, "image"), by_channel)
        y = g.apply("Conv", both, g.weight(8, 8, 1, 1))
        program = self.compile(support.make_model(g.nodes, g.inputs, [y], g.weights))
        self.assertLess(program.plan()["arena_bytes"], 2.1 * 8 * g.inputs[x].nbytes)
        support.arenac(
            "verify",
            program.model,
            "--tolerance",
            1e-4,
            "--",
            "--data",
            program.data([g.inputs[x]]),
        )

    def test_a_mean_goes_before_a_pointwise_convolution_unless_it_is_padded(self):
        for pad, expected in (0, ["pool", "conv"]), (1, ["conv", "pool"]):
            g = Layers(0)
            x = g.apply("Conv", g.computed(1, 8, 9, 9), g.weight(6, 8, 1, 1), g.weight(6))
            window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [pad] * 4}
            y = g.apply("AveragePool", x, count_include_pad=1, **window)
            path = self.scratch() / "model.onnx"
            model = support.make_model(g.nodes, g.inputs, [y], g.weights)
            path.write_bytes(model.SerializeToString())
            steps = json.loads(support.arenac("plan", path, "--json").stdout)["steps"]
            self.assertEqual([s["kernel"] for s in steps if s["kernel"] != "map"], expected)
            support.arenac("verify", path)

    def test_a_costly_activation_is_not_repeated_for_each_tap(self):
        def prologues(activation, taps):
            g = Layers(0)
            x = g.apply(
                "Add", g.apply("Mul", g.computed(1, 8, 9, 9), g.weight(8, 1, 1)), g.weight(8, 1, 1)
            )
            y = g.apply("Conv", g.apply(activation, x), g.weight(8, 8, taps, taps))
            path = self.scratch() / "model.onnx"
            path.write_bytes(
                support.make_model(g.nodes, g.inputs, [y], g.weights).SerializeToString()
            )
            return json.loads(support.arenac("plan", path, "--json").stdout)["fusions"].get(
                "prologue", 0
            )

        self.assertEqual(
            [prologues("Tanh", 3), prologues("Tanh", 1), prologues("Relu", 3)], [0, 1, 1]
        )

    def test_recurrent_layers(self):
        def build(g):
            for _ in range(2):
                add_recurrent(g, "LSTM", 4)
                add_recurrent(g, "GRU", 3)
                add_recurrent(g, "GRU", 3, linear_before_reset=1)
                add_recurrent(g, "RNN", 1)

        self.verify(build, {"recurrent": 14})


class Processors(support.Case):
    @unittest.skipUnless(platform.machine() == "x86_64", "the instruction sets are x86's")
    def test_missing_instructions_are_named(self):
        g = Layers(0)
        y = g.apply("MatMul", g.tensor(7, 9), g.weight(9, 20))
        model = support.make_model(g.nodes, g.inputs, [y], g.weights)
        program = self.compile(model, "--arch", "x86-64-v4", env={"CFLAGS": "", "LDFLAGS": ""})
        done = support.call("qemu-x86_64", "-cpu", "Haswell", program.path, status=1)
        self.assertIn("lacks AVX-512", done.stderr)


if __name__ == "__main__":
    unittest.main()
