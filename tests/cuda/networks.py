"""Small models that between them reach every tuned CUDA step, each with its inputs."""

import numpy as np
from support import make_model, node, random


def _scaled(*shape):
    return random(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def _finish(nodes, inputs, outputs, weights, dtype=np.float32):
    def narrow(arrays):
        return {k: v.astype(dtype) if v.dtype == np.float32 else v for k, v in arrays.items()}

    inputs = narrow(inputs)
    return make_model(nodes, inputs, outputs, narrow(weights)), list(inputs.values())


def convolutions(dtype=np.float32):
    """A gated residual block, a concatenation, and grouped and transposed convolutions."""
    same = {"pads": [1, 1, 1, 1]}
    nodes = [
        node("Conv", "x stem stem_bias", "a", **same),
        node("Relu", "a", "b"),
        node("Conv", "b depthwise", "c", group=16, **same),
        node("HardSwish", "c", "d"),
        node("GlobalAveragePool", "d", "squeezed"),
        node("Conv", "squeezed pointwise stem_bias", "excited"),
        node("Mul", "d excited", "gated"),
        node("Conv", "gated pointwise stem_bias", "e"),
        node("Add", "e b", "f"),
        node("Relu", "f", "g"),
        node("MaxPool", "g", "h", kernel_shape=[3, 3], strides=[2, 2], **same),
        node("ConvTranspose", "h up", "i", strides=[2, 2], output_padding=[1, 1], **same),
        node("Concat", "g i", "j", axis=1),
        node("Conv", "j grouped", "k", group=2, dilations=[2, 1], pads=[0, 1, 2, 0]),
        node("Sigmoid", "k", "l"),
        node("AveragePool", "l", "m", kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
        node("Softmax", "m", "y", axis=1),
    ]
    weights = {
        "stem": _scaled(16, 3, 3, 3),
        "stem_bias": random(16),
        "depthwise": _scaled(16, 1, 3, 3),
        "pointwise": _scaled(16, 16, 1, 1),
        "up": _scaled(16, 8, 3, 3),
        "grouped": _scaled(6, 12, 3, 3),
    }
    return _finish(nodes, {"x": random(2, 3, 12, 10)}, ["y"], weights, dtype)


def transformer(dtype=np.float32):
    """A layer norm, masked attention over two heads, and a residual projection."""
    nodes = [node("LayerNormalization", "x gain bias", "normal")]
    for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
        nodes += [
            node("MatMul", f"normal w{name}", f"{name}_flat"),
            node("Reshape", f"{name}_flat heads", f"{name}_split"),
            node("Transpose", f"{name}_split", name, perm=order),
        ]
    nodes += [
        node("MatMul", "q k", "products"),
        node("Mul", "products scale", "scaled"),
        node("Add", "scaled mask", "scores"),
        node("Softmax", "scores", "weights", axis=-1),
        node("MatMul", "weights v", "mixed"),
        node("Transpose", "mixed", "joined", perm=[0, 2, 1, 3]),
        node("Reshape", "joined tokens", "context"),
        node("MatMul", "context wo", "projected"),
        node("Add", "projected bias", "biased"),
        node("Add", "biased normal", "sum"),
        node("Tanh", "sum", "y"),
    ]
    weights = {f"w{name}": random(32, 32, seed=i) / 6 for i, name in enumerate("qkvo")}
    weights |= {
        "gain": random(32, seed=1),
        "bias": random(32),
        "scale": np.array(0.25, np.float32),
        "heads": np.int64([0, 0, 2, 16]),
        "tokens": np.int64([0, 0, 32]),
    }
    inputs = {"x": random(2, 70, 32), "mask": random(2, 1, 1, 70)}
    return _finish(nodes, inputs, ["y"], weights, dtype)


def sequences():
    """Both directions of an LSTM, a GRU on its result, and an LSTM that has to become a loop."""
    nodes = [
        node("LSTM", "x w r b", ["both", "h", "c"], hidden_size=8, direction="bidirectional"),
        node("ReduceMax", "both", "merged", axes=[1], keepdims=0),
        node("GRU", "merged gw gr gb", ["y"], hidden_size=8, linear_before_reset=1),
        node(
            "LSTM",
            "x w r b",
            ["clipped"],
            hidden_size=8,
            direction="bidirectional",
            clip=0.5,
            activations=["Sigmoid", "Softsign", "Tanh"] * 2,
        ),
    ]
    weights = {
        "w": random(2, 32, 5) / 2,
        "r": random(2, 32, 8) / 3,
        "b": random(2, 64),
        "gw": random(1, 24, 8) / 3,
        "gr": random(1, 24, 8, seed=1) / 3,
        "gb": random(1, 48),
    }
    return _finish(nodes, {"x": random(7, 6, 5)}, ["y", "h", "c", "clipped"], weights)


def bidirectional(op, outputs, batch=3, hidden=20, **attributes):
    """One layer with first states and lengths, of which only `outputs` are used."""
    width = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    lengths = np.arange(batch, dtype=np.int32) % 5 + 2
    inputs = {"x": random(6, batch, hidden), "lengths": lengths, "h0": random(2, batch, hidden)}
    weights = {
        "w": random(2, width, hidden) / np.float32(np.sqrt(hidden)),
        "r": random(2, width, hidden, seed=1) / np.float32(np.sqrt(hidden)),
        "b": random(2, 2 * width),
    }
    names = "negated w r b lengths h0"
    if op == "LSTM":
        names += " h0 peepholes"
        weights["peepholes"] = random(2, 3 * hidden)
    nodes = [
        node("Neg", "x", "negated"),
        node(op, names, "y h", hidden_size=hidden, direction="bidirectional", **attributes),
    ]
    return _finish(nodes, inputs, outputs, weights)


def attention(heads, queries, keys, width=64):
    nodes = [
        node("Transpose", "k", "across", perm=[0, 2, 1]),
        node("MatMul", "q across", "products"),
        node("Mul", "products scale", "scores"),
        node("Softmax", "scores", "weights", axis=-1),
        node("MatMul", "weights v", "y"),
    ]
    inputs = {
        name: random(heads, rows, width, seed=seed)
        for seed, (name, rows) in enumerate({"q": queries, "k": keys, "v": keys}.items())
    }
    return _finish(nodes, inputs, ["y"], {"scale": np.array(width**-0.5, np.float32)})


def embedded():
    """Rows of a 4 MiB table through six layers of 1 MiB each."""
    nodes = [node("Gather", "table tokens", "h0")]
    weights = {"table": random(2048, 512)}
    for i in range(6):
        nodes += [node("MatMul", f"h{i} w{i}", f"p{i}"), node("Tanh", f"p{i}", f"h{i + 1}")]
        weights[f"w{i}"] = random(512, 512, seed=i) / 23
    return _finish(nodes, {"tokens": np.int64([5, 2047, -3, 5, 0])}, ["h6"], weights)


def dense(rows):
    nodes = [node("Gemm", "x w b", "sum", transB=1), node("Relu", "sum", "y")]
    weights = {"w": _scaled(24, 40), "b": random(24)}
    return _finish(nodes, {"x": random(rows, 40)}, ["y"], weights)


class Views:
    """Seeded steps on transposed, sliced, reversed, broadcast and constant operands."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights = [], {}, {}

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def add(self, op, *inputs, **attributes):
        self.nodes.append(node(op, list(inputs), f"t{len(self.nodes)}", **attributes))
        return self.nodes[-1].output[0]

    def store(self, table, array):
        name = f"s{len(self.inputs) + len(self.weights)}"
        table[name] = array
        return name

    def leaf(self, table, array, shape):
        """An input or a weight. `shape` is the array's, as it was asked for."""
        return self.store(table, array)

    def ints(self, *numbers):
        return self.store(self.weights, np.int64(numbers))

    def operand(self, *shape, depth=2):
        kind = self.pick("input", "weight", "made", *["transpose", "slice", "broadcast"] * depth)
        axis = int(self.rng.integers(len(shape)))
        inner = list(shape)
        if kind == "transpose":
            order = self.rng.permutation(len(shape))
            source = self.operand(*(shape[i] for i in np.argsort(order)), depth=depth - 1)
            return self.add("Transpose", source, perm=order.tolist())
        if kind == "slice":
            start, end, step = self.pick((1, 999, 1), (0, -1, 1), (1, 999, 2), (-2, -999, -1))
            inner[axis] = 2 * shape[axis] if step == 2 else shape[axis] + 1
            bounds = map(self.ints, (start, end, axis, step))
            return self.add("Slice", self.operand(*inner, depth=depth - 1), *bounds)
        if kind == "broadcast":
            inner[axis] = 1
            return self.add("Expand", self.operand(*inner, depth=depth - 1), self.ints(*shape))
        values = self.rng.uniform(-1, 1, shape).astype(np.float32)
        name = self.leaf(self.weights if kind == "weight" else self.inputs, values, shape)
        return self.add("Neg", name) if kind == "made" else name

    def sizes(self, count):
        return [self.pick(1, 2, 3, 4, 8) for _ in range(count)]

    def long_size(self):
        return self.pick(32, 37, 45)

    def shared(self, batch):
        """Batch axes that broadcast to `batch`."""
        return [self.pick(1, n, n) for n in batch[self.pick(0, 0, 1, len(batch)) :]]

    def matmul(self):
        batch = [self.pick(1, 2, 3) for _ in range(self.pick(0, 1, 2, 4))]
        rows, depth, columns = self.sizes(3)
        a, b = self.operand(*batch, rows, depth), self.operand(*self.shared(batch), depth, columns)
        biased = self.add("Add", self.add("MatMul", a, b), self.operand(columns))
        return self.add("Relu", self.add("Add", biased, self.operand(*batch, rows, columns)))

    def attention(self):
        batch = [self.pick(1, 2, 3) for _ in range(self.pick(1, 2, 3))]
        queries, keys, depth, columns = (n + 1 for n in self.sizes(4))
        q, k = self.operand(*batch, queries, depth), self.operand(*self.shared(batch), depth, keys)
        mask = self.operand(*self.shared([*batch, queries]), keys)
        weights = self.add("Softmax", self.add("Add", self.add("MatMul", q, k), mask), axis=-1)
        return self.add("MatMul", weights, self.operand(*self.shared(batch), keys, columns))

    def conv(self):
        batch, channels, filters = self.sizes(3)
        channels, filters = int(channels), int(filters)  # these never vary
        image = self.sizes(self.pick(1, 2, 2, 3))
        window = [self.pick(1, 3) for _ in image]
        op, groups = self.pick("Conv", "Conv", "ConvTranspose"), self.pick(1, 1, channels)
        filters = self.pick(groups, groups * filters)
        outer, inner = (filters, channels) if op == "Conv" else (channels, filters)
        x = self.operand(batch, channels, *image)
        weights = self.operand(outer, inner // groups, *window)
        pads = [size // 2 for size in window] * 2
        y = self.add(op, x, weights, self.operand(filters), group=groups, pads=pads)
        return self.add("Add", y, self.operand(batch, filters, *image))

    def rows(self):
        shape = self.sizes(self.pick(1, 2, 4))
        axis = int(self.rng.integers(len(shape)))
        scale, shift = (self.operand(*shape[axis:]) for _ in range(2))
        normal = self.add("LayerNormalization", self.operand(*shape), scale, shift, axis=axis)
        return self.add("LogSoftmax", normal, axis=int(self.rng.integers(len(shape))))

    def long_axis(self):
        shape = self.sizes(self.pick(1, 2, 3))
        axis = int(self.rng.integers(len(shape)))
        shape[axis] = self.long_size()
        return shape, axis

    def total(self):
        shape, axis = self.long_axis()
        terms = self.add(
            "Mul", self.operand(*shape), self.operand(*self.shared(shape[:-1]), shape[-1])
        )
        return self.add("ReduceSum", terms, self.ints(*{axis, self.pick(axis, 0)}))

    def scan(self):
        shape, axis = self.long_axis()
        return self.add("CumSum", self.operand(*shape), self.ints(axis), reverse=self.pick(0, 1))

    def top(self):
        shape, axis = self.long_axis()
        values = self.add("TopK", self.operand(*shape), self.ints(self.pick(1, 5)), axis=axis)
        self.nodes[-1].output.append(f"{values}_positions")
        return self.nodes[-1].output[1]

    def scatter(self):
        shape, axis = self.long_axis()
        indices = self.leaf(self.inputs, self.rng.integers(-3, 3, shape), shape)
        data, updates = self.operand(*shape), self.operand(*shape)
        reduction = self.pick("none", "add", "mul")
        return self.add("ScatterElements", data, indices, updates, axis=axis, reduction=reduction)

    def network(self):
        steps = (self.matmul, self.attention, self.conv, self.rows) * 6
        steps += (self.total, self.scan, self.top, self.scatter) * 3
        outputs = [step() for step in steps]
        return _finish(self.nodes, self.inputs, outputs, self.weights)
