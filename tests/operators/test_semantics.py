"""Corners of the operators that ONNX's backend tests leave out.

Each example yields a node and its outputs, worked out with NumPy. All of them go through the
evaluator and through compiled code.
"""

import itertools
import unittest

import cases
import numpy as np
import support
from cases import Node
from support import random

EXAMPLES = []


def example(function):
    EXAMPLES.append(function)
    return function


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def as_pairs(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


@example
def attention():
    q, k, v, past = random(2, 4, 3, 8), random(2, 2, 3, 8), random(2, 2, 3, 5), random(2, 2, 2, 13)
    past = past[..., :8], past[..., 8:]
    keys, values = np.concatenate([past[0], k], 2), np.concatenate([past[1], v], 2)
    scores = q @ keys.repeat(2, 1).swapaxes(2, 3) * 0.25
    mask, visible = random(3, 5), np.tri(3, 5, 2, bool)
    for cap in (None, 1.5):
        capped = cap * np.tanh(scores / cap) if cap else scores
        y = softmax(np.where(visible, capped + mask, -np.inf)) @ values.repeat(2, 1)
        options = {"is_causal": 1, "scale": 0.25, "softcap": cap, "outputs": 3}
        yield Node("Attention", q, k, v, mask, *past, opset=24, **options), y, keys, values

    lengths, q = [1, 3], q[:, :2]
    visible = np.arange(3) < np.reshape(lengths, (2, 1, 1, 1))
    y = softmax(np.where(visible, q @ k.swapaxes(2, 3) / 8**0.5, -np.inf)) @ v
    yield Node("Attention", q, k, v, None, None, None, lengths, opset=24), y
    yield Node("Attention", q, k, v, np.zeros((3, 3), bool), opset=24), np.zeros_like(y)


@example
def rotary_embedding():
    x, angles, positions = random(1, 2, 3, 6), random(7, 2), np.int64([[6, 0, 2]])
    for interleaved, (re, im) in enumerate([([0, 1], [2, 3]), ([0, 2], [1, 3])]):
        turned, y = (x[..., re] + 1j * x[..., im]) * np.exp(1j * angles[positions]), x.copy()
        y[..., re], y[..., im] = turned.real, turned.imag
        inputs = x, np.cos(angles), np.sin(angles), positions
        options = {"interleaved": interleaved, "rotary_embedding_dim": 4, "opset": 24}
        yield Node("RotaryEmbedding", *inputs, **options), y


@example
def tensor_scatter():
    cache, update = random(2, 4, 3), random(2, 2, 3)
    y = cache.copy()
    y[0, [3, 0]], y[1, [1, 2]] = update
    yield Node("TensorScatter", cache, update, [3, 1], mode="circular", opset=24), y


@example
def normalizations():
    x, scale, shift = random(2, 6, 4), random(6), random(6, seed=1)
    groups = x.reshape(2, 3, 8)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    y = y.reshape(x.shape)
    by_channel = y * scale[:, None] + shift[:, None]
    yield Node("GroupNormalization", x, scale, shift, num_groups=3), by_channel
    by_group = y * scale[:3].repeat(2)[:, None] + shift[:3].repeat(2)[:, None]
    yield Node("GroupNormalization", x, scale[:3], shift[:3], num_groups=3, opset=18), by_group
    rms = np.sqrt((x * x).mean(2, keepdims=True) + 1e-5)
    yield Node("RMSNormalization", x, scale[:4], opset=24), x / rms * scale[:4]
    rows = np.float32([[0, 0], [3, 4]])
    yield Node("LpNormalization", rows), rows / 5


@example
def col2im():
    for image, block in (([6], [3]), ([3, 4, 3], [2, 3, 1])):
        places = np.subtract(image, block) + 1
        columns, y = random(2, 2, *block, *places), np.zeros((2, 2, *image), np.float32)
        for tap, place in itertools.product(np.ndindex(*block), np.ndindex(*places)):
            y[(..., *np.add(tap, place))] += columns[(..., *tap, *place)]
        yield Node("Col2Im", columns.reshape(2, -1, places.prod()), image, block), y


@example
def deformed_by_half_a_pixel():
    x, w = random(1, 2, 3, 4), random(3, 2, 1, 1)
    offsets = np.broadcast_to(np.float32([0, 0.5])[:, None, None], (1, 2, 3, 4))
    between = (x + np.pad(x[..., 1:], [(0, 0)] * 3 + [(0, 1)])) / 2
    yield Node("DeformConv", x, w, offsets), np.einsum("nchw,mcij->nmhw", between, w)


@example
def sampling():
    ramp = np.arange(24, dtype=np.float32).reshape(1, 1, 2, 3, 4)
    grid = np.float32([[0, 0, 0], [9, -9, 1], [1e30, 0, 0]]).reshape(1, 1, 1, 3, 3)
    for padding, y in (("zeros", [11.5, 0, 0]), ("border", [11.5, 15, 13])):
        node = Node("GridSample", ramp, grid, padding_mode=padding, align_corners=1)
        yield node, np.float32(y).reshape(1, 1, 1, 1, 3)
    theta = np.float32([[[2, 0, 1], [0, 1, 0]]])
    yield Node("AffineGrid", theta, [1, 1, 1, 2]), np.float32([[[[0, 0], [2, 0]]]])
    regions = np.float32([[0, 0, 0, 3, 2], [0, 9, 9, 9, 9]])
    y = np.float32([[[[9, 11]]], [[[0, 0]]]])
    yield Node("MaxRoiPool", ramp[:, :, 0], regions, pooled_shape=[1, 2]), y
    regions = np.float32([[0, 0, 4, 3], [1, 1, 2, 2]])
    yield Node("RoiAlign", ramp[:, :, 0], regions, [0, 0]), np.float32([[[[5.5]]], [[[5]]]])


@example
def resizing():
    x = np.float32([[0, 7, 14, 28]])
    smooth = Node("Resize", x, None, None, [2], axes=[1], mode="linear", antialias=1)
    yield smooth, np.float32([[4.375, 20.125]])
    yield Node("Resize", x, None, np.float32([2, 3])), x.repeat(2, 0).repeat(3, 1)
    yield Node("Resize", x, np.float32([1, 0.6]), opset=10), x[:, [0, 2]]
    yield Node("Upsample", x, scales=[1.0, 1.5], opset=7), x[:, [0, 0, 1, 2, 2, 3]]
    bytes_ = np.uint8([0, 0, 255, 255])
    overshot = Node("Resize", bytes_, None, None, [8], mode="cubic")
    yield overshot, np.uint8([0, 0, 0, 58, 197, 255, 255, 255])


@example
def padding():
    x = random(3, 4)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield Node("Pad", x, [2, -1, 3, 3], mode=mode), np.pad(x[:, 1:], [(2, 3), (0, 3)], mode)
    yield Node("Pad", x, [-6, 4], np.float32(9), [-1]), np.full((3, 2), 9, np.float32)
    yield Node("CenterCropPad", x, [6, 1]), np.pad(x[:, 1:2], [(1, 2), (0, 0)])


@example
def extreme_bounds():
    x, lowest, highest = np.arange(5), -(2**63), 2**63 - 1
    yield Node("Slice", x, [highest], [lowest], [0], [-2]), x[::-2]
    yield Node("Slice", x, [-1], [lowest], [0], [lowest]), x[4:]
    yield Node("Range", lowest, highest, 2**62), np.int64([lowest, -(2**62), 0, 2**62])
    yield Node("Trilu", x[None], highest, upper=0), x[None]
    yield Node("Split", x, num_outputs=3, outputs=3), x[:2], x[2:4], x[4:]
    rows = np.float32([[1e3, 1e3], [-np.inf, -np.inf]])
    yield Node("ReduceLogSumExp", rows, [1]), rows[:, :1] + np.float32(np.log(2))
    yield Node("Softplus", np.float32([-200, 200])), np.float32([0, 200])
    yield Node("ReduceMean", np.full(70000, 3, np.float16), keepdims=0), np.float16(3)


@example
def integer_totals_in_few_lanes():
    """GCC 12 miscompiles some of these when the running totals are signed."""
    for kind, shape in itertools.product((np.int32, np.int64), ((3, 2, 2), (9, 2, 2), (5, 2, 4))):
        x = (random(*shape) * 9).astype(kind) | 1
        yield Node("ReduceSum", x, keepdims=0), x.sum(dtype=kind)
        yield Node("ReduceL1", x, keepdims=0), np.abs(x).sum(dtype=kind)
        yield Node("ReduceL1", x, [0, 1], keepdims=0), np.abs(x).sum((0, 1), kind)
        yield Node("ReduceProd", x, [0, 1], keepdims=0), x.prod((0, 1), kind)


@example
def newer_elementwise():
    x, bits = random(12), np.int32([5, -3, 12])
    yield Node("Mish", x), x * np.tanh(np.log1p(np.exp(x)))
    yield Node("Swish", x, alpha=0.5, opset=24), x * sigmoid(x / 2)
    curve = np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))
    yield Node("Gelu", x, approximate="tanh"), x * (1 + curve) / 2
    yield Node("BitwiseXor", bits, bits[:1]), bits ^ 5
    yield Node("BitCast", x, to=6, opset=26), x.view(np.int32)
    yield Node("CumProd", bits, 0, reverse=1, exclusive=1, opset=26), np.int32([-36, 12, 1])
    yield Node("ReduceL1", x, noop_with_empty_axes=1), np.abs(x)


