"""Random nodes of com.microsoft, each with the outputs that NumPy gives for it.

`against_runtime.py --references` holds these answers against ONNX Runtime's. A generator takes a
Draw, and returns the node and then its outputs.
"""

import math

import numpy as np
from cases import Nibbles, Node
from random_nodes import Dice

EXAMPLES = {}
F32 = np.float32


class Draw(Dice):
    """The seed decides a node's form and weights, and `fed` gives what also follows its sizes."""

    def __init__(self, seed, batch=2, length=3, past=4):
        super().__init__(seed)
        self.batch, self.length, self.past = batch, length, past
        self.fed = Dice(seed + 1000 * (batch + 20 * (length + 20 * past)))

    def byte_type(self):
        return self.pick(np.uint8, np.int8)

    def scale(self, *shape):
        return self.uniform_array(0.01, 0.03, *shape)


def example(function):
    EXAMPLES[function.__name__] = function
    return function


def microsoft(op, *inputs, **attributes):
    return Node(op, *inputs, opset=1, domain="com.microsoft", **attributes)


def codes(dice, dtype, *shape, bits=8):
    low = -(1 << bits - 1) if dtype == np.int8 else 0
    return dice.integers(low, low + (1 << bits) - 1, *shape, dtype=dtype)


def middling(d, dtype, *shape):
    """Zero points that leave room on both sides."""
    return (d.integers(100, 150, *shape) + np.iinfo(dtype).min).astype(dtype)


def numbers(x, scale, zero):
    return (np.float64(x) - (0 if zero is None else zero)) * scale


def plus(x, term):
    return x if term is None else x + term


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def clear_of_ties(attempt, scale, zero, dtype):
    """Tries until no result lies where two correct programs could round it differently."""
    while True:
        node, y = attempt()
        steps = y / scale
        if np.all(np.abs(steps % 1 - 0.5) > 2e-3):
            limits = np.iinfo(dtype)
            return node, np.clip(plus(np.rint(steps), zero), limits.min, limits.max).astype(dtype)


# From codes to codes


def qlinear(d, op, function, *shapes, arrange=None, scale=None, **attributes):
    """`arrange` makes the node's inputs from the operands' and the result's."""
    dtype = d.byte_type()
    parameters = [(d.scale(), middling(d, dtype)) for _ in shapes]
    result = (d.scale() if scale is None else F32(scale), middling(d, dtype))

    def attempt():
        operands = [(codes(d.fed, dtype, *shape), *p) for shape, p in zip(shapes, parameters)]
        flat = [x for operand in operands for x in operand]
        inputs = arrange(flat, result) if arrange else (*flat, *result)
        return microsoft(op, *inputs, **attributes), function(*(numbers(*x) for x in operands))

    return clear_of_ties(attempt, *result, dtype)


@example
def qlinear_binary(d):
    op, function = d.pick(("QLinearAdd", np.add), ("QLinearMul", np.multiply))
    shape = d.batch, d.length, 4
    return qlinear(d, op, function, shape, d.pick(shape, (d.batch, 1, 4), (d.length, 1)))


@example
def qlinear_activation(d):
    shape, alpha = (d.batch, d.length, 4), d.maybe(0.3)
    if d.flag():
        return qlinear(d, "QLinearSigmoid", sigmoid, shape, scale=0.004)
    slope = alpha or 0.01
    return qlinear(d, "QLinearLeakyRelu", lambda x: np.maximum(x, slope * x), shape, alpha=alpha)


@example
def qlinear_softmax(d):
    axis, opset = d.axis(3), d.pick(12, 13)
    axes = axis if opset == 13 else tuple(range(axis % 3, 3))
    dtype, scale = d.byte_type(), d.scale()
    result = F32(1 / 256), dtype(np.iinfo(dtype).min)

    def attempt():
        x = codes(d.fed, dtype, d.batch, d.length, 4)
        node = microsoft("QLinearSoftmax", x, scale, dtype(9), *result, axis=axis)
        node.attributes["opset"] = opset
        return node, softmax(numbers(x, scale, 9), axes)

    return clear_of_ties(attempt, *result, dtype)


