"""./dev gpu-check, tried through the emulator on the demo model."""

import json
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class GpuCheckTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def check(self, *options, status):
        command = [str(ROOT / "dev"), "gpu-check", "--emulate", "--models", ".", *options]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        results = json.loads((self.folder / "gpu-check.json").read_text())
        self.assertTrue(results["emulated"])
        return {(check["subject"], check["check"]): check for check in results["checks"]}

    def lay_out_demo_as(self, name):
        shutil.copytree(ROOT / "models/digits/samples", self.folder / name / "test_data_set_0")
        shutil.copy(ROOT / "models/digits/model.onnx", self.folder / name)
        return self.folder / name

    def test_records_everything_and_goes_on_past_failures(self):
        (self.lay_out_demo_as("small_unet") / "model.onnx").write_text("not a model")
        wrong = self.lay_out_demo_as("small_gpt2") / "test_data_set_0/output_1.npy"
        wrong.write_bytes(wrong.read_bytes()[:-400] + bytes(400))
        self.lay_out_demo_as("small_tagger")
        checks = self.check("--only", "small", "--stages", "default", status=1)

        self.assertEqual(checks["small_unet", "default build"]["result"], "failed")
        self.assertIn("model.onnx", checks["small_unet", "default build"]["reason"])
        self.assertEqual(checks["small_gpt2", "default"]["result"], "failed")
        good = checks["small_tagger", "default"]
        self.assertEqual(good["result"], "passed")
        self.assertLess(0, good["actual_arena_bytes"])
        self.assertLessEqual(good["actual_arena_bytes"], good["planned_arena_bytes"])
        self.assertLess(good["planned_arena_bytes"], good["device_bytes"])
        self.assertLess(0, good["median_ms"])
        self.assertIn("cuDNN engine", json.dumps(good["profile"]))

    def test_running_out_of_time_is_recorded_and_is_no_success(self):
        checks = self.check("--only", "digits", "--seconds", "0", status=1)
        self.assertEqual({check["reason"] for check in checks.values()}, {"out of time"})


if __name__ == "__main__":
    unittest.main()
