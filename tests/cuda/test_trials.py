"""Runs the seeded trials of each CUDA step under the emulator, in both thread orders."""

import os
import subprocess
import sys
import unittest

TRIALS = sys.argv.pop(1)


class Case(unittest.TestCase):
    def check(self, family, count, met=(), arch="sm_90"):
        """The trials pass, and between them they meet each engine or kernel in `met`."""
        for order in ("forward", "reverse"):
            with self.subTest(order=order):
                done = subprocess.run(
                    [TRIALS, family, str(count)],
                    env=os.environ | {"ARENAC_EMULATOR_ORDER": order, "ARENAC_EMULATOR_ARCH": arch},
                    capture_output=True,
                    text=True,
                    check=False,
                )
                self.assertEqual(done.returncode, 0, done.stderr)
                for name in met:
                    self.assertRegex(done.stdout, name)


class Trials(Case):
    def test_matmul(self):
        self.check("matmul", 120, ["none", "cuBLASLt, ", "cuBLASLt . epilogue kernel"])

    def test_conv(self):
        self.check("conv", 60, ["none", ", fused", "not fused", "no library engine fits"])

    def test_depthwise(self):
        self.check("depthwise", 60, ["depthwise_conv", "spread_by_filters"])

    def test_narrow_matmul(self):
        tiles = [f"tiled_narrow<.*{t}>" for t in ("signed char", "float", "Half", "BFloat")]
        self.check("narrow_matmul", 48, tiles)

    def test_narrow_thin(self):
        weights = "Codes<4>", "Codes<8>", "Half", "BFloat"
        kinds = [f"thin_narrow<.*{w}, {rows}>" for w in weights for rows in (1, 4)]
        self.check("narrow_thin", 120, kinds)

    def test_narrow_conv(self):
        self.check("narrow_conv", 60)

    def test_narrow_depthwise(self):
        kinds = [f"depthwise_narrow<{n}, {codes}>" for n in (1, 4) for codes in ("true", "false")]
        self.check("narrow_depthwise", 60, kinds)

    def test_narrow_cublas(self):
        self.check("narrow_cublas", 30, ["cuBLASLt", "finish_sums<1>", "finish_sums<4>", "tiled"])

    def test_pool(self):
        self.check("pool", 90)

    def test_softmax(self):
        self.check("softmax", 60, ["transform_rows", "transform_summarised"])

    def test_normalize(self):
        self.check("normalize", 90, ["transform_rows", "transform_summarised"])

    def test_attention(self):
        tiles = ["attend<.*, 1, .>", "attend<.*, 4, .>", "attend_few", "PartStates"]
        cores = [
            f"attend_mma<{t}.*{shares}" for t in ("float", "Half") for shares in ("true", "false")
        ]
        caches = "float, Half", ".*, signed char"
        narrow = [f"{kernel}<{types}" for kernel in ("attend", "attend_few") for types in caches]
        self.check("attention", 90, tiles + cores + narrow)

    def test_recurrent(self):
        self.check(
            "recurrent",
            120,
            ["run_layer", "apply_gates", "apply_reset", "thin_matmul", "cuBLASLt"],
            "sm_86",
        )

    def test_weight_gradient(self):
        met = ["cuDNN engine", "tiled_weight_gradient", "reduce_terms.*PartSums", "stage_input"]
        self.check("weight_gradient", 64, met)

    def test_filter_gradient(self):
        self.check("filter_gradient", 16, ["FilterSums<true>", "FilterSums<false>", "IntoParts"])

    def test_unpool(self):
        self.check("unpool", 30)

    def test_norm_gradient(self):
        self.check("norm_gradient", 16)

    def test_attention_gradient(self):
        self.check("attention_gradient", 12, ["pass_back<true, 1>", "pass_back<true, 2>"])


class Thorough(Case):
    def test_narrow_products(self):
        self.check("narrow_large", 6)
        self.check("narrow_conv", 600)


if __name__ == "__main__":
    unittest.main()
