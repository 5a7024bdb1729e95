"""Real builds, in which a spilled register is an error."""

import unittest

import decoders
import long_jobs
import networks
import numpy as np
import quantized
import ranged
import support
import trainees

STRICT = {"NVCCFLAGS": "-Xptxas --warn-on-spills,--warning-as-error"}


class Builds(support.Case):
    """For one card, and between them of every file of kernels of inference in floats."""

    cards: tuple[str, ...] = ("--arch", "sm_90")

    def build(self, network, *options):
        return self.compile(network[0], "--target", "cuda", *self.cards, *options, env=STRICT)

    def libraries(self, program):
        dynamic = support.call("readelf", "-d", program.path).stdout
        return [name for name in ("cudnn", "cublas") if f"[lib{name}" in dynamic]

    def test_only_needed_libraries_are_linked(self):
        for network, options, libraries in (
            (networks.convolutions(), ("--precision", "tf32"), ["cudnn"]),
            (networks.transformer(np.float16), (), ["cublas"]),
            (networks.bidirectional("LSTM", ["y"]), (), []),
            (networks.embedded(), ("--budget", "4MiB"), []),
        ):
            self.assertEqual(self.libraries(self.build(network, *options)), libraries)

    def test_a_small_model_stands_alone_and_says_that_there_is_no_gpu(self):
        program = self.build(networks.dense(rows=1))
        self.assertEqual(self.libraries(program), [])
        self.assertNotRegex(support.call("nm", program.path).stdout, "attend|run_layer|tiled_conv")
        done = program.run(status=1, env={"CUDA_VISIBLE_DEVICES": ""})
        self.assertRegex(done.stderr, r"\A.*no usable CUDA GPU.*\n\Z")

    def test_long_jobs_build_and_need_no_library(self):
        self.assertEqual(self.libraries(self.build([long_jobs.typical().model()])), [])


class Thorough(Builds):
    """For all the default cards."""

    cards = ()

    def test_training(self):
        for make in trainees.TRAINEES.values():
            trainee = make()
            self.assertIn("cublas", self.libraries(self.build([trainee.model], *trainee.flags)))

    def test_narrow_products(self):
        for make, libraries in (
            (quantized.images, []),
            (quantized.floats, []),
            (quantized.large, ["cublas"]),
        ):
            network = make()
            self.assertEqual(self.libraries(self.build([network.model], *network.flags)), libraries)

    def test_caches(self):
        for decoder, options in (
            (decoders.Grouped(), ("--cache-type", "int8")),
            (decoders.SpelledOut(), ("--precision", "fp16")),
        ):
            program = self.build([decoder.model], *decoder.flags, *options)
            self.assertIn("store_late_sizes", support.call("nm", program.path).stdout)

    def test_sizes_that_vary(self):
        for network in ranged.sometimes_empty(), ranged.measured():
            self.assertIn("cublas", self.libraries(self.build([network.model], *network.flags)))


if __name__ == "__main__":
    unittest.main()
