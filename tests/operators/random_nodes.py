"""Generators of single ONNX nodes with random shapes and attributes, most of them valid.

They keep clear of the corners where ONNX Runtime departs from the specification, and say so there.
"""

import random

import numpy as np
from cases import Node

GENERATORS = {}


class Dice(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)

    def pick(self, *choices):
        return self.choice(choices)

    def flag(self):
        return self.randint(0, 1)

    def maybe(self, value):
        return self.pick(value, None)

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def axes(self, rank):
        return [a - rank * self.flag() for a in self.sample(range(rank), self.randint(1, rank))]

    def normal(self, *shape):
        return np.float32(self.arrays.standard_normal(shape))

    def uniform_array(self, low, high, *shape):
        return np.float32(self.arrays.uniform(low, high, shape))

    def integers(self, low, high, *shape, dtype=np.int64):
        return self.arrays.integers(low, high, shape, dtype, endpoint=True)

    def tensor(self, least_rank=1, least_extent=1):
        return self.normal(*self.ints(self.randint(least_rank, 4), least_extent, 5))

    def window(self, rank, automatic=True):
        size = self.ints(rank, 1, 3)
        attributes = {"kernel_shape": size, "strides": self.maybe(self.ints(rank, 1, 3))}
        if automatic and self.random() < 0.3:
            return attributes | {"auto_pad": self.pick("VALID", "SAME_UPPER", "SAME_LOWER")}
        pads = [self.randrange(k) for k in size * 2]
        return attributes | {"pads": pads, "dilations": self.maybe(self.ints(rank, 1, 2))}


def generator(function):
    GENERATORS[function.__name__] = function
    return function


@generator
def conv(d):
    rank, (groups, c, m) = d.randint(1, 3), d.ints(3, 1, 3)
    window = d.window(rank)
    x, w = d.normal(2, groups * c, *d.ints(rank, 3, 7)), (groups * m, c, *window["kernel_shape"])
    return Node("Conv", x, d.normal(*w), d.maybe(d.normal(groups * m)), group=groups, **window)


@generator
def conv_transpose(d):
    rank, (groups, c, m) = d.randint(1, 3), d.ints(3, 1, 3)
    window, image = d.window(rank), d.ints(rank, 1, 5)
    strides = window["strides"] or [1] * rank
    window["output_padding"] = d.maybe([d.randrange(stride) for stride in strides])
    if d.random() < 0.3:
        window["output_shape"] = [n * s - d.flag() or 1 for n, s in zip(image, strides)]
    if "auto_pad" in window:  # ONNX Runtime comes up short where a stride outruns the kernel
        window["kernel_shape"] = list(map(max, window["kernel_shape"], strides))
    x, w = d.normal(2, groups * c, *image), d.normal(groups * c, m, *window["kernel_shape"])
    return Node("ConvTranspose", x, w, d.maybe(d.normal(groups * m)), group=groups, **window)


@generator
def pool(d):
    rank = d.randint(1, 3)
    op, more = d.pick(
        ("MaxPool", {"outputs": d.randint(1, 2), "storage_order": d.flag()}),
        ("AveragePool", {"count_include_pad": d.flag()}),
        ("LpPool", {"p": d.randint(1, 3)}),
    )
    x = d.normal(2, 2, *d.ints(rank, 5, 8))
    return Node(op, x, ceil_mode=d.flag(), **d.window(rank), **more)


@generator
def col2im(d):
    rank = 2  # ONNX Runtime mixes channels up at other ranks
    window, image = d.window(rank, automatic=False), np.array(d.ints(rank, 5, 7))
    block = np.array(window.pop("kernel_shape"))
    travel = image + np.reshape(window["pads"], (2, -1)).sum(0) - 1
    places = (travel - (block - 1) * (window["dilations"] or 1)) // (window["strides"] or 1) + 1
    return Node("Col2Im", d.normal(2, 2 * block.prod(), places.prod()), image, block, **window)


@generator
def deform_conv(d):
    (groups, fields, c), window = d.ints(3, 1, 2), d.window(2, automatic=False)
    size, image = np.array(window["kernel_shape"]), d.ints(2, 5, 7)
    travel = image + np.reshape(window["pads"], (2, -1)).sum(0) - 1
    places = (travel - (size - 1) * (window["dilations"] or 1)) // (window["strides"] or 1) + 1
    x, w = d.normal(2, groups * fields * c, *image), d.normal(2 * groups, fields * c, *size)
    offset, mask = (d.normal(2, n * fields * size.prod(), *places) for n in (2, 1))
    inputs = x, w, offset, d.maybe(d.normal(2 * groups)), d.maybe(mask)
    return Node("DeformConv", *inputs, group=groups, offset_group=fields, **window)