@example
def qlinear_concat(d):
    axis = d.pick(1, -1)
    shapes = [(d.batch, n, 2) if axis == 1 else (d.batch, 2, n) for n in (d.length, 1, 2)]
    return qlinear(
        d,
        "QLinearConcat",
        lambda *parts: np.concatenate(parts, axis),
        *shapes[: d.randint(1, 3)],
        arrange=lambda operands, result: (*result, *operands),
        axis=axis,
    )


@example
def qlinear_where(d):
    shape, condition = (d.batch, d.length, 4), d.normal(4) > 0
    return qlinear(
        d,
        "QLinearWhere",
        lambda x, y: np.where(condition, x, y),
        shape,
        shape,
        arrange=lambda operands, result: (condition, *operands, *result),
    )


@example
def qlinear_pool(d):
    is_global, last, counts_padding, pad, ceil = d.ints(5, 0, 1)
    shape = (d.batch, 4, 7, 2) if last else (d.batch, 2, 4, 7)

    def pooled(x):
        x = np.moveaxis(x, 3, 1) if last else x
        if is_global:
            y = x.mean((2, 3), keepdims=True)
        else:
            fill = 0 if counts_padding else np.nan
            x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad + 2 * ceil)], constant_values=fill)
            windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (2, 3))
            y = np.nanmean(windows[:, :, ::2, ::3], (4, 5))
        return np.moveaxis(y, 1, 3) if last else y

    if is_global:
        return qlinear(d, "QLinearGlobalAveragePool", pooled, shape, channels_last=last)
    window = {"kernel_shape": [2, 3], "strides": [2, 3], "pads": [pad] * 4}
    flags = {"channels_last": last, "count_include_pad": counts_padding, "ceil_mode": ceil}
    return qlinear(d, "QLinearAveragePool", pooled, shape, **window, **flags)


@example
def conversion(d):
    dtype, axis = d.pick(np.uint8, np.int8, np.int16), d.maybe(2)
    each = (4,) if axis else ()
    scale, zero = d.scale(*each), d.integers(0, 9, *each, dtype=dtype)
    if d.flag():
        x = codes(d.fed, dtype, d.batch, d.length, 4)
        return microsoft("DequantizeLinear", x, scale, zero, axis=axis), F32(
            numbers(x, scale, zero)
        )

    def attempt():
        x = d.fed.normal(d.batch, d.length, 4)
        return microsoft("QuantizeLinear", x, scale, zero, axis=axis), np.float64(x)

    return clear_of_ties(attempt, scale, zero, dtype)


# Products of codes


def weights(d, dtype, depth, columns):
    """Codes, scale and zero point. With 7 bits, ONNX Runtime's sums on AVX2 do not saturate."""
    each = d.pick((), (columns,))
    return codes(d, dtype, depth, columns, bits=7), d.scale(*each), codes(d, dtype, *each, bits=5)


def factor_types(d):
    return d.pick((np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8))


@example
def qgemm(d):
    (x_type, w_type), flips, alpha = factor_types(d), d.ints(2, 0, 1), d.pick(None, 0.75, -0.75)
    (w, *w_parameters), x_parameters = weights(d, w_type, 8, 6), (d.scale(), middling(d, x_type))
    each_row = d.fed.integers(-900, 900, d.length, 1, dtype=np.int32)
    bias = d.pick(None, each_row, *(d.integers(-900, 900, *s, dtype=np.int32) for s in ((6,), ())))
    result = (d.scale() * F32(10), middling(d, x_type)) if d.flag() else ()

    def attempt():
        x = codes(d.fed, x_type, d.length, 8)
        sums = plus(numbers(x, 1, x_parameters[1]) @ numbers(w, 1, w_parameters[1]), bias)
        a, b = (m.T if flip else m for m, flip in zip((x, w), flips))
        inputs = a, *x_parameters, b, *w_parameters, bias, *result
        node = microsoft("QGemm", *inputs, transA=flips[0], transB=flips[1], alpha=alpha)
        return node, sums * (alpha or 1) * x_parameters[0] * w_parameters[0]

    if result:
        return clear_of_ties(attempt, *result, x_type)
    node, y = attempt()
    return node, F32(y)


