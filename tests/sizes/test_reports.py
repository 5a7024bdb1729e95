"""What `plan` and `verify` say of sizes that vary."""

import json
import re
import unittest

import numpy as np
import support
from support import arenac, node, random

WIDTH = 64


def with_length(model, name="length"):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    return model


def encoder(positions=None):
    """It works along each axis in turn, which cannot be tiled, so its arena grows with length."""
    nodes = [
        node("MatMul", "x w", "hidden"),
        node("Softmax", "hidden", "weights", axis=1),
        node("CumSum", "weights along", "mixed"),
        node("Softmax", "mixed", "last", axis=1),
        node("ReduceMax", "last", "y", axes=[1]),
    ]
    weights = {"w": random(WIDTH, WIDTH) / 8, "along": 0}
    if positions:
        weights |= {"table": random(positions, WIDTH), "zero": [0]}
        nodes[:1] = [
            node("Shape", "x", "count", end=1),
            node("Slice", "table zero count", "rows"),
            node("Add", "x rows", "hidden"),
        ]
    return with_length(support.make_model(nodes, {"x": random(1, WIDTH)}, ["y"], weights))


class Plans(support.Case):
    def save(self, model):
        path = self.scratch() / "model.onnx"
        path.write_bytes(model.SerializeToString())
        return path

    def plan(self, model, *options):
        return json.loads(arenac("plan", model, "--json", *options).stdout)

    def test_growth_gives_the_arenas_of_real_plans(self):
        model = self.save(encoder())
        plan = self.plan(model, "--dim=length=20..128", "--growth")
        (size,) = plan["sizes"]
        self.assertEqual((size["name"], size["least"], size["largest"]), ("length", 20, 128))
        self.assertEqual([point["largest"] for point in size["growth"]], [20, 32, 64, 128])
        for point in size["growth"]:
            smaller = self.plan(model, f"--dim=length=20..{point['largest']}")
            self.assertEqual(point["arena_bytes"], smaller["arena_bytes"])
        self.assertEqual(plan["io"][0]["shape"], [128, WIDTH])
        self.assertEqual(plan["io"][0]["extents"], ["length", str(WIDTH)])
        summary = arenac("plan", model, "--dim=length=20..128").stdout
        self.assertRegex(summary, r"if it ends at +20 +32 +64 +128\n")

    def test_the_largest_size_that_fits_does_and_the_next_does_not(self):
        model, limit = self.save(encoder()), "--max-arena=50000"
        refusal = arenac("plan", model, "--dim=length=1..1000", limit, status=3).stderr
        largest = int(re.search(r"--dim length=1\.\.(\d+)\n", refusal)[1])
        self.assertRegex(refusal.splitlines()[-1], r"works is --max-arena \d+$")
        self.plan(model, f"--dim=length=1..{largest}", limit)
        arenac(
            "compile", model, f"--dim=length=1..{largest + 1}", limit, status=3, cwd=model.parent
        )
        roomy = arenac("plan", model, "--dim=length=1..10", limit).stdout
        self.assertIn(f"--dim length=1..{largest}\n", roomy)

    def test_the_search_stops_where_the_model_does(self):
        model = self.save(encoder(positions=48))
        (size,) = self.plan(model, "--dim=length=1..10", "--max-arena=1GiB", "--growth")["sizes"]
        self.assertEqual((size["largest_that_fits"], size["stopped_by"]), (48, "model"))
        said = arenac("plan", model, "--dim=length=1..49").stderr
        self.assertIn("a run at the largest sizes will be refused", said)

    def test_a_dimension_s_name_stays_text(self):
        name = 'n\n*/"<b>'
        model = self.save(with_length(encoder(), name))
        self.assertEqual(self.plan(model, f"--dim={name}=1..4")["sizes"][0]["name"], name)
        self.assertNotIn("<b>", arenac("plan", model, f"--dim={name}=1..4", "--html=-").stdout)


class Verify(support.Case):
    def test_it_compares_bands_and_measured_tensors_at_a_run_s_sizes(self):
        nodes = [
            node("MatMul", "x wide", "hidden"),
            node("Relu", "hidden", "active"),
            node("MatMul", "active narrow", "mixed"),
            node("ReduceMax", "x", "score", axes=[1], keepdims=0),
            node("Greater", "score bar", "is_kept"),
            node("Compress", "mixed is_kept", "kept", axis=0),
            node("Softmax", "kept", "soft"),
            node("ReduceMax", "soft", "y", axes=[1]),
        ]
        weights = {"wide": random(8, 512), "narrow": random(512, 8) / 64, "bar": np.float32(1)}
        folder = self.scratch()
        model = with_length(support.make_model(nodes, {"x": random(1, 8)}, ["y"], weights))
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        np.save(folder / "input_0.npy", random(77, 8))
        options = ["--dim=length=1..400", "--max-arena=min", "-v", "--", "--data", folder]
        done = arenac("verify", folder / "model.onnx", *options)
        self.assertIn("tile", done.stderr)
        self.assertGreaterEqual(int(re.match(r"all (\d+) tensors", done.stdout)[1]), 5)


if __name__ == "__main__":
    unittest.main()
