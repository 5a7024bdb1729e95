"""Models whose sizes vary under the emulator, against the CPU back end, in one process."""

import json
import unittest

import numpy as np
import ranged
import support

EMULATED = ("--target", "cuda", "--emulate")
NO_LIBRARIES = ("--disable", "cudnn,cublas")


class Comparison(support.Case):
    def outputs(self, program, sets, *options, **keywords):
        folder = self.scratch()
        program.run("--data-sets", sets, "--output-dir", folder, *options, **keywords)
        return {path.relative_to(folder): np.load(path) for path in folder.glob("*/*.npy")}

    def check(self, network, runs, *variants, tolerance=1e-4, faults=("",)):
        """Stepped on poisoned memory, and as a caller would run it. Returns the last program."""
        sets = network.save_inputs(self.scratch(), runs)
        expected = self.outputs(self.compile(network.model, *network.flags), sets)
        self.assertEqual(len(expected), len(runs) * len(network.model.graph.output))
        ways = [("forward", "", "--poison"), *(("reverse", fault) for fault in faults)]
        for options in variants or [()]:
            program = self.compile(network.model, *network.flags, *EMULATED, *options)
            for order, fault, *flags in ways:
                env = {"ARENAC_EMULATOR_ORDER": order, "ARENAC_EMULATOR_FAULT": fault}
                actual = self.outputs(program, sets, *flags, env=env)
                for name, wanted in expected.items():
                    place = f"{name} with {options}, {order} {fault}"
                    self.assertEqual(actual[name].shape, wanted.shape, place)
                    np.testing.assert_allclose(
                        actual[name], wanted, tolerance, tolerance, err_msg=place
                    )
        return program

    def report(self, program, network, sizes, *options):
        data = program.data(network.inputs(*sizes))
        return json.loads(program.run("--data", data, "--json", *options).stdout)


class Models(Comparison):
    def test_inputs_that_are_empty_or_long(self):
        runs = [(0, 2), (700, 1), (1, 9), (0, 9), (700, 1), (600, 5), (0, 2)]
        self.check(ranged.sometimes_empty(), runs, tolerance=3e-4)


class Thorough(Comparison):
    IMAGES = ((2, 12, 10), (1, 6, 2), (6, 24, 20), (2, 12, 10), (2, 10, 12), (5, 6, 20))
    SENTENCES = ((2, 70), (1, 1), (3, 140), (1, 4), (2, 70), (1, 140), (3, 1), (1, 5))

    def test_convolutions(self):
        network, faults = ranged.convolutions(), ("", "cudnn", "cudnn-fused", "cublas-best")
        variants = NO_LIBRARIES, ("--max-arena", "min"), ("--workspace", "fast")
        program = self.check(network, self.IMAGES, *variants, faults=faults)
        self.assertIn("cuDNN engine", str(self.report(program, network, (2, 12, 10), "--profile")))

    def test_the_engines_that_were_timed_run_the_largest_size(self):
        network = ranged.signal()
        program = self.compile(network.model, *network.flags, *EMULATED, "--workspace", "1MiB")
        report = self.report(program, network, (64,), "--profile", "--time-engines")
        (timed,) = report["engines"]
        self.assertGreater(timed["candidates"], 1)
        self.assertIn(timed["engine"], [step.get("engine") for step in report["profile"]])

    def test_transformer(self):
        self.check(ranged.transformer(), self.SENTENCES, (), NO_LIBRARIES, ("--max-arena", "min"))

    def test_lower_precisions(self):
        variants = ("--precision", "tf32"), ("--precision", "fp16")
        self.check(ranged.transformer(), self.SENTENCES, *variants, tolerance=2e-2)
        self.check(ranged.convolutions(), self.IMAGES, *variants, tolerance=1e-2)

    def test_sequences(self):
        runs = [(7, 6), (1, 1), (9, 20), (2, 9), (7, 6)]
        network = ranged.sequences()
        program = self.check(network, runs, faults=("", "cooperative"))
        refusing = {"ARENAC_EMULATOR_FAULT": "cooperative"}
        done = program.run("--data", program.data(network.inputs(7, 6)), "--profile", env=refusing)
        self.assertRegex(done.stdout, "cuda_recurrent.*cuBLASLt")

    def test_a_layer_with_no_time_steps_that_goes_step_by_step(self):
        self.check(ranged.sometimes_empty(), [(0, 1), (3, 1)], NO_LIBRARIES, faults=["cooperative"])

    def test_workspace_for_few_long_rows(self):
        self.check(ranged.long_rows(), [(1, 9000), (200, 3), (3, 8200), (40, 2100), (1, 3)])

    def test_a_measured_size_is_never_recorded(self):
        network = ranged.measured()
        program = self.check(network, [(1,), (64,), (2,), (30,), (64,)])
        report = self.report(program, network, (30,), "--bench", 2)
        self.assertFalse(report["replayed"])
        self.assertIn("depends on its data", report["replay_failure"])

    def test_streamed_weights_keep_to_the_budget(self):
        network = ranged.embedded()
        program = self.check(network, [(5,), (9,), (5,), (1,), (9,)], ("--budget", "4MiB"))
        few, many = (self.report(program, network, (t,), "--memory") for t in (1, 9))
        self.assertLessEqual(many["device_bytes"], 4 << 20)
        self.assertEqual(many["streamed_bytes"] - few["streamed_bytes"], 8 * 512 * 4)

    def test_operands_that_are_views(self):
        runs = [(7, 5, 45), (1, 1, 5), (4, 2, 33), (2, 4, 8)]
        self.check(ranged.Views(seed=0).ranged(), runs)


if __name__ == "__main__":
    unittest.main()
