"""Small graphs whose sizes vary or depend on the data, in the ways that one node cannot show."""

import itertools

import numpy as np
from ranged import Graph
from support import random

F32 = np.float32
MAPPINGS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
MAPPINGS += ["asymmetric"]


def halved_and_doubled(g, x, ceil_mode=0):
    """An image of 3 channels whose sizes have been rounded to even, as in a U-Net."""
    small = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=ceil_mode)
    return g.ConvTranspose(small, random(3, 3, 2, 2), strides=[2, 2])


def resized(g, x, like, mapping="half_pixel", **attributes):
    sizes = g.Shape(like)
    return g.Resize(x, None, None, sizes, coordinate_transformation_mode=mapping, **attributes)


def slight_resizes():
    g = Graph(h=(2, 9), w=(2, 8))
    x = g.input(1, 3, "h", "w")
    for even in halved_and_doubled(g, x), halved_and_doubled(g, x, ceil_mode=1):
        for mapping, mode in itertools.product(MAPPINGS, ["nearest", "linear", "cubic"]):
            g.outputs.append(resized(g, even, x, mapping, mode=mode))
        for mapping, rounding in itertools.product(MAPPINGS, ["floor", "ceil"]):
            g.outputs.append(resized(g, even, x, mapping, nearest_mode=rounding))
        g.outputs.append(resized(g, even, x, mode="cubic", exclude_outside=1))
        g.outputs.append(resized(g, even, x, mode="linear", antialias=1))
    return g


def free_resizes():
    g = Graph(h=(1, 9), w=(1, 7), rows=(1, 11), columns=(1, 6))
    x, other = g.input(1, 2, "h", "w"), g.input(1, 2, "rows", "columns")
    for mapping, mode in itertools.product(MAPPINGS, ["nearest", "linear"]):
        g.outputs.append(resized(g, x, other, mapping, mode=mode))
    g.outputs.append(resized(g, x, other, mode="cubic", antialias=1))
    for policy in "not_larger", "not_smaller":
        sizes = g.Shape(other, start=2)
        options = {"axes": [2, 3], "keep_aspect_ratio_policy": policy, "mode": "linear"}
        g.outputs.append(g.Resize(x, None, None, sizes, **options))
    return g


def scales_from_shapes():
    """As exporters wrote a resize to a given size before opset 11."""
    g = Graph(opset=10, n=(1, 2), h=(1, 9), w=(1, 7), rows=(1, 23), columns=(1, 13))
    x, other = g.input("n", 2, "h", "w"), g.input("n", 2, "rows", "columns")
    own, wanted = (g.Cast(g.Slice(g.Shape(each), [2], [4]), to=1) for each in (x, other))
    scales = g.Concat(F32([1, 1]), g.Div(wanted, own), axis=0)
    g.outputs += [g.Resize(x, scales, mode=mode) for mode in ("nearest", "linear")]
    return g


def awkward_scales():
    g = Graph(n=(1, 300))
    x = g.input(1, 1, "n")
    for scale in 0.1, 0.7, 1 / 3, 1.1, np.pi, 0.999999:
        g.outputs.append(g.Resize(x, None, F32([1, 1, scale]), mode="linear"))
    return g


def selections():
    g = Graph(n=(0, 7), m=(1, 3))
    x = g.input("n", "m")
    places = g.Transpose(g.NonZero(g.Greater(x, F32(0.8))))
    picked = g.GatherND(x, places)
    rows = g.Compress(x, g.Less(g.ReduceMax(x, [1], keepdims=0), F32(0.5)), axis=0)
    g.outputs += [g.ScatterND(x, places, g.Neg(picked)), g.Softmax(picked), g.CumSum(picked, 0)]
    g.outputs += [g.ReduceSum(rows, [0]), g.Hardmax(rows, axis=0), g.NonZero(g.Relu(rows))]
    for in_order, axis in itertools.product((0, 1), ({}, {"axis": 0})):
        values, *rest = g.Unique(g.Round(rows), outputs=4, sorted=in_order, **axis)
        g.outputs += [g.Neg(values), *rest]
    wanted = g.Min(g.Shape(picked), [2])
    counted = g.ReduceSum(g.Cast(g.Greater(picked, F32(1.2)), to=7))
    g.outputs += [*g.TopK(picked, wanted, outputs=2), g.TopK(picked, counted, outputs=2)[0]]
    return g


def detection():
    g = Graph(batch=(1, 2), boxes=(0, 24), h=(1, 9))
    corners, scores = g.Abs(g.input("batch", "boxes", 2)), g.input("batch", 3, "boxes")
    boxes = g.Concat(corners, g.Add(corners, F32(2)), axis=2)
    image, limit = g.input("batch", 4, "h", 6), g.Abs(g.input(1, dtype=np.int64))
    for most, threshold in ([2**62], None), ([3], F32([1])), (limit, F32([0])), ([5], F32([9])):
        kept = g.NonMaxSuppression(boxes, scores, most, F32([0.4]), threshold)
        regions = g.GatherND(boxes, g.Gather(kept, [0, 2], axis=1))
        items = g.Gather(kept, 0, axis=1)
        crops = g.RoiAlign(image, regions, items, output_height=2, output_width=2)
        g.outputs += [kept, g.Softmax(g.Flatten(crops))]
    return g


def attention():
    g = Graph(opset=24, batch=(1, 2), new=(1, 4), past=(0, 5))
    q, k, v = (g.input("batch", heads, "new", 4) for heads in (4, 2, 2))
    history = [g.input("batch", 2, "past", 4) for _ in range(2)]
    g.outputs += g.Attention(q, k, v, None, *history, is_causal=1, outputs=3)
    g.outputs.append(g.Attention(q, k, v, g.input("new", "new"), *history, softcap=2.0))
    angles = [g.input("batch", "new", 2) for _ in range(2)]
    g.outputs += [g.RotaryEmbedding(q, *angles, interleaved=flag) for flag in (0, 1)]
    return g


def sequences():
    g = Graph(batch=(1, 3), steps=(4, 20))
    x = g.input("steps", "batch", 1)
    whole = g.Expand(g.Cast(g.Shape(x, end=1), to=6), g.Shape(x, start=1, end=2))
    weights, both_ways = (random(2, 6, 1), random(2, 6, 2), None), {"direction": "bidirectional"}
    g.outputs += g.GRU(x, *weights, whole, hidden_size=2, outputs=2, **both_ways)
    signal = g.Transpose(x, perm=[1, 0, 2])
    g.outputs += [g.DFT(signal, onesided=1), g.DFT(g.DFT(signal), inverse=1)]
    g.outputs += [g.STFT(signal, 3, None, 4), g.HannWindow(g.Squeeze(g.Shape(x, end=1)))]
    return g


def noise():
    g = Graph(n=(0, 5), m=(1, 4))
    x = g.input("n", "m")
    g.outputs += [g.RandomNormalLike(x, seed=1.0), g.Bernoulli(g.Sigmoid(x), seed=2.0)]
    g.outputs.append(g.Multinomial(x, sample_size=3, seed=3.0))
    return g


GRAPHS = [slight_resizes, free_resizes, scales_from_shapes, awkward_scales, selections, detection]
GRAPHS += [attention, sequences, noise]
