"""What needs float32 keeps it, in float16 files and under --precision fp16, and nothing else does.

Each case gives a tensor and its value in float64. Without fusion every step of it is stored, so
every one must have the right type.
"""

import json
import unittest

import numpy as np
import onnx
import support
from graphs import Graph

EMULATED = ("--target", "cuda", "--emulate", "--disable", "cudnn,cublas")
FP16 = ("--precision", "fp16")
UNFUSED = ("--disable", "elementwise")


def both(g, values):
    """An input that float16 holds exactly, and its values."""
    values = np.asarray(values).astype(np.float16).astype(np.float64)
    return g.input(values), values


def as_float(g, x):
    return g.Cast(x, to=onnx.TensorProto.FLOAT16 if g.dtype == np.float16 else 1)


def unit_length(g):
    x, v = both(g, g.normal(20, 512, scale=13))
    y = g.Div(x, g.Sqrt(g.ReduceSum(g.Mul(x, x), [1])))
    return y, v / np.linalg.norm(v, axis=1, keepdims=True)


def squares_with_two_readers(g):
    x, v = both(g, g.normal(20, 32, scale=900))
    squares = g.Pow(x, 2.0)
    y = g.Div(g.Transpose(squares), g.Transpose(g.ReduceMax(squares, axes=[1])))
    return y, (v**2 / (v**2).max(1, keepdims=True)).T


def small_epsilon(g):
    x, v = both(g, g.normal(20, 32, scale=2e-4) * (np.arange(20) > 0)[:, None])
    variance = g.ReduceMean(g.Mul(x, x), axes=[1])
    y = g.Mul(g.Abs(x), g.Reciprocal(g.Sqrt(g.Add(variance, np.float16(1e-7).astype(g.dtype)))))
    return y, abs(v) / np.sqrt((v**2).mean(1, keepdims=True) + float(np.float16(1e-7)))


def mean_of_large_numbers(g):
    x, v = both(g, 3000 + g.normal(20, 100, scale=99))
    return g.ReduceMean(x, axes=[1]), v.mean(1, keepdims=True)


def running_mean(g):
    x, v = both(g, 900 + g.normal(2, 200, scale=99))
    counts = np.arange(1.0, 201)
    return g.Div(g.CumSum(x, 1), counts), v.cumsum(1) / counts


def exponentials_through_a_product(g):
    (x, v), (values, w) = both(g, g.normal(20, 24, scale=9)), both(g, g.normal(24, 8))
    e = g.Exp(x)
    y = g.Div(g.MatMul(e, values), g.ReduceSum(e, [1]))
    return y, np.exp(v) @ w / np.exp(v).sum(1, keepdims=True)


def squares_through_a_window(g):
    x, v = both(g, g.normal(1, 2, 40, scale=700))
    y = g.Sqrt(g.Conv(g.Mul(x, x), np.ones((1, 2, 4)), strides=[4]))
    return y, np.sqrt((v**2).reshape(2, 10, 4).sum((0, 2))).reshape(1, 1, 10)


def gram_matrix(g):
    x, v = both(g, g.normal(6, 300, scale=40))
    return g.Div(g.MatMul(x, g.Transpose(x)), 1024.0), v @ v.T / 1024


def two_sets(g):
    """Their dot products and squared lengths, all past 65504."""
    (x, v), (y, w) = both(g, g.normal(6, 300, scale=150)), both(g, g.normal(5, 300, scale=150))
    xx, yy = (g.ReduceSumSquare(z, axes=[1]) for z in (x, y))
    exact = v @ w.T, (v**2).sum(1)[:, None], (w**2).sum(1)
    return (g.MatMul(x, g.Transpose(y)), xx, g.Transpose(yy)), exact


def cosines(g):
    (xy, xx, yy), (vw, vv, ww) = two_sets(g)
    return g.Div(xy, g.Mul(g.Sqrt(xx), g.Sqrt(yy))), vw / np.sqrt(vv * ww)


def cosines_by_reciprocals(g):
    (xy, xx, yy), (vw, vv, ww) = two_sets(g)
    return g.Mul(xy, g.Pow(g.Mul(xx, yy), -0.5)), vw / np.sqrt(vv * ww)