@example
def matmul_integer_to_float(d):
    x_type, w_type = factor_types(d)
    x, x_scale = codes(d.fed, x_type, d.batch, d.length, 8), d.scale(*d.pick((), (1,)))
    x_zero, (w, w_scale, w_zero) = d.maybe(middling(d, x_type)), weights(d, w_type, 8, 6)
    w_zero, bias = d.maybe(w_zero), d.maybe(d.normal(6))
    if d.random() < 0.25:
        x_scale = d.fed.uniform_array(0.01, 0.03, d.batch, d.length, 1)
        bias = None  # ONNX Runtime would add it before it applies a scale for each row
    y = plus(numbers(x, x_scale, x_zero) @ numbers(w, w_scale, w_zero), bias)
    return microsoft("MatMulIntegerToFloat", x, w, x_scale, w_scale, x_zero, w_zero, bias), F32(y)


@example
def dynamic_quantize_matmul(d):
    w, w_scale, w_zero = weights(d, d.byte_type(), 8, 6)
    w_zero, bias = d.maybe(w_zero), d.maybe(d.normal(6))
    steps = d.fed.integers(-99, 154, d.batch, d.length, 8)
    steps.flat[:2] = -100, 155
    x = steps + d.fed.uniform_array(-0.4, 0.4, *steps.shape) * (np.abs(steps) < 99)
    y = plus(steps / 64 @ numbers(w, w_scale, w_zero), bias)
    return microsoft("DynamicQuantizeMatMul", F32(x / 64), w, w_scale, w_zero, bias), F32(y)


# Weights in blocks


def packed(x, bits):
    """Rows of codes as bytes, from the low end of each."""
    each = 8 // bits
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % each)])
    return np.uint8(x.reshape(*x.shape[:-1], -1, each) @ (1 << bits * np.arange(each)))