@generator
def resize(d):
    image, mode = d.ints(2, 2, 9), d.pick("nearest", "linear", "cubic")
    mapping = d.pick(
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
        *("align_corners", "asymmetric", "tf_crop_and_resize"),
    )
    attributes = {"mode": mode, "coordinate_transformation_mode": mapping, "axes": [2, 3]}
    if mode == "nearest":
        attributes["nearest_mode"] = d.maybe(d.pick("round_prefer_ceil", "floor", "ceil"))
    else:
        attributes["antialias"] = d.flag()
    if mode == "cubic":
        attributes |= {"exclude_outside": d.flag(), "cubic_coeff_a": d.maybe(-0.5)}
    crop = np.float32([*d.uniform_array(-0.2, 0.4, 2), *d.uniform_array(0.6, 1.2, 2)])
    inputs = d.normal(1, 2, *image), crop if mapping == "tf_crop_and_resize" else None
    if d.flag():
        scales = np.float32(d.sample([0.5, 0.6, 0.75, 1.5, 1.7, 2, 3], 2))
        return Node("Resize", *inputs, scales, extrapolation_value=9.0, **attributes)
    attributes["keep_aspect_ratio_policy"] = d.pick(None, None, "not_larger", "not_smaller")
    # ONNX Runtime does not crop an axis that keeps its extent.
    sizes = [d.choice([n for n in range(1, 15) if n != extent]) for extent in image]
    return Node("Resize", *inputs, None, sizes, **attributes)


@generator
def old_resize(d):
    x, mode = d.normal(1, 2, *d.ints(2, 2, 7)), d.pick("nearest", "linear")
    scales = [1.0, 1.0, *d.sample([1.0, 1.5, 1.7, 2.0, 3.0], 2)]
    return d.pick(
        Node("Upsample", x, scales=scales, mode=mode, opset=7),
        Node("Upsample", x, np.float32(scales), mode=mode, opset=9),
        Node("Resize", x, np.float32(scales) * np.float32([1, 1, 0.5, 0.5]), mode=mode, opset=10),
    )


@generator
def grid_sample(d):
    rank = d.randint(2, 3)
    return Node(
        "GridSample",
        d.normal(2, 2, *d.ints(rank, 2, 5)),
        d.normal(2, *d.ints(rank, 1, 4), rank) * 1.5,
        mode=d.pick("linear", "nearest", "cubic"),
        padding_mode=d.pick("zeros", "border", "reflection"),
        align_corners=d.flag(),
        opset=20,
    )


@generator
def affine_grid(d):
    rank = d.randint(2, 3)
    size = [2, 1, *d.ints(rank, 2, 4)]
    return Node("AffineGrid", d.normal(2, rank, rank + 1), size, align_corners=d.flag())


@generator
def roi(d):
    x, items = d.normal(2, 2, 7, 9), d.integers(0, 1, 4)
    corners = d.uniform_array(-2, 8, 4, 2)
    boxes = np.hstack([corners, corners + d.uniform_array(0, 7, 4, 2)])
    size, scale = d.ints(2, 1, 3), d.pick(1.0, 0.5)
    if d.random() < 0.3:
        boxes = np.hstack([np.float32(items[:, None]), boxes])
        return Node("MaxRoiPool", x, boxes, pooled_shape=size, spatial_scale=scale, opset=16)
    attributes = {"output_height": size[0], "output_width": size[1], "spatial_scale": scale}
    attributes |= {"mode": d.pick("avg", "max"), "sampling_ratio": d.randint(0, 2)}
    return Node("RoiAlign", x, boxes, items, opset=d.pick(10, 16), **attributes)


@generator
def non_max_suppression(d):
    batch, classes, count = d.ints(2, 1, 3) + [d.randint(1, 12)]
    boxes, scores = d.uniform_array(0, 4, batch, count, 4), d.normal(batch, classes, count)
    limits = [d.randint(0, 14)], d.maybe(np.float32([d.random()])), d.maybe(np.float32([0]))
    return Node("NonMaxSuppression", boxes, scores, *limits, center_point_box=d.flag())


@generator
def pad(d):
    x, mode = d.tensor(least_extent=3), d.pick("constant", "reflect", "edge", "wrap")
    axes = d.maybe(d.axes(x.ndim))
    pads = d.ints(2 * len(axes or x.shape), -1, 2)
    return Node("Pad", x, pads, d.maybe(np.float32(7)), axes, mode=mode)


