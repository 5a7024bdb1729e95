"""ONNX's float operators in NumPy and float64, which holds every sum of codes exactly."""

import itertools

import numpy as np


def per_channel(vector, x):
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def under_taps(padded, size, strides, dilations):
    """For each tap of a window, its index and the element that it meets at each output."""
    reach = [(k - 1) * d for k, d in zip(size, dilations)]
    for tap in np.ndindex(*size):
        cuts = zip(tap, dilations, padded.shape[2:], reach, strides)
        yield tap, padded[(..., *(slice(t * d, t * d + n - r, s) for t, d, n, r, s in cuts))]


def pad_image(x, pads, value):
    rank = x.ndim - 2
    return np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:])], constant_values=value)


def conv(x, w, bias=None, *, group, strides, dilations, pads):
    y, by_group = 0, w.reshape(group, -1, *w.shape[1:])
    for tap, pixels in under_taps(pad_image(x, pads, 0), w.shape[2:], strides, dilations):
        y = y + by_group[(..., *tap)] @ pixels.reshape(len(x), group, w.shape[1], -1)
    y = y.reshape(len(x), -1, *pixels.shape[2:])
    return y if bias is None else y + per_channel(bias, y)


def conv_transpose(x, w, bias=None, *, group, strides, dilations, pads):
    size, rank = w.shape[2:], x.ndim - 2
    whole = [
        (n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(x.shape[2:], strides, size, dilations)
    ]
    y = np.zeros((len(x), group * w.shape[1], *whole))
    by_group = w.reshape(group, -1, *w.shape[1:]).swapaxes(1, 2)
    for tap, pixels in under_taps(y, size, strides, dilations):
        terms = by_group[(..., *tap)] @ x.reshape(len(x), group, len(w) // group, -1)
        pixels += terms.reshape(pixels.shape)
    y = y[(..., *(slice(pads[i], whole[i] - pads[rank + i]) for i in range(rank)))]
    return y if bias is None else y + per_channel(bias, y)


def pooled(x, fill, *, kernel_shape, strides, pads, ceil_mode):
    """Each tap's elements. `fill` has the values of the padding and of what ceil_mode adds."""
    rank, padded = x.ndim - 2, pad_image(x, pads, fill[0])
    overhang = [
        ceil_mode * ((k - n) % s) for n, k, s in zip(padded.shape[2:], kernel_shape, strides)
    ]
    padded = pad_image(padded, [0] * rank + overhang, fill[1])
    return np.stack([taps for _, taps in under_taps(padded, kernel_shape, strides, [1] * rank)])


def average_pool(x, count_include_pad, **window):
    counts = pooled(np.ones_like(x), (count_include_pad, 0), **window).sum(0)
    return pooled(x, (0, 0), **window).sum(0) / counts


def batch_norm(x, *statistics):
    scale, shift, mean, variance = (per_channel(vector, x) for vector in statistics)
    return (x - mean) / np.sqrt(variance + 1e-5) * scale + shift


def layer_norm(x, scale, shift):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(
        x.var(-1, keepdims=True) + 1e-5
    ) * scale + shift


def gemm(a, b, c=0, transA=0, transB=0, alpha=1, beta=1):
    return alpha * ((a.T if transA else a) @ (b.T if transB else b)) + beta * c


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


def resize(x, _, scales, mode):
    """By whole factors, with ONNX's default coordinates."""
    for axis, scale in enumerate(scales):
        size = x.shape[axis]
        if mode == "nearest":
            x = x.repeat(int(scale), axis)
        elif scale != 1:
            places = np.clip((np.arange(size * scale) + 0.5) / scale - 0.5, 0, size - 1)
            below, above = (x.take(f(places).astype(int), axis) for f in (np.floor, np.ceil))
            x = below + (above - below) * (places % 1).reshape(-1, *[1] * (x.ndim - axis - 1))
    return x


def pad(x, pads, value=0, mode="constant"):
    fill = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, pads.astype(int).reshape(2, -1).T, mode, **fill)


def cut(x, *bounds):
    index = [slice(None)] * x.ndim
    for start, end, axis, step in np.int64(bounds).T:
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def lstm_cell(by_x, by_h, _, c):
    i, o, f, g = np.split(by_x + by_h, 4, 1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_cell(by_x, by_h, h, c):
    (xz, xr, xn), (hz, hr, hn) = np.split(by_x, 3, 1), np.split(by_h, 3, 1)
    z = sigmoid(xz + hz)
    return z * h + (1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn), c


def recurrent(cell):
    def layer(x, w, r, bias, hidden_size, direction, linear_before_reset=1):
        y = np.zeros((len(x), len(w), x.shape[1], hidden_size))
        for way, tick in itertools.product(range(len(w)), range(len(x))):
            if tick == 0:
                h = c = np.zeros(y.shape[2:])
            step = -1 - tick if way or direction == "reverse" else tick
            of_x, of_h = np.split(bias[way], 2)
            h, c = cell(x[step] @ w[way].T + of_x, h @ r[way].T + of_h, h, c)
            y[step, way] = h
        return y

    return layer


def over_image(reduce):
    return lambda x: reduce(x, tuple(range(2, x.ndim)), keepdims=True)


def over_axes(reduce):
    return lambda x, axes, keepdims: reduce(x, tuple(axes.astype(int)), keepdims=bool(keepdims))


MEANINGS = {
    "Add": np.add,
    "AveragePool": average_pool,
    "BatchNormalization": batch_norm,
    "Clip": np.clip,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "Div": np.divide,
    "Flatten": lambda x: x.reshape(len(x), -1),
    "Gather": lambda x, indices, axis=0: x.take(indices.astype(int), axis),
    "Gemm": gemm,
    "GlobalAveragePool": over_image(np.mean),
    "GlobalMaxPool": over_image(np.max),
    "GRU": recurrent(gru_cell),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LayerNormalization": layer_norm,
    "LeakyRelu": lambda x, alpha: np.where(x < 0, x * alpha, x),
    "LogSoftmax": lambda x, axis: np.log(softmax(x, axis)),
    "LSTM": recurrent(lstm_cell),
    "MatMul": np.matmul,
    "Max": np.maximum,
    "MaxPool": lambda x, **window: pooled(x, (-np.inf, -np.inf), **window).max(0),
    "Min": np.minimum,
    "Mul": np.multiply,
    "Pad": pad,
    "ReduceMax": over_axes(np.max),
    "ReduceMean": over_axes(np.mean),
    "ReduceSum": over_axes(np.sum),
    "Relu": lambda x: np.maximum(x, 0),
    "Reshape": lambda x, shape: x.reshape([int(n) or x.shape[i] for i, n in enumerate(shape)]),
    "Resize": resize,
    "RNN": recurrent(lambda by_x, by_h, _, c: (np.tanh(by_x + by_h), c)),
    "Sigmoid": sigmoid,
    "Slice": cut,
    "Softmax": softmax,
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Transpose": lambda x, perm: x.transpose(perm),
}
