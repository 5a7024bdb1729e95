"""The savings in the text report, the page's data, and the executable's timeline."""

import json
import re
import unittest

import numpy as np
import samples
import support
from support import arenac, make_model, node, random

TILED = "--max-arena", "min"


class Planning(support.Case):
    def setUp(self):
        self.model = self.scratch() / "model.onnx"
        self.model.write_bytes(samples.network().SerializeToString())

    def plan(self, *options):
        return json.loads(arenac("plan", self.model, "--json", *options).stdout)

    def page_data(self, *options):
        page = arenac("plan", self.model, "--html", "-", *options).stdout
        self.assertEqual((page.count("<script"), page.count("</script")), (2, 2))
        return json.loads(re.search(r'application/json">([^<]*)</script>', page)[1])

    def test_savings_are_what_disabling_gives(self):
        rules = ",".join(self.plan()["fusions"])
        off = [f"reuse,{rules},schedule,tile", f"{rules},schedule,tile", "schedule,tile", "tile"]
        arenas = [self.plan("--disable", names)["arena_bytes"] for names in off]
        arenas.append(self.plan(*TILED)["arena_bytes"])
        self.assertEqual(arenas, sorted(set(arenas), reverse=True))
        saved = -np.diff(arenas)
        self.assertEqual([row["bytes"] for row in self.page_data(*TILED)["savings"]], list(saved))
        text = arenac("plan", self.model, *TILED).stdout
        self.assertIn(f"fusion {saved[1] / 1024:.2f} KiB, scheduling", text)
        self.assertLessEqual(text.count("\n"), 36)

    def test_a_tiled_layer_reads_its_weights_once(self):
        def read(*options):
            return sum(step["weight_bytes"] for step in self.page_data(*options)["step_layers"])

        self.assertEqual(read(*TILED, "--disable", "recompute"), read("--disable", "tile"))

    def test_what_is_disabled_saves_nothing(self):
        text = arenac("plan", self.model, "--disable", "schedule,tile").stdout
        self.assertIn("scheduling nothing, tiling nothing", text)

    def test_other_plans_leave_no_mark_on_the_chosen_one(self):
        for options in ((), TILED, ("--target", "cuda")):
            self.assertEqual(self.page_data(*options)["plan"], self.plan(*options))
        logs = [arenac("plan", self.model, "-vv", *more).stderr for more in ((), ("--json",))]
        self.assertEqual(*logs)

    def test_a_tiled_tensor_is_no_state_and_a_recurrent_one_is(self):
        model = samples.network()
        model.graph.node.append(node("ReduceMax", "y", "largest"))
        del model.graph.output[1:]  # so that no output has room for a whole
        model.graph.output[0].name = "largest"
        self.model.write_bytes(model.SerializeToString())
        buffers = self.plan(*TILED)["buffers"]
        whole = 2 * 96 * 96 * 4
        self.assertEqual({b["kind"] for b in buffers if b["size"] == whole}, {"activation"})
        nodes = [node("LSTM", "x w r", "y h c", hidden_size=16), node("MatMul", "h m", "z")]
        weights = {"w": random(1, 64, 4), "r": random(1, 64, 16), "m": random(16, 2)}
        model = make_model(nodes, {"x": random(3, 1, 4)}, ["z"], weights)
        self.model.write_bytes(model.SerializeToString())
        self.assertIn("carried state", arenac("plan", self.model).stdout)

    def test_the_page_goes_only_where_it_may(self):
        for options, status, cause in (
            ((self.model,), 1, "model itself"),
            ((self.model / "page.html",), 1, "cannot write"),
            (("-", "--json"), 2, "standard output"),
            (("-", "--tradeoff"), 2, "--html"),
        ):
            done = arenac("plan", self.model, "--html", *options, status=status)
            self.assertIn(cause, done.stderr)


class Timeline(support.Case):
    def test_it_follows_the_plan(self):
        program = self.compile(samples.network(), *TILED)
        plan, path = program.plan(), program.folder / "trace.json"
        done = program.run("--chrome-trace", path, "--profile", "--bench", 1, "--json")
        events = json.loads(path.read_text())["traceEvents"]

        calls = {row["step"]: row["calls"] for row in json.loads(done.stdout)["profile"]}
        timed = {step: 0 for step in calls if plan["steps"][step]["kernel"]}
        clock, depth, live = 0, 0, None
        for event in events[1:]:
            self.assertAlmostEqual(event["ts"], clock, delta=0.002)
            depth += {"B": 1, "E": -1}.get(event["ph"], 0)
            self.assertIn(depth, (0, 1))
            if event["ph"] == "C":
                live = event["args"]["bytes"]
            if event["ph"] == "X":
                step, clock = event["args"]["step"], event["ts"] + event["dur"]
                timed[step] += 1
                self.assertEqual(event["name"], plan["steps"][step]["name"])
                self.assertEqual(depth, int(calls[step] > 1))
                alive = [b for b in plan["buffers"] if b["first"] <= step <= b["last"]]
                self.assertEqual(live, sum(b["size"] for b in alive if b["kind"] != "spare"))
        self.assertEqual(timed, {step: calls[step] for step in timed})
        self.assertGreater(max(timed.values()), 1)
        self.assertEqual((depth, live), (0, 0))
        self.assertGreater(clock, 0)

        weights = f"{program.path}.weights"
        for path, cause in ((weights, "weights file"), ("/dev/full", "No space")):
            self.assertIn(cause, program.run("--chrome-trace", path, status=1).stderr)
        program.run()


if __name__ == "__main__":
    unittest.main()
