"""Small models whose sizes vary, which between them reach every tuned CUDA step."""

import networks
import numpy as np
from onnx import TensorProto
from support import make_model, node, random


class Ranged:
    """`shapes` has words for the inputs' axes: numbers, dimensions, or formulas such as 2*n+1."""

    def __init__(self, model, shapes, **ranges):
        self.model, self.ranges = model, ranges
        self.shapes = {name: words.split() for name, words in shapes.items()}
        for declared in model.graph.input:
            for dim, word in zip(declared.type.tensor_type.shape.dim, self.shapes[declared.name]):
                if not word.isdigit():
                    dim.dim_param = word
        self.flags = [f"--dim={name}={low}..{high}" for name, (low, high) in ranges.items()]

    def inputs(self, *sizes):
        """For one size of each dimension. Integers are fit to index any axis that has three."""
        values, rng = dict(zip(self.ranges, sizes, strict=True)), np.random.default_rng(sizes)
        arrays = []
        for declared in self.model.graph.input:
            shape = [eval(word, {}, values) for word in self.shapes[declared.name]]
            is_integer = declared.type.tensor_type.elem_type == TensorProto.INT64
            arrays.append(
                rng.integers(-3, 3, shape) if is_integer else np.float32(rng.uniform(-1, 1, shape))
            )
        return arrays

    def save_inputs(self, folder, runs):
        """As --data-sets reads them, for each run's sizes."""
        for k, sizes in enumerate(runs):
            (folder / f"test_data_set_{k}").mkdir(exist_ok=True)
            for i, array in enumerate(self.inputs(*sizes)):
                np.save(folder / f"test_data_set_{k}/input_{i}.npy", array)
        return folder


def convolutions():
    """The concatenation needs an even height and width."""
    model, _ = networks.convolutions()
    return Ranged(model, {"x": "n 3 h w"}, n=(1, 6), h=(6, 24), w=(2, 20))


def transformer():
    model, _ = networks.transformer()
    return Ranged(model, {"x": "n t 32", "mask": "n 1 1 t"}, n=(1, 3), t=(1, 140))


def sequences():
    """The largest batch is too much for a small card's shared memory, so cuBLASLt stands by."""
    model, _ = networks.sequences()
    return Ranged(model, {"x": "t n 5"}, t=(1, 9), n=(1, 200))


def signal():
    """One convolution, so that the cache of engines is as small as it gets."""
    nodes = [node("Conv", "x w", "y", pads=[1, 1])]
    model = make_model(nodes, {"x": random(1, 8, 5)}, ["y"], {"w": random(8, 8, 3) / 5})
    return Ranged(model, {"x": "1 8 t"}, t=(1, 64))


def embedded():
    model, _ = networks.embedded()
    return Ranged(model, {"tokens": "t"}, t=(1, 9))


def sometimes_empty():
    """Steps that have results although `x` has no rows, and cut their work when it has many."""
    nodes = [
        node("Transpose", "x", "across"),
        node("MatMul", "across x", "gram"),
        node("ReduceSum", "x zero", "sums"),
        node("CumSum", "x zero", "running"),
        node("MatMul", "queries across", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights x", "attended"),
        node("Softmax", "across", "shares"),
        node("Unsqueeze", "across zero", "signal"),
        node("Conv", "signal taps", "filtered", pads=[1, 1]),
        node("ScatterElements", "table places x", "scattered", reduction="add"),
        node("Slice", "x zero five", "first"),
        node("Unsqueeze", "first one", "sequence"),
        node("GRU", ["sequence", "w", "r", "", "", "h0"], "states last", hidden_size=4),
    ]
    inputs = {"x": random(5, 8), "queries": random(2, 8), "places": np.zeros((5, 8), np.int64)}
    weights = {"zero": [0], "one": [1], "five": [5], "table": random(3, 8), "h0": random(1, 1, 4)}
    weights |= {"taps": random(4, 8, 2), "w": random(1, 12, 8) / 3, "r": random(1, 12, 4) / 3}
    outputs = "gram sums running attended shares filtered scattered last"
    model = make_model(nodes, inputs, outputs.split(), weights)
    return Ranged(model, {"x": "n 8", "queries": "q 8", "places": "n 8"}, n=(0, 700), q=(1, 9))


def long_rows():
    """Few long rows take workspace that many do not."""
    nodes = [
        node("Softmax", "x", "shares"),
        node("ReduceSum", "x last", "sums"),
        node("CumSum", "shares last", "running"),
        node("ArgMax", "x", "best", axis=1),
        node("TopK", "x three", "values places"),
    ]
    outputs = ["sums", "running", "best", "places"]
    model = make_model(nodes, {"x": random(2, 5)}, outputs, {"last": [1], "three": [3]})
    return Ranged(model, {"x": "n t"}, n=(1, 200), t=(3, 9000))


def measured():
    """A product and a softmax over the rows that the data select."""
    nodes = [
        node("ReduceMax", "x", "tops", axes=[1], keepdims=0),
        node("Greater", "tops threshold", "chosen"),
        node("Compress", "x chosen", "rows", axis=0),
        node("MatMul", "rows w", "products"),
        node("Softmax", "products", "y"),
    ]
    weights = {"threshold": np.float32(0.8), "w": random(8, 12)}
    return Ranged(make_model(nodes, {"x": random(5, 8)}, ["y"], weights), {"x": "n 8"}, n=(1, 64))


RANGES = {"a": (1, 7), "b": (1, 5), "long": (5, 45)}  # of Views


class Size(int):
    """`factor * name + addend`, which acts as its value when the dimension is at its largest."""

    def __new__(cls, name, factor=1, addend=0):
        size = super().__new__(cls, factor * RANGES[name][1] + addend)
        size.name, size.factor, size.addend = name, factor, addend
        return size

    def __add__(self, number):
        return Size(self.name, self.factor, self.addend + number)

    def __rmul__(self, number):
        return Size(self.name, number * self.factor, number * self.addend)

    def __str__(self):
        return f"{self.factor}*{self.name}+{self.addend}"


class Views(networks.Views):
    """The same steps and views, with some sizes that vary. An input's length gives each."""

    def __init__(self, seed):
        super().__init__(seed)
        self.inputs = {name: random(1) for name in RANGES}
        self.shapes = {name: name for name in RANGES}

    def sizes(self, count):
        return [self.pick(1, 2, 4, Size("a"), Size("b")) for _ in range(count)]

    def long_size(self):
        return Size("long")

    def ints(self, *numbers):
        def one(n):
            if not isinstance(n, Size):
                return networks.Views.ints(self, n)
            scaled = self.add("Mul", self.add("Shape", n.name), one(n.factor))
            return self.add("Add", scaled, one(n.addend))

        return self.add("Concat", *map(one, numbers), axis=0)

    def leaf(self, table, array, shape):
        name = self.store(table, array)
        if table is self.inputs:
            self.shapes[name] = " ".join(map(str, shape))
            return name
        return self.add("Slice", name, self.ints(*[0] * len(shape)), self.ints(*shape))

    def ranged(self):
        return Ranged(self.network()[0], self.shapes, **RANGES)