@example
def matmul_nbits(d):
    bits, block, depth = d.pick(2, 4, 4, 8), d.pick(16, 32), d.pick(32, 41, 96)
    blocks, form = -(-depth // block), d.pick("plain", "plain", "rounds", "groups", "floats")
    if form in ("groups", "floats"):
        bits = 4  # ONNX Runtime has these for no other
    w, scale = codes(d, np.uint8, 6, blocks * block, bits=bits), d.scale(6, blocks) / F32(bits)
    zero = d.maybe(codes(d, np.uint8, 6, blocks, bits=bits))
    stored_zero = zero if zero is None else packed(zero, bits)
    if form == "floats":
        zero = stored_zero = d.uniform_array(5, 9, 6, blocks)
    groups = np.arange(depth, dtype=np.int32) // block
    if form == "groups":
        groups = d.arrays.permutation(groups)
        zero = stored_zero = None  # ONNX Runtime ignores them beside g_idx
    x = d.fed.normal(d.batch, d.length, depth)
    if form == "rounds":  # these lose nothing to it
        x = F32(d.fed.integers(-127, 127, *x.shape)) / 128
        x[..., ::block] = 127 / 128
    middle = 1 << bits - 1 if zero is None else zero[:, groups]
    bias = d.maybe(d.normal(6))
    y = plus(x @ numbers(w[:, :depth], scale[:, groups], middle).T, bias)
    if d.flag():
        scale, stored_zero = scale.ravel(), None if zero is None else stored_zero.ravel()
    inputs = packed(w, bits).reshape(6, blocks, -1), scale, stored_zero
    inputs += (groups if form == "groups" else None, bias)
    attributes = {"bits": bits, "block_size": block, "accuracy_level": 4 * (form == "rounds")}
    return microsoft("MatMulNBits", x, *inputs, K=depth, N=6, **attributes), F32(y)


@example
def gather_block_quantized(d):
    is_packed = d.flag()
    if is_packed:
        dtype, bits, shape, axis, along = np.uint8, d.pick(4, 8), [9, 2, d.pick(32, 48)], 0, 2
    else:
        dtype, bits, axis, along = d.byte_type(), 4, d.axis(3), d.axis(3)
        shape = d.ints(3, 2, 6)
        shape[along] = d.pick(32, 35)
    table, shape[along] = codes(d, dtype, *shape, bits=bits), -(-shape[along] // 16)
    scale, zero = d.scale(*shape), d.maybe(codes(d, dtype, *shape, bits=bits))
    if is_packed and bits == 4 and shape[along] % 2:
        zero = None  # ONNX Runtime misses the half byte that ends each row of them
    blocks = np.arange(table.shape[along]) // 16
    middle = is_packed << bits - 1 if zero is None else zero.take(blocks, along)
    rows = table.shape[axis]
    indices = d.fed.integers(-rows, rows - 1, d.batch, d.length, dtype=d.pick(np.int32, np.int64))
    y = numbers(table, scale.take(blocks, along), middle).take(indices, axis)
    table, zero = (
        x if x is None else packed(x, bits) if is_packed else x.view(Nibbles) for x in (table, zero)
    )
    attributes = {"bits": bits, "block_size": 16, "gather_axis": axis, "quantize_axis": along}
    return microsoft("GatherBlockQuantized", table, indices, scale, zero, **attributes), F32(y)


# Fused float operators


@example
def gelu(d):
    x, bias = d.fed.normal(d.batch, d.length, 4), d.normal(4)
    op = d.pick("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
    if op == "QuickGelu":
        alpha = d.pick(None, 1.0, 0.5)
        return microsoft(op, x, alpha=alpha), x * sigmoid(F32(alpha or 1.702) * x)
    bias = {"Gelu": None, "BiasGelu": bias, "FastGelu": d.maybe(bias)}[op]
    z = np.float64(plus(x, bias))
    if op == "FastGelu":
        curve = np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))
    else:
        curve = np.vectorize(math.erf)(z / np.sqrt(2))
    return microsoft(op, x, bias), F32(z * (1 + curve) / 2)


@example
def fused_matmul(d):
    operands = {"A": d.fed.normal(d.batch, 2, d.length, 4), "B": d.fed.normal(d.batch, 2, 4, 6)}
    attributes = {"alpha": d.maybe(0.5)}
    y = operands["A"] @ operands["B"] * F32(attributes["alpha"] or 1)
    for name, x in operands.items():
        flips, moves = attributes[f"trans{name}"], attributes[f"transBatch{name}"] = d.ints(2, 0, 1)
        operands[name] = np.moveaxis(x.swapaxes(2, 3) if flips else x, 2, 0 if moves else 2)
    return microsoft("FusedMatMul", *operands.values(), **attributes), y


ACTIVATIONS = {
    "Relu": ([], lambda x: np.maximum(x, 0)),
    "Tanh": ([], np.tanh),
    "Sigmoid": ([], sigmoid),
    "LeakyRelu": ([0.2], lambda x: np.maximum(x, 0.2 * x)),
    "HardSigmoid": ([0.3, 0.4], lambda x: np.clip(0.3 * x + 0.4, 0, 1)),
}


@example
def fused_gemm(d):
    choices = ACTIVATIONS | {
        "Selu": ([2.0, 3.0], lambda x: 3 * np.where(x > 0, x, 2 * np.expm1(x)))
    }
    name = d.choice(sorted(choices))
    parameters, function = choices[name]
    keys = "activation_alpha", "activation_gamma" if name == "Selu" else "activation_beta"
    x, w, bias = d.fed.normal(d.length, 4), d.normal(6, 4), d.maybe(d.normal(6))
    attributes = {"alpha": 0.5, "transB": 1, "activation": name, **dict(zip(keys, parameters))}
    return microsoft("FusedGemm", x, w, bias, **attributes), F32(function(plus(x @ w.T / 2, bias)))


@example
def fused_conv(d):
    choices = ACTIVATIONS | {"Clip": ([-0.5, 1.0], lambda x: np.clip(x, -0.5, 1))}
    name = d.choice([None, *sorted(choices)])
    parameters, function = choices.get(name, ([], lambda x: x))
    x, w, bias = d.fed.normal(d.batch, 2, d.length, 4), d.normal(6, 2, 3, 1), d.maybe(d.normal(6))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)]), (3, 1), (2, 3)
    )
    y = np.moveaxis(plus(np.einsum("nchwij,mcij->nhwm", windows, w), bias), 3, 1)
    residual = d.maybe(d.fed.normal(*y.shape))
    attributes = {"pads": [1, 0, 1, 0], "activation": name, "activation_params": parameters}
    return microsoft("FusedConv", x, w, bias, residual, **attributes), F32(
        function(plus(y, residual))
    )


