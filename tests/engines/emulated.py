"""Models under the emulator, held against the CPU back end, and the engines that they get."""

import json
import shutil
from pathlib import Path

import numpy as np
import support
from support import random

EMULATED = ("--target", "cuda", "--emulate")
TOOLKIT = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1]


def scaled(*shape, seed=0):
    return random(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


class Case(support.Case):
    def build(self, model, inputs, *options):
        """The emulated program, with `data` for --check: the inputs and the CPU's outputs."""
        program = self.compile(model, *EMULATED, *options)
        program.expected = program.data(inputs, self.compile(model).outputs(*inputs))
        return program

    def report(self, program, *options, **variables):
        """Checks the outputs. A keyword such as fault="cudnn" sets ARENAC_EMULATOR_FAULT."""
        env = {f"ARENAC_EMULATOR_{name.upper()}": value for name, value in variables.items()}
        done = program.run("--data", program.expected, "--check", "--json", *options, env=env)
        return json.loads(done.stdout)

    def engines(self, program, *options, **variables):
        steps = self.report(program, "--profile", *options, **variables)["profile"]
        return [step["engine"] for step in steps if step.get("engine")]
