"""The default domain's withdrawn operators, and those that only ONNX Runtime writes there."""

import unittest

import cases
import numpy as np
import support
from cases import Node
from support import random

IMAGE = random(2, 3, 5, 6)


def old(op, *inputs, **attributes):
    return Node(op, *inputs, opset=7, **attributes)


def activations():
    x, both = random(3, 7), {"alpha": 1.5, "beta": -0.5}
    yield old("Affine", x, **both), 1.5 * x - 0.5
    yield old("ScaledTanh", x, **both), 1.5 * np.tanh(-0.5 * x)
    yield old("ParametricSoftplus", x, **both), 1.5 * np.log1p(np.exp(-0.5 * x))
    yield old("ThresholdedRelu", x, alpha=0.25), np.where(x > 0.25, x, 0)
    yield old("Scale", x, scale=3.0), 3 * x


def images():
    bias = np.float32([1, -2, 3])
    yield old("ImageScaler", IMAGE, scale=0.5, bias=bias), IMAGE / 2 + bias[:, None, None]
    yield old("ImageScaler", IMAGE, scale=0.5), IMAGE / 2
    yield old("Crop", IMAGE, border=[1, 2, 3, 0]), IMAGE[..., 2:, 1:3]
    yield old("Crop", IMAGE, border=[1, 2, 0, 0], scale=[2, 4]), IMAGE[..., 2:4, 1:5]
    yield old("DynamicSlice", IMAGE, [1, -4], [99, -1], [1, 3]), IMAGE[:, 1:, :, 2:5]
    for across, axes in enumerate([(0, 2, 3), None]):
        centred = IMAGE - IMAGE.mean(axes, keepdims=True)
        for divides, y in enumerate([centred, centred / IMAGE.std(axes, keepdims=True)]):
            flags = {"across_channels": across, "normalize_variance": divides}
            yield old("MeanVarianceNormalization", IMAGE, **flags), y


def fills():
    yield old("ConstantFill", shape=[2, 3], value=1.5), np.full((2, 3), 1.5, np.float32)
    yield old("ConstantFill", random(2), extra_shape=[4], dtype=7), np.zeros((2, 4), np.int64)
    yield old("ConstantFill", [3, 1], input_as_shape=1, value=2.0), np.full((3, 1), 2, np.float32)
    yield old("GivenTensorFill", shape=[2, 1], values=[4.0, 5.0]), np.float32([[4], [5]])


def layers():
    weights, bias = random(4, 5, 6), random(4)
    y = IMAGE.reshape(6, 30) @ weights.reshape(4, 30).T + bias
    yield old("FC", IMAGE, weights, bias, axis=2), y

    state, gates = random(1, 2, 4), random(1, 2, 12)
    update = 1 / (1 + np.exp(-gates[..., 4:8]))
    for drop in (0, 1):
        y = update * state + (1 - update) * np.tanh(gates[..., 8:])
        y[0, 1] = 0 if drop else state[0, 1]
        yield old("GRUUnit", state, gates, np.int32([3, 2]), np.int32(2), drop_states=drop), y


def norms():
    x, scale, shift = random(2, 3, 8), random(3, 8), random(3, 8, seed=1)
    mean, options = x.mean((1, 2), keepdims=True), {"axis": 1, "epsilon": 0.25}
    inverse = 1 / np.sqrt(x.var((1, 2), keepdims=True) + np.float32(0.25))
    y = (x - mean) * inverse * scale + shift
    yield old("LayerNormalization", x, scale, shift, outputs=3, **options), y, mean, inverse
    yield (
        old("LayerNormalization", x, np.float16(scale), np.float16(shift), **options),
        np.float16(y),
    )
    inverse = 1 / np.sqrt((x * x).mean((1, 2), keepdims=True) + np.float32(0.25))
    node = old("SimplifiedLayerNormalization", x, scale, outputs=2, **options)
    yield node, x * inverse * scale, inverse
    yield old("MemcpyToHost", x), x


class Withdrawn(cases.Examples, support.Case):
    examples = activations, images, fills, layers, norms


if __name__ == "__main__":
    unittest.main()
