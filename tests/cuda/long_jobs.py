"""Reductions, scans, sorts and scatters in each of the shapes that CUDA shares out differently.

A family is one model of many cases, with NumPy's answer for each.
"""

import numpy as np
from support import make_model, node


class Family:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights, self.expected = [], {}, {}, {}

    def normal(self, *shape, dtype=np.float32):
        return self.rng.standard_normal(shape).astype(dtype)

    def whole(self, *shape, limit=9, dtype=np.float32):
        """Whole numbers, which tie often and add up exactly in any order."""
        return self.rng.integers(-limit, limit, shape).astype(dtype)

    def add(self, op, inputs, expected, constants=(), **attributes):
        stem = f"{op}{len(self.nodes)}"
        variables = {f"{stem}_x{i}": x for i, x in enumerate(inputs)}
        weights = {f"{stem}_w{i}": w for i, w in enumerate(constants)}
        results = {f"{stem}_y{i}": y for i, y in enumerate(expected)}
        self.nodes.append(node(op, [*variables, *weights], list(results), name=stem, **attributes))
        self.inputs |= variables
        self.weights |= weights
        self.expected |= results

    def model(self):
        return make_model(self.nodes, self.inputs, list(self.expected), self.weights)

    def sum(self, x, *axes):
        total = x.sum(axes, np.float64, keepdims=True).astype(x.dtype)
        self.add("ReduceSum", [x], [total], [np.int64(axes)])

    def cumsum(self, x, axis, reverse=0):
        flip = (lambda a: np.flip(a, axis)) if reverse else (lambda a: a)
        totals = flip(flip(x).cumsum(axis, np.float64)).astype(x.dtype)
        self.add("CumSum", [x], [totals], [np.array(axis, np.int64)], reverse=reverse)

    def topk(self, x, count, axis=-1, largest=1):
        keys = -x.astype(np.float64) if largest else x
        order = np.argsort(keys, axis, kind="stable").take(range(count), axis)
        expected = [np.take_along_axis(x, order, axis), order]
        self.add("TopK", [x], expected, [np.int64([count])], axis=axis, largest=largest)

    def scatter(self, op, data, indices, updates, reduction, **attributes):
        if op == "ScatterND":
            targets = tuple(np.moveaxis(indices, -1, 0))
        else:
            targets = list(np.indices(indices.shape))
            targets[attributes["axis"]] = indices
        result = data.copy()
        for at in np.ndindex(targets[0].shape):
            target = tuple(index[at] for index in targets)
            before = {"none": 0, "add": result[target]}[reduction]
            result[target] = before + updates[at]
        self.add(op, [data, indices, updates], [result], reduction=reduction, **attributes)

    def softmax(self, x):
        weights = np.exp(x - x.max(-1, keepdims=True), dtype=np.float64)
        self.add("Softmax", [x], [(weights / weights.sum(-1, keepdims=True)).astype(x.dtype)])


def totals():
    """Exact whatever the order."""
    f = Family()
    f.sum(f.whole(1 << 19), 0)
    f.sum(f.whole(3, 70001), 1)
    f.sum(f.whole(37, 33), 1)
    f.sum(f.whole(5, 300), 1)
    f.sum(f.whole(2100, 70), 0)
    f.sum(f.whole(20001, 3), 0)
    f.sum(f.whole(9, 5, 40, 7), 0, 2)
    f.sum(f.whole(50, 6, 90, dtype=np.int64), 0, 2)
    f.sum(np.ones(30000, np.float16), 0)  # a float16 total would stop at 2,048
    x = f.normal(40000, 2)
    x[31234, 1] = np.nan
    f.add("ReduceMax", [x], [x.max(0, keepdims=True)], axes=[0])
    x = f.whole(2, 4, 70, 32)
    halves = np.stack([x[:, :, :64], x[:, :, 6:]], 2)
    window = {"kernel_shape": [64, 32], "strides": [6, 1]}
    f.add("AveragePool", [x], [halves.mean((3, 4))[..., None]], **window)
    x = -abs(f.normal(1, 3, 3000))
    largest = np.stack([x[..., :1400].max(2), x[..., 1400:2900].max(2)], 2)
    f.add("MaxPool", [x], [largest], kernel_shape=[1500], strides=[1500], pads=[100, 0])
    f.cumsum(f.whole(50257), 0)
    f.cumsum(f.whole(3, 9001, dtype=np.int32), 1, reverse=1)
    f.cumsum(f.whole(41, 33), 1)
    f.cumsum(f.whole(700, 2, 35), 0)
    f.cumsum(f.whole(4, 50, 3, dtype=np.float64), 1)
    f.cumsum(np.ones(9000, np.float16), 0)
    return f


def sorts():
    f = Family()
    for shape, axis in (((1, 50257), 1), ((9000, 5), 0), ((7, 33, 3), 1)):
        x = f.whole(*shape, limit=1000)
        f.add("ArgMax", [x], [x.argmax(axis)], axis=axis, keepdims=0)
        last = shape[axis] - 1 - np.flip(x, axis).argmin(axis)
        f.add("ArgMin", [x], [last], axis=axis, keepdims=0, select_last_index=1)
    f.topk(f.normal(1, 50257), 50)
    f.topk(f.whole(2, 5000), 700)
    f.topk(f.whole(40001, limit=5000, dtype=np.int32), 40001, largest=0)
    f.topk(f.normal(3, 2049, 2, dtype=np.float16), 3, axis=1)
    f.topk(f.whole(5, 32), 32)
    f.topk(f.whole(3, 100), 7, largest=0)
    f.topk(np.full(2100, np.nan, np.float32), 2100, largest=0)
    return f


def scatters():
    """Repeated indices, on updates whose sum depends on the order."""
    f = Family()

    def indices(extent, *shape):
        return f.whole(*shape, limit=extent, dtype=np.int64)

    for reduction in ("none", "add"):
        for shape, picks, axis in (
            ((3000,), (9000,), 0),
            ((4, 9), (3, 50), 1),
            ((7, 40), (99, 40), 0),
        ):
            operands = f.normal(*shape), indices(shape[axis], *picks), f.normal(*picks)
            f.scatter("ScatterElements", *operands, reduction, axis=axis)
        operands = f.normal(6, 6, 5), indices(6, 3, 800, 2), f.normal(3, 800, 5)
        f.scatter("ScatterND", *operands, reduction)
    return f


def typical():
    """Shapes that models bring, in which one thread or one block for each result idles a card."""
    f = Family()
    logits = f.normal(1, 50257)
    f.add("ArgMax", [logits], [logits.argmax(1)], axis=1, keepdims=0)
    f.topk(logits, 50)
    f.softmax(logits)
    f.cumsum(abs(logits) / 50257, 1)
    f.sum(np.full(1 << 22, 0.1, np.float32), 0)
    x = f.normal(1024, 512) + 3
    f.add("ReduceMean", [x], [x.mean(0, np.float64, keepdims=True)], axes=[0])
    targets = f.rng.integers(0, 5000, 20000)
    f.scatter("ScatterElements", f.normal(5000), targets, f.normal(20000), "add", axis=0)
    x = f.normal(1, 3, 200, 200) + 10
    centred = x - x.mean((2, 3), np.float64, keepdims=True)
    normal = centred / np.sqrt((centred**2).mean((2, 3), keepdims=True) + 1e-5)
    f.add("InstanceNormalization", [x], [normal + 1], [np.ones(3, np.float32)] * 2)
    return f
