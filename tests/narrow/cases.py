"""Random layers, in each form that quantisers write. Every case makes a promise about its plan."""

import numpy as np
from meanings import conv, per_channel
from sheet import BFLOAT16, FLOAT, FLOAT16, INT4, INT8, INT16, INT32, UINT4, UINT8, Grid, Tensor

ON_CODES = "on codes"  # no float tensor, and nothing missed
MULTIPLIES_CODES = "multiplies codes"
READS_NARROW_WEIGHTS = "reads narrow weights"
IS_RIGHT = "is right"

ROUNDED_BIAS = 0.07  # the slack of a layer whose bias is not a whole number of its sums
CASES = {}


def case(promise):
    def register(build):
        CASES[build.__name__] = build, promise
        return build

    return register


def fill(sheet, names, repeats=1):
    """Returns the promise of each module."""
    promises = {}
    for name in names:
        build, promise = CASES[name]
        for i in range(repeats):
            sheet.case, sheet.real = f"{name}{i}", FLOAT
            promises[sheet.case] = promise
            if result := build(sheet):
                sheet.output(result)
    return promises


# Parts


def image_shape(s, channels, rank=2):
    return "batch", channels, "length", *(s.draw(7, 9) for _ in range(rank - 1))


def image(s, rank=2, **keywords):
    return s.activation(*image_shape(s, s.pick(3, 8, 20, 33), rank), **keywords)


