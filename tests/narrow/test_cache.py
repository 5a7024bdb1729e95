"""Attention on a cache, narrow or not, against NumPy on a cache that is rounded in the same way."""

import json
import unittest
from dataclasses import dataclass

import numpy as np
import support
from onnx import TensorProto, helper, numpy_helper
from support import node

HEADS, KEY_HEADS, DEPTH, CHUNK, CAPACITY, HIDDEN = 6, 2, 32, 96, 200, 1024
WIDTH, KEY_WIDTH = HEADS * DEPTH, KEY_HEADS * DEPTH
TURNS = 70, 1, 3, 65, 1  # for both kernels; 65 leaves a short last band
SIZES = "--dim", f"new=1..{CHUNK}", "--dim", f"past=0..{CAPACITY}"
STATE = "--state", "present.*=past.*"
EMULATED = "--target", "cuda", "--emulate"
PARTS = "key", "value"


def rounded(rows, cache_type):
    if cache_type != "int8":
        return rows.astype(np.float16) if cache_type else rows
    rows = rows.astype(np.float32)
    scales = np.maximum(abs(rows).max(-1, keepdims=True) * np.float32(1 / 127), np.float32(1e-38))
    return np.rint(rows / scales) * scales


@dataclass
class Layer:
    """Grouped attention between products. The new keys and values are inputs, so that both sides
    round the same numbers."""

    dtype: type = np.float32
    window: int = -1
    cap: float = 0.0
    shows_keys: bool = False  # a second reader of the cache

    def weights(self):
        shapes = {"query": (WIDTH, WIDTH), "up": (WIDTH, HIDDEN), "down": (HIDDEN, 8)}
        return {k: (support.random(*v) / v[0] ** 0.5).astype(self.dtype) for k, v in shapes.items()}

    def model(self):
        real = numpy_helper.from_array(np.zeros(0, self.dtype)).data_type
        shapes = {"x": [1, "new", WIDTH], "k": [1, "new", KEY_WIDTH], "v": [1, "new", KEY_WIDTH]}
        shapes |= {f"past.{part}": [1, KEY_HEADS, "past", DEPTH] for part in PARTS}
        inputs = [helper.make_tensor_value_info(k, real, v) for k, v in shapes.items()]
        inputs.append(helper.make_tensor_value_info("last", TensorProto.INT32, [1]))
        inputs.append(helper.make_tensor_value_info("total", TensorProto.INT32, []))
        nodes = [
            node("MatMul", "x query", "q"),
            node(
                "GroupQueryAttention",
                "q k v past.key past.value last total",
                "mixed present.key present.value",
                domain="com.microsoft",
                num_heads=HEADS,
                kv_num_heads=KEY_HEADS,
                local_window_size=self.window,
                softcap=self.cap,
            ),
            node("MatMul", "mixed up", "hidden"),
            node("MatMul", "hidden down", "y"),
        ]
        names = ["y", "present.key", "present.value"]
        if self.shows_keys:
            nodes.append(node("Neg", "present.key", "shown"))
            names.append("shown")
        outputs = [helper.make_empty_tensor_value_info(name) for name in names]
        constants = [numpy_helper.from_array(v, k) for k, v in self.weights().items()]
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(nodes, "layer", inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=opsets)

    def turns(self, cache_type):
        """The inputs and the outputs of each."""
        w = {k: v.astype(np.float64) for k, v in self.weights().items()}
        key = value = np.zeros((KEY_HEADS, 0, DEPTH))
        for turn, new in enumerate(TURNS):
            x, k, v = (
                support.random(1, new, width, seed=3 * turn + i, dtype=self.dtype)
                for i, width in enumerate((WIDTH, KEY_WIDTH, KEY_WIDTH))
            )
            k[0, 0, :DEPTH] = 0  # a row without a scale
            q, keys, values = (
                a.reshape(new, -1, DEPTH).swapaxes(0, 1) for a in (x @ w["query"], k, v)
            )
            key = np.concatenate([key, rounded(keys, cache_type)], 1)
            value = np.concatenate([value, rounded(values, cache_type)], 1)
            total = key.shape[1]
            scores = q @ key.repeat(HEADS // KEY_HEADS, 0).swapaxes(1, 2) / DEPTH**0.5
            if self.cap:
                scores = self.cap * np.tanh(scores / self.cap)
            age = np.arange(total - new, total)[:, None] - np.arange(total)
            shares = np.exp(scores) * (
                (age >= 0) & (age < (self.window if self.window > 0 else total))
            )
            mixed = shares / shares.sum(-1, keepdims=True) @ value.repeat(HEADS // KEY_HEADS, 0)
            y = mixed.swapaxes(0, 1).reshape(1, new, WIDTH) @ w["up"] @ w["down"]
            yield (
                (x, k, v, np.int32([total - 1]), np.int32(total)),
                [y, -key[None]][: 1 + self.shows_keys],
            )


class Checks(support.Case):
    def assert_right(self, layer, cache_type, *options, tolerance=2e-5):
        """Returns the program, and the first output of each turn."""
        flag = ("--cache-type", cache_type) if cache_type else ()
        program = self.compile(layer.model(), *SIZES, *STATE, *flag, *options)
        sets, found, turns = self.scratch(), self.scratch(), list(layer.turns(cache_type))
        for k, (inputs, _) in enumerate(turns):
            program.data(inputs).rename(sets / f"test_data_set_{k}")
        program.run("--data-sets", sets, "--output-dir", found, "--poison")
        for k, (_, outputs) in enumerate(turns):
            for i, expected in enumerate(outputs):
                actual = np.load(found / f"test_data_set_{k}/output_{i}.npy")
                np.testing.assert_allclose(
                    actual, expected, tolerance, tolerance, err_msg=f"turn {k}"
                )
        return program, [np.load(path) for path in sorted(found.glob("*/output_0.npy"))]

    def plan(self, layer, *options, status=0):
        path = self.scratch() / "model.onnx"
        path.write_bytes(layer.model().SerializeToString())
        return support.arenac("plan", path, "--json", *options, status=status)


class Quick(Checks):
    def test_codes(self):
        layer = Layer(window=50, cap=2.0, shows_keys=True)
        program, _ = self.assert_right(layer, "int8", "--threads", 2)

        state = self.scratch() / "state"
        (first, _), (second, _), *_ = layer.turns("int8")
        program.run("--data", program.data(first), "--save-state", state)
        step = "--data", program.data(second), "--load-state", state
        verdict = support.arenac("verify", program.model, *program.options, "--", *step)
        self.assertRegex(verdict.stdout, r"all \d+ tensors compared agree")

    def test_halves_in_bands_have_the_bits_of_the_whole(self):
        whole, expected = self.assert_right(Layer(window=80), "fp16", "--disable", "tile")
        bands, actual = self.assert_right(Layer(window=80), "fp16", "--max-arena", "min")
        queries_bytes = CHUNK * WIDTH * 4
        self.assertLess(bands.plan()["arena_bytes"], queries_bytes)
        self.assertGreater(whole.plan()["arena_bytes"], queries_bytes)
        for a, b in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(a, b)

    def test_the_state_shrinks_and_is_never_widened_or_copied(self):
        capacity, row_bytes = 20000, {"fp16": 2 * DEPTH, "int8": DEPTH + 4}
        sizes = "--dim", f"new=1..{CHUNK}", "--dim", f"past=0..{capacity}"
        cases = [
            (np.float32, ("--cache-type", "fp16"), "fp16"),
            (np.float32, ("--cache-type", "int8"), "int8"),
            (np.float32, ("--cache-type", "int8", "--target", "cuda"), "int8"),
            (
                np.float32,
                ("--cache-type", "int8", "--target", "cuda", "--precision", "fp16"),
                "int8",
            ),
            (
                np.float32,
                ("--cache-type", "fp16", "--target", "cuda", "--precision", "fp16"),
                "fp16",
            ),
            (np.float32, ("--io-precision", "fp16"), "fp16"),
            (np.float16, (), "fp16"),
            (np.float16, ("--cache-type", "fp16"), "fp16"),
            (np.float16, ("--cache-type", "int8"), "int8"),
        ]
        for dtype, options, held in cases:
            with self.subTest(dtype=dtype, options=options):
                plan = json.loads(self.plan(Layer(dtype), *sizes, *STATE, *options).stdout)
                self.assertEqual(plan["state_bytes"], 2 * capacity * KEY_HEADS * row_bytes[held])
                self.assertLess(plan["arena_bytes"], capacity * KEY_WIDTH)

    def test_a_model_without_a_cache_is_refused(self):
        flag = "--cache-type", "int8"
        self.assertIn("the model has no state", self.plan(Layer(), *SIZES, *flag, status=2).stderr)
        path, x = self.scratch() / "model.onnx", np.zeros(3, np.float32)
        path.write_bytes(
            support.make_model([node("Neg", "x", "y")], {"x": x}, ["y"]).SerializeToString()
        )
        done = support.arenac("plan", path, "--state", "y=x", *flag, status=2)
        self.assertIn("no state is a cache", done.stderr)


class Thorough(Checks):
    def test_every_type(self):
        for cache_type in None, "fp16", "int8":
            with self.subTest(cache_type):
                self.assert_right(Layer(), cache_type, "--threads", 3)
                self.assert_right(Layer(np.float16, shows_keys=True), cache_type, tolerance=4e-3)

    def test_a_kernel_that_declines_reads_the_cache_widened(self):
        """CUDA's takes keys and values only of one type."""
        path, sizes = self.scratch() / "model.onnx", ("--dim", "new=1..8", "--dim", "past=0..8")
        path.write_bytes(Layer().model().SerializeToString())
        options = "--state", "present.key=past.key", "--cache-type", "int8", *EMULATED
        rows = [
            support.random(1, 5, width, seed=i)
            for i, width in enumerate((WIDTH, KEY_WIDTH, KEY_WIDTH))
        ]
        arrays = *rows, np.zeros((1, KEY_HEADS, 0, DEPTH), np.float32), np.int32([4]), np.int32(5)
        on_cuda = self.compile(path, *sizes, *options).outputs(*arrays)
        on_cpu = self.compile(path, *sizes, *options[:4]).outputs(*arrays)
        np.testing.assert_allclose(on_cuda[0], on_cpu[0], 2e-5, 2e-5)

    def test_cuda(self):
        for cache_type in "fp16", "int8":
            with self.subTest(cache_type):
                self.assert_right(Layer(window=50), cache_type, *EMULATED, "--max-arena", "min")
                self.assert_right(
                    Layer(), cache_type, *EMULATED, "--precision", "fp16", tolerance=2e-2
                )


if __name__ == "__main__":
    unittest.main()