@example
def blocked_quantization():
    stored, scale = np.int8(random(2, 7) * 40), np.abs(random(2, 3)) + 0.1
    zero = np.int8([[0, 3, -2], [1, 0, 9]])
    x = (np.float32(stored) - zero.repeat(3, 1)[:, :7]) * scale.repeat(3, 1)[:, :7]
    yield Node("DequantizeLinear", stored, scale, zero, block_size=3), x
    yield Node("QuantizeLinear", x, scale, zero, block_size=3), stored
    ties = Node("QuantizeLinear", np.float32([0.5, 1.5, -1e9]), np.float32(1), output_dtype=5)
    yield ties, np.int16([0, 2, -32768])


@example
def long_fourier_transforms():
    for length in (67, 360, 8192):
        x = random(2, length, 2)
        z = x[..., 0] + 1j * x[..., 1]
        yield Node("DFT", x), as_pairs(np.fft.fft(z))
        yield Node("DFT", x[..., :1], onesided=1), as_pairs(np.fft.rfft(z.real))
        yield Node("DFT", x, 21), as_pairs(np.fft.fft(z, 21))
        real = np.float32(np.fft.irfft(z, length)[..., None])
        yield Node("DFT", x, length, inverse=1, onesided=1), real


@example
def einsum():
    for equation, *shapes in (
        ("ab,bc,ca->", (2, 3), (3, 4), (4, 2)),
        ("...ab,...b", (2, 1, 3, 4), (5, 4)),
        ("aba,Bb", (3, 2, 3), (4, 2)),
        ("ab,ab->ba", (1, 3), (2, 3)),
    ):
        operands = [random(*shape) for shape in shapes]
        yield Node("Einsum", *operands, equation=equation), np.einsum(equation, *operands)


