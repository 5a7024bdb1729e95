"""Sizes that vary, as an executable takes them, refuses them and reports them; and --data-sets."""

import json
import re
import resource
import unittest

import numpy as np
import ranged
import support
from support import node

LAYERS = 2
LARGEST_HIDDEN = 4 * 20 * ranged.WIDTH * 4


def data_sets(program, sets):
    """A new folder for --data-sets, from pairs of inputs and outputs."""
    folder = program.data([])
    for k, (inputs, outputs) in enumerate(sets):
        program.data(inputs, outputs).rename(folder / f"test_data_set_{k}")
    return folder


def sizes_of(report):
    return {size["name"]: size["value"] for size in report["sizes"]}


class Ranged(support.Case):
    @classmethod
    def setUpClass(cls):
        cls.program = cls.shared(ranged.model(LAYERS), *ranged.FLAGS)
        cls.pairs = [(arrays, ranged.outputs(*arrays, LAYERS)) for arrays in ranged.GOOD]
        cls.sets = data_sets(cls.program, cls.pairs)
        cls.small = cls.sets / "test_data_set_0"

    def report(self, *options, status=0):
        return json.loads(self.program.run("--json", *options, status=status).stdout)

    def test_each_data_set_is_written_in_its_true_shapes_within_the_plans_memory(self):
        plan, out = self.program.plan(), self.scratch()

        def confine():
            data = plan["arena_bytes"] + 2 * plan["io_bytes"] + (1 << 20)
            resource.setrlimit(resource.RLIMIT_DATA, (data, data))
            resource.setrlimit(resource.RLIMIT_STACK, (128 << 10, 128 << 10))

        self.program.run("--data-sets", self.sets, "--output-dir", out, preexec_fn=confine)
        for k, arrays in enumerate(ranged.GOOD):
            files = sorted((out / f"test_data_set_{k}").iterdir())
            ranged.assert_outputs(map(np.load, files), arrays, LAYERS)

    def test_the_passes_of_a_benchmark_are_checked_and_timed_by_set(self):
        report = self.report("--data-sets", self.sets, "--check", "--bench", 3, "--profile")
        self.assertEqual((report["runs"], len(report["run_ms"])), (3, 4))
        self.assertTrue(0 < sum(report["run_ms"]) <= report["min_ms"] * (1 + 1e-6))
        self.assertEqual([sizes_of(s)["length"] for s in report["data_sets"]], [3, 20, 0, 1])
        self.assertTrue(all(o["passed"] for s in report["data_sets"] for o in s["outputs"]))
        self.assertEqual(report["profile"][0]["calls"], 4)

    def test_a_failed_check_names_its_set_and_withholds_nothing(self):
        inputs, outputs = self.pairs[0]
        sets = data_sets(
            self.program, [self.pairs[3], (inputs, [-o for o in outputs]), *self.pairs]
        )
        report = self.report("--data-sets", sets, "--check", "--memory", status=1)
        self.assertIn("test_data_set_1: the check failed", report["error"])
        self.assertEqual((len(report["data_sets"]), report["allocations_during_run"]), (6, 0))

    def test_what_is_wrong_with_the_sizes_is_named_and_nothing_is_saved(self):
        for arrays, cause in ranged.BAD_SHAPES + ranged.BAD_DATA:
            folder = self.program.data(arrays)
            done = self.program.run("--data", folder, "--output-dir", folder, "--memory", status=1)
            self.assertRegex(done.stderr, cause)
            self.assertEqual(list(folder.glob("output*")), [])

    def test_a_bad_set_ends_the_pass_and_a_missing_one_is_noticed(self):
        sets = data_sets(self.program, [self.pairs[0], (ranged.inputs(5, 2), []), self.pairs[0]])
        report = self.report("--data-sets", sets, status=1)
        self.assertRegex(report["error"], "^test_data_set_1: .*'batch' is 5")
        self.assertEqual(len(report["data_sets"]), 1)
        (sets / "test_data_set_1").rename(sets / "test_data_set_7")
        self.assertIn("no test_data_set_1", self.program.run("--data-sets", sets, status=1).stderr)
        self.assertIn(
            "no test_data_set_0", self.program.run("--data-sets", self.small, status=1).stderr
        )
        self.program.run("--data-sets", sets, "--data", self.small, status=2)

    def test_random_inputs_are_of_the_largest_sizes_unless_others_are_chosen(self):
        def shape(*options):
            # With this seed the random count is 0 at both sizes, so it makes triples.
            return self.report("--seed", 0, *options)["outputs"][0]["shape"][:2]

        self.assertEqual(shape(), [4, 20])
        self.assertEqual(shape("--dim", "length=6"), [4, 6])
        for words, status, cause in (
            (["length=21"], 1, r"length=21: .* range of 0\.\.20"),
            (["count=3"], 1, "no such dimension"),
            (["length=2", "--dim", "length=2"], 1, "twice"),
            (["length=4", "--data", self.small], 1, "'length' is 3 in the inputs, but 4 by --dim"),
            (["length=-1"], 2, "a name and a size"),
            (["length"], 2, "a name and a size"),
        ):
            self.assertRegex(self.program.run("--dim", *words, status=status).stderr, cause)

    def test_raw_bytes_settle_one_dimension(self):
        raw = self.scratch() / "x"
        ranged.GOOD[0][0].tofile(raw)
        words = "--data", self.small, "--check", "--input", f"x={raw}"
        self.program.run(*words, "--dim", "batch=2")
        self.assertIn("--dim", self.program.run(*words, status=1).stderr)

    def test_the_help_shows_formulas_and_ranges(self):
        text = self.program.run("--help").stdout
        self.assertIn(f"x: float32[batch,length,{ranged.WIDTH}]", text)
        self.assertIn("Dimensions:\n  batch: 1..4\n  length: 0..20\n", text)
        self.assertIn("  count: 0..12\n", text)

    def trace(self, folder, status=0):
        """The arena's events, once their sums have been checked, and all the text."""
        text = self.program.run("--data", folder, "--trace", "--details", status=status).stdout
        pattern = (
            r"^(ALLOC|FREE): (.*) space=arena offset=(\d+) size=(\d+) live=(\d+) .* used=(\d+)"
        )
        events, alive = re.findall(pattern, text, re.MULTILINE), {}
        for event, name, _, size, live, used in events:
            self.assertEqual(name in alive, event == "FREE")
            if alive.pop(name, None) is None:
                alive[name] = int(size)
            self.assertEqual(int(live), sum(alive.values()))
            self.assertLessEqual(int(used), int(size))
        self.assertEqual(alive, {})
        self.assertEqual(re.findall(r"live_used=(\d+)", text)[-1], "0")
        return events, text

    def test_the_trace_keeps_the_plan_and_adds_the_real_sizes(self):
        events, text = self.trace(self.small)
        planned = {(b["name"], b["offset"], b["size"]) for b in self.program.plan()["buffers"]}
        self.assertEqual({(e[1], int(e[2]), int(e[3])) for e in events}, planned)
        self.assertTrue(text.startswith("SIZE: batch value=2 largest=4 step=0\n"))
        self.assertEqual(re.findall(r"SIZE: inner value=(\d+)", text), ["0", "2", "4"])
        self.assertRegex(
            text, rf"FREE: hidden .* size={LARGEST_HIDDEN} .* used=768 .*shape=\[2,3,32\]"
        )
        picked = self.pairs[0][1][2]
        self.assertRegex(text, rf"FREE: picked .* used={picked.nbytes} ")

    def test_the_trace_of_a_run_that_is_cut_off_frees_what_was_alive(self):
        _, text = self.trace(self.program.data(ranged.inputs(2, 4, growth=7)), status=1)
        self.assertEqual(re.findall(r"SIZE: inner value=(\d+)", text), ["0", "7"])

    def test_the_memory_report_sets_each_runs_sizes_against_the_plan(self):
        report = self.report("--data-sets", self.sets, "--memory")
        runs = report["memory_by_data_set"]
        used = [run["used_live_peak_bytes"] for run in runs]
        self.assertTrue(used[2] < used[3] < used[0] < used[1] <= report["planned_live_peak_bytes"])
        self.assertEqual(report["used_live_peak_bytes"], used[1])
        self.assertLess(
            runs[0]["observed_live_peak_bytes"], runs[1]["observed_live_peak_bytes"] / 4
        )
        report = self.report("--data", self.small, "--memory")
        self.assertEqual(report["used_live_peak_bytes"], used[0])
        hidden = next(b for b in report["buffers"] if b["name"] == "hidden")
        self.assertEqual(
            [hidden[key] for key in ("shape", "size", "used")], [[4, 20, 32], LARGEST_HIDDEN, 768]
        )
        text = self.program.run("--data-sets", self.sets, "--memory").stdout
        self.assertRegex(text, rf" {used[0]} +\d+  0 batch=2 length=3 ")
        self.assertLessEqual(max(map(len, text.splitlines())), 80)

    def test_dumps_and_the_timeline_have_the_real_shapes(self):
        out, timeline = self.scratch(), self.scratch() / "trace.json"
        words = "--dump", "h0", "--output-dir", out, "--chrome-trace", timeline
        self.program.run("--data-sets", self.sets, *words)
        for k, (x, *_) in enumerate(ranged.GOOD):
            (dump,) = (out / f"test_data_set_{k}").glob("step_*")
            np.testing.assert_allclose(np.load(dump), np.tanh(x @ ranged.WEIGHTS["w0"]), atol=1e-5)
        events = json.loads(timeline.read_text())["traceEvents"]
        lengths = [e["args"]["value"] for e in events if e["name"] == "length"]
        shapes = [
            e["args"]["results"][0]["shape"]
            for e in events
            if e["ph"] == "X" and "hidden" in e["name"]
        ]
        self.assertEqual(lengths, [3, 20, 0, 1])
        self.assertEqual([shape[-2] for shape in shapes], lengths)
        self.assertTrue(any(e["name"] == "used" and e["args"]["bytes"] for e in events))

    def test_a_replay_may_have_other_sizes(self):
        report = self.report("--data", self.small, "--replay", self.sets / "test_data_set_1")
        self.assertEqual(sizes_of(report["replay"])["batch"], 4)


class State(support.Case):
    def test_it_is_carried_at_one_size_from_set_to_set_and_reset_before_each_pass(self):
        x = np.float32([1, 2])
        nodes = [node("Add", "x old", "new"), node("Neg", "new", "y")]
        model = support.make_model(nodes, {"old": x, "x": x}, ["new", "y"])
        for declared in model.graph.input:
            declared.type.tensor_type.shape.dim[0].dim_param = "batch"
        program = self.compile(model, "--state", "new=old", "--dim", "batch=1..3")
        sets = data_sets(program, [([x], [-k * x]) for k in (1, 2, 3)])
        for options in (), ("--bench", 2), ("--memory", "--profile"):
            text = program.run("--data-sets", sets, "--check", *options).stdout
            self.assertEqual(text.count(": ok\n"), 3)

        other = [x[:1]], [-x[:1]]
        program.run("--data-sets", sets, "--replay", program.data(*other))
        program.data(*other).rename(sets / "test_data_set_3")
        error = program.run("--data-sets", sets, status=1).stderr
        self.assertIn("test_data_set_3: the dimension 'batch' is 1, but 2 in the state", error)


if __name__ == "__main__":
    unittest.main()
