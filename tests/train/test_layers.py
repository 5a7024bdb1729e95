"""Steps of attention, norms and recurrent layers on the CPU's kernels, against NumPy's slopes."""

import json
import unittest

import numpy as np
import reference
import support
from fuse.test_cell_variants import BATCH, HIDDEN, TICKS, Sheet, gru, lstm
from support import make_model, node, random

WIDTH, HEADS, UNITS = 64, 2, 20
DEPTH = WIDTH // HEADS
SHAPES = {
    "offset": (WIDTH,),
    "scale": (WIDTH,),
    "shift": (WIDTH,),
    "qkv": (3 * WIDTH, WIDTH),
    "gru_w": (1, 3 * UNITS, WIDTH),
    "gru_r": (1, 3 * UNITS, UNITS),
    "gru_b": (1, 6 * UNITS),
    "lstm_w": (1, 4 * UNITS, UNITS),
    "lstm_r": (1, 4 * UNITS, UNITS),
}
WEIGHTS = {name: random(*shape, seed=i) / 4 for i, (name, shape) in enumerate(SHAPES.items())}
KERNELS = {"unpacked_matmul", "normalize_gradient", "attention_gradient", "recurrent_gradient"}


def block():
    """A norm, attention, a GRU and a reversed LSTM, over [length, batch, WIDTH]."""
    nodes = [
        node("Transpose", "qkv", "projection"),
        node("Add", "x offset", "moved"),
        node("LayerNormalization", "moved scale shift", "normed"),
        node("MatMul", "normed projection", "projected"),
        node("Reshape", "projected by_heads", "heads"),
        node("Split", "heads", "q k v", axis=2),
        node("Transpose", "q", "queries", perm=[1, 2, 0, 3]),
        node("Transpose", "k", "keys", perm=[1, 2, 3, 0]),
        node("Transpose", "v", "values", perm=[1, 2, 0, 3]),
        node("MatMul", "queries keys", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares values", "mixed"),
        node("Transpose", "mixed", "by_time", perm=[2, 0, 1, 3]),
        node("Reshape", "by_time flat", "attended"),
        node("GRU", "attended gru_w gru_r gru_b", "gru", hidden_size=UNITS, linear_before_reset=1),
        node("Squeeze", "gru one", "states"),
        node("LSTM", "states lstm_w lstm_r", "lstm", hidden_size=UNITS, direction="reverse"),
        node("Squeeze", "lstm one", "y"),
    ]
    sizes = {"by_heads": [0, 0, 3 * HEADS, DEPTH], "flat": [0, 0, WIDTH], "one": [1]}
    constants = {name: np.array(numbers) for name, numbers in sizes.items()}
    model = make_model(nodes, {"x": random(1, 1, WIDTH)}, ["y"], WEIGHTS | constants)
    for dim, name in zip(model.graph.input[0].type.tensor_type.shape.dim, ("length", "batch")):
        dim.dim_param = name
    return model


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def block_loss(w, x, labels):
    length, batch, _ = x.shape
    x = x + w["offset"]
    x = (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-5)
    heads = ((x * w["scale"] + w["shift"]) @ w["qkv"].T).reshape(length, batch, 3, HEADS, DEPTH)
    q, k, v = heads.transpose(2, 1, 3, 0, 4)
    shares = np.exp(q @ k.swapaxes(2, 3))
    attended = (shares / shares.sum(3, keepdims=True) @ v).transpose(2, 0, 1, 3).reshape(x.shape)

    h, states = np.zeros((batch, UNITS)), []
    input_bias, state_bias = np.split(w["gru_b"][0], 2)
    for tick in attended:
        xz, xr, xn = np.split(tick @ w["gru_w"][0].T + input_bias, 3, 1)
        hz, hr, hn = np.split(h @ w["gru_r"][0].T + state_bias, 3, 1)
        z = sigmoid(xz + hz)
        h = z * h + (1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn)
        states.append(h)

    h, c, y = 0 * h, 0 * h, []
    for tick in reversed(states):
        i, o, f, g = np.split(tick @ w["lstm_w"][0].T + h @ w["lstm_r"][0].T, 4, 1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        y.insert(0, h)
    return reference.mse(np.stack(y), labels)


def unrolled():
    """The model, and the flags that train its matrices, biases and peepholes."""
    s = Sheet()
    h, c = lstm(s, peepholes="o")
    y = s("Add", s("Add", h, c), s("Add", *gru(s, reset_bias=True), *gru(s, reset_first=True)))
    trained = ",".join(name for name, weight in s.weights.items() if weight.ndim)
    model = make_model(s.nodes, s.inputs, [y], s.weights)
    return model, s.inputs.values(), ("--train", "mse", "--trainable", trained)


class Case(support.Case):
    def step(self, program, *batch):
        """The weights after one step."""
        saved = program.folder / "saved.safetensors"
        program.run("--data", program.data(batch), "--save", saved)
        return reference.read_checkpoint(saved)

    def check_block(self, sizes, *options):
        """Each weight's gradient is tried along itself, and along a random direction."""
        rate, nudge = 100, 1e-6
        program = self.compile(block(), "--train", "mse", "--learning-rate", rate, *options)
        exact = {name: np.float64(weight) for name, weight in WEIGHTS.items()}
        for size in sizes:
            batch = random(*size, WIDTH), random(*size, UNITS)
            saved = self.step(program, *batch)
            for name, weight in exact.items():
                g = (weight - saved[name]) / rate
                for d in g, random(*g.shape, seed=9):
                    way = d / (np.linalg.norm(d) or 1)
                    above, below = (
                        block_loss(exact | {name: weight + h * way}, *map(np.float64, batch))
                        for h in (nudge, -nudge)
                    )
                    slope, error = (above - below) / (2 * nudge), 1e-3 * np.linalg.norm(g) + 1e-8
                    self.assertAlmostEqual((g * way).sum(), slope, delta=error, msg=(name, size))
        return program


class Quick(Case):
    def test_sizes_that_vary_on_threads(self):
        ranges = "--dim", "length=1..70", "--dim", "batch=1..3", "--threads", 2
        program = self.check_block([(67, 2), (1, 3)], *ranges)
        profile = json.loads(program.run("--profile", "--json").stdout)["profile"]
        self.assertLessEqual(KERNELS, {step["kernel"] for step in profile})

    def test_cells_are_recognised_with_trained_weights(self):
        model, _, flags = unrolled()
        path = self.scratch() / "model.onnx"
        path.write_bytes(model.SerializeToString())
        fusions = json.loads(support.arenac("plan", path, "--json", *flags).stdout)["fusions"]
        self.assertEqual((fusions["lstm"], fusions["gru"]), (TICKS, 2 * TICKS))


class Thorough(Case):
    def test_the_least_arena(self):
        self.check_block([(40, 6)], "--dim", "length=40", "--dim", "batch=6", "--max-arena", "min")

    def test_portable_kernels(self):
        self.check_block([(9, 4)], "--dim", "length=9", "--dim", "batch=4", "--arch", "generic")

    def test_recognised_cells_train_as_unrolled_ones_do(self):
        model, inputs, flags = unrolled()
        batch = *inputs, random(BATCH, HIDDEN)
        fused, plain = (
            self.step(self.compile(model, *flags, "--learning-rate", 1, *options), *batch)
            for options in ((), ("--disable", "lstm,gru"))
        )
        for name, wanted in plain.items():
            np.testing.assert_allclose(fused[name], wanted, atol=1e-5, err_msg=name)


if __name__ == "__main__":
    unittest.main()
