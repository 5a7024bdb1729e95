"""Holds kernels that take their sizes at run time against the evaluator, pinned at each size.

Each model is many layers side by side, so that one compilation tries them all.
"""

import os
import platform
import re
import unittest

import numpy as np
import support
from onnx import TensorProto, helper, numpy_helper

EVALUATE = os.environ["EVALUATE_CASES"]


class Layers:
    """Builds a graph whose inputs have dimensions with names, and lists them in `shapes`."""

    def __init__(self):
        self.nodes, self.shapes, self.weights, self.outputs = [], {}, [], []

    def input(self, *shape):
        name = f"x{len(self.shapes)}"
        self.shapes[name] = shape
        return name

    def computed(self, *shape):
        """A tensor whose layout the compiler may choose."""
        return self.apply("Sin", self.input(*shape))

    def constant(self, value):
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weight(self, *shape, depth=1):
        values = support.random(*shape, seed=len(self.weights)) / (2 * np.sqrt(depth))
        return self.constant(values.astype(np.float32))

    def apply(self, op, *inputs, results=1, **attributes):
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        names = [f"{op}{len(self.nodes)}_{i}" for i in range(results)]
        self.nodes.append(support.node(op, inputs, names, **attributes))
        return names[0] if results == 1 else names

    def give(self, op, *inputs, **attributes):
        names = self.apply(op, *inputs, **attributes)
        self.outputs += [names] if isinstance(names, str) else names

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, shape in self.shapes.items()
        ]
        outputs = map(helper.make_empty_tensor_value_info, self.outputs)
        graph = helper.make_graph(self.nodes, "ranged", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])

    def feeds(self, sizes):
        shapes = ([sizes.get(dim, dim) for dim in shape] for shape in self.shapes.values())
        return [support.random(*shape, seed=i) / 2 for i, shape in enumerate(shapes)]


def add_products(g):
    x = g.input("batch", "length", 40)
    g.give("Relu", g.apply("Add", g.apply("MatMul", x, g.weight(40, 70, depth=40)), g.weight(70)))
    g.give("MatMul", x, g.weight(40, 20, depth=40))
    across = g.apply("Transpose", x, perm=[0, 2, 1])
    deep = g.apply("MatMul", across, g.input("batch", "length", "width"))
    g.give("Add", deep, g.input("batch", 40, "width"))

    queries = g.input("batch", 2, "width", 8)
    scores = g.apply("MatMul", queries, g.input("batch", 2, 8, "length"))
    weights = g.apply("Softmax", g.apply("Add", scores, g.input("batch", 1, 1, "length")))
    g.give("MatMul", weights, g.input("batch", 2, "length", 12))

    rows = g.computed("batch", 3, "length")
    g.give("Softmax", rows)
    g.give("LayerNormalization", g.computed("length", 24), g.weight(24))
    g.give("LayerNormalization", g.computed(3, "batch", "width"), g.input("width"), epsilon=0.1)


def add_recurrences(g):
    for op, gates, states in ("LSTM", 4, 2), ("GRU", 3, 1):
        w, r = g.weight(2, gates * 20, 9, depth=9), g.weight(2, gates * 20, 20, depth=20)
        first = [g.input(2, "batch", 20) for _ in range(states)]
        x = g.input("length", "batch", 9)
        attributes = {"hidden_size": 20, "direction": "bidirectional"}
        g.give(op, x, w, r, "", "", *first, results=1 + states, **attributes)


def add_windows(g):
    image = g.input("batch", 3, "height", "width")
    x = g.apply("Conv", image, g.weight(16, 3, 3, 3, depth=27), g.weight(16), pads=[1] * 4)
    y = g.apply("Conv", x, g.weight(16, 16, 3, 3, depth=144), pads=[1] * 4)
    y = g.apply("Relu", g.apply("Add", y, x))
    halved = {"strides": [2, 2], "auto_pad": "SAME_LOWER"}
    y = g.apply("Conv", y, g.weight(16, 1, 3, 3, depth=9), group=16, **halved)
    y = g.apply("ConvTranspose", y, g.weight(16, 70, 3, 2, depth=32), strides=[2, 2])
    g.give("Conv", y, g.weight(2, 70, 1, 1, depth=70))
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1] * 4}
    g.give("MaxPool", x, **window)
    g.give("AveragePool", x, **window)
    g.give("AveragePool", x, count_include_pad=1, ceil_mode=1, **window)
    g.give("Conv", image, g.input(2, 3, 2, 2), **halved)

    signal = g.computed("batch", 5, "length")
    g.give("Conv", signal, g.weight(24, 5, 3, depth=15), g.weight(24), dilations=[2], pads=[3, 3])