@generator
def slicing(d):
    x = d.tensor(least_extent=0)
    axes = d.axes(x.ndim)
    starts, ends = ([d.pick(*range(-6, 7), 2**62, -(2**63)) for _ in axes] for _ in range(2))
    if d.random() < 0.2:
        return Node("Slice", x, starts=starts, ends=ends, axes=[a % x.ndim for a in axes], opset=9)
    return Node("Slice", x, starts, ends, axes, d.maybe([d.pick(1, 2, 9, -1, -3) for _ in axes]))


@generator
def einsum(d):
    extents = dict(zip("abcdE", d.ints(5, 1, 3)))
    terms = ["".join(d.choices("abcdE", k=d.randint(0, 3))) for _ in range(d.randint(1, 3))]
    letters = sorted(set("".join(terms)))
    result = "".join(d.sample(letters, d.randint(0, len(letters))))
    dots = d.pick("", "...")
    batches = [[d.pick(1, 2), 3] if dots else [] for _ in terms]
    operands = [d.normal(*batch, *map(extents.get, term)) for batch, term in zip(batches, terms)]
    equation = ",".join(dots + term for term in terms) + d.pick("", f" -> {dots}{result}")
    return Node("Einsum", *operands, equation=equation)


@generator
def recurrent(d):
    op, gates, functions = d.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    (steps, batch, width, hidden), ways = d.ints(4, 1, 4), d.randint(1, 2)
    weights = [d.normal(ways, gates * hidden, n) * 0.5 for n in (width, hidden)]
    optional = [d.normal(ways, 2 * gates * hidden), d.integers(0, steps, batch, dtype=np.int32)]
    optional += [d.normal(ways, batch, hidden)]
    attributes = {"direction": "bidirectional" if ways == 2 else d.pick("forward", "reverse")}
    attributes |= {"hidden_size": hidden, "clip": d.maybe(0.7), "outputs": 2, "opset": 14}
    if op == "LSTM":
        optional += [d.normal(ways, batch, hidden), d.normal(ways, 3 * hidden)]
        attributes |= {"input_forget": d.flag(), "outputs": 3}
    if op == "GRU":
        attributes["linear_before_reset"] = d.flag()
    if d.flag() and (op, ways) != ("RNN", 2):  # there ONNX Runtime takes alphas by direction
        names = d.choices(["Relu", "Tanh", "Sigmoid", "Softsign", "HardSigmoid", "Elu"], k=6)
        attributes["activations"] = names[: functions * ways]
        attributes["activation_alpha"] = d.uniform_array(0.1, 1, functions * ways).tolist()
        attributes["activation_beta"] = d.uniform_array(0.1, 1, functions * ways).tolist()
    x = d.normal(steps, batch, width)
    return Node(op, x, *weights, *map(d.maybe, optional), **attributes)


@generator
def attention(d):
    groups, sharing, queries, keys, width = d.ints(5, 1, 3)
    past = d.pick(0, 0, 2)
    q = d.normal(2, groups * sharing, queries, width)
    k, v, *history = (d.normal(2, groups, n, width) for n in (keys, keys, past, past))
    mask = d.normal(*d.pick((), (2, 1), (1, groups * sharing)), queries, keys + past)
    allowed = (mask > 0) | (np.arange(keys + past) == 0)
    inputs = q, k, v, d.pick(None, mask, allowed), *(history if past else ())
    # ONNX Runtime hides nothing from a lone query, and lets a cap undo a mask.
    attributes = {"is_causal": d.flag() if queries > 1 else 0, "scale": d.maybe(0.3)}
    if inputs[3] is None and not attributes["is_causal"]:
        attributes["softcap"] = 1.5
    return Node("Attention", *inputs, outputs=3 if past else 1, opset=23, **attributes)


@generator
def reduction(d):
    x = d.tensor()
    kind = d.pick(
        "L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"
    )
    x = np.abs(x) if kind == "LogSum" else d.pick(x, x, np.int32(x * 3))
    axes, keep = d.maybe(d.axes(x.ndim)), d.flag()
    if d.flag():
        return Node(f"Reduce{kind}", x, axes=axes, keepdims=keep, opset=11)
    return Node(f"Reduce{kind}", x, axes, keepdims=keep, noop_with_empty_axes=d.flag())


@generator
def ranking(d):
    x = np.round(d.tensor())
    axis = d.axis(x.ndim)
    return d.pick(
        Node(d.pick("ArgMax", "ArgMin"), x, axis=axis, select_last_index=d.flag()),
        Node("TopK", x, [d.randint(0, x.shape[axis])], axis=axis, largest=d.flag(), outputs=2),
        Node("CumSum", x, axis, reverse=d.flag(), exclusive=d.flag()),
        Node(d.pick("Softmax", "LogSoftmax", "Hardmax"), x, axis=axis, opset=d.pick(11, 13)),
    )