# Norms


def normalized(x, epsilon, centered=True):
    x = x - centered * x.mean(-1, keepdims=True)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


@example
def skip_layer_norm(d):
    x, centered, epsilon = d.fed.normal(d.batch, d.length, 8), d.flag(), d.maybe(0.25)
    skip = d.fed.normal(*d.pick(x.shape, (1, d.length, 8), (d.length, 8)))
    gamma, beta, bias = (
        d.normal(8),
        d.maybe(d.normal(8)) if centered else None,
        d.maybe(d.normal(8)),
    )
    total = plus(x + skip, bias)
    y = F32(plus(normalized(total, epsilon or 1e-12, centered) * gamma, beta))
    op, more = ("SkipLayerNormalization", (beta, bias))
    if not centered:
        op, more = "SkipSimplifiedLayerNormalization", (bias,)
    node = microsoft(op, x, skip, gamma, *more, epsilon=epsilon, outputs=[0, 3])
    return node, y, total


@example
def embed_layer_norm(d):
    words, places, segments, (gamma, beta) = (d.normal(n, 8) for n in (20, 12, 2, 2))
    ids, kinds, positions = (
        d.fed.integers(0, n - 1, d.batch, d.length, dtype=np.int32) for n in (20, 2, 12)
    )
    positions, kinds = d.pick(None, positions, positions[:1]), d.maybe(kinds)
    counts = d.fed.integers(1, d.length, d.batch, dtype=np.int32)
    mask = d.maybe(np.int32(np.arange(d.length) < counts[:, None]))
    total = words[ids] + (places[: d.length] if positions is None else places[positions])
    total = total if kinds is None else total + segments[kinds]
    inputs = ids, kinds, words, places, None if kinds is None else segments, gamma, beta
    node = microsoft("EmbedLayerNormalization", *inputs, mask, positions, epsilon=0.25, outputs=3)
    return node, F32(normalized(total, 0.25) * gamma + beta), counts * (mask is not None), total


# Attention

HEADS = 2


def by_head(x):
    return x.reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2)


def joined(x):
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


def rotated(x, turns, interleaved):
    """Multiplies the first pairs of each head by complex numbers."""
    pairs, y = turns.shape[-1], x.copy()
    first = np.arange(pairs) * (1 + interleaved)
    second = first + (1 if interleaved else pairs)
    turned = turns * (x[..., first] + 1j * x[..., second])
    y[..., first], y[..., second] = turned.real, turned.imag
    return y


@example
def rotary_embedding(d):
    x, interleaved, turned = d.fed.normal(d.batch, d.length, 16), d.flag(), d.pick(0, 4)
    pairs = (turned or 8) // 2
    cosines, sines = d.normal(16, pairs), d.normal(16, pairs)
    ids = positions = d.fed.integers(0, 15, d.batch, d.length)
    if d.flag():
        ids = np.int64([d.randint(0, 4)])
        positions = ids + np.arange(d.length)[None]
    heads = by_head(x)
    y = rotated(heads, (cosines + 1j * sines)[positions][:, None], interleaved)
    x, y = d.pick((heads, y), (x, joined(y)))
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": turned, "scale": d.maybe(0.5)}
    count = HEADS if turned else d.maybe(HEADS)
    return microsoft("RotaryEmbedding", x, ids, cosines, sines, num_heads=count, **attributes), y