def add_nests(g):
    x = g.input("batch", "length", "width")
    turned = g.apply("Transpose", x, perm=[2, 0, 1])
    g.give("Add", turned, g.input("width", 1, "length"))
    g.give("Add", g.input("batch", "length", 30), g.input("batch", 1, 1))  # rows that are cut
    g.give("ReduceSum", x, [1])
    g.give("ReduceSum", turned, [0, 1])
    g.give("ReduceSum", g.input("batch", "length"), [1])
    g.give("ReduceSum", g.input("batch", "length"), [0])
    g.give("ReduceMax", x, axes=[2])
    g.give("CumSum", x, 1)
    g.give("TopK", x, g.apply("Shape", g.input("width")), results=2)
    g.give("Gather", x, [0, -1], axis=2)
    places = g.apply("Cast", g.apply("Greater", x, np.float32(0)), to=TensorProto.INT64)
    g.give("GatherElements", x, g.apply("Neg", places), axis=1)
    g.give("ScatterElements", x, g.apply("Neg", places), x, axis=2, reduction="add")
    few = g.input("batch", 4, 3)
    for listed in [0, 1, 2], [0, 2, 1]:
        g.give("GatherND", g.apply("Transpose", few), [[i, 3 - i] for i in listed])
    g.give("ScatterND", turned, [[-1]], g.input(1, "batch", "length"))
    g.give("Shape", turned)
    found = g.apply("NonZero", g.apply("Greater", x, np.float32(0.3)))
    g.give("Neg", g.apply("GatherND", x, g.apply("Transpose", found)))


def add_large_products(g):
    """Large enough at every size for Winograd's and Strassen's algorithms."""
    image = g.input("batch", 1, "height", "width")
    x = g.apply("Conv", image, g.weight(32, 1, 1, 1), g.weight(32), pads=[9] * 4)
    g.give("Conv", x, g.weight(32, 32, 3, 3, depth=4000), pads=[1] * 4)
    rows = g.input("batch", 257, 1024)
    mixed = g.apply("Add", rows, g.apply("Softmax", rows, axis=1))  # so that rows are not samples
    g.give("MatMul", mixed, g.weight(1024, 1024, depth=16000))


USUAL = add_products, add_recurrences, add_windows, add_nests
RANGES = {"batch": (1, 3), "length": (0, 150), "height": (1, 17), "width": (1, 29)}
SIZES = [
    (3, 150, 17, 29),
    (1, 0, 1, 1),
    (1, 150, 2, 13),
    (2, 1, 17, 1),
    (3, 0, 5, 6),
    (2, 65, 8, 17),
]
KERNELS = "matmul attention softmax normalize recurrent conv depthwise pool plain_conv plain_pool"
NESTS = "map reduce scan sort gather scatter sizes measure"


class Comparison(support.Case):
    def results(self, *options, layers=USUAL, kernels=()):
        """Checks a build at every size, and returns its outputs as bytes."""
        g = Layers()
        for add in layers:
            add(g)
        flags = [f"--dim={name}={least}..{largest}" for name, (least, largest) in RANGES.items()]
        program = self.compile(g.model(), *flags, "--dump-ir=pack", *options)
        used = set(re.findall(r"(?m)^ *\d+: (\w+)", program.log))
        self.assertEqual(set(kernels) - used, set())

        folders, results = [], []
        for size in SIZES:
            folders.append(program.folder / "x".join(map(str, size)))
            data = folders[-1] / "test_data_set_0"
            data.mkdir(parents=True)
            (folders[-1] / "model.onnx").symlink_to(program.model)
            for i, array in enumerate(g.feeds(dict(zip(RANGES, size)))):
                np.save(data / f"input_{i}.npy", array)
            program.run("--data", data, "--output-dir", data)
            results += [path.read_bytes() for path in sorted(data.glob("output_*"))]
        verdicts = support.call(EVALUATE, *folders).stdout
        self.assertIn(f"{len(SIZES)} pass", verdicts)
        return results


class Quick(Comparison):
    def test_every_size_gives_the_same_bits_on_any_threads(self):
        alone = self.results(kernels=f"{KERNELS} {NESTS}".split())
        self.assertTrue(alone == self.results("--threads=3"))

    def test_an_index_into_an_empty_axis_fails_the_run(self):
        g = Layers()
        index = g.apply("Cast", g.input(2), to=TensorProto.INT64)
        g.give("Gather", g.input("length", 4), index)
        program = self.compile(g.model(), "--dim=length=0..5")
        data = program.data([np.float32([0, 0]), np.zeros((0, 4), np.float32)])
        self.assertIn("index", program.run("--data", data, status=1).stderr)


class Thorough(Comparison):
    def test_other_instruction_sets(self):
        for arch in ["generic"] + (["x86-64-v3"] if platform.machine() == "x86_64" else []):
            with self.subTest(arch=arch):
                self.results(f"--arch={arch}", "--threads=2")

    def test_the_most_workspace(self):
        layers, kernels = (*USUAL, add_large_products), ("winograd", "strassen")
        self.results("--workspace=fast", "--threads=2", layers=layers, kernels=kernels)

    def test_the_least_arena(self):
        self.results("--max-arena=min")

    def test_the_nests_on_the_emulator(self):
        self.results("--target=cuda", "--emulate")


if __name__ == "__main__":
    unittest.main()