@example
def selections():
    x = np.int32([[2, 1], [1, 5], [2, 1], [1, 4]])
    outputs = x[[0, 1, 3]], [0, 1, 3], [0, 1, 0, 2], [2, 1, 1]
    yield Node("Unique", x, axis=0, sorted=0, outputs=4), *outputs
    yield Node("NonZero", x * 0), np.zeros((2, 0), np.int64)
    matrices = np.float32([[[0, 2, 1], [0, 4, 2], [0, 1, 1]], [[0, 1, 0], [2, 0, 0], [0, 0, 3]]])
    yield Node("Det", matrices), np.float32([0, -6])


@example
def transposed_convolution_with_gaps():
    x, w = np.float32([[[1, 2]]]), np.float32([[[3]]])
    node = Node("ConvTranspose", x, w, strides=[3], auto_pad="SAME_UPPER")
    yield node, np.float32([[[3, 0, 0, 6, 0, 0]]])


def run_layer(step, x, lengths, states, reverse):
    """Runs `step` over each sequence alone. Returns every step's state and the last states."""
    y, states = np.zeros((len(x), *states[0].shape), np.float32), np.array(states)
    for item, length in enumerate(lengths):
        for t in range(length)[:: -1 if reverse else 1]:
            states[:, item] = step(x[t, item], *states[:, item])
            y[t, item] = states[0, item]
    return y[:, None], *states[:, None]


