"""Models with every kind of size that varies, for the tests of the executable and the library."""

import numpy as np
import onnx.parser
import support
from onnx import numpy_helper

WIDTH, TRIPS, BOUND = 32, 3, 12
LAYERS = 100  # with their loads, enough steps for the run to be split into functions
FLAGS = (
    *("--dim", "batch=1..4", "--dim", "length=0..20"),
    *("--bound", f"count={BOUND}", "--bound", f"inner={BOUND}"),
)
WEIGHTS = {
    "w0": support.random(WIDTH, WIDTH) / 4,
    "w1": support.random(WIDTH, WIDTH, seed=1) / 4,
    "positions": np.arange(2 * BOUND),
    "turn": np.roll(np.eye(WIDTH, dtype=np.float32), 1, axis=1),
}

# `pairs` needs an even number of positions, and `triples` a count that three divides.
TEXT = f"""
<ir_version: 8, opset_import: ["" : 17]>
ranged (float[batch, length, {WIDTH}] x, float[batch, length] mask, int64 count, int64 growth)
    => (float[?, ?, ?] hidden, float[?, ?] pairs, float[?, ?] picked, int64[?, ?] triples,
        int64 total)
    <int64 zero = {{0}}, int64 one = {{1}}, int64 trips = {{{TRIPS}}}, bool yes = {{1}},
     int64[2] by_two = {{-1, 2}}, int64[2] by_three = {{-1, 3}}> {{
    product = MatMul(x, w0)
    h0 = Tanh(product)
    pairs = Reshape(mask, by_two)
    places = NonZero(mask)
    rows = Transpose(places)
    picked = GatherND(h0, rows)
    ramp = Range(zero, count, one)
    triples = Reshape(ramp, by_three)
    total = Loop(trips, yes, zero)
        <body = trip (int64 i, bool go, int64 sum) => (bool on, int64 more) {{
        on = Identity(go)
        end = Mul(i, growth)
        below = Less(positions, end)
        inner = NonZero(below)
        part = ReduceSum<keepdims = 0>(inner)
        more = Add(sum, part)
    }}>
    @LAYERS
    hidden = MatMul(h@LAST, w1)
}}"""


def model(layers):
    chain = (f"t{i} = MatMul(h{i}, turn) h{i + 1} = Relu(t{i})" for i in range(layers))
    text = TEXT.replace("@LAYERS", "\n".join(chain)).replace("@LAST", str(layers))
    result = onnx.parser.parse_model(text)
    result.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in WEIGHTS.items())
    return result


def inputs(batch, length, count=6, growth=2, share=0.5):
    """`share` of the mask is set."""
    draws = np.random.default_rng([batch, length]).random((batch, length))
    mask = np.float32(draws < share)
    return [support.random(batch, length, WIDTH), mask, np.int64(count), np.int64(growth)]


def outputs(x, mask, count, growth, layers):
    h = np.tanh(x @ WEIGHTS["w0"])
    last = np.roll(np.maximum(h, 0), layers, axis=-1) if layers else h
    total = np.int64(sum(sum(range(i * growth)) for i in range(TRIPS)))
    triples = np.arange(count).reshape(-1, 3)
    return [last @ WEIGHTS["w1"], mask.reshape(-1, 2), h[mask != 0], triples, total]


# The edges of the ranges, with empty and full results among them.
GOOD = [
    inputs(2, 3),
    inputs(4, 20, count=BOUND, growth=BOUND // 2, share=1),
    inputs(1, 0, count=0, growth=0),
    inputs(2, 1, count=3, share=0),
]


def with_shape(number, *shape):
    arrays = inputs(2, 4)
    arrays[number] = np.zeros(shape, arrays[number].dtype)
    return arrays


# Inputs, and their errors. The first are refused before the run.
BAD_SHAPES = [
    (inputs(2, 22), r"input 'x': the dimension 'length' is 22, outside its range of 0\.\.20"),
    (inputs(0, 2), r"the dimension 'batch' is 0, outside its range of 1\.\.4"),
    (inputs(6, 40), "the dimension 'batch' is 6"),
    (with_shape(1, 2, 6), r"'length' is 4 in input 'x' \(axis 1\), but 6 in input 'mask' \(axis 1"),
    (with_shape(0, 2, 4, 5), f"input 'x': axis 2 is 5, and must be {WIDTH}$"),
    (with_shape(1, 8), "input 'mask': it has 1 axes, and needs 2"),
    (inputs(3, 5), r"node 'pairs' \(Reshape\): .* when 'batch' is 3 and 'length' is 5"),
]
BAD_DATA = [
    (inputs(2, 4, count=15), "the size 'count' is 15, past its bound of 12; .*--bound count=15"),
    (inputs(2, 4, count=3 << 60), f"the size 'count' is {3 << 60}, past"),
    (inputs(2, 4, count=4), r"node 'triples' \(Reshape\): .* when 'count' is 4"),
    (inputs(2, 4, growth=7), "the size 'inner' is 14, past its bound of 12"),
]


def assert_outputs(actual, arrays, layers):
    for got, want in zip(actual, outputs(*arrays, layers), strict=True):
        assert got.shape == want.shape, (got.shape, want.shape)
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


JOINING_FLAGS = "--dim", "past=0..6", "--dim", "new=1..4"


def joining():
    """Nothing in it depends on the data, and the mask's length is the sum of two dimensions."""
    result = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        join (float[past] old, float[new] fresh, float[both] mask) => (float[?] y, float[?] z) {
            all = Concat<axis = 0>(old, fresh)
            y = Mul(all, mask)
            z = Neg(fresh)
        }""")
    result.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "past + new"
    return result


def joining_inputs(past, new, both=None):
    sizes = past, new, past + new if both is None else both
    return [np.arange(1, size + 1, dtype=np.float32) for size in sizes]
