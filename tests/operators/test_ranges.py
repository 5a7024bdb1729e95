"""Operators whose sizes vary, against the same models pinned to each size."""

import json
import os
import re
import unittest
from pathlib import Path

import cases
import numpy as np
import onnx
import range_graphs
import ranged
import support
import test_ml
from onnx import numpy_helper
from random_nodes import GENERATORS, Dice
from ranged import Graph
from support import random

# A size that must be fixed, or a node that is faulty at any size.
FAIR_REFUSAL = r"cannot vary|needs a fixed number|does not fit axis|but needs (a rank|\[)"
# Pinned, an extent of 1 broadcasts and a short mask is extended. One that varies must match.
FAIR_STOP = r"axis \d of \S+ must be \S+ when"


def u_net_step(dtype=np.float32, convolves=True):
    """Convolutions leave the channels last. Without them the image stays row-major."""
    g = Graph(h=(2, 201), w=(2, 60))
    x = g.input(1, 3, "h", "w", dtype=dtype)
    if convolves:
        even = range_graphs.halved_and_doubled(g, x)
    else:
        even = g.Slice(x, [0, 0], g.Mul(g.Div(g.Shape(x, start=2), [2]), [2]), [2, 3])
    y = range_graphs.resized(g, even, x, mode="linear")
    g.outputs.append(g.Conv(y, random(2, 3, 3, 3), pads=[1] * 4) if convolves else y)
    return g


class Checks(support.Case):
    maxDiff = None

    def assert_right_or_declined(self, folders, least_share):
        verdicts = cases.evaluate(folders)
        fair = {"pass": "", "refused": FAIR_REFUSAL, "WRONG": FAIR_STOP}
        unfair = {
            name: (verdict, cause)
            for name, (verdict, cause) in verdicts.items()
            if verdict not in fair or not re.search(fair[verdict], cause)
        }
        self.assertEqual(unfair, {})
        passed = sum(verdict == "pass" for verdict, _ in verdicts.values())
        self.assertGreater(passed / len(folders), least_share)

    def check_random_nodes(self, seeds):
        scratch, folders = self.scratch(), []
        for name, generate in GENERATORS.items():
            for seed in seeds:
                d = Dice(seed)
                folders.append(ranged.loosened_node(d, scratch / f"{name}_{seed}", generate(d)))
        self.assert_right_or_declined(folders, 0.85)

    def check_compiled(self, g, *options):
        """Compiled code writes the outputs that the evaluator is then held to."""
        folder = g.write(Dice(1), self.scratch() / "case", more=2)
        program = self.compile(folder / "model.onnx", *g.flags(), *options)
        program.run("--data-sets", folder, "--output-dir", folder)
        self.assertTrue((folder / "test_data_set_5/output_0.npy").exists())
        self.assertEqual(cases.evaluate([folder]), {"case": ("pass", "")})
        return program