@example
def lstm_with_every_option():
    x, w, r, bias, peep = random(4, 3, 2), random(12, 2), random(12, 3), random(24), random(3, 3)
    lengths, states = np.int32([4, 1, 3]), [random(3, 3, seed=s) for s in (1, 2)]
    for coupled in (0, 1):

        def step(x, h, c, coupled=coupled):
            i, o, f, g = (w @ x + r @ h + bias[:12] + bias[12:]).reshape(4, 3)
            i, f = (sigmoid(np.clip(z, -2, 2)) for z in (i + peep[0] * c, f + peep[2] * c))
            c = (1 - i if coupled else f) * c + i * np.clip(np.clip(g, -2, 2) * 0.25 + 0.5, 0, 1)
            return sigmoid(np.clip(o + peep[1] * c, -2, 2)) * np.maximum(c, c / 8), c

        inputs = x, w[None], r[None], bias[None], lengths, *(s[None] for s in states)
        options = {"direction": "reverse", "clip": 2.0, "input_forget": coupled, "outputs": 3}
        options["activations"] = ["Sigmoid", "HardSigmoid", "LeakyRelu"]
        node = Node("LSTM", *inputs, peep.reshape(1, 9), activation_alpha=[0.25, 0.125], **options)
        yield node, *run_layer(step, x, lengths, states, True)


@example
def empty_inputs():
    weights, state = (random(1, 8, 3), random(1, 8, 2)), np.zeros((1, 2, 2), np.float32)
    yield Node("LSTM", random(0, 2, 3), *weights, outputs=2), random(0, 1, 2, 2), state
    yield Node("LSTM", random(2, 0, 3), *weights, outputs=2), random(2, 1, 0, 2), state[:, :0]
    no_regions = Node("RoiAlign", random(1, 2, 3, 3), random(0, 4), np.int64([]))
    yield no_regions, random(0, 2, 1, 1)
    yield Node("Unique", random(0, 2), axis=0, outputs=2), random(0, 2), np.int64([])
    yield Node("Det", random(2, 0, 0)), np.float32([1, 1])
    yield Node("Einsum", random(2, 0), random(0, 2), equation="ab,bc"), state[0]
    yield Node("CumSum", random(0, 2), 0, exclusive=1, reverse=1), random(0, 2)


@example
def gru_both_ways():
    x, w, r, bias = random(4, 2, 2), random(2, 9, 2), random(2, 9, 3), random(2, 18)
    lengths, zeros = np.int32([2, 4]), [np.zeros((2, 3), np.float32)]
    for linear in (0, 1):

        def step(way, x, h, linear=linear):
            of_x = (w[way] @ x + bias[way, :9]).reshape(3, 3)
            of_h = (r[way] @ h + bias[way, 9:]).reshape(3, 3)
            update, reset = sigmoid(of_x[:2] + of_h[:2])
            share = reset * of_h[2] if linear else r[way, 6:] @ (reset * h) + bias[way, 15:]
            return [(1 - update) * np.tanh(of_x[2] + share) + update * h]

        ways = [run_layer(lambda *a, d=d: step(d, *a), x, lengths, zeros, d) for d in (0, 1)]
        y, last = (np.concatenate(parts, axis) for parts, axis in zip(zip(*ways), (1, 0)))
        options = {"direction": "bidirectional", "linear_before_reset": linear, "outputs": 2}
        node = Node("GRU", x.swapaxes(0, 1), w, r, bias, lengths, layout=1, **options)
        yield node, y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)


class Semantics(cases.Examples, support.Case):
    examples = EXAMPLES


if __name__ == "__main__":
    unittest.main()