def distances(g):
    (xy, xx, yy), (vw, vv, ww) = two_sets(g)
    return g.Sqrt(g.Add(g.Sub(xx, g.Mul(xy, 2.0)), yy)), np.sqrt(vv - 2 * vw + ww)


def linear_attention(g):
    (q, a), (k, b), (v, c) = (both(g, abs(g.normal(24, 8, scale=99))) for _ in range(3))
    k = g.Transpose(k)
    y = g.Div(g.MatMul(q, g.MatMul(k, v)), g.MatMul(q, g.ReduceSum(k, [1])))
    return y, a @ b.T @ c / (a @ b.sum(0))[:, None]


def maximum_between_a_converters_casts(g):
    x, v = both(g, g.normal(20, 64, scale=150))
    total = g.Cast(g.ReduceSumSquare(x, axes=[1]), to=onnx.TensorProto.FLOAT)
    y = g.Div(x, g.Sqrt(as_float(g, g.Max(total, np.float32(1e-4)))))
    return y, v / np.linalg.norm(v, axis=1, keepdims=True)


def logarithm_of_a_softmax(g):
    x, v = both(g, g.normal(4, 30, scale=12))
    y = g.Log(g.Transpose(g.Softmax(x)))
    return y, (v - np.log(np.exp(v).sum(1, keepdims=True))).T


def logarithm_of_a_gate(g):
    x, v = both(g, g.normal(20, 8, scale=5))
    y = g.Log(g.Sigmoid(g.MatMul(x, np.ones((8, 3)))))
    return y, -np.logaddexp(0, -v @ np.ones((8, 3)))


def rotary_angles(g):
    positions = np.arange(3001, 3021)
    frequencies = (100.0 ** -np.linspace(0.1, 1, 8)).astype(g.dtype)
    angles = g.MatMul(frequencies[:, None], g.Unsqueeze(as_float(g, g.input(positions)), [0]))
    angles = g.Transpose(angles)
    x, v = both(g, g.normal(20, 16))
    y = g.Mul(x, g.Cos(g.Concat(angles, angles, axis=1)))
    return y, v * np.cos(np.tile(positions[:, None] * frequencies.astype(float), 2))


def angles_from_a_table(g):
    table = (np.arange(2990, 3030)[:, None] * [0.93, 0.37]).astype(g.dtype)
    return g.Sin(g.Gather(table, g.input(np.arange(20)))), np.sin(table[:20].astype(float))


def folded_unit_length(g):
    v = g.normal(20, 512, scale=30).astype(np.float16).astype(np.float64)
    c = g.constant(v)
    y = g.Div(c, g.Sqrt(g.ReduceSum(g.Mul(c, c), [1])))
    return g.Mul(y, g.input(np.ones(1))), v / np.linalg.norm(v, axis=1, keepdims=True)


def folded_divisor(g):
    x, v = both(g, g.normal(20, 8, scale=9000))
    a, b = (g.Div(x, g.ReduceSumSquare(np.full((1, n), 100.0))) for n in (8, 16))
    return g.Sub(a, b), v / 160000


def folded_angles(g):
    positions, frequencies = np.arange(3001, 3021)[:, None], np.array([[0.75, 0.375]])
    angles = g.Transpose(g.MatMul(as_float(g, positions), frequencies))
    picked = g.Gather(angles, g.input(np.arange(20)), axis=1)
    shifted = g.Add(angles, g.input(np.ones(1)))
    exact = (positions * frequencies).T
    y = g.Concat(g.Cos(angles), g.Cos(picked), g.Cos(shifted), axis=0)
    return y, np.cos(np.concatenate([exact, exact, exact + 1]))


def large_integers(g):
    counts = np.arange(20) * 99991
    return g.Log(g.Add(as_float(g, g.input(counts)), 1.0)), np.log1p(counts)


def coordinates(g):
    x, v = both(g, g.rng.uniform(0, 1, (20, 3)))
    places = g.Add(g.Mul(x, 1500.0), 2500.0)
    return g.Sub(places, g.Floor(places)), (v * 1500) % 1


