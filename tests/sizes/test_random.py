"""Random networks, compiled once for ranges, against the same networks pinned at each size.

The pinned side is the importer and the evaluator, which share no code with the executable.
"""

import itertools
import os
import unittest

import numpy as np
import support
from networks import Network

EVALUATE = os.environ["EVALUATE_CASES"]
EMULATED = ("--target", "cuda", "--emulate")
CPU_OPTIONS = [(), ("--max-arena", "min"), ("--threads", "3"), ("--budget", "min")]


class Comparison(support.Case):
    def check(self, seed, *options):
        network = Network(seed)
        model = network.build(depth=7)
        ranges = {
            name: (network.choose(*leasts), network.choose(*largests))
            for name, leasts, largests in [
                ("batch", (1,), (2, 3)),
                ("height", (1, 1, 6), (19, 32)),
                ("width", (1, 4), (9, 20)),
            ]
        }
        flags = [f"--dim={name}={least}..{largest}" for name, (least, largest) in ranges.items()]
        program = self.compile(model, *flags, *options)

        corners = list(itertools.product(*ranges.values()))
        inside = [[network.random.integers(a, b + 1) for a, b in ranges.values()] for _ in range(3)]
        sizes = [corners[-1], corners[0], network.choose(*corners[1:-1]), *inside]
        folders = []
        for batch, height, width in sizes:
            x = support.random(batch, network.input_channels, height, width)
            folder = program.folder / f"{len(folders)}_at_{batch}x{height}x{width}"
            data = folder / "test_data_set_0"
            data.mkdir(parents=True)
            (folder / "model.onnx").symlink_to(program.model)
            np.save(data / "input_0.npy", x)
            program.run("--data", data, "--output-dir", data)
            folders.append(folder)
        verdicts = support.call(EVALUATE, *folders).stdout.splitlines()[:-1]
        self.assertEqual([line.partition(": ")[2] for line in verdicts], ["pass"] * len(sizes))

    def check_seeds(self, seeds, choices):
        for seed in seeds:
            options = choices[seed % len(choices)]
            with self.subTest(seed=seed, options=options):
                self.check(seed, *options)


class Quick(Comparison):
    def test_on_the_cpu(self):
        self.check_seeds(range(4), CPU_OPTIONS)


class Thorough(Comparison):
    def test_on_the_cpu(self):
        self.check_seeds(range(4, 120), CPU_OPTIONS)

    def test_on_the_emulator(self):
        choices = [EMULATED, (*EMULATED, "--max-arena=min"), (*EMULATED, "--disable=cudnn,cublas")]
        self.check_seeds(range(200, 224), choices)


if __name__ == "__main__":
    unittest.main()
