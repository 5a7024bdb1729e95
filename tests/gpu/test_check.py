"""./dev gpu-check, tried through the emulator on the demo model."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def check(self, *options, status, fault=""):
        command = [str(ROOT / "dev"), "gpu-check", "--emulate", "--models", ".", *options]
        environment = os.environ | {"ARENAC_EMULATOR_FAULT": fault, "PYTHON": sys.executable}
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        results = json.loads((self.folder / "gpu-check.json").read_text())
        self.assertTrue(results["emulated"])
        return {(check["subject"], check["check"]): check for check in results["checks"]}


class Quick(Case):
    def lay_out_demo_as(self, name):
        shutil.copytree(ROOT / "models/digits/samples", self.folder / name / "test_data_set_0")
        shutil.copy(ROOT / "models/digits/model.onnx", self.folder / name)
        return self.folder / name

    def test_the_demo_passes_in_order(self):
        stages = ["default", "replay", "memory", "library", "engines"]
        checks = self.check("--only", "digits", "--stages", *reversed(stages), status=0)
        self.assertEqual([check.split()[0] for model, check in checks if model == "digits"], stages)
        self.assertTrue(checks["digits", "replay"]["replayed"])
        memory = checks["digits", "memory"]
        self.assertLess(0, memory["actual_arena_bytes"])
        self.assertLess(memory["planned_arena_bytes"], memory["device_bytes"])

    def test_a_library_takes_more_sizes_than_it_keeps_graphs_and_engines_for(self):
        checks = self.check("--only", "ranged_signal", "--stages", "ranges", status=0)
        self.assertEqual(checks["ranged_signal", "ranges library"]["result"], "passed")

    def test_it_goes_on_past_failures(self):
        (self.lay_out_demo_as("small_unet") / "model.onnx").write_text("not a model")
        wrong = self.lay_out_demo_as("small_gpt2") / "test_data_set_0/output_1.npy"
        wrong.write_bytes(wrong.read_bytes()[:-400] + bytes(400))
        self.lay_out_demo_as("small_tagger")
        checks = self.check("--only", "small_[ugt]", "--stages", "default", status=1)
        self.assertIn("model.onnx", checks["small_unet", "default"]["reason"])
        results = [check["result"] for (model, _), check in checks.items() if "small" in model]
        self.assertEqual(results, ["failed", "failed", "passed"])

    def test_a_graph_that_misbehaves_fails(self):
        for fault, stage in (
            ("graph-launch", "replay"),
            ("capture", "replay"),
            ("graph-leak", "memory"),
        ):
            checks = self.check("--only", "digits", "--stages", stage, status=1, fault=fault)
            self.assertEqual(checks["digits", stage]["result"], "failed", fault)

    def test_what_is_skipped_is_recorded_and_is_no_success(self):
        checks = self.check("--only", "digits", "--seconds", "0", status=1)
        self.assertEqual({check["reason"] for check in checks.values()}, {"out of time"})


class Thorough(Case):
    def test_a_conversation_passes_unless_it_is_not_replayed(self):
        options = "--only", "cache_grouped", "--stages", "cache"
        checks = self.check(*options, status=0)
        self.assertEqual(len(checks), 5)  # with the tools
        self.assertEqual(len(checks["cache_grouped", "cache"]["token_ms"]), 16)
        checks = self.check(*options, status=1, fault="capture")
        self.assertIn("recordings and launches", checks["cache_grouped", "cache"]["reason"])

    def test_training_passes_unless_a_replay_does_nothing(self):
        options = "--only", "trained_images", "--stages", "training"
        self.assertEqual(len(self.check(*options, status=0)), 4)  # with the tools
        checks = self.check(*options, status=1, fault="graph-launch")
        self.assertEqual(checks["trained_images", "training"]["result"], "failed")


if __name__ == "__main__":
    unittest.main()