@generator
def selection(d):
    x = np.float32(d.tensor() > 0.8) * 2
    axis = d.maybe(d.axis(x.ndim))
    return d.pick(
        Node("Unique", x, axis=axis, sorted=d.flag(), outputs=4),
        Node("Compress", x, d.normal(d.randint(1, 5)) > 0, axis=axis),
        Node("NonZero", x),
    )


@generator
def indexing(d):
    x = d.tensor()
    axis = d.axis(x.ndim)
    extent, shape = x.shape[axis], [d.randint(1, n) for n in x.shape]
    indices = d.integers(-extent, extent - 1, *shape)
    tuples = np.stack([d.integers(0, n - 1, 3) for n in x.shape[: d.randint(1, x.ndim)]], -1)
    slices, how = d.normal(3, *x.shape[tuples.shape[1] :]), d.pick("add", "mul", "max", "min")
    return d.pick(
        Node("Gather", x, indices, axis=axis),
        Node("GatherElements", x, indices, axis=axis),
        Node("ScatterElements", x, indices, d.normal(*shape), axis=axis, reduction=how),
        Node("GatherND", x, tuples),
        Node("ScatterND", x, tuples, slices, reduction=how),
        Node("OneHot", indices, extent + d.randint(-1, 1) or 1, np.float32([2, 5]), axis=axis),
        Node("Tile", x, d.ints(x.ndim, 0, 3)),
        Node("Trilu", x, d.maybe(d.randint(-6, 6)), upper=d.flag()),
    )


@generator
def normalization(d):
    x = d.normal(2, 6, *d.ints(d.randint(1, 3), 2, 4))
    axis, scale, shift = d.axis(x.ndim), d.normal(6), d.normal(6)
    statistics = d.normal(6), np.abs(d.normal(6))
    per_element = [np.abs(d.normal(*x.shape[1:])) for _ in range(4)]
    return d.pick(
        Node("BatchNormalization", x, scale, shift, *statistics, training_mode=1, outputs=3),
        Node("BatchNormalization", x, *per_element, spatial=0, opset=7),
        Node("InstanceNormalization", x, scale, shift, epsilon=0.1),
        Node("GroupNormalization", x, scale, shift, num_groups=d.pick(1, 2, 3, 6)),
        Node("LayerNormalization", x, d.normal(*x.shape[axis:]), axis=axis, outputs=3),
        Node("RMSNormalization", x, d.normal(*x.shape[axis:]), axis=axis, opset=23),
        Node("LpNormalization", x, axis=axis, p=d.randint(1, 2), opset=17),
        Node("LRN", x, size=d.pick(1, 3, 5), alpha=0.5),
        Node("GlobalLpPool", x, p=d.randint(1, 3), opset=17),
    )