def offsets_on_a_grid(g):
    x, v = both(g, g.rng.integers(0, 9, (20, 8)) / 8)
    grid = 2048 + 2.0 * np.arange(60).reshape(20, 3)
    places = g.Add(g.MatMul(x, np.ones((8, 3))), g.input(grid))
    return g.Sub(places, g.Floor(places)), (v @ np.ones((8, 3))) % 1


def close_numbers_in_order(g):
    x, v = both(g, g.rng.permutation(40).reshape(2, 20) / 64)
    best = g.ArgMax(g.Transpose(g.Add(x, 4000.0)), axis=0)
    return as_float(g, best), v.argmax(1)[None]


def large_factors(g):
    x, v = both(g, g.normal(20, 3, scale=99))
    return g.Div(g.Transpose(g.Mul(x, 30000.0)), 20000.0), 1.5 * v.T


CASES = [
    unit_length,
    squares_with_two_readers,
    small_epsilon,
    mean_of_large_numbers,
    running_mean,
    exponentials_through_a_product,
    squares_through_a_window,
    gram_matrix,
    cosines,
    cosines_by_reciprocals,
    distances,
    linear_attention,
    maximum_between_a_converters_casts,
    logarithm_of_a_softmax,
    logarithm_of_a_gate,
    rotary_angles,
    angles_from_a_table,
    folded_unit_length,
    folded_divisor,
    folded_angles,
    large_integers,
    coordinates,
    offsets_on_a_grid,
    close_numbers_in_order,
    large_factors,
]


def masks_past_the_range(g):
    """The last row is wholly masked, which the least float32 makes uniform."""
    x, v = both(g, g.normal(4, 20))
    hidden = np.arange(20) >= np.array([[20], [7], [1], [0]])
    mask = g.Mul(as_float(g, g.input(hidden)), np.finfo(np.float32).min)
    e = np.exp(v) * ~hidden + hidden.all(1, keepdims=True)
    return g.Softmax(g.Add(x, mask)), e / e.sum(1, keepdims=True)


def masks_of_a_fused_attention(g):
    """The first query has every key hidden, as under left padding."""
    (q, a), (k, b), (v, c) = (both(g, g.normal(1, 2, 6, 8)) for _ in range(3))
    hidden = np.arange(6) >= np.arange(6)[:, None]
    mask = g.Mul(as_float(g, g.input(hidden)), np.finfo(np.float32).min)
    scores = g.Add(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), mask)
    e = np.exp(a @ b.swapaxes(2, 3)) * ~hidden + hidden.all(1, keepdims=True)
    return g.MatMul(g.Softmax(scores), v), e / e.sum(-1, keepdims=True) @ c


def weights_past_the_range(g):
    x, v = both(g, g.normal(20, 8))
    up, down = g.normal(8, 9, scale=1e7), g.normal(9, 5, scale=1e-9)
    return g.MatMul(g.Relu(g.MatMul(x, up)), down), np.maximum(v @ up, 0) @ down


def counter_in_a_loop(g):
    body = Graph(prefix="body")
    body.inputs = {"trip": np.int64(0), "more": np.bool_(True), "count": np.zeros(20, np.float32)}
    outputs = [body.Identity("more"), body.Add("count", 1.0)]
    body = support.make_graph(body.nodes, body.inputs, outputs, body.weights)
    x, v = both(g, np.full(20, 4096.0))
    return g.Sub(g.Loop(np.int64(9), np.bool_(True), x, body=body), x), v * 0 + 9


FLOAT32_CASES = [
    masks_past_the_range,
    masks_of_a_fused_attention,
    weights_past_the_range,
    counter_in_a_loop,
]


def network(dtype):
    """Ordinary layers, none of which has any need of float32."""
    g = Graph(dtype)
    x = g.input(g.normal(1, 16, 32, 32))
    for activation in g.Relu, g.Elu, g.HardSwish, g.Softplus, lambda x: g.Mul(x, g.Sigmoid(x)):
        y = activation(g.Conv(x, g.normal(16, 16, 3, 3, scale=0.05), pads=[1] * 4))
        gate = g.Sigmoid(g.Conv(g.GlobalAveragePool(y), g.normal(16, 16, 1, 1)))
        x = g.Add(g.Mul(y, gate), g.Where(g.Greater(x, 0.0), x, g.Mul(x, 0.5)))
    g.outputs.append(g.Softmax(g.MatMul(g.Flatten(x), g.normal(16 * 32 * 32, 10, scale=0.01))))
    return g


