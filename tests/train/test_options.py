"""Which tensors a training step takes of a model, and what it refuses. Nothing is compiled."""

import json
import re
import unittest

import numpy as np
import support
from support import make_graph, make_model, node, random

X = {"x": random(2, 3)}
W = {"w": random(3, 3)}
PRODUCT = node("MatMul", "x w", "y")


class Case(support.Case):
    def plan(self, model, options, status=0):
        path = self.scratch() / "model.onnx"
        path.write_bytes(model.SerializeToString())
        return support.arenac("plan", path, "--json", *options.split(), status=status)

    def imported(self, model, options):
        """The step's parameters as imported, and the log."""
        log = self.plan(model, f"{options} --dump-ir import").stderr
        (header,) = re.findall(r"^graph\(.*", log, re.MULTILINE)
        return re.findall(r'"(.*?)"', header), log

    def refuse(self, model, options, message, status=1):
        self.assertIn(message, self.plan(model, options, status).stderr)


class Choice(Case):
    def test_settings_and_statistics_are_not_trained(self):
        nodes = [
            node("Identity", "stored_variance", "variance"),
            node("BatchNormalization", "x scale shift mean variance", "n"),
            node("Clip", "n low", "c"),
            node("Pow", "c two", "p"),
            node("Mul", "half_scales doubling", "scales"),
            node("Resize", ["p", "", "scales"], "r"),
            node("Cast", "float_shape", "shape", to=7),
            node("Reshape", "r shape", "flat"),
            node("Mul", "flat temperature", "y"),
        ]
        vectors = ("scale", "shift", "mean", "stored_variance")
        weights = {name: np.ones(3, np.float32) for name in vectors}
        weights |= {name: np.float32(2) for name in ("low", "two", "doubling", "temperature")}
        weights |= {"half_scales": np.float32([0.5, 0.5, 1]), "float_shape": np.float32([2, -1])}
        model = make_model(nodes, {"x": random(2, 3, 4)}, ["y"], {**weights, "unused": random(2)})
        names, _ = self.imported(model, "--train mse")
        self.assertEqual(names, ["x", "scale", "shift", "temperature", "labels"])
        names, log = self.imported(model, "--train mse --trainable s*,low --trainable mean")
        self.assertEqual(names, ["x", "scale", "shift", "low", "labels"])
        self.assertIn("'mean' is not trained, since it is a batch norm's running statistic", log)
        self.refuse(model, "--train mse --trainable doubling", "depends on 'doubling', which")

    def test_the_loss_takes_the_first_float_output_before_its_softmax(self):
        nodes = [PRODUCT, node("Softmax", "y", "p"), node("ArgMax", "p", "best")]
        model = make_model(nodes, X, ["best", "p"], W)
        model.graph.output[0].type.tensor_type.elem_type = 7
        _, log = self.imported(model, "--train cross-entropy")
        self.assertIn("the loss is taken of 'p'", log)
        self.assertEqual(log.count("= softmax("), 1)
        _, log = self.imported(model, "--train mse --prediction y")
        self.assertNotIn("softmax(", log)

    def test_what_the_loss_does_not_need_is_left_out(self):
        nodes = [PRODUCT, node("Unheard", "y extra", "z")]
        model = make_model(nodes, X, ["y", "z"], {**W, "extra": random(3)})
        self.assertEqual(self.imported(model, "--train mse")[0], ["x", "w", "labels"])

    def test_a_subgraphs_own_initializer_stays_fixed(self):
        branch = make_graph([node("Mul", "y own", "r")], {}, ["r"], {"own": random(3)})
        nodes = [PRODUCT, node("If", "flag", "z", then_branch=branch, else_branch=branch)]
        model = make_model(nodes, X, ["z"], {**W, "flag": np.bool_(True)})
        names, log = self.imported(model, "--train mse")
        self.assertEqual(names, ["x", "w", "labels"])
        self.assertIn("'own' is not trained, since it belongs to a subgraph", log)

    def test_gradients_exist_together_only_for_clipping(self):
        layers = 8
        nodes = [node("MatMul", f"h{i} w{i}", f"h{i + 1}") for i in range(layers)]
        weights = {f"w{i}": random(64, 64) for i in range(layers)}
        model = make_model(nodes, {"h0": random(1, 64)}, [f"h{layers}"], weights)

        def held(options):
            plan = json.loads(self.plan(model, f"--train mse {options}").stdout)
            return plan["arena_bytes"] // weights["w0"].nbytes

        for options in ("", "--optimizer adamw", "--momentum 0.9 --accumulate 4 --clip-norm 1"):
            self.assertLessEqual(held(options), 2, options)
        self.assertGreaterEqual(held("--clip-norm 1"), layers - 1)


class Refusals(Case):
    def test_options(self):
        model = make_model([PRODUCT], X, ["y"], W)
        for options, message in (
            ("--learning-rate 0.1", "--learning-rate needs --train"),
            ("--train mse --learning-rate inf", "a number of at least 0"),
            ("--train mse --optimizer adamw --momentum 0.9", "adamw takes --betas"),
            ("--train mse --betas 0.9,0.99", "need --optimizer adamw"),
            ("--train mse --optimizer adamw --betas 0.9,1", "below 1"),
            ("--train mse --accumulate 0", "a count of at least 1"),
            ("--train mse --clip-norm 0", "a number above 0"),
            ("--train mse --target cuda --precision fp16", "does not go with fp16"),
            ("--train y --prediction y", "--prediction needs --train cross-entropy"),
        ):
            with self.subTest(options):
                self.refuse(model, options, message, status=2)

    def test_names(self):
        model = make_model([node("MatMul", "x fc.weight", "y")], X, ["y"], {"fc.weight": W["w"]})
        for options, message in (
            ("--train mse --trainable fc.wieght", "did you mean 'fc.weight'?"),
            ("--train mse --trainable fc.*,conv*", "'conv*' matches no float initializer"),
            ("--train crossentropy", "takes cross-entropy, mse, bce or an output"),
            ("--train mse --prediction z", "no output called 'z'; it has 'y'"),
            ("--train y", "'y' is [2,3], and a loss is one number"),
        ):
            with self.subTest(options):
                self.refuse(model, options, message)

    def test_models(self):
        def product(x="x", w="w", dtype=np.float32):
            inputs, weights = {x: random(2, 3, dtype=dtype)}, {w: random(3, 1, dtype=dtype)}
            return make_model([node("MatMul", [x, w], "y")], inputs, ["y"], weights)

        for model, loss, message in (
            (make_model([node("Relu", "x", "y")], X, ["y"]), "mse", "there is nothing to train"),
            (product(dtype=np.float16), "mse", "the initializer 'w' is float16"),
            (product(x="labels"), "mse", "a tensor called 'labels' already"),
            (product(w="optimizer.step"), "mse", "needs the name 'optimizer.step'"),
            (product(), "cross-entropy", "finds the classes on axis 1"),
        ):
            with self.subTest(message):
                self.refuse(model, f"--train {loss}", message)


if __name__ == "__main__":
    unittest.main()
