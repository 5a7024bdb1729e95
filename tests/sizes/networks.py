"""Seeded random networks over an image whose batch, height and width all vary."""

import numpy as np
import support
from onnx import TensorProto, helper

LAST = np.iinfo(np.int64).max


class Network:
    """Each layer takes and gives a tensor [batch, channels, height, width], of any size from 1."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.outputs = [], {}, []
        self.channels = self.input_channels = self.choose(3, 8)
        self.doublings = 0

    def choose(self, *choices):
        return choices[self.random.integers(len(choices))]

    def op(self, kind, *inputs, results=1, **attributes):
        names = [f"{kind}{len(self.nodes)}_{i}" for i in range(results)]
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if results == 1 else names

    def constant(self, value):
        name = f"w{len(self.weights)}"
        array = np.asarray(value)
        self.weights[name] = array.astype(np.float32) if array.dtype == np.float64 else array
        return name

    def weight(self, *shape, depth=1):
        return self.constant(self.random.standard_normal(shape) / np.sqrt(depth))

    def extent(self, x, axis):
        return self.op("Gather", self.op("Shape", x), axis)

    def may_double(self):
        self.doublings += 1
        return self.doublings <= 2

    # Layers

    def conv(self, x, channels=None, stride=None):
        size, stride = self.choose(1, 3, 3, 5), stride or self.choose(1, 1, 2)
        groups = self.channels if not channels and self.random.random() < 0.3 else 1
        channels = channels or (self.channels if groups > 1 else self.choose(5, 16, 24))
        shape = (self.channels // groups, size, size)
        weights = self.weight(channels, *shape, depth=np.prod(shape))
        padding = self.choose({"pads": [size // 2] * 4}, {"auto_pad": "SAME_UPPER"})
        self.channels = channels
        x = self.op("Conv", x, weights, strides=[stride] * 2, group=groups, **padding)
        return self.op(self.choose("Relu", "Tanh", "Identity"), x)

    def residual(self, x):
        channels = self.channels
        return self.op("Add", x, self.conv(self.conv(x, 32, 1), channels, 1))

    def transposed_conv(self, x):
        if not self.may_double():
            return x
        weights = self.weight(self.channels, 6, 4, 4, depth=4 * self.channels)
        self.channels = 6
        return self.op("ConvTranspose", x, weights, strides=[2, 2], pads=[1] * 4)

    def pool(self, x):
        window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [self.choose(1, 2)] * 2}
        return self.op(self.choose("MaxPool", "AveragePool"), x, **window)

    def excite(self, x):
        return self.op("Mul", x, self.op("Sigmoid", self.op("GlobalAveragePool", x)))

    def join(self, x):
        axis = self.choose(1, 2, 3) if self.may_double() else 1
        self.channels *= 2 if axis == 1 else 1
        flipped = self.op("Slice", x, [-1], [-LAST], [self.choose(2, 3)], [-1])
        return self.op("Concat", self.op("Neg", x), flipped, axis=axis)

    def resize(self, x):
        sizes = self.op(
            "Concat", self.op("Shape", x, end=2), self.op("Shape", "x", start=2), axis=0
        )
        return self.op("Resize", x, "", "", sizes, mode="linear")

    def shift(self, x):
        padded = self.op("Pad", x, [0, 0, 2, 0, 0, 0, 0, 1], mode=self.choose("constant", "edge"))
        return self.op("Slice", padded, [1, 0], [LAST, -1], [2, 3], [1, self.choose(1, 2)])

    def along(self, x):
        x = self.op("Transpose", x, perm=[0, 1, 3, 2])
        return self.op("CumSum", self.op("Softmax", x, axis=self.choose(2, 3)), self.choose(0, 3))

    def positions(self, x):
        steps = self.op("Cast", self.op("Range", 0, self.extent(x, 3), 1), to=TensorProto.FLOAT)
        return self.op("Add", x, self.op("Sin", steps))

    def as_tokens(self, x, layer):
        flat = self.op("Transpose", self.op("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
        mixed = self.op("Transpose", layer(flat), perm=[0, 2, 1])
        return self.op("Reshape", mixed, self.op("Shape", x))

    def attend(self, x):
        def layer(tokens):
            width = self.channels
            q, k, v = (
                self.op("MatMul", tokens, self.weight(width, width, depth=4 * width)) for _ in "qkv"
            )
            scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 2, 1]))
            if self.choose(True, False):
                barred = self.op("Expand", -np.inf, self.op("Shape", scores, start=1))
                scores = self.op("Add", scores, self.op("Trilu", barred, 1))
            attended = self.op("MatMul", self.op("Softmax", scores), v)
            scale = self.weight(width)
            return self.op(
                "LayerNormalization", self.op("Add", attended, tokens), scale, epsilon=0.1
            )

        return self.as_tokens(self.op("MaxPool", x, **COARSE), layer)

    def recur(self, x):
        def layer(tokens):
            kind, gates = self.choose(("LSTM", 4), ("GRU", 3))
            width = self.channels
            w, r = (self.weight(1, gates * width, width, depth=width) for _ in "wr")
            ticks = self.op("Transpose", tokens, perm=[1, 0, 2])
            direction = self.choose("forward", "reverse")
            states = self.op(kind, ticks, w, r, hidden_size=width, direction=direction)
            return self.op("Transpose", self.op("Squeeze", states, [1]), perm=[1, 0, 2])

        return self.as_tokens(x, layer)

    def select(self, x):
        """The choice rests on the input alone, so that rounding cannot change it."""
        first = self.op("Gather", "x", 0, axis=1)
        places = self.op("Transpose", self.op("NonZero", self.op("Greater", first, 1.0)))
        pixels = self.op("GatherND", self.op("Transpose", "x", perm=[0, 2, 3, 1]), places)
        found = self.op("MatMul", pixels, self.weight(self.input_channels, 4, depth=8))
        self.outputs.append(self.op("Softmax", found))
        return self.op("Add", x, self.op("Tanh", self.op("ReduceSum", self.op("Mul", found, 0.01))))

    def build(self, depth):
        layers = [self.conv, self.conv, self.residual, self.transposed_conv, self.pool, self.excite]
        layers += [self.join, self.resize, self.shift, self.along, self.positions, self.attend]
        layers += [self.recur, self.select]
        x = self.conv("x")
        for i in self.random.permutation(len(layers))[:depth]:
            x = layers[i](x)
        example = np.zeros((1, self.input_channels, 1, 1), np.float32)
        model = support.make_model(self.nodes, {"x": example}, [x, *self.outputs], self.weights)
        dims = model.graph.input[0].type.tensor_type.shape.dim
        dims[0].dim_param, dims[2].dim_param, dims[3].dim_param = "batch", "height", "width"
        return model


COARSE = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [3, 3]}
