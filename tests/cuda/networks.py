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
    """A residual block, a concatenation, and depthwise, grouped and transposed convolutions."""
    same = {"pads": [1, 1, 1, 1]}
    nodes = [
        node("Conv", "x stem stem_bias", "a", **same),
        node("Relu", "a", "b"),
        node("Conv", "b depthwise", "c", group=16, **same),
        node("HardSwish", "c", "d"),
        node("Conv", "d pointwise stem_bias", "e"),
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
        "heads": np.int64([2, 70, 2, 16]),
        "tokens": np.int64([2, 70, 32]),
    }
    inputs = {"x": random(2, 70, 32), "mask": random(2, 1, 1, 70)}
    return _finish(nodes, inputs, ["y"], weights, dtype)


def sequences():
    """Both directions of an LSTM, a GRU on its result, and an LSTM that has to become a loop."""
    nodes = [
        node("LSTM", "x w r b", ["both", "h", "c"], hidden_size=8, direction="bidirectional"),
        node("ReduceMax", "both", "merged", axes=[1], keepdims=0),
        node("GRU", "merged gw gr gb", ["y"], hidden_size=8, linear_before_reset=1),
        node("LSTM", "x w r b", ["clipped"], hidden_size=8, direction="bidirectional", clip=0.5),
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


def dense(rows):
    nodes = [node("Gemm", "x w b", "sum", transB=1), node("Relu", "sum", "y")]
    weights = {"w": _scaled(24, 40), "b": random(24)}
    return _finish(nodes, {"x": random(rows, 40)}, ["y"], weights)
