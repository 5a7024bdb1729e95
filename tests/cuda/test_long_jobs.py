"""Work that is shared among threads and blocks gives the answer of a loop, and fills the card."""

import unittest

import long_jobs
import numpy as np
import support
from launches import EMULATED, profile


class LongJobs(support.Case):
    def check(self, family, tolerance=0):
        """Both thread orders give the same bits, on an arena whose dead bytes are NaN."""
        program = self.compile(family.model(), *EMULATED)
        forward, reverse = (
            program.outputs(
                *family.inputs.values(), options=["--poison"], env={"ARENAC_EMULATOR_ORDER": order}
            )
            for order in ("forward", "reverse")
        )
        for (name, wanted), got, again in zip(
            family.expected.items(), forward, reverse, strict=True
        ):
            slack = tolerance * abs(wanted).mean() if tolerance else 0
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=slack, err_msg=name)
            self.assertEqual(got.tobytes(), again.tobytes(), name)
        return program

    def kernels(self, program):
        return {step["kernel"] for step in program.plan()["steps"]}

    def test_totals(self):
        kernels = self.kernels(self.check(long_jobs.totals()))
        self.assertEqual(kernels - {"map"}, {"cuda_pool", "cuda_reduce", "cuda_scan"})

    def test_sorts(self):
        kernels = self.kernels(self.check(long_jobs.sorts()))
        self.assertEqual(kernels - {"map", "gather"}, {"cuda_sort"})

    def test_scatters(self):
        family = long_jobs.scatters()
        program = self.check(family)
        self.assertEqual(self.kernels(program) - {"map"}, {"cuda_scatter"})
        inputs = list(family.inputs.values())
        inputs[1][4321] = 3000
        self.assertIn("index", program.run("--data", program.data(inputs), status=1).stderr)

    def test_typical_shapes(self):
        steps = profile(self.check(long_jobs.typical(), tolerance=1e-5))
        self.assertEqual([step["name"] for step in steps if step["idle"]], [])

    def test_a_step_that_idles_the_card_is_flagged(self):
        """One window over one channel has only a block."""
        x = support.random(1, 1, 512, 512)
        pool = support.node("LpPool", "x", "y", kernel_shape=[500, 500], strides=[500, 500])
        steps = profile(self.compile(support.make_model([pool], {"x": x}, ["y"]), *EMULATED))
        self.assertIn(True, [step["idle"] for step in steps])


if __name__ == "__main__":
    unittest.main()