class Quick(Checks):
    def test_random_nodes(self):
        self.check_random_nodes(range(6))

    def test_graphs(self):
        scratch = self.scratch()
        folders = [f().write(Dice(0), scratch / f.__name__, more=4) for f in range_graphs.GRAPHS]
        self.assertEqual(cases.problems(folders, None), {})

    def test_classical_models_take_any_batch(self):
        scratch, folders = self.scratch(), []
        for function in test_ml.Learning.examples:
            for i, (node, *_) in enumerate(function()):
                model, inputs = node.model()
                if all(x.ndim == 2 for x in inputs.values()) and len(inputs) == 1:
                    ranged.name_axes(model, {"x0": ["batch"]})
                    sets = [[ranged.stretched(inputs["x0"], ["n"], {"n": n})] for n in (5, 0, 1)]
                    folder = scratch / f"{function.__name__}_{i}"
                    folders.append(ranged.write(folder, model, {"batch": (0, 5)}, sets))
        self.assertGreater(len(folders), 30)
        self.assertEqual(cases.problems(folders, None), {})

    def test_a_slight_resize_is_tiled(self):
        program = self.check_compiled(u_net_step(), "--max-arena", "min")
        self.assertLess(program.plan()["arena_bytes"], 3 * 200 * 60 * 4 / 2)

    def test_a_slight_resize_that_keeps_the_size_keeps_infinities(self):
        g = u_net_step(convolves=False)
        x = random(1, 3, 4, 6)
        x[0, :, 1, 2] = np.inf, -np.inf, np.nan
        (y,) = self.compile(g.model(), *g.flags()).outputs(x)
        np.testing.assert_array_equal(y, x)

    def test_a_slight_resize_keeps_nothing_between_its_axes(self):
        g, path = u_net_step(convolves=False), self.scratch() / "model.onnx"
        onnx.save(g.model(), path)
        plan = support.arenac("plan", path, "--json", "--dim=h=2..400", "--dim=w=2..300").stdout
        self.assertLess(json.loads(plan)["arena_bytes"], 400 * 300)

    def test_a_faulty_branch_for_a_selection_can_be_bounded_away(self):
        g, path = Graph(n=(1, 5)), self.scratch() / "model.onnx"
        x = g.input("n")
        gaps = g.Compress(x, g.IsNaN(x))
        branches = {
            f"{name}_branch": support.make_graph([support.node(op, [x], [name])], {}, [name])
            for name, op in (("then", "Flatten"), ("else", "Neg"))
        }
        g.outputs.append(g.If(g.Greater(g.Size(gaps), 0), **branches))
        onnx.save(g.model(), path)
        refusal = support.arenac("plan", path, *g.flags(), status=1).stderr
        self.assertIn(f"say so with --bound {gaps}=0", refusal)
        support.arenac("plan", path, *g.flags(), "--bound", f"{gaps}=0")

    def test_a_size_that_must_be_fixed_is_named(self):
        g = Graph(k=(1, 3))
        g.outputs.append(g.Conv(g.input(1, 2, 8), g.input(2, 2, "k")))
        folder = g.write(Dice(0), self.scratch() / "case")
        _, cause = cases.evaluate([folder])["case"]
        self.assertIn("(Conv): the size of the window is k, and cannot vary", cause)


class Thorough(Checks):
    def test_random_nodes(self):
        self.check_random_nodes(range(6, 100))

    def test_onnx_cases(self):
        if "ONNX_TEST_DATA" not in os.environ:
            self.skipTest("no cases: run ./dev test, or set $ONNX_TEST_DATA")
        given = sorted(Path(os.environ["ONNX_TEST_DATA"]).glob("node/*"))
        given = [folder for folder in given if "expanded" not in folder.name]
        verdicts, scratch, folders = cases.evaluate(given), self.scratch(), []
        for seed, folder in enumerate(f for f in given if verdicts[f.name][0] == "pass"):
            model = onnx.load(folder / "model.onnx")
            tensors = cases.load_tensors(folder, "input", model.graph.input)
            if any(t.data_type == t.BFLOAT16 or np.prod(t.dims) > 20000 for t in tensors):
                continue
            inputs = {t.name: numpy_helper.to_array(t) for t in tensors}
            ranged.make_weights_of_fixed_inputs(model, inputs)
            folders.append(ranged.loosened(Dice(seed), scratch / folder.name, model, inputs))
        self.assert_right_or_declined(folders, 0.9)

    def test_compiled_graphs(self):
        emulated = "--target", "cuda", "--emulate"
        for function in range_graphs.GRAPHS:
            for options in ("--threads", "2"), emulated:
                with self.subTest(function.__name__, options=options):
                    self.check_compiled(function(), *options)

    def test_a_slight_resize_in_half_precision(self):
        self.check_compiled(u_net_step(np.float16, convolves=False))
        g = u_net_step()
        folder = g.write(Dice(0), self.scratch() / "case")
        narrowed = "--target", "cuda", "--emulate", "--precision", "fp16"
        program = self.compile(folder / "model.onnx", *g.flags())
        program.run("--data-sets", folder, "--output-dir", folder)
        program = self.compile(folder / "model.onnx", *g.flags(), *narrowed)
        program.run("--data-sets", folder, "--check", "--tolerance", "0.01")


if __name__ == "__main__":
    unittest.main()