class Attending:
    """The choices that the three operators share."""

    def __init__(self, d, keys, forms, has_bias=True, may_be_causal=True):
        causal, self.scale, self.penalty = may_be_causal and d.flag(), d.maybe(0.3), d.maybe(-2.0)
        self.attributes = {"num_heads": HEADS, "unidirectional": int(causal), "scale": self.scale}
        self.attributes["mask_filter_value"] = self.penalty
        self.visible = np.tri(d.length, keys, keys - d.length if causal else keys, bool)
        self.mask, self.kept = self.padding(d, keys, d.pick(None, *forms), causal)
        shape = d.pick(1, d.batch), d.pick(1, HEADS), d.length, keys
        self.bias = d.maybe(d.fed.normal(*shape)) if has_bias else None

    @staticmethod
    def padding(d, keys, form, causal):
        """The input, and the keys that it keeps. Every query is left one that it can see."""
        ends, key = d.fed.integers(1, keys, d.batch, 1, 1), np.arange(keys)
        starts = d.fed.integers(0, keys, d.batch, 1, 1) % ends * (not causal)
        flags = (d.fed.normal(d.batch, d.length, keys) > 0) | (key == 0)
        offsets = np.arange(d.batch + 1) * d.length
        mask, kept = {
            None: (None, flags | True),
            "ends": (ends.ravel(), key < ends),
            "spans": (np.append(ends, starts), (starts <= key) & (key < ends)),
            "offsets": (np.append(ends, [offsets, offsets]), key < ends),
            "keys": (flags[:, 0], flags[:, :1]),
            "pairs": (flags, flags),
        }[form]
        return mask if mask is None else np.int32(mask), kept[:, None]

    def result(self, q, k, v):
        scores = np.float64(q) @ k.swapaxes(2, 3) * (self.scale or q.shape[3] ** -0.5)
        scores = plus(scores + ~self.kept * (self.penalty or -10000), self.bias)
        return F32(joined(softmax(np.where(self.visible, scores, -np.inf), 3) @ v))

    def of_projection(self, projected, past):
        """The output, and the present if there is a past."""
        q, k, v = (by_head(x) for x in np.split(projected, [8, 16], 2))
        if past is None:
            return (self.result(q, k, v),)
        present = F32(np.concatenate([past, [k, v]], 3))
        return self.result(q, *present), present


def self_attention(d, **options):
    past = d.maybe(d.fed.normal(2, d.batch, HEADS, d.past, 4))
    keys = d.length + d.past * (past is not None)
    options["has_bias"] &= past is None  # ONNX Runtime takes only one of them
    return past, Attending(d, keys, ("ends", "spans", "keys", "pairs"), **options)


@example
def attention(d):
    past, how = self_attention(d, has_bias=True)
    widths = None if past is not None else d.maybe([8, 8, 12])
    columns = sum(widths or [24])
    x, w, bias = d.fed.normal(d.batch, d.length, 6), d.normal(6, columns) / 2, d.normal(columns)
    outputs = how.of_projection(x @ w + bias, past)
    attributes = how.attributes | {"qkv_hidden_sizes": widths, "outputs": len(outputs)}
    return microsoft("Attention", x, w, bias, how.mask, past, how.bias, **attributes), *outputs


@example
def quantized_attention(d):
    past, how = self_attention(d, has_bias=False)
    x, x_scale = codes(d.fed, np.uint8, d.batch, d.length, 6), d.scale() / F32(4)
    (w, w_scale, w_zero), bias = weights(d, d.byte_type(), 6, 24), d.normal(24)
    x_zero, w_zero = d.maybe(middling(d, np.uint8)), d.maybe(w_zero)
    projected = numbers(x, x_scale, x_zero) @ numbers(w, w_scale, w_zero) + bias
    outputs = how.of_projection(projected, past)
    inputs = x, w, bias, x_scale, w_scale, how.mask, x_zero, w_zero, past
    return microsoft("QAttention", *inputs, outputs=len(outputs), **how.attributes), *outputs


@example
def multi_head_attention(d):
    form = d.pick("self", "past", "cross", "split")
    is_cross, width = form in ("cross", "split"), 8 if form in ("past", "split") else d.pick(8, 12)
    fresh = d.past if is_cross else d.length
    given = [d.fed.normal(d.batch, *shape) for shape in ((d.length, 8), (fresh, 8), (fresh, width))]
    bias = d.maybe(d.normal(16 + width))
    shifts = [None] * 3 if bias is None else np.split(bias, [8, 16])
    q, k, v = (by_head(plus(x, shift)) for x, shift in zip(given, shifts))
    pasts = [None, None]
    if form == "split":
        given[1:] = k, v
    if form == "past":
        pasts = d.fed.normal(2, d.batch, HEADS, d.past, 4)
        k, v = np.concatenate([pasts, [k, v]], 3)
    forms = "ends", "offsets", "keys", "pairs"
    how = Attending(d, k.shape[2], forms, may_be_causal=not is_cross)
    outputs = (how.result(q, k, v), k, v)[
        : 3 if form == "past" or (width == 8 and not is_cross) else 1
    ]
    inputs = *given, bias, how.mask, how.bias, *pasts
    return microsoft(
        "MultiHeadAttention", *inputs, outputs=len(outputs), **how.attributes
    ), *outputs