class Precision(support.Case):
    def check(self, dtype, cases, *options):
        g = Graph(dtype)
        g.outputs, expected = zip(*(case(g) for case in cases))
        outputs = self.compile(g.model(), *options).outputs(*g.inputs.values())
        for case, got, exact in zip(cases, outputs, expected, strict=True):
            with self.subTest(case.__name__, options=options):
                self.assertEqual(got.dtype, dtype)
                self.assertLess(np.linalg.norm(got - exact), 3e-3 * np.linalg.norm(exact))

    def plan(self, g, *options):
        path = self.scratch() / "model.onnx"
        path.write_bytes(g.model().SerializeToString())
        return json.loads(support.arenac("plan", path, "--json", *options).stdout)

    def test_float16_files_on_the_cpu(self):
        self.check(np.float16, CASES)

    def test_float16_files_on_cuda(self):
        self.check(np.float16, CASES, *EMULATED)

    def test_float32_files_under_fp16(self):
        for options in (), UNFUSED:
            self.check(np.float32, CASES + FLOAT32_CASES, *EMULATED, *FP16, *options)

    def test_angles_are_not_rounded_to_tf32(self):
        options = "--target", "cuda", "--emulate", "--precision", "tf32"
        self.check(np.float32, [rotary_angles], *options)

    def test_a_cast_in_the_model_still_rounds_and_widening_can_be_turned_off(self):
        g = Graph(np.float16)
        rounded = g.Cast(g.input(np.float32([3001.4, 7e4])), to=onnx.TensorProto.FLOAT16)
        g.outputs = [g.Floor(g.Div(rounded, 2.0)), unit_length(g)[0]]
        for options in (), ("--disable", "widen"):
            halved, unit = self.compile(g.model(), *options).outputs(*g.inputs.values())
            self.assertEqual(halved.tolist(), [1501, np.inf])
            self.assertEqual(unit.any(), not options)

    def test_float16_inputs_and_outputs_need_no_casts(self):
        g = Graph()
        x, weights = g.normal(20, 24).astype(np.float16), g.normal(24, 8)
        g.outputs = [g.Relu(g.MatMul(g.input(x.astype(np.float32)), weights))]
        program = self.compile(g.model(), *EMULATED, *FP16, "--io-precision", "fp16")
        (y,) = program.outputs(x)
        self.assertEqual((y.dtype, len(program.plan()["steps"])), (np.float16, 1))
        np.testing.assert_allclose(y, np.maximum(x @ weights, 0), atol=2e-2)

    def test_masked_scores_are_multiplied_in_float16(self):
        g = Graph()
        q, k = g.input(g.normal(20, 8)), g.input(g.normal(8, 20))
        mask = g.Mul(as_float(g, g.input(np.arange(20) % 2)), -1e9)
        g.outputs = [g.Softmax(g.Add(g.Tanh(g.MatMul(q, k)), mask))]
        g.outputs.append(g.Softmax(g.Add(g.Transpose(g.MatMul(g.Relu(q), k)), mask)))
        path = self.scratch() / "model.onnx"
        path.write_bytes(g.model().SerializeToString())
        dump = support.arenac("plan", path, *EMULATED, *FP16, "--dump-ir", "precision").stderr
        products = [line for line in dump.splitlines() if "= matmul" in line]
        self.assertEqual(["float16" in line for line in products], [True] * 2, dump)

    def test_ordinary_layers_stay_narrow(self):
        wide = self.plan(network(np.float32), *EMULATED)
        narrow = self.plan(network(np.float32), *EMULATED, *FP16)
        half = self.plan(network(np.float16), *EMULATED)
        for plan in narrow, half:
            self.assertLess(plan["weight_bytes"], 0.51 * wide["weight_bytes"])
            self.assertLess(plan["total_tensor_bytes"], 0.55 * wide["total_tensor_bytes"])
            self.assertLess(plan["arena_bytes"], 0.51 * wide["arena_bytes"])


if __name__ == "__main__":
    unittest.main()
