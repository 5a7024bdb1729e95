"""Makes a keyword spotter in the shape of MLPerf Tiny's DS-CNN, in int8 from end to end.

It is untrained and recognises nothing. Its weights are seeded random numbers, scaled on random
inputs so that every layer uses its range of codes and the answer depends on the input.

    python3 keyword_model.py keywords.onnx
"""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

FEATURES = 1, 1, 49, 10  # frames of cepstral coefficients
CHANNELS, BLOCKS, KEYWORDS = 64, 4, 12
CALIBRATION_INPUTS = 32

Array: TypeAlias = np.ndarray[Any, Any]
Shape = tuple[int, ...]
Multiply = Callable[[Array, Array], Array]


def convolve(x: Array, weights: Array, stride: int, pads: Shape, is_depthwise: bool) -> Any:
    padded = np.pad(x, [(0, 0), (0, 0), (pads[0],) * 2, (pads[1],) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape[2:], (2, 3))
    windows = windows[:, :, ::stride, ::stride]
    if is_depthwise:
        return np.einsum("nchwij,cij->nchw", windows, weights[:, 0])
    return np.moveaxis(np.tensordot(windows, weights, ([1, 4, 5], [1, 2, 3])), 3, 1)


class Network:
    """A QDQ graph that grows by a layer at a time, and the calibration inputs as they reach it."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        codes = self.random.integers(-128, 128, (CALIBRATION_INPUTS, *FEATURES[1:]))
        self.scale = 1 / 64
        self.numbers, self.codes = codes * self.scale, "features"
        self.grid = self.constant_grid("features", self.scale, np.int8(0))

    def constant(self, name: str, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def constant_grid(self, name: str, scale: Any, zero: Any) -> list[str]:
        return [
            self.constant(f"{name}.scale", np.float32(scale)),
            self.constant(f"{name}.zero", zero),
        ]

    def node(self, op: str, inputs: list[str], name: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def dequantized(self) -> str:
        return self.node("DequantizeLinear", [self.codes, *self.grid], f"{self.codes}.numbers")

    def quantize(self, source: str, name: str, numbers: Array) -> None:
        low, high = min(numbers.min(), 0), numbers.max()
        self.numbers, self.scale = numbers, (high - low) / 255
        self.grid = self.constant_grid(name, self.scale, np.int8(round(-128 - low / self.scale)))
        self.codes = self.node("QuantizeLinear", [source, *self.grid], name)

    def parameter(self, name: str, numbers: Array, scales: Array, dtype: type) -> str:
        codes = self.constant(f"{name}.codes", np.rint((numbers.T / scales).T).astype(dtype))
        grid = self.constant_grid(name, scales, np.zeros(len(scales), dtype))
        return self.node("DequantizeLinear", [codes, *grid], name, axis=0)

    def product(
        self, op: str, name: str, shape: Shape, multiply: Multiply, **attributes: Any
    ) -> tuple[str, Array]:
        """Each channel's sums get a mean of 0 and a deviation of 1, as from a batch norm."""
        weights = self.random.standard_normal(shape)
        others = 0, *range(2, len(shape))
        weights = (weights.T / multiply(self.numbers, weights).std(others)).T
        sums = multiply(self.numbers, weights)
        bias = -sums.mean(others, keepdims=True)
        scales = np.abs(weights).reshape(len(weights), -1).max(1) / 127
        inputs = [
            self.dequantized(),
            self.parameter(f"{name}.weight", weights, scales, np.int8),
            self.parameter(f"{name}.bias", bias.ravel(), scales * self.scale, np.int32),
        ]
        return self.node(op, inputs, name, **attributes), sums + bias

    def conv(
        self, name: str, shape: Shape, stride: int = 1, pads: Shape = (0, 0), groups: int = 1
    ) -> None:
        def multiply(x: Array, weights: Array) -> Any:
            return convolve(x, weights, stride, pads, groups > 1)

        window = {"strides": [stride] * 2, "pads": pads * 2, "group": groups}
        result, sums = self.product("Conv", name, shape, multiply, **window)
        self.quantize(self.node("Relu", [result], f"{name}.relu"), f"{name}.out", sums.clip(0))

    def classify(self) -> None:
        window = self.numbers.shape[2:]
        pooled = self.node("AveragePool", [self.dequantized()], "pool", kernel_shape=window)
        self.quantize(self.node("Flatten", [pooled], "flat"), "means", self.numbers.mean((2, 3)))
        shape = KEYWORDS, CHANNELS
        result, logits = self.product("Gemm", "dense", shape, lambda x, w: x @ w.T, transB=1)
        self.quantize(result, "logits", logits)
        shares = self.node("Softmax", [self.dequantized()], "softmax")
        self.quantize(shares, "scores", np.array([0, 255 / 256]))


def keyword_model() -> onnx.ModelProto:
    net = Network()
    net.conv("first", (CHANNELS, 1, 10, 4), stride=2, pads=(5, 1))
    for i in range(BLOCKS):
        net.conv(f"depthwise{i}", (CHANNELS, 1, 3, 3), pads=(1, 1), groups=CHANNELS)
        net.conv(f"pointwise{i}", (CHANNELS, CHANNELS, 1, 1))
    net.classify()
    features = helper.make_tensor_value_info("features", onnx.TensorProto.INT8, FEATURES)
    scores = helper.make_tensor_value_info("scores", onnx.TensorProto.INT8, (1, KEYWORDS))
    graph = helper.make_graph(net.nodes, "keywords", [features], [scores], net.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    onnx.save(keyword_model(), sys.argv[1])
