"""Training steps under the emulator, against the CPU back end."""

import json
import unittest

import numpy as np
import support
import trainees
from launches import EMULATED
from train.reference import read_checkpoint

NO_LIBRARIES = ("--disable", "cudnn,cublas")
IMAGE_KERNELS = {"cuda_weight_gradient", "cuda_filter_gradient", "cuda_channel_sums", "cuda_unpool"}
SEQUENCE_KERNELS = {"cuda_norm_gradient", "cuda_attention_gradient", "cuda_unwind"}


def assert_same_state(state, wanted, tolerance):
    for name, array in wanted.items():
        np.testing.assert_allclose(state[name], array, 10 * tolerance, tolerance, err_msg=name)


class Case(support.Case):
    def build(self, trainee, *options):
        """The emulated program, with the CPU's results in `expected`."""
        program = self.compile(trainee.model, *EMULATED, *trainee.flags, *options)
        program.expected = trainee.export(self.scratch())
        return program

    def train(self, program, *options, tolerance=1e-4, **variables):
        """The losses and the checkpoint are the CPU's. Returns the report and the checkpoint."""
        env = {f"ARENAC_EMULATOR_{name.upper()}": value for name, value in variables.items()}
        saved = program.folder / "saved.safetensors"
        checking = "--data-sets", program.expected, "--check", "--tolerance", tolerance
        done = program.run(*checking, "--json", "--save", saved, *options, env=env)
        wanted = read_checkpoint(program.expected / "trained.safetensors")
        assert_same_state(read_checkpoint(saved), wanted, tolerance)
        return json.loads(done.stdout), saved.read_bytes()

    def check(self, trainee, *options, kernels=frozenset()):
        """Neither the order of the threads nor the runs that reports add change a bit."""
        program = self.build(trainee, *options)
        report, stepped = self.train(program, "--memory", "--profile", "--poison")
        self.assertLessEqual(kernels, {step["kernel"] for step in report["profile"]})
        self.assertEqual(report["later_bytes"], 0)
        plain, replayed = self.train(program, order="reverse")
        self.assertTrue(plain["data_sets"][-1]["replayed"])
        self.assertEqual(stepped, replayed)
        return program, report["profile"]


def engines(profile, kernel):
    return "\n".join(step.get("engine") or "" for step in profile if step["kernel"] == kernel)


class Models(Case):
    def test_images(self):
        program, profile = self.check(trainees.images(), kernels=IMAGE_KERNELS)
        self.assertIn("cuBLASLt", engines(profile, "cuda_weight_gradient"))
        self.train(program, fault="cudnn,cublas")


class Thorough(Case):
    def test_sequences(self):
        program, _ = self.check(trainees.sequences(), kernels=SEQUENCE_KERNELS)
        self.train(program, fault="cooperative")

    def test_a_schedule_reaches_the_replayed_updates(self):
        trainee = trainees.layers().pinned()
        program, _ = self.check(trainee)
        loop = "--data", program.expected / "test_data_set_0", "--epochs", 6, "--schedule", "cosine"
        states = []
        for each in program, self.compile(trainee.model, *trainee.flags):
            each.run(*loop, "--save", each.folder / "looped.safetensors")
            states.append(read_checkpoint(each.folder / "looped.safetensors"))
        assert_same_state(*states, 1e-4)
        self.assertEqual(states[0]["optimizer.step"], 6)

    def test_a_loss_that_is_not_finite_stops_a_replay(self):
        program = self.build(trainees.layers().pinned())
        last = program.expected / "test_data_set_3/input_0.npy"
        np.save(last, np.load(last) * np.float32(np.nan))
        done = program.run("--data-sets", program.expected, status=1)
        self.assertIn("the loss is not finite", done.stderr)

    def test_a_budget_covers_the_state(self):
        budget = (2 << 20) + (300 << 10)  # of which the driver's rounding may take 2 MiB
        program = self.build(trainees.images().pinned(), "--budget", budget)
        report, _ = self.train(program, "--memory")
        covered = report["device_bytes"] - report["code_bytes"] - report["graph_bytes"]
        self.assertLessEqual(covered, budget)

    def test_pinned_sizes_without_libraries(self):
        for trainee in trainees.images(), trainees.sequences():
            _, profile = self.check(trainee.pinned(), *NO_LIBRARIES)
            self.assertNotRegex(json.dumps(profile), "cuDNN|cuBLAS")

    def test_the_least_arena(self):
        for trainee in trainees.images(), trainees.images().pinned(), trainees.sequences().pinned():
            self.check(trainee, "--max-arena", "min")

    def test_every_card_has_engines_for_the_gradients(self):
        options = "--precision", "tf32", "--workspace", "fast"
        program = self.build(trainees.images().pinned(), *options)
        for card in ("sm_80", "sm_86", "sm_89", "sm_90", "sm_120"):
            report, _ = self.train(program, "--profile", tolerance=0.01, arch=card)
            chosen = engines(report["profile"], "cuda_weight_gradient")
            self.assertIn("cuDNN engine", chosen, card)
            self.assertNotIn("short of room", chosen, card)
        self.train(program, "--time-engines", tolerance=0.01)


if __name__ == "__main__":
    unittest.main()
