"""`arenac verify` on quantised models, and with --weights. A fault is planted by running one model
and holding it against another."""

import os
import re
import unittest

import numpy as np
import support
from onnx import helper
from support import node, random

TILED = "--max-arena", "min"
CHANNELS = 16


def residual_network(**changes):
    """QDQ convolutions a, b and c. The kernel of b adds a's result, so b's codes are not saved."""
    nodes, weights = [], {"zero": np.int8(0)}

    def rounded(source, name, scale):
        weights[f"{name}_scale"] = np.float32(scale)
        nodes.append(node("QuantizeLinear", f"{source} {name}_scale zero", name))
        nodes.append(node("DequantizeLinear", f"{name} {name}_scale zero", f"{name}_numbers"))
        return f"{name}_numbers"

    def conv(x, name, scale):
        codes = random(CHANNELS, CHANNELS, 3, 3, seed=ord(name)) * 30
        weights[f"{name}_codes"] = codes.clip(-127, 127).astype(np.int8)
        weights[f"{name}_step"] = np.float32(1 / 360)
        weights[f"{name}_bias"] = random(CHANNELS) / 4  # which an integer product rounds
        nodes.append(node("DequantizeLinear", f"{name}_codes {name}_step zero", f"{name}_filters"))
        inputs = f"{x} {name}_filters {name}_bias"
        nodes.append(node("Conv", inputs, f"{name}_sums", pads=[1] * 4))
        return rounded(f"{name}_sums", name, scale)

    a = conv(rounded("x", "image", 0.031), "a", 0.033)
    nodes.append(node("Add", [conv(a, "b", 0.09), a], "total"))
    y = conv(rounded("total", "sum", 0.043), "c", 0.047)
    for name, change in changes.items():
        weights[name] = change(weights[name])
    return support.make_model(nodes, {"x": random(1, CHANNELS, 48, 48)}, [y], weights)


def dynamic_lstm(fault=1):
    """The run rounds the layer's inputs as it goes, and the reference does not."""
    codes = (random(1, 32, 128) * 30).clip(-127, 127).astype(np.int8)
    weights = {"w": codes, "r": codes[:, ::-1], "zero": np.int8([0])}
    weights |= {"w_scale": np.float32([fault / 200]), "r_scale": np.float32([1 / 200])}
    inputs = ["x", "w", "r", *[""] * 5, "w_scale", "zero", "r_scale", "zero"]
    nodes = [
        node("DynamicQuantizeLSTM", inputs, "states", domain="com.microsoft", hidden_size=32),
        node("DynamicQuantizeLinear", "states", "codes step offset"),
        node("DequantizeLinear", "codes step offset", "y"),
    ]
    model = support.make_model(nodes, {"x": random(20, 4, 32)}, ["y"], weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def perceptron(fault=1):
    nodes = [
        node("MatMul", "x w1", "sums", name="first"),
        node("Relu", "sums", "hidden"),
        node("MatMul", "hidden w2", "y", name="second"),
    ]
    weights = {"w1": random(64, 96), "w2": random(96, 32) * np.float32(fault)}
    return support.make_model(nodes, {"x": random(8, 64)}, ["y"], weights)


def relative(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


class Case(support.Case):
    def save(self, model):
        path = self.scratch() / "model.onnx"
        path.write_bytes(model.SerializeToString())
        return path

    def verify(self, model, *options, status=0):
        return support.arenac("verify", self.save(model), *options, status=status).stdout

    def culprit(self, faulty, right, *options):
        words = self.save(right), "verify", self.save(faulty), *options
        said = support.call(os.environ["VERIFY_AGAINST"], *words, status=1).stdout
        return re.match(r"the first tensor that differs is (\S+),", said)[1]


class Quantized(Case):
    def test_codes_may_fall_either_way_at_a_tie(self):
        for options in ((), TILED):
            self.assertIn("compared agree", self.verify(residual_network(), *options))

    def test_the_model_has_such_ties(self):
        model, x = residual_network(), random(1, CHANNELS, 48, 48)
        (integers,) = self.compile(model).outputs(x)
        (floats,) = self.compile(model, "--disable", "integers").outputs(x)
        self.assertGreater(relative(integers, floats), 1e-3)

    def test_a_fault_of_less_than_a_code_is_named(self):
        for layer, named, options in (("a", "a", ()), ("b", "sum", ()), ("c", "c", TILED)):
            faulty = residual_network(**{f"{layer}_bias": lambda bias: bias + np.float32(0.02)})
            with self.subTest(layer=layer):
                self.assertEqual(self.culprit(faulty, residual_network(), *options), named)

    def test_a_layer_may_round_its_inputs_and_do_no_worse(self):
        self.assertIn("compared agree", self.verify(dynamic_lstm()))
        self.assertEqual(self.culprit(dynamic_lstm(1.05), dynamic_lstm()), "states")


class Weights(Case):
    def test_the_table_has_each_layers_errors(self):
        x, w1, w2 = random(8, 64), random(64, 96), random(96, 32)
        data = self.scratch()
        np.save(data / "input_0.npy", x)
        said = self.verify(perceptron(), "--weights", "int8", "--", "--data", data)
        rows = {line.split()[0]: line.split()[1:] for line in said.splitlines()}

        def rounded(w):
            scales = np.abs(w).max(0) / 127
            return np.rint(w / scales) * scales

        hidden = (x @ rounded(w1)).clip(0)
        y, first = hidden @ rounded(w2), relative(x @ rounded(w1), x @ w1)
        own, accumulated = relative(y, hidden @ w2), relative(y, (x @ w1).clip(0) @ w2)
        self.assertEqual(rows["first"][:3], ["int8", "24576", "6528"])
        self.assertEqual(rows["total"], ["36864", "9728"])
        output = re.search(r"the output y has a relative error of (\S+) ", said)[1]
        found = np.float64([*rows["first"][3:], *rows["second"][3:], output])
        np.testing.assert_allclose(found, [first, first, own, accumulated, accumulated], 0.01)

    def test_only_a_tolerance_makes_the_loss_a_failure(self):
        self.assertRegex(self.verify(perceptron(), "--weights", "int4"), r"\nsecond +int4 ")
        limit = "--tolerance", "0.01"
        self.assertIn("past 0.01", self.verify(perceptron(), "--weights", "int4", *limit, status=1))
        self.assertRegex(self.verify(perceptron(), "--weights", "fp16", *limit), "first +float16 ")

    def test_a_fault_far_below_the_loss_is_named(self):
        options = "--weights", "int4", "--tolerance", "0.5"
        self.assertEqual(self.culprit(perceptron(1.01), perceptron(), *options), "y")


if __name__ == "__main__":
    unittest.main()