class Grouped:
    """A GroupQueryAttention with four query heads, and what it gives."""

    def __init__(self, d, width=16):
        self.width, self.groups, self.is_packed = width, d.pick(1, 2, 4), d.flag()
        self.window, self.cap, self.scale = d.maybe(3), d.maybe(1.5), d.maybe(0.3)
        self.interleaved, self.smooth = d.flag(), d.pick(None, None, None, 1)
        self.tables = d.pick((None, None), d.normal(2, 32, 8), d.normal(2, 32, width // 2))
        self.sink = d.pick(None, None, None, d.normal(4))
        self.norms = None, None

    def prepared(self, x, weight, positions):
        x = x if weight is None else x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1) * weight
        if self.tables[0] is None:
            return x
        turns = (self.tables[0] + 1j * self.tables[1])[positions][:, None]
        return rotated(x, turns, self.interleaved)

    def weights(self, scores, seen, bias):
        scores = np.float64(scores) * (self.scale or self.width**-0.5)
        scores = self.cap * np.tanh(scores / self.cap) if self.cap else scores
        raised = np.exp(plus(scores, bias)) * seen
        rest = self.smooth or 0 if self.sink is None else np.exp(self.sink)[:, None, None]
        return raised / (raised.sum(3, keepdims=True) + rest)

    def example(self, d, pasts, starts, total, ids=None, bias=None):
        """`starts` says where each sample's new rows go."""
        heads = d.fed.normal(d.batch, 4 + 2 * self.groups, d.length, self.width)
        q, k, v = parts = np.split(heads, [4, 4 + self.groups], 1)
        rows = np.reshape(starts, (-1, 1)) + np.zeros((d.batch, 1), int) + np.arange(d.length)
        q, k = (
            self.prepared(x, w, rows if ids is None else ids) for x, w in zip((q, k), self.norms)
        )
        presents = np.array([k, v])
        if pasts[0] is not None:
            grown = np.concatenate([pasts, presents], 3)
            presents = grown if total > pasts[0].shape[2] else np.array(pasts)
            for sample, places in enumerate(rows):
                presents[:, sample][:, :, places] = k[sample], v[sample]
        keys, values = presents[:, :, :, :total].repeat(4 // self.groups, 2)
        age = rows[:, None, :, None] - np.arange(total)
        seen = (age >= 0) & (age < (self.window or total))
        y = self.weights(q @ keys.swapaxes(2, 3), seen, bias) @ values
        given = (joined(heads), None, None) if self.is_packed else map(joined, parts)
        lengths = np.int32(rows[:, -1]), np.int32(total)
        extras = *self.tables, ids, bias, self.sink, None, None, *self.norms
        node = microsoft(
            "GroupQueryAttention", *given, *pasts, *lengths, *extras, outputs=3, **self.attributes()
        )
        return node, F32(joined(y)), *F32(presents)

    def attributes(self):
        return {
            "num_heads": 4,
            "kv_num_heads": self.groups,
            "do_rotary": int(self.tables[0] is not None),
            "rotary_interleaved": int(self.interleaved),
            "local_window_size": self.window,
            "softcap": self.cap,
            "scale": self.scale,
            "smooth_softmax": self.smooth,
            "qk_norm_epsilon": None if self.norms[0] is None else 0.1,
        }


@example
def group_query_attention(d):
    how, past = Grouped(d, d.pick(16, 32)), d.pick(0, d.past, d.past)
    pasts = d.fed.normal(2, d.batch, how.groups, past, how.width) if past else (None, None)
    ids = d.maybe(d.fed.integers(0, 31, d.batch, d.length)) if past else None
    bias = d.maybe(d.fed.normal(d.pick(1, d.batch), d.pick(1, 4), d.length, past + d.length))
    return how.example(d, pasts, past, past + d.length, ids, bias)
