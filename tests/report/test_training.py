"""What `plan` says of a training step."""

import json
import re
import unittest

import support
from support import arenac, node, random

TRAIN = ["--train=cross-entropy", "--momentum=0.9", "--trainable=second,head"]
WEIGHTS = {"first": random(16, 64), "second": random(64, 64), "head": random(64, 10)}


def network():
    nodes = [node("MatMul", "x first", "a"), node("MatMul", "a second", "b")]
    nodes += [node("Tanh", "b", "c"), node("MatMul", "c head", "y")]
    model = support.make_model(nodes, {"x": random(1, 16)}, ["y"], WEIGHTS)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


class Training(support.Case):
    def plan(self, *options, **keywords):
        path = self.scratch() / "model.onnx"
        path.write_bytes(network().SerializeToString())
        return arenac("plan", path, *TRAIN, *options, **keywords)

    def test_the_categories_add_up_to_what_is_held(self):
        plan = json.loads(self.plan("--dim=batch=32", "--json").stdout)
        trained = WEIGHTS["second"].nbytes + WEIGHTS["head"].nbytes
        self.assertAlmostEqual(plan["trained_bytes"], trained, delta=256)
        self.assertAlmostEqual(plan["optimizer_bytes"], trained, delta=1024)
        outside = sum(plan[f"{part}_bytes"] for part in ("trained", "optimizer", "weight", "io"))
        self.assertEqual(sum(plan["categories"].values()), outside + plan["live_peak_bytes"])
        forward, backward, update = plan["phases"]
        self.assertEqual(forward["categories"]["weight_gradients"], 0)
        self.assertGreater(backward["categories"]["activation_gradients"], 0)
        self.assertGreater(update["categories"]["weight_gradients"], 0)
        for phase in plan["phases"]:
            self.assertEqual(plan["steps"][phase["fullest_step"]]["phase"], phase["name"])
            self.assertEqual(sum(phase["categories"].values()), outside + phase["live_bytes"])
        self.assertRegex(self.plan("--dim=batch=32").stdout, "forward +backward +update\n")

    def test_the_largest_batch_that_fits(self):
        limit = "--budget=4MiB"
        batch = int(re.search(r"--dim batch=(\d+)\n", self.plan("--dim=batch=32", limit).stdout)[1])
        self.plan(f"--dim=batch={batch}", limit, "--json")
        refusal = self.plan(f"--dim=batch={batch + 1}", limit, status=3).stderr
        self.assertIn("The largest that fits:\n  --dim batch=", refusal)


if __name__ == "__main__":
    unittest.main()
