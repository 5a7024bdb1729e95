"""An emulated executable's graph: --replay proves it, and --memory books what each run takes."""

import json
import tempfile
import unittest

import numpy as np
import support
from support import node

EMULATED = "--target", "cuda", "--emulate"
W = support.random(32, 32) / 6


def expected(x):
    return np.float32(np.tanh(x @ W).cumsum(1))


class Replay(support.Case):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        first, other = support.random(16, 32), support.random(16, 32, seed=1)
        nodes = [node("MatMul", "x w", "p"), node("Tanh", "p", "t"), node("CumSum", "t axis", "y")]
        model = support.make_model(nodes, {"x": first}, ["y"], {"w": W, "axis": np.int64(1)})
        cls.program = support.Program(scratch.name, model, *EMULATED)
        cls.first, cls.other = (cls.program.data([x], [expected(x)]) for x in (first, other))
        cls.stale = cls.program.data([other], [expected(first)])

    def report(self, *options, fault="", status=0):
        words = "--data", self.first, "--check", "--json", *options
        done = self.program.run(*words, env={"ARENAC_EMULATOR_FAULT": fault}, status=status)
        return json.loads(done.stdout)

    def test_the_report_says_which_run_was_replayed(self):
        report = self.report("--replay", self.other)
        self.assertEqual((report["replayed"], report["replay"]["replayed"]), (False, True))
        self.assertTrue(report["replay"]["outputs"][0]["passed"])
        self.assertTrue(self.report("--bench", 1)["replayed"])
        self.assertTrue(self.report("--bench", 1, "--profile")["replayed"])

    def test_the_replay_reads_the_other_inputs(self):
        self.assertIn(
            "--replay: the check failed", self.report("--replay", self.stale, status=1)["error"]
        )

    def test_a_launch_that_does_nothing_cannot_pass(self):
        for options in (
            ("--replay", self.other),
            ("--replay", self.first),
            ("--bench", 1),
            ("--bench", 1, "--profile"),
            ("--memory",),
        ):
            report = self.report(*options, fault="graph-launch", status=1)
            self.assertIn("the check failed", report["error"])

    def test_a_failed_capture_fails_the_replay_and_only_slows_other_runs(self):
        report = self.report("--replay", self.other, fault="capture", status=1)
        self.assertRegex(report["error"], r"not replayed: cudaStream\w+Capture failed")
        self.assertFalse(report["replay"]["replayed"])
        report = self.report("--bench", 1, fault="capture")
        self.assertFalse(report["replayed"])
        self.assertIn("Capture", report["replay_failure"])

    def test_each_stage_has_its_row(self):
        report = self.report("--memory")
        for row in "cublas", "code", "graph":
            self.assertGreater(report[f"{row}_bytes"], 0, row)
        self.assertEqual((report["later_bytes"], report["allocations_during_run"]), (0, 0))
        self.assertEqual(self.report("--memory", fault="capture")["graph_bytes"], 0)

    def test_what_later_runs_take_is_seen(self):
        sound = self.report("--memory")
        few, more = (
            self.report("--memory", *runs, fault="graph-leak") for runs in ((), ("--bench", 4))
        )
        self.assertTrue(0 < few["later_bytes"] < more["later_bytes"])
        self.assertTrue(0 < few["allocations_during_run"] < more["allocations_during_run"])
        self.assertEqual(few["code_bytes"], sound["code_bytes"])

    def test_engines_are_timed_on_request(self):
        (engine,) = self.report("--time-engines")["engines"]
        self.assertIn("cuBLASLt", engine["engine"])
        self.assertGreater(engine["candidates"], 1)

    def test_the_profile_lists_launches(self):
        report = self.report("--profile")
        launches = [launch for step in report["profile"] for launch in step["launches"]]
        self.assertEqual(report["launches"], sum(launch["count"] for launch in launches))
        self.assertGreaterEqual(launches[-1]["blocks"] * launches[-1]["threads"], 16)
        self.assertEqual(
            (report["profile"][-1]["bytes"], report["profile"][-1]["idle"]), (4096, False)
        )
        self.assertRegex(self.program.run("--profile").stdout, r"\d+ blocks? of \d+ threads")

    def test_the_profile_flags_a_step_that_would_leave_a_card_idle(self):
        # Without a library, a product with so small a result is one block's work.
        x, w = support.random(16, 2048), support.random(2048, 16)
        nodes = [node("MatMul", "x w", "y"), node("Neg", "x", "z")]
        model = support.make_model(nodes, {"x": x}, ["y", "z"], {"w": w})
        program = self.compile(model, *EMULATED, "--disable", "cudnn,cublas")
        steps = json.loads(program.run("--profile", "--json").stdout)["profile"]
        self.assertEqual(
            {s["results"][0]["name"]: s["idle"] for s in steps}, {"y": True, "z": False}
        )
        self.assertRegex(program.run("--profile").stdout, r"(?s)IDLE.*leave a card idle: 1\n")


if __name__ == "__main__":
    unittest.main()
