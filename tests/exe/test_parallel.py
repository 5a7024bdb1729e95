"""--parallel: ranks on shares of a batch, on one machine and through shared memory."""

import json
import os
import signal
import subprocess
import unittest
from pathlib import Path

import numpy as np
import support
import trainee
from support import node, random

MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_ess_singleton_isolated": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "ASAN_OPTIONS": "detect_leaks=0",  # Open MPI frees little
}
# The table goes alone, and the others share a bucket.
WEIGHTS = {"table": random(9000, 16), "weight": random(48, 4) / 4, "bias": random(4)}
SAMPLES = np.random.default_rng(0).integers(0, 12, (17, 3)) * 700, np.arange(17) % 4
FLAGS = "--train", "cross-entropy", "--optimizer", "adamw", "--clip-norm", 1, "--dim", "batch=1..8"


def model():
    nodes = [
        node("Gather", "table words", "rows"),
        node("Flatten", "rows", "flat"),
        node("Gemm", "flat weight bias", "y"),
    ]
    made = support.make_model(nodes, {"words": SAMPLES[0]}, ["y"], WEIGHTS)
    made.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return made


class Ranks(support.Case):
    parallel = "--parallel", "mpi"

    def setUp(self):
        self.program = trainee.compiled(model, *FLAGS, *self.parallel)
        self.file = self.scratch() / "saved.safetensors"

    def command(self, arrays, *options):
        data = self.program.data(arrays)
        words = "mpirun", "-n", 2, self.program.path, "--data", data, "--save", self.file, *options
        return [str(word) for word in words]

    def run_two(self, arrays, *options, status=0):
        return support.call(*self.command(arrays, *options), env=MPI, status=status, timeout=100)


class Agreement(Ranks):
    def test_two_ranks_on_half_a_batch_match_one_on_the_whole(self):
        alone, course = trainee.compiled(model, *FLAGS), ("--epochs", 2, "--json")
        even = [array[:14] for array in SAMPLES]
        one = alone.run("--data", alone.data(even), *course, "--save", self.file)
        wanted = trainee.read(self.file)[0]
        two = json.loads(self.run_two(even, *course, "--dim", "batch=4", "--memory").stdout)
        for name, array in trainee.read(self.file)[0].items():
            np.testing.assert_allclose(array, wanted[name], 1e-4, 1e-6, err_msg=name)
        losses = [[e["loss"] for e in report["epochs"]] for report in (json.loads(one.stdout), two)]
        np.testing.assert_allclose(*losses, 1e-5)
        self.assertEqual(len(two["ranks"]), 2)
        self.assertTrue(all(rank["actual_arena_bytes"] > 0 for rank in two["ranks"]))


class Failures(Ranks):
    def test_a_step_that_fails_on_one_rank_fails_on_all(self):
        words = SAMPLES[0][:8].copy()
        words[7, 0] = 9000
        message = self.run_two([words, SAMPLES[1][:8]], status=1).stderr
        self.assertRegex(message, "rank 0: .*failed on another rank")
        self.assertRegex(message, "rank 1: .*out of range")
        self.assertFalse(self.file.exists())

    def test_a_ranks_death_ends_the_job_and_leaves_the_checkpoint_whole(self):
        command = self.command(SAMPLES, "--epochs", 10**7, "--save-every", 1)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=os.environ | MPI, **pipes) as job:
            self.addCleanup(job.terminate)
            for _ in range(2):
                self.assertIn(b"epoch", job.stdout.readline())
            ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
            os.kill(int(ranks[-1]), signal.SIGKILL)
            self.assertIn(b"leaves out 1 of the 17", job.communicate(timeout=100)[1])
        self.assertNotEqual(job.returncode, 0)
        trainee.compiled(model, *FLAGS).run("--resume", self.file)

    def test_buckets_are_in_the_plan_and_engines_go_with_targets(self):
        command = "plan", self.program.model, *FLAGS
        steps = support.arenac(*command, *self.parallel, "--dump-ir", "pack").stderr
        self.assertIn("bucket.1", steps)
        refusal = support.arenac(*command, "--parallel", "nccl", status=2)
        self.assertIn("nccl with --target cuda", refusal.stderr)


class Statistics(support.Case):
    def test_running_statistics_are_the_mean_of_the_ranks(self):
        ones, x = np.ones(3, np.float32), random(8, 3)
        weights = {"scale": ones, "shift": 0 * ones, "mean": 0 * ones, "variance": ones}
        norm = node("BatchNormalization", ["x", *weights], "y m v", training_mode=1)
        made = support.make_model([norm], {"x": x[:4]}, ["y"], weights)
        program = self.compile(made, "--train", "mse", "--parallel", "mpi")
        options = "--data", program.data([x, x]), "--save", program.folder / "saved"
        support.call("mpirun", "-n", 2, program.path, *options, env=MPI, timeout=100)
        saved = trainee.read(program.folder / "saved")[0]
        variances = x.reshape(2, 4, 3).var(1, ddof=1)
        np.testing.assert_allclose(saved["mean"], 0.1 * x.mean(0), atol=1e-6)
        np.testing.assert_allclose(saved["variance"], 0.9 + 0.1 * variances.mean(0), 1e-5)


class OnTheEmulator(Agreement, Failures):
    parallel = "--parallel", "nccl", "--target", "cuda", "--emulate"


if __name__ == "__main__":
    unittest.main()