@generator
def quantization(d):
    x, kind = d.tensor(least_rank=2), d.pick(np.int8, np.uint8, np.int16)
    axis, block = d.axis(x.ndim), d.pick(None, 2, 3)
    blocks = list(x.shape)
    blocks[axis] = -(-x.shape[axis] // (block or 1))
    shape = blocks if block else d.pick([], [x.shape[axis]])
    parameters = d.uniform_array(0.01, 0.1, *shape), d.integers(0, 99, *shape, dtype=kind)
    stored = d.integers(0, 127, *x.shape, dtype=kind)
    return d.pick(
        Node("QuantizeLinear", x, *parameters, axis=axis, block_size=block),
        Node("DequantizeLinear", stored, *parameters, axis=axis, block_size=block),
        Node("DynamicQuantizeLinear", x, outputs=3),
    )


@generator
def integer_product(d):
    def quantized(each, *shape):
        stored, zero = (d.integers(0, 255, *s, dtype=np.uint8) for s in (shape, each))
        return stored, d.uniform_array(0.01, 0.02, *each), zero

    each, window, result = d.pick([], [4]), d.window(2), (np.float32(0.05), np.uint8(128))
    a, b = quantized([], 2, 3, 5), quantized(each, 5, 4)
    x, w = quantized([], 1, 2, 6, 6), quantized(each, 4, 2, *window["kernel_shape"])
    w = w[0], w[1], np.full(each, 120, np.uint8)
    return d.pick(
        Node("MatMulInteger", a[0], b[0], a[2], b[2]),
        Node("QLinearMatMul", *a, *b, *result),
        Node("ConvInteger", x[0], w[0], x[2], w[2], **window),
        Node("QLinearConv", *x, *w, *result, d.integers(-999, 999, 4, dtype=np.int32), **window),
    )


@generator
def fourier(d):
    x = np.float64(d.normal(2, d.pick(1, 5, 8, 67, 90), 3, d.randint(1, 2)))
    if d.flag():
        axis = d.pick(1, 2, -2)
        length = d.maybe(d.randint(x.shape[axis], 100))  # ONNX Runtime gets shorter ones wrong
        return Node("DFT", x, length, axis, **{d.pick("inverse", "onesided"): d.flag()})
    length = d.randint(1, x.shape[1])
    window = d.maybe(np.float64(d.normal(length)))
    return Node("STFT", x[:, :, 0, :1], d.randint(1, 9), window, length, onesided=d.flag())


@generator
def linear_algebra(d):
    m, k, n = d.ints(3, 1, 5)
    flips = {"transA": d.flag(), "transB": d.flag()}
    a, b = d.normal(m, k), d.normal(k, n)
    operands = a.T if flips["transA"] else a, b.T if flips["transB"] else b
    bias = d.maybe(d.normal(*d.pick((), (n,), (m, 1), (m, n))))
    left, right = d.pick((), (m,), (2, 1, m)) + (k,), d.pick((k,), (k, n), (3, k, n))
    return d.pick(
        Node("Gemm", *operands, bias, alpha=d.maybe(0.5), beta=d.maybe(2.0), **flips),
        Node("MatMul", d.normal(*left), d.normal(*right)),
        Node("Det", d.normal(*d.pick((), (2,), (2, 3)), n, n)),
    )


@generator
def n_grams(d):
    pool = [*d.sample(range(3), 2), 0, 1, 2, 2, *d.ints(3, 0, 2)]
    return Node(
        "TfIdfVectorizer",
        d.integers(0, 2, *d.pick((), (2,)), d.randint(1, 9)),
        mode=d.pick("TF", "IDF", "TFIDF"),
        pool_int64s=pool,
        ngram_counts=[0, 2, 6],
        ngram_indexes=d.sample(range(5), 5),
        weights=d.maybe([0.5, 1.5, 2.5, 3.5, 4.5]),
        min_gram_length=d.randint(1, 2),
        max_gram_length=d.randint(2, 3),
        max_skip_count=d.randint(0, 2),
    )


# Nodes that a faulty exporter might write.

ODD_NUMBERS = (0, -1, -2, 1, 2, 7, 2**31 - 1, 2**40, 2**63 - 1, -(2**63))


def damaged_attribute(d, value):
    if isinstance(value, list):
        at = d.randrange(len(value))
        changed = [*value[:at], damaged_attribute(d, value[at]), *value[at + 1 :]]
        return d.pick(value[1:], value * 2, changed)
    if not isinstance(value, (int, float, str)):
        return None
    if isinstance(value, str):
        return d.pick("", value[1:], value[::-1], value * 2)
    return d.pick(0.0, -1.0, 1e38, np.nan) if isinstance(value, float) else d.choice(ODD_NUMBERS)


def damaged_input(d, x):
    if x is None or d.random() < 0.1:
        return d.maybe(d.tensor(least_rank=0, least_extent=0))
    if d.random() < 0.15:
        with np.errstate(all="ignore"):
            return x.astype(d.pick(np.float16, np.int64, np.uint8, bool))
    if x.size and x.size <= 8 and d.flag():
        x = x.copy()
        with np.errstate(over="ignore"):
            x.flat[d.randrange(x.size)] = np.int64(d.choice(ODD_NUMBERS)).astype(x.dtype)
        return x
    shape = list(x.shape)
    at = d.randint(0, x.ndim)
    shape[at : at + d.flag()] = d.ints(d.flag(), 0, 3)
    return np.resize(x, shape)


def damaged(d, original):
    inputs, attributes = list(original.inputs), dict(original.attributes)
    for _ in range(d.randint(1, 2)):
        if attributes.keys() - {"domain"} and d.random() < 0.4:
            key = d.choice(sorted(attributes.keys() - {"domain"}))
            attributes[key] = damaged_attribute(d, attributes[key] or 0)
        else:
            slot = d.randrange(len(inputs))
            inputs[slot] = damaged_input(d, inputs[slot])
    node = Node(original.op, *inputs, opset=original.opset, outputs=original.outputs)
    node.attributes = {key: v for key, v in attributes.items() if v not in (None, [])}
    return node