def window(s, size, group=1):
    dilations = [s.pick(1, 1, 2) for _ in size]
    pads = [s.draw(0, (k - 1) * d // 2) for k, d in zip(size, dilations)]
    pads += [s.pick(before, 0) for before in pads]
    strides = [s.pick(1, 1, 2, 3) for _ in size]
    return {"group": group, "strides": strides, "dilations": dilations, "pads": pads}


def same_window(size, group=1):
    ones = [1] * len(size)
    return {"group": group, "strides": ones, "dilations": ones, "pads": [k // 2 for k in size] * 2}


def integer_bias(s, x, w, columns):
    """As quantisers write it, or else none."""
    scale = s.sample(x.grid.scale) * s.sample(w.grid.scale)
    codes = np.rint(s.rng.standard_normal(columns) / 2 / scale)
    grid = Grid(s.constant(scale), s.constant(np.zeros(scale.shape), INT32))
    return s.pick([], [s.dequantize(s.constant(codes, INT32), grid, 0 if scale.ndim else None)])


def clamped(s, x):
    return s.pick(lambda: x, lambda: s.Relu(x), lambda: s.Clip(x, -0.3, 0.9))()


def convolution(s, x, filters, size, how, **kind):
    depth = s.shape(x)[1] // how["group"]
    w = s.weights(filters, depth, *size, axis=s.pick(0, None), depth=depth * np.prod(size), **kind)
    return s.Conv(x, w, *(integer_bias(s, x, w, filters) if x.grid else []), **how)


def any_convolution(s, source, rank):
    group, size = s.pick(1, 1, 2, 3), [s.draw(1, 3) for _ in range(rank)]
    x = source(*image_shape(s, group * s.pick(1, 3, 8, 21), rank))
    return convolution(s, x, group * s.pick(2, 7, 16, 70), size, window(s, size, group))


def any_transposed(s, source):
    rank, group = s.draw(1, 3), s.pick(1, 1, 2)
    size, channels = [s.draw(1, 3 + (rank < 3)) for _ in range(rank)], group * s.pick(2, 9)
    x = source(*image_shape(s, channels, rank))
    w = s.weights(channels, s.pick(3, 17), *size, axis=s.pick(1, None))
    return s.ConvTranspose(x, w, **window(s, size, group))


def pool_window(s, rank):
    size = [s.draw(2, 3) for _ in range(rank)]
    strides, pads = [s.draw(1, k - 1) for k in size], [s.draw(0, k // 2) for k in size]
    pads += [s.pick(0, (k - 1) // 2) for k in size]
    return {"kernel_shape": size, "strides": strides, "pads": pads, "ceil_mode": s.draw(0, 1)}


def batch_norm(s, x):
    channels = s.shape(x)[1]
    scale = s.rng.uniform(0.5, 1.5, channels) * s.rng.choice([-1, 1, 1], channels)
    shift, mean = s.normal(channels, scale=0.3), s.normal(channels, scale=0.3)
    return s.BatchNormalization(x, scale, shift, mean, s.rng.uniform(0.5, 2, channels))


# Products of codes


@case(ON_CODES)
def conv_2d(s):
    return s.quantize(clamped(s, any_convolution(s, s.activation, 2)))


@case(ON_CODES)
def conv_1d_or_3d(s):
    return s.quantize(clamped(s, any_convolution(s, s.activation, s.pick(1, 3))))


@case(ON_CODES)
def depthwise(s):
    channels, size = s.pick(2, 24, 70), [s.draw(1, 3) for _ in range(s.draw(1, 2))]
    x = s.activation(*image_shape(s, channels, len(size)))
    y = convolution(s, x, channels * s.pick(1, 1, 2), size, window(s, size, channels))
    return s.quantize(clamped(s, y))


@case(ON_CODES)
def transposed(s):
    return s.quantize(clamped(s, any_transposed(s, s.activation)))


@case(ON_CODES)
def transposed_depthwise(s):
    x = s.activation(*image_shape(s, 20))
    w = s.weights(20, 1, 3, 2, axis=s.pick(0, 1, None))
    return s.quantize(s.ConvTranspose(x, w, **window(s, [3, 2], 20)))


@case(ON_CODES)
def conv_and_batch_norm(s):
    y = convolution(s, s.activation(*image_shape(s, 20)), 9, [3, 3], same_window([3, 3]), kind=INT8)
    return s.quantize(clamped(s, batch_norm(s, y)), slack=ROUNDED_BIAS)


@case(MULTIPLIES_CODES)
def conv_to_floats(s):
    return clamped(s, s.pick(batch_norm, lambda _, y: y)(s, any_convolution(s, s.activation, 2)))


@case(ON_CODES)
def gemm(s):
    depth, columns, turned = s.pick(5, 64, 301), s.pick(1, 10, 70), s.draw(0, 1)
    x, shape = s.activation("length", depth), (columns, depth) if turned else (depth, columns)
    w = s.weights(*shape, axis=s.pick(1 - turned, None), depth=depth)
    y = s.Gemm(x, w, *integer_bias(s, x, w, columns), transB=turned)
    return s.quantize(clamped(s, y))


@case(MULTIPLIES_CODES)
def scaled_gemm(s):
    x, w = s.activation(40, "length"), s.weights(40, 21, axis=1)
    y = s.Gemm(x, w, s.normal(*s.pick([21], [1, 21], [])), transA=1, alpha=-0.5, beta=2.0)
    return s.quantize(y, slack=ROUNDED_BIAS)


@case(ON_CODES)
def matmul_and_add(s):
    x = s.activation(*s.pick([], ["length"], ["batch", 3, "length"]), 90)
    y = s.Add(s.MatMul(x, s.weights(90, 35, axis=s.pick(1, None), kind=INT8)), s.normal(35))
    return s.quantize(clamped(s, y), slack=ROUNDED_BIAS)


@case(ON_CODES)
def batch_of_weights(s):
    w = s.weights(3, 20, 18, axis=s.pick(2, None))
    return s.quantize(s.MatMul(s.activation("batch", s.pick(1, 3), "length", 20), w))


@case(ON_CODES)
def weights_on_the_left(s):
    w = s.weights(19, 30, axis=s.pick(0, None))
    return s.quantize(s.MatMul(w, s.activation(*s.pick([], ["batch"]), 30, "length")))


@case(ON_CODES)
def attention(s):
    heads = [s.activation("batch", "length", 3, 12) for _ in "qkv"]
    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    q, k, v = (s.Transpose(x, perm=order) for x, order in zip(heads, orders))
    scores = s.quantize(s.Div(s.MatMul(q, k), 9.0))
    s.output(scores)
    s.output(s.quantize(s.MatMul(s.quantize(s.Softmax(scores, axis=-1), slack=0.01), v)), spread=3)


@case(ON_CODES)
def weights_quantised_in_the_model(s):
    """Quantisation-aware training leaves float weights."""
    codes = s.random_codes(INT8, (12, 8, 3, 3)) + s.rng.uniform(-0.4, 0.4, (12, 8, 3, 3))
    w = s.quantize(s.constant(codes / 500), grid=Grid(s.constant(1 / 500), s.constant(0, INT8)))
    y = s.Conv(s.activation(*image_shape(s, 8)), w, s.normal(12), **same_window([3, 3]))
    return s.quantize(s.Relu(y), slack=ROUNDED_BIAS)


@case(MULTIPLIES_CODES)
def activations_of_4_bits(s):
    x = s.quantize(s.activation(*image_shape(s, 8)), s.pick(INT4, UINT4), slack=1e-4)
    y = convolution(s, x, 12, [3, 3], same_window([3, 3]))
    s.output(s.quantize(clamped(s, y), s.pick(INT4, UINT4)), spread=8)


@case(READS_NARROW_WEIGHTS)
def activations_of_16_bits(s):
    y = s.MatMul(s.activation("length", 40, kind=INT16), s.weights(40, 20, axis=1))
    return s.quantize(y, INT16, slack=0.05)


@case(MULTIPLIES_CODES)
def bias_between_coarse_sums(s):
    """One unit of its sums is many codes of its result."""
    x = s.activation("length", 1, grid=Grid(s.constant(1.0), s.constant(0, INT8)))
    w = s.dequantize(s.constant([[0, 1, -1]], INT8), x.grid)
    y = s.Add(s.MatMul(x, w), [0.4, -0.3, 0.2])
    return s.quantize(y, grid=Grid(s.constant(0.07), s.constant(0, INT8)))


@case(MULTIPLIES_CODES)
def columns_scaled_by_zero(s):
    y = s.MatMul(s.activation("length", 30), s.weights(30, 4, axis=1))
    return s.quantize(
        s.Add(s.Mul(y, [1.0, 0.0, -2.0, 0.0]), [0.0, 0.7, 0.1, 0.0]), slack=ROUNDED_BIAS
    )


@case(READS_NARROW_WEIGHTS)
def sums_past_32_bits(s):
    grid, depth = Grid(s.constant(0.01), s.constant(0, UINT8)), 33100
    x = s.dequantize(s.input((1, depth), lambda n: np.full(n, 255), UINT8), grid)
    w = s.dequantize(s.constant(np.full((depth, 2), 255), UINT8), grid)
    return s.quantize(
        s.MatMul(x, w), grid=Grid(s.constant(2000.0), s.constant(0, UINT8)), slack=0.1
    )


# Arithmetic on codes


@case(ON_CODES)
def residual(s):
    kind, size = s.pick(UINT8, INT8), s.pick([1, 1], [3, 3])
    x = s.activation(*image_shape(s, 20), kind=kind)

    def branch():
        return s.quantize(convolution(s, x, 20, size, same_window(size, s.pick(1, 20))), kind)

    terms = s.pick(1, -1)
    y = s.pick(s.Add, s.Add, s.Sub)(*[branch(), s.pick(lambda: x, branch)()][::terms])
    s.output(s.quantize(clamped(s, y), s.pick(kind, kind, None), slack=0.01), spread=3)


@case(ON_CODES)
def residual_of_rows(s):
    x = s.activation("batch", "length", 24, kind=INT8)
    y = s.quantize(s.MatMul(x, s.weights(24, 24, axis=1)), INT8)
    other = s.pick(lambda: x, lambda: s.weights(24, kind=INT8), lambda: y)()
    s.output(s.quantize(s.Add(y, other), INT8, slack=0.01), spread=3)


@case(ON_CODES)
def broadcast_arithmetic(s):
    x = s.activation("batch", 5, "length", 9)
    shape = s.pick((5, 1, 1), (9,), (1,), (5, 1, 9))
    y = s.pick(s.activation, s.weights, lambda *_: s.activation("batch", 5, "length", 9))(*shape)
    return s.quantize(clamped(s, s.pick(s.Add, s.Sub, s.Mul)(*s.pick((x, y), (y, x)))), slack=0.01)


@case(IS_RIGHT)
def difference_of_near_equals(s):
    """Its scales' ratio is too near 1 for 16 bits, and its result is much finer than they."""
    zero = s.constant(0, UINT8)
    x, y = (
        s.dequantize(s.input([256], lambda _: range(256), UINT8), Grid(s.constant(scale), zero))
        for scale in (1.0, 1.00002)
    )
    return s.quantize(s.Sub(y, x), grid=Grid(s.constant(1e-3), zero), slack=0.05)


@case(ON_CODES)
def relu_between_conversions(s):
    """As quantisers write it for symmetric codes."""
    x = s.activation(*image_shape(s, 8), kind=INT8)
    y = s.quantize(convolution(s, x, 8, [1, 1], same_window([1, 1])), INT8)
    for other in s.pick([], [x], [x, x]):
        y = s.quantize(s.Add(y, other), INT8, slack=0.01)
    s.output(s.quantize(s.Relu(y), grid=y.grid), spread=3)


@case(ON_CODES)
def quantised_only_before_products(s):
    x = s.activation(*image_shape(s, 8))
    parts = [clamped(s, convolution(s, x, n, [1, 3], same_window([1, 3]))) for n in (5, 20)]
    y = s.MaxPool(s.Concat(*parts, axis=1), **pool_window(s, 2))
    return s.quantize(s.pick(s.Flatten, s.Relu)(y))


@case(ON_CODES)
def growing_concatenation(s):
    parts = [s.activation("batch", 4, "length") for _ in range(4)]
    for count in 2, 3, 4:
        s.output(s.quantize(s.Concat(*parts[:count], axis=1)))


@case(ON_CODES)
def largest_of_two(s):
    return s.quantize(s.pick(s.Max, s.Min)(s.activation("length", 9), s.activation("length", 9)))


@case(ON_CODES)
def lookup(s):
    x = s.activation("batch", "length", 11)
    y = s.pick(
        s.Sigmoid,
        s.Tanh,
        s.HardSwish,
        lambda x: s.LeakyRelu(x, alpha=0.125),
        lambda x: s.Mul(x, s.Sigmoid(x)),
        lambda x: s.Mul(x, s.quantize(s.Sigmoid(x))),
        lambda x: s.Sub(2.0, s.Mul(x, x)),
    )(x)
    s.output(s.quantize(y), spread=2)


@case(ON_CODES)
def softmax(s):
    return s.quantize(s.Softmax(s.activation("batch", "length", 10), axis=s.draw(0, 2)), slack=0.01)


@case(ON_CODES)
def max_pool(s):
    rank = s.draw(1, 3)
    x = image(s, rank)
    return s.quantize(s.MaxPool(x, **pool_window(s, rank)), grid=s.pick(x.grid, None))


@case(ON_CODES)
def average_pool(s):
    rank = s.draw(1, 3)
    x = image(s, rank)
    y = s.AveragePool(x, count_include_pad=s.draw(0, 1), **pool_window(s, rank))
    return s.quantize(y, grid=s.pick(x.grid, None))


@case(ON_CODES)
def global_pool(s):
    y = s.pick(s.GlobalAveragePool, s.GlobalAveragePool, s.GlobalMaxPool)(image(s, s.draw(1, 3)))
    return s.quantize(s.pick(s.Flatten, s.Relu)(y))


@case(ON_CODES)
def reduction(s):
    reduce = s.pick(s.ReduceMean, s.ReduceMax, s.ReduceSum)
    return s.quantize(reduce(image(s), s.pick([1], [2, 3], [-1]), keepdims=s.draw(0, 1)))


@case(ON_CODES)
def concat(s):
    first = s.activation("batch", 5, "length", 4)
    others = [s.activation("batch", 5, "length", 4, grid=s.pick(first.grid, None)) for _ in "ab"]
    y = s.Concat(first, *(clamped(s, x) for x in others), axis=s.draw(0, 3))
    return s.quantize(clamped(s, y), grid=s.pick(first.grid, None))


@case(ON_CODES)
def pad(s):
    x = image(s)
    mode = s.pick("constant", "constant", "reflect", "edge")
    fill = s.pick([], [0.37]) if mode == "constant" else []
    y = s.Pad(x, [0, 0, 1, 2, 0, 0, 3, 0], *fill, mode=mode)
    return s.quantize(y, grid=s.pick(x.grid, None))


@case(ON_CODES)
def padded_conv(s):
    x = image(s)
    x = s.quantize(s.Pad(x, [0, 0, 0, 0, 0, 0, 1, 1]), grid=x.grid)
    return s.quantize(convolution(s, x, 9, [3, 3], window(s, [3, 3])))


@case(ON_CODES)
def moves(s):
    x = s.activation("batch", 6, "length", 8)
    y = s.Transpose(s.Reshape(s.Slice(x, [7], [0], [3], [-2]), [0, 2, 3, -1]), perm=[0, 2, 1, 3])
    return s.quantize(s.Gather(y, s.indices(3, 4), axis=1), grid=s.pick(x.grid, None))


@case(ON_CODES)
def nearest_resize(s):
    x = image(s)
    y = s.Resize(x, None, s.constant([1, 1, 2, 3], FLOAT), mode="nearest")
    return s.quantize(y, grid=s.pick(x.grid, None))


@case(IS_RIGHT)
def what_stays_float(s):
    x = s.activation("batch", 4, "length", 8)
    s.output(s.quantize(s.Resize(x, None, s.constant([1, 1, 2, 2], FLOAT), mode="linear")))
    s.output(s.quantize(s.LayerNormalization(x, s.normal(8), s.normal(8))))
    s.output(s.quantize(s.LogSoftmax(x, axis=1)))
    s.output(s.quantize(s.Concat(x, s.floats("batch", 1, "length", 8), axis=1)))
    s.output(s.quantize(batch_norm(s, x), slack=ROUNDED_BIAS))


@case(IS_RIGHT)
def scales_from_the_caller(s):
    scale = s.input((), lambda _: s.pick(0.02, -0.02), FLOAT)
    x = image(s, grid=Grid(scale, s.input((), lambda _: 9, UINT8)))
    s.output(s.quantize(s.MaxPool(x, **pool_window(s, 2)), grid=x.grid))
    s.output(s.quantize(s.MatMul(x, s.weights(s.shape(x)[3], 40))))


# Dynamic quantisation


def dynamically_quantized(s, x):
    """Codes, a scale and a zero point, in float32 as ONNX has them."""

    def parts(value):
        numbers = np.float32(value(x))
        low, high = numbers.min(initial=0), numbers.max(initial=0)
        scale = (high - low) / np.float32(255)
        zero = np.rint(-low / scale)
        return np.clip(np.rint(numbers / scale) + zero, 0, 255), scale, zero

    first = s.add("DynamicQuantizeLinear", [x], UINT8, None).name
    s.nodes[-1].output.extend([s.fresh("scale"), s.fresh("zero")])
    names = zip([first, *s.nodes[-1].output[1:]], (UINT8, FLOAT, UINT8))
    return [
        Tensor(name, kind, lambda value, i=i: np.float64(parts(value)[i]))
        for i, (name, kind) in enumerate(names)
    ]


@case(MULTIPLIES_CODES)
def dynamic_matmul(s):
    numbers = s.Mul(s.floats("batch", "length", 50), 2.0)
    x, scale, zero = dynamically_quantized(s, numbers)
    w = s.weights(50, 50, axis=s.pick(1, None), kind=s.pick(INT8, UINT8))

    def compute(value):
        return (value(x) - value(zero)) @ (value(w.codes) - value(w.grid.zero))

    sums = s.add("MatMulInteger", [x, w.codes, zero, w.grid.zero], INT32, compute)
    if s.draw(0, 3) == 0:
        s.output(sums)
    y = s.Add(s.Mul(s.cast(sums, FLOAT), s.Mul(scale, w.grid.scale)), s.normal(50))
    return clamped(s, s.Add(y, numbers) if s.draw(0, 1) else y)


@case(MULTIPLIES_CODES)
def dynamic_conv(s):
    group = s.pick(1, 2, 12)
    x, scale, zero = dynamically_quantized(s, s.floats(*image_shape(s, 12)))
    w = s.weights(12, 12 // group, 3, 2, axis=s.pick(0, None), kind=s.pick(INT8, UINT8))
    how = window(s, [3, 2], group)

    def compute(value):
        centered = value(w.codes) - value(w.grid.zero).reshape(-1, 1, 1, 1)
        return conv(value(x) - value(zero), centered, **how)

    sums = s.add("ConvInteger", [x, w.codes, zero, w.grid.zero], INT32, compute, **how)
    scales = s.Mul(scale, per_channel(s.sample(w.grid.scale), s.sample(x)))
    return clamped(s, s.Add(s.Mul(s.cast(sums, FLOAT), scales), s.normal(1, 12, 1, 1)))


# Floats by narrow weights


@case(READS_NARROW_WEIGHTS)
def weights_in_blocks(s):
    s.real = s.pick(FLOAT, FLOAT, FLOAT16)
    depth, columns, block = s.pick(64, 77, 200), s.pick(5, 70), s.pick(16, 32, 128)
    x = s.pick(s.floats, s.floats, s.activation)(s.pick(1, "length"), depth)
    if s.draw(0, 1):
        w = s.weights(columns, depth, axis=1, block=block, depth=depth)
        return s.Gemm(x, w, s.normal(columns), transB=1)
    return clamped(s, s.MatMul(x, s.weights(depth, columns, axis=0, block=block, depth=depth)))


@case(IS_RIGHT)
def awkward_blocks(s):
    x = s.floats("length", 30)
    s.output(s.MatMul(x, s.weights(30, 20, axis=0, block=s.pick(3, 12))))
    s.output(s.MatMul(x, s.weights(30, 20, axis=1, block=8)))
    s.output(s.MatMul(x, s.weights(30, 20, axis=0)))
    w = s.weights(6, 30, 3, axis=1, block=16)
    s.output(s.Conv(s.floats(1, 30, "length"), w, **same_window([3])))


@case(READS_NARROW_WEIGHTS)
def floats_by_codes(s):
    x = s.floats("batch", "length", 45)
    y = s.MatMul(s.weights(40, 45, axis=0), s.Transpose(x, perm=[0, 2, 1]))
    s.output(y)
    return s.Add(s.Tanh(s.MatMul(x, s.weights(45, 45, axis=s.pick(1, None)))), x)


@case(READS_NARROW_WEIGHTS)
def floats_convolved_by_codes(s):
    size, group = [s.draw(2, 3) for _ in range(s.draw(1, 3))], s.pick(1, 2)
    x = s.floats(*image_shape(s, 18, len(size)))
    y = convolution(s, x, 34, size, window(s, size, group))
    return clamped(s, s.pick(batch_norm, lambda _, y: y)(s, y))


@case(IS_RIGHT)
def floats_spread_by_codes(s):
    return any_transposed(s, s.floats)


@case(READS_NARROW_WEIGHTS)
def embedding(s):
    width, (axis, block) = s.pick(32, 37), s.pick((None, 0), (0, 0), (1, 0), (1, 16))
    table = s.weights(50, width, axis=axis, block=block)
    s.output(s.Gather(table, s.indices(50, *s.pick([], ["batch", "length"]))))
    if axis == 0:
        s.output(s.MatMul(s.floats(2, width), s.Transpose(table, perm=[1, 0])))


@case(ON_CODES)
def embedding_of_codes(s):
    rows = s.Gather(s.weights(50, 24), s.indices(50, "batch", "length"))
    return s.quantize(s.Add(rows, s.activation("batch", "length", 24)), slack=0.01)


@case(READS_NARROW_WEIGHTS)
def recurrent(s):
    s.real, hidden = s.pick(FLOAT, FLOAT, FLOAT16), s.pick(17, 32)
    op, gates = s.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, ways = s.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    shapes = [(ways, gates * hidden, depth) for depth in (22, hidden)]
    if s.real == FLOAT16:
        w, r = (s.normal(*shape, scale=0.15) for shape in shapes)
    else:
        w, r = (s.weights(*shape, axis=s.pick(1, None), depth=40) for shape in shapes)
    how = {"linear_before_reset": 1} if op == "GRU" else {}
    x, bias = s.floats("length", "batch", 22), s.normal(ways, 2 * gates * hidden, scale=0.3)
    return getattr(s, op)(x, w, r, bias, hidden_size=hidden, direction=direction, **how)


# Halves


@case(READS_NARROW_WEIGHTS)
def half_convolutions(s):
    s.real = s.pick(FLOAT16, BFLOAT16)
    x, how = s.floats(*image_shape(s, 8)), same_window([3, 3])
    y = s.Relu(batch_norm(s, s.Conv(x, s.normal(20, 8, 3, 3, scale=0.1), s.normal(20), **how)))
    y = s.Conv(s.MaxPool(y, **pool_window(s, 2)), s.normal(8, 20, 3, 3, scale=0.1), **how)
    s.output(s.GlobalAveragePool(y))
    return s.Concat(y, s.Sigmoid(y), axis=1)


@case(READS_NARROW_WEIGHTS)
def half_transformer(s):
    s.real = s.pick(FLOAT16, BFLOAT16)
    x = s.Gather(s.normal(50, 24), s.indices(50, "batch", "length"))
    normed = s.LayerNormalization(x, s.normal(24), s.normal(24))
    y = s.Relu(s.Add(s.MatMul(normed, s.normal(24, 70, scale=0.2)), s.normal(70)))
    return s.Add(x, s.MatMul(y, s.normal(70, 24, scale=0.1)))


@case(READS_NARROW_WEIGHTS)
def widened_weights(s):
    s.real = s.pick(FLOAT16, BFLOAT16)
    w = s.cast(s.normal(33, 40), FLOAT)
    s.real = FLOAT
    s.output(s.Gather(w, s.indices(33, "length")))
    return s.Gemm(s.floats("length", 40), w, s.normal(33), transB=1)


@case(ON_CODES)
def half_scales(s):
    s.real = FLOAT16
    x = s.activation(*image_shape(s, 8))
    w = s.weights(8, 8, 3, 3, axis=0, kind=INT8)
    y = s.quantize(s.Relu(s.Conv(x, w, **same_window([3, 3]))))
    for result in y, s.quantize(s.Add(x, y)), s.quantize(s.GlobalAveragePool(x)):
        s.output(result, spread=2)
    s.output(s.quantize(s.Sigmoid(x)))


# Control


@case(MULTIPLIES_CODES)
def loop(s):
    x = s.activation("length", 20)
    outer = s.weights(20, 20, axis=1, depth=40)

    def step(codes):
        w = s.pick(lambda: outer, lambda: s.weights(20, 20, depth=40))()
        y = s.quantize(s.MatMul(s.dequantize(codes, x.grid), w), grid=x.grid)
        return s.quantize(s.Sub(y, x), grid=x.grid, slack=0.01).codes

    s.output(s.loop(2, x.codes, step), spread=4)


@case(MULTIPLIES_CODES)
def branches(s):
    x, w = s.activation("length", 20), s.weights(20, 20, axis=1)
    grid = s.calibrate(s.MatMul(x, w))
    outer = s.MatMul(s.activation("length", 20), w)
    s.output(s.choice(*(lambda y=y: s.quantize(y, grid=grid).codes for y in (outer, x))))
    y = s.choice(lambda: s.MatMul(x, w), lambda: s.Relu(x))
    return s.quantize(y, grid=grid)


@case(IS_RIGHT)
def conversions_as_outputs(s):
    x = s.activation("length", 20)
    product = s.MatMul(x, s.weights(20, 20, axis=1))
    y = s.quantize(product)
    for result in product, y, s.quantize(product), s.quantize(x, grid=x.grid):
        s.output(result)
    for numbers in x, y, s.weights(20, 20, axis=0, block=8), s.weights(3, axis=0):
        s.output(Tensor(numbers.name, FLOAT, numbers.compute))
