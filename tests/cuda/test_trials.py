"""Runs the seeded trials of each CUDA step under the emulator, in both thread orders."""

import os
import subprocess
import sys
import unittest

TRIALS = sys.argv.pop(1)


class Trials(unittest.TestCase):
    def check(self, family, count, engines=()):
        """The trials pass, and between them they meet each of `engines`."""
        for order in ("forward", "reverse"):
            with self.subTest(order=order):
                done = subprocess.run(
                    [TRIALS, family, str(count)],
                    env=os.environ | {"ARENAC_EMULATOR_ORDER": order},
                    capture_output=True,
                    text=True,
                    check=False,
                )
                self.assertEqual(done.returncode, 0, done.stderr)
                for engine in engines:
                    self.assertIn(engine, done.stdout)

    def test_matmul(self):
        self.check("matmul", 120, ["none", "cuBLASLt, ", "cuBLASLt + epilogue kernel"])

    def test_conv(self):
        self.check("conv", 60, ["none", ", fused", "not fused", "no library engine fits"])

    def test_depthwise(self):
        self.check("depthwise", 60)

    def test_pool(self):
        self.check("pool", 90)

    def test_softmax(self):
        self.check("softmax", 60)

    def test_normalize(self):
        self.check("normalize", 90)

    def test_attention(self):
        self.check("attention", 48)

    def test_recurrent(self):
        self.check("recurrent", 120, ["none", "cuBLASLt"])


if __name__ == "__main__":
    unittest.main()
