"""What the builders make and refuse: errors, random numbers, narrow weights and the manual."""

import json
import os
import subprocess
import unittest
from pathlib import Path

import numpy as np
import support
from cases import Node
from random_nodes import GENERATORS, Dice, damaged
from support import node, random

IMAGE, MATRIX = random(1, 4, 5, 5), random(3, 4)

# A node, and the words that its refusal must contain.
MALFORMED = [
    (Node("Reshape", MATRIX, [5, -1]), "cannot reshape [3,4] to [5,-1]"),
    (Node("Reshape", MATRIX, [-1, -1]), "more than one -1"),
    (Node("Transpose", MATRIX, perm=[1, 1]), "axis 1 is listed twice"),
    (Node("Squeeze", MATRIX, axes=[0]), "axes is an input from opset 13 on"),
    (Node("Slice", MATRIX, [0], [1], [0], [0]), "step along axis 0 is zero"),
    (Node("Split", MATRIX, [1, 1], outputs=2), "the parts add up to 2, but the axis has 3"),
    (Node("Pad", MATRIX, [-2, 0, -2, 0]), "remove more than the 3 of axis 0"),
    (Node("Pad", MATRIX, [0] * 4, mode="mirror"), "one of: constant, reflect, edge, wrap"),
    (Node("Tile", MATRIX, [2**39, 1]), "too large"),
    (Node("Range", 0, 5, 0), "endless"),
    (Node("Gather", MATRIX, np.float32([1])), "indices cannot be of type float32"),
    (Node("TopK", MATRIX, [5], outputs=2), "K is 5, but must be from 0 to 4"),
    (Node("Conv", IMAGE, random(2, 4, 3, 3), kernel_shape=[2, 2]), "kernel_shape is [2,2]"),
    (Node("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[0, 1]), "strides is 0"),
    (Node("Resize", IMAGE, None, np.float32([1, 1, np.nan, 1])), "a scale of nan"),
    (Node("Resize", IMAGE, None, None, [1, 4, 2**39, 5]), "too large"),
    (Node("Einsum", MATRIX, MATRIX, equation="ab,bc"), "pairs extents 4 and 3"),
    (Node("Einsum", MATRIX, equation="ab->ac"), "in no operand"),
    (Node("RNN", random(2, 1, 3), random(1, 4, 3), random(1, 4, 5)), "W has shape [1,4,3]"),
]


class Building(support.Case):
    def plan(self, model):
        path = self.scratch() / "model.onnx"
        path.write_bytes(model.SerializeToString())
        command = [support.ARENAC, "plan", "--json", path]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def plan_node(self, subject):
        """Every input but the first is a weight."""
        return self.plan(subject.model(range(1, len(subject.inputs)))[0])

    def test_refusals_name_the_operator_and_the_cause(self):
        for subject, words in MALFORMED:
            with self.subTest(words):
                constants = range(subject.op != "Range", len(subject.inputs))
                done = self.plan(subject.model(constants)[0])
                self.assertEqual(done.returncode, 1)
                self.assertIn(f"({subject.op}): ", done.stderr)
                self.assertIn(words, done.stderr)

    def test_damaged_nodes_are_planned_or_refused(self):
        for name, generate in GENERATORS.items():
            for seed in range(int(os.environ.get("DAMAGED_NODES", "8"))):
                d = Dice(seed)
                subject = damaged(d, generate(d))
                with self.subTest(f"{name} {seed}: {subject}"):
                    done = self.plan_node(subject)
                    self.assertIn(done.returncode, (0, 1), done.stderr)
                    self.assertNotRegex(done.stderr, "internal|Sanitizer|runtime error")

    def test_quantised_weights_stay_narrow(self):
        x, stored = random(1, 250), np.int8(random(250, 200) * 30)
        for scale, options in (
            (np.float32(0.1), {}),
            (random(200), {"axis": 1}),
            (random(4, 200), {"axis": 0, "block_size": 64}),
        ):
            nodes = [node("DequantizeLinear", "q s z", "w", **options), node("MatMul", "x w", "y")]
            weights = {"q": stored, "s": scale, "z": np.ones_like(scale, np.int8)}
            done = self.plan(support.make_model(nodes, {"x": x}, ["y"], weights, opset=21))
            self.assertLess(json.loads(done.stdout)["weight_bytes"], 1.2 * stored.nbytes)

    def test_random_numbers_follow_their_distributions(self):
        n = 20000
        nodes = [
            node("RandomUniform", "", "uniform", shape=[n], low=2.0, high=4.0),
            node("RandomUniform", "", "other", shape=[n], low=2.0, high=4.0),
            node("RandomNormalLike", "p", "normal", mean=1.0, scale=3.0, seed=5.0),
            node("Bernoulli", "p", "coins"),
            node("Multinomial", "logits", "classes", sample_size=n),
            node("Dropout", "p ratio training", "dropped"),
        ]
        inputs = {"p": np.full(n, 0.3, np.float32), "training": np.array(True)}
        inputs["logits"] = np.float32([[0, -np.inf, np.log(3)]])
        outputs = [each.output[0] for each in nodes]
        program = self.compile(support.make_model(nodes, inputs, outputs, {"ratio": 0.25}))
        uniform, other, normal, coins, classes, dropped = program.outputs(*inputs.values())

        def near(got, want):
            np.testing.assert_allclose(got, want, rtol=0.05, atol=0.01)

        near(np.histogram(uniform, 4, (2, 4))[0] / n, [0.25] * 4)
        self.assertLess(abs(np.corrcoef(uniform, other)[0, 1]), 0.05)
        near([normal.mean(), normal.std()], [1, 3])
        near(coins.mean(), 0.3)
        near(np.bincount(classes[0]) / n, [0.25, 0, 0.75])
        near([np.mean(dropped == 0), dropped.max()], [0.25, 0.4])

    def test_a_sequence_longer_than_its_input_fails_the_run(self):
        layer = Node("RNN", random(2, 1, 3), random(1, 4, 3), random(1, 4, 4), None, np.int32([3]))
        model, inputs = layer.model()
        program = self.compile(model)
        done = program.run("--data", program.data(inputs.values()), status=1)
        self.assertIn("a sequence length is out of range", done.stderr)

    def test_the_manual_lists_what_the_compiler_does(self):
        manual = (Path(__file__).parents[2] / "docs/operators.md").read_text()
        listed = manual[manual.index("| Operator  ") :]
        self.assertEqual(listed, support.arenac("ops").stdout, "paste the output of `arenac ops`")


if __name__ == "__main__":
    unittest.main()
