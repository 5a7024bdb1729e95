"""A compiled step through a scan, a loop that ends early, a branch and the largest few."""

import os
import unittest

import numpy as np
import reference
import support
from support import make_graph, make_model, node, random

LENGTH, WIDTH, MOST_TRIPS, ENOUGH = 4, 6, 8, 3
WEIGHTS = {
    "first": random(WIDTH),
    "mix": random(WIDTH, WIDTH) / 2,
    "growth": 1.5 + random(WIDTH, seed=1) / 10,
    "shift": random(WIDTH, seed=2),
}


def predict(w, x, flag):
    h, states = w["first"] + np.zeros_like(x[:, 0]), []
    for t in range(LENGTH):
        h = np.tanh(h @ w["mix"] + x[:, t])
        states.append(h)
    for _ in range(MOST_TRIPS):
        h = h * w["growth"]
        if np.abs(h).max() >= ENOUGH:
            break
    h = np.sin(h + w["shift"]) if flag else h * w["shift"]
    y = h + np.sum(states, 0)
    return np.sort(y[:, ::2] * y[:, :0:-2], 1)[:, :0:-1]


def model():
    row, truth, count = np.zeros((1, WIDTH), np.float32), np.bool_(True), np.int64(0)
    cell = [
        node("MatMul", "h mix", "mixed"),
        node("Add", "mixed row", "sum"),
        node("Tanh", "sum", "next"),
        node("Identity", "next", "stacked"),
    ]
    growing = [
        node("Mul", "small growth", "larger"),
        node("Abs", "larger", "sizes"),
        node("ReduceMax", "sizes", "size", keepdims=0),
        node("Less", "size enough", "goes_on"),
    ]
    cell = make_graph(cell, {"h": row, "row": row}, ["next", "stacked"])
    growing = make_graph(growing, {"i": count, "c": truth, "small": row}, ["goes_on", "larger"])
    waves = [node("Add", "grown shift", "angle"), node("Sin", "angle", "wave")]
    waves = make_graph(waves, {}, ["wave"])
    scales = make_graph([node("Mul", "grown shift", "scaled")], {}, ["scaled"])
    nodes = [
        node("ReduceMean", "x", "mean", axes=[1], keepdims=0),
        node("Shape", "mean", "shape"),
        node("Expand", "first shape", "h0"),
        node("Scan", "h0 x", "last states", body=cell, num_scan_inputs=1, scan_input_axes=[1]),
        node("Loop", "most true last", "grown", body=growing),
        node("If", "flag", "chosen", then_branch=waves, else_branch=scales),
        node("ReduceSum", "states zero", "total", keepdims=0),
        node("Add", "chosen total", "both"),
        node("Slice", "both zero end one two", "evens"),
        node("Slice", "both end zero one back", "odds"),
        node("Mul", "evens odds", "products"),
        node("TopK", "products two", "y positions"),
    ]
    lists = {"zero": [0], "one": [1], "two": [2], "back": [-2], "end": [WIDTH]}
    numbers = {"most": np.int64(MOST_TRIPS), "true": truth}
    enough = support.numpy_helper.from_array(np.float32(ENOUGH))
    nodes.insert(0, node("Constant", [], "enough", value=enough))
    inputs = {"x": random(1, LENGTH, WIDTH), "flag": truth}
    result = make_model(nodes, inputs, ["y"], {**WEIGHTS, **lists, **numbers})
    for value in (result.graph.input[0], *cell.input, growing.input[2]):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return result


def loss(w, x, flag, labels):
    return reference.mse(predict(w, x, flag), labels)


class Programs(support.Case):
    def check(self, *options):
        step = ("--train", "mse", "--learning-rate", "0.01", "--dim", "batch=1..4")
        program = self.compile(model(), *step, *options)
        path = program.folder / "saved.safetensors"
        for size, flag in ((3, True), (1, False)):
            batch = random(size, LENGTH, WIDTH), np.bool_(flag), random(size, 2)
            program.run("--data", program.data(batch), "--save", path)
            saved = reference.read_checkpoint(path)
            _, expected = reference.train(loss, WEIGHTS, WEIGHTS, [batch], reference.Sgd(0.01))
            for name, start in WEIGHTS.items():
                change = expected[name] - start
                self.assertGreater(np.abs(change).max(), 1e-4, name)
                np.testing.assert_allclose(saved[name] - start, change, 1e-3, 1e-6, err_msg=name)

    def test_on_the_cpu(self):
        self.check()

    @unittest.skipUnless(os.environ.get("HAS_EMULATOR"), "the emulator is not built")
    def test_on_the_emulator(self):
        self.check("--target", "cuda", "--emulate")


if __name__ == "__main__":
    unittest.main()
