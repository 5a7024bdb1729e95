"""The plan's JSON and CSV, its modules and the trade-offs."""

import csv
import json
import re
import unittest

import numpy as np
import samples
import support
from support import arenac, make_model, node, random

VERSION_1 = {
    "format": int,
    "target": str,
    "arch": str,
    "threads": int,
    "arena_bytes": int,
    "live_peak_bytes": int,
    "peak_step": int,
    "optimal": bool,
    "total_tensor_bytes": int,
    "weight_bytes": int,
    "io_bytes": int,
    "resident_weight_bytes": int,
    "reserved_bytes": int,
    "estimated_ns": int,
    "fusions": dict,
    "steps": list,
    "buffers": list,
}

UNTILED = "--disable", "tile,winograd"


def within(name, outer):
    return f"{name}.".startswith(f"{outer}.")


class Data(support.Case):
    def setUp(self):
        self.model = self.scratch() / "model.onnx"
        self.model.write_bytes(samples.hourglass().SerializeToString())

    def plan(self, *options):
        return json.loads(arenac("plan", self.model, "--json", *options).stdout)

    def test_version_1_is_whole(self):
        plan = self.plan(*UNTILED)
        self.assertEqual({key: type(plan[key]) for key in VERSION_1}, VERSION_1)
        self.assertEqual(plan["format"], 1)
        self.assertEqual((plan["fusions"]["batchnorm"], plan["fusions"]["lstm"]), (1, 0))
        self.assertEqual(plan["steps"][1]["name"], "/MaxPool")
        lines = arenac("plan", self.model, "--csv", "-", *UNTILED).stdout.splitlines()
        rows = [
            [b["name"], *map(str, (b["first"], b["last"] + 1, b["size"], 64))]
            for b in plan["buffers"]
            if b["kind"] != "spare"
        ]
        self.assertEqual(
            list(csv.reader(lines)), [["id", "lower", "upper", "size", "alignment"], *rows]
        )

    def test_the_lines_are_those_of_version_1(self):
        text = arenac("plan", self.model, "--json").stdout
        lines, plan = text.splitlines(), json.loads(text)
        keys = [re.findall(r'"(\w+)": ', line) for line in lines]
        self.assertEqual(keys[0], ["format", "target", "arch", "threads"])
        self.assertEqual(keys[1], ["arena_bytes", "live_peak_bytes", "peak_step", "optimal"])
        self.assertEqual(lines[5], ' "steps": [')
        steps = [line for line in keys if line[:2] == ["name", "kernel"]]
        self.assertEqual(len(steps), len(plan["steps"]))
        start = ["name", "kind", "size", "offset", "first", "last"]
        self.assertEqual([line[:6] for line in keys].count(start), len(plan["buffers"]))
        text = arenac("plan", self.model, "--json", "--tradeoff").stdout
        row = json.loads(text.splitlines()[1].rstrip(","))
        self.assertEqual(
            list(row), ["arena_bytes", "estimated_ns", "tiled_chains", "recomputes", "default"]
        )

    def test_buffers_have_shapes_and_weights_their_names(self):
        plan = self.plan(*UNTILED)
        fields = "type", "shape", "module", "tensors"
        rows = plan["buffers"] + plan["weights"] + plan["io"]
        found = {row["name"]: tuple(row[field] for field in fields) for row in rows}
        self.assertEqual(found["deep"], ("float32", [1, 256, 16, 16], "body.0", ["deep"]))
        self.assertEqual(found["joined"][3], ["skip", "wide", "joined"])
        self.assertEqual(found["head.weight"], ("float32", [1, 32, 3, 3], "head", ["head.weight"]))
        self.assertEqual(found["x"], ("float32", [1, 1, 128, 128], None, ["x"]))
        for weight in plan["weights"]:
            self.assertRegex(weight["name"], r"^(stem|body|head)\.")
        last = max(plan["weights"], key=lambda weight: weight["offset"])
        self.assertEqual(last["offset"] + last["size"], plan["weight_bytes"])

    def test_modules_add_up(self):
        for options in (), ("--max-arena", "min"), ("--budget", "min"):
            plan = self.plan(*options)
            names = [(module["name"], module["parent"]) for module in plan["modules"]]
            self.assertEqual(names[names.index(("body", None)) + 1], ("body.0", "body"))

            def alive(step, plan=plan):
                buffers = [b for b in plan["buffers"] if b["kind"] != "spare"]
                return [b for b in buffers if b["first"] <= step <= b["last"]]

            for i, step in enumerate(plan["steps"]):
                self.assertEqual(step["live_bytes"], sum(b["size"] for b in alive(i)))
            for module in plan["modules"]:
                weights, peak, steps = (
                    [row for row in rows if within(row["module"], module["name"])]
                    for rows in (plan["weights"], alive(plan["peak_step"]), plan["steps"])
                )
                self.assertEqual(module["weight_bytes"], sum(row["size"] for row in weights))
                self.assertEqual(module["peak_bytes"], sum(row["size"] for row in peak))
                most = max(step["live_bytes"] for step in steps if step["kernel"])
                self.assertEqual(module["live_bytes"], most)
        text = arenac("plan", self.model, *UNTILED).stdout
        self.assertRegex(text, r"By module\n.*\n +1.14 MiB +256.00 KiB +2.25 MiB  body\n")
        self.assertRegex(text, r"2.00 MiB  float32\[1,32,128,128\] +steps 0-4 +joined\n")

    def test_near_misses_are_listed_and_counted(self):
        self.assertIn("Near misses: none\n", arenac("plan", self.model).stdout)
        self.model.write_bytes(samples.wrong_cell().SerializeToString())
        plan = self.plan()
        (miss,) = plan["near_misses"]
        self.assertEqual(
            (miss["rule"], miss["node"], miss["found"]), ("lstm", "/cell/update", "Sub")
        )
        self.assertRegex(miss["expected"], "^Add ")
        steps = len(plan["steps"]) - 1  # the cell would be one
        self.assertEqual(miss["cost"]["steps"], steps)
        line = f"lstm: {miss['text']}; costs {steps} more steps and 1.00 KiB of intermediates\n"
        done = arenac("plan", self.model, "-v")
        self.assertIn(line, done.stderr)
        self.assertIn(f"Near misses: lstm 1, at a cost of {steps} steps;", done.stdout)
        for name in "lstm", "LST", "cell", "update", "kept":
            self.assertIn(line, arenac("plan", self.model, "--why", name).stdout)

    def test_any_bytes_make_a_name(self):
        nodes = [node("MatMul", "x w", "a-----"), node("MatMul", "a----- w", "y")]
        model = make_model(nodes, {"x": np.ones((1, 8), np.float32)}, ["y"], {"w": random(8, 8)})
        self.model.write_bytes(model.SerializeToString().replace(b"a-----", b'\xff\x1b"\\\xc3\xa9'))
        text = arenac("plan", self.model, "--json").stdout
        self.assertTrue(text.isascii() and "\x1b" not in text)
        self.assertEqual(json.loads(text)["buffers"][0]["name"], '\xff\x1b"\\é')

    def test_the_tradeoff_covers_the_weights(self):
        budgets = self.plan("--tradeoff")["budgets"]
        self.assertEqual(budgets[0]["streamed_weight_bytes"], 0)
        self.assertGreater(budgets[-1]["streamed_weight_bytes"], 2**20)
        text = arenac("plan", self.model, "--tradeoff").stdout
        for row in budgets[1], budgets[-1]:
            plan = self.plan("--budget", row["total_bytes"])
            for field in "arena_bytes", "resident_weight_bytes":
                self.assertEqual(row[field], plan[field])
            self.assertIn(f" {row['total_bytes']} ", text)


if __name__ == "__main__":
    unittest.main()
