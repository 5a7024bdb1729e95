"""Recurrent layers and attention as whole models: their answers, launches and blocks."""

import unittest

import networks
import numpy as np
import support
from launches import EMULATED, profile


class Layers(support.Case):
    def check(self, network, *options, tolerance=1e-5):
        """Agrees with the CPU in both orders, on a large card and a small one."""
        model, inputs = network
        expected = self.compile(model).outputs(*inputs)
        program = self.compile(model, *EMULATED, *options)
        for order, arch in (("forward", "sm_90"), ("reverse", "sm_86")):
            env = {"ARENAC_EMULATOR_ORDER": order, "ARENAC_EMULATOR_ARCH": arch}
            actual = program.outputs(*inputs, options=["--poison", "--memory"], env=env)
            for got, wanted in zip(actual, expected, strict=True):
                np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
        return program, inputs

    def recurrent_launches(self, program, inputs, **keywords):
        steps = profile(program, "--data", program.data(inputs), **keywords)
        launches = [step["launches"] for step in steps if step["kernel"] == "cuda_recurrent"]
        return [sum(launch["count"] for launch in step) for step in launches]

    def test_both_directions_are_one_launch(self):
        unusual = ["HardSigmoid", "LeakyRelu", "Sigmoid", "Tanh", "Sigmoid", "Relu"]
        for network in (
            networks.bidirectional("LSTM", ["y", "h"], clip=0.7, input_forget=1),
            networks.bidirectional("GRU", ["h"]),
            networks.bidirectional("RNN", ["y"], activations=["Relu", "Tanh"]),
            networks.bidirectional("LSTM", ["y"], activations=unusual, activation_alpha=[0.3, 0.1]),
        ):
            self.assertEqual(self.recurrent_launches(*self.check(network)), [1, 0])

    def test_a_smaller_card_takes_the_directions_apart(self):
        checked = self.check(networks.bidirectional("RNN", ["y"], batch=290, hidden=4))
        self.assertEqual(self.recurrent_launches(*checked), [1, 0])
        small = {"ARENAC_EMULATOR_ARCH": "sm_86"}
        self.assertEqual(self.recurrent_launches(*checked, env=small), [1, 1])

    def test_a_refused_cooperative_launch_goes_step_by_step(self):
        program, inputs = self.check(networks.bidirectional("LSTM", ["y", "h"]))
        refusing = {"ARENAC_EMULATOR_FAULT": "cooperative"}
        self.assertGreater(min(self.recurrent_launches(program, inputs, env=refusing)), 12)
        data = program.data(inputs, program.outputs(*inputs))
        done = program.run("--replay", data, "--tolerance", 1e-5, env=refusing)
        self.assertEqual(done.stderr.count("cannot all run at once"), 1)

    def test_a_dump_shows_only_what_was_written(self):
        model, inputs = networks.bidirectional("LSTM", ["y"])
        program = self.compile(model, *EMULATED)
        dump = program.run("--data", program.data(inputs), "--dump", "*", "--poison").stdout
        self.assertEqual(dump.count("float32[6,3,20]"), 3)  # x and each direction's y
        self.assertNotIn("float32[3,20]", dump)  # the last states
        self.assertNotIn("nan", dump)

    def test_a_layer_too_large_for_any_card_goes_step_by_step(self):
        checked = self.check(networks.bidirectional("GRU", ["y"], 1600, 4, linear_before_reset=1))
        self.assertGreater(min(self.recurrent_launches(*checked)), 12)

    def first_launch(self, network, *options, **keywords):
        program, _ = self.check(network, *options, **keywords)
        (step,) = profile(program)
        self.assertFalse(step["idle"])
        return step["launches"][0]

    def test_attention_fills_the_card(self):
        for queries, keys in ((128, 128), (1, 512), (8, 1536)):
            launch = self.first_launch(networks.attention(12, queries, keys))
            self.assertGreaterEqual(launch["blocks"], 132)

    def test_attention_takes_tensor_cores_at_tf32(self):
        network = networks.attention(2, 40, 300)
        launch = self.first_launch(network, "--precision", "tf32", tolerance=2e-3)
        self.assertIn("attend_mma", launch["name"])

    def test_one_sample_cannot_change_another(self):
        """Not even by NaN, which survives a product with zero."""
        for (model, inputs), axis in (
            (networks.bidirectional("LSTM", ["h"]), 1),
            (networks.attention(3, 1, 70), 0),
            (networks.attention(3, 9, 70), 0),
            (networks.convolutions(), 0),
            (networks.transformer(np.float16), 0),
        ):
            program = self.compile(model, *EMULATED, "--disable", "cudnn,cublas")
            (clean,) = program.outputs(*inputs)
            for spoiled in (x for x in inputs if x.dtype.kind == "f"):
                np.moveaxis(spoiled, axis, 0)[1] = np.nan
            (result,) = program.outputs(*inputs)
            self.assertTrue(np.isnan(result.take(1, axis)).any())
            np.testing.assert_array_equal(np.delete(result, 1, axis), np.delete(clean, 1, axis))


if __name__ == "__main__":
    unittest.main()
