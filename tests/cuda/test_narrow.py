"""Quantised models under the emulator, against the CPU back end. Codes must give its very bits."""

import json
import unittest

import numpy as np
import quantized
import support
from test_ranges import EMULATED, Comparison


class Case(Comparison):
    def agree(self, network, *variants, tolerance=0, **keywords):
        return self.check(network, network.runs, *variants, tolerance=tolerance, **keywords)

    def plan(self, network, *options):
        path = self.scratch() / "model.onnx"
        path.write_bytes(network.model.SerializeToString())
        done = support.arenac("plan", path, "--json", *network.flags, *EMULATED, *options)
        return json.loads(done.stdout)

    def narrow_steps(self, network, *options):
        kernels = (step.get("kernel") or "" for step in self.plan(network, *options)["steps"])
        return [k.removeprefix("cuda_narrow_") for k in kernels if k.startswith("cuda_narrow_")]


class Models(Case):
    def test_convolutions_of_codes(self):
        self.agree(quantized.images())

    def test_every_product_has_a_narrow_kernel(self):
        for options in (), ("--precision", "fp16"):
            for make, matmuls, convs, depthwise in (
                (quantized.images, 0, 4, 2),
                (quantized.integers, 3, 2, 0),
                (quantized.floats, 15, 2, 0),
                (quantized.halves, 9, 0, 0),
            ):
                steps = self.narrow_steps(make(), *options)
                counts = [steps.count(kind) for kind in ("matmul", "conv", "depthwise")]
                self.assertEqual(counts, [matmuls, convs, depthwise], (make.__name__, options))

    def test_weights_are_no_larger_than_in_the_file(self):
        b = quantized.Builder()
        y = b.add("Conv", "x", b.filters(64, 64, 3, 3, bits=4))
        conv = b.finish({"x": "1 64 5 5"}, [y], [()])
        for network in conv, quantized.one_row(512, 256), quantized.large():
            self.assertLess(self.plan(network)["weight_bytes"], 1.1 * network.model.ByteSize())


class Thorough(Case):
    def test_sums_of_codes(self):
        self.agree(quantized.integers(), (), ("--max-arena", "min"))

    def test_weights_that_the_run_makes(self):
        b, step, zero = quantized.Builder(), np.float32(1 / 64), np.uint8(128)
        x, weights = b.quantize("x", zero), b.quantize("w", zero)
        filters = b.add("Transpose", weights, perm=[1, 0, 2])
        thin = b.add("Reshape", weights, np.int64([16, 1, 6]))
        scaled = step, zero
        outputs = [
            b.add("QLinearConv", x, *scaled, filters, *scaled, 4 * step, zero, pads=[1, 2]),
            b.add("ConvInteger", x, thin, zero, np.uint8(3), group=16, pads=[5, 5]),
        ]
        network = b.finish({"x": "2 16 t", "w": "16 2 3"}, outputs, [(9,), (1,)], t=(1, 9))
        self.assertEqual(self.narrow_steps(network).count("depthwise"), 1)
        self.agree(network)

    def test_depths_that_are_odd_or_vary_down_to_none(self):
        b, zero = quantized.Builder(), np.uint8(100)
        codes = b.quantize("x", zero)
        across = b.add("Transpose", codes)
        outputs = [
            b.add("MatMulInteger", across, codes, zero, np.uint8(7)),
            b.blocks(37, 5, 16)("x"),
        ]
        network = b.finish({"x": "t 37"}, outputs, [(33,), (0,), (1,), (160,)], t=(0, 160))
        self.assertEqual(self.narrow_steps(network), ["matmul", "matmul"])
        self.agree(network, tolerance=1e-6)

    def test_floats(self):
        variants = (), ("--max-arena", "min"), ("--precision", "tf32")
        self.agree(quantized.floats(), *variants, tolerance=1e-5)

    def test_halves(self):
        self.agree(quantized.halves(), tolerance=2e-2)
        self.agree(quantized.floats(), ("--precision", "fp16"), tolerance=1e-2)

    def test_precision_leaves_codes_alone(self):
        self.agree(quantized.images(), ("--precision", "fp16"), ("--precision", "tf32"))
        self.agree(quantized.integers(), ("--precision", "fp16"))

    def test_weights_beyond_float16_keep_their_product_in_float32(self):
        for size in 1e-9, 1e4:
            b = quantized.Builder()
            weights = b.add("DequantizeLinear", b.codes(np.int8, 64, 80), b.scales(size, 80))
            y = b.add("Div", b.add("MatMul", "x", weights), np.float32(500 * size))
            network = b.finish({"x": "9 64"}, [b.add("Tanh", y)], [()])
            self.agree(network, ("--precision", "fp16"), tolerance=1e-2)

    def test_bands(self):
        network, least = quantized.images(), ("--max-arena", "min")
        whole, tiled = self.plan(network), self.plan(network, *least)
        self.assertLess(tiled["arena_bytes"], whole["arena_bytes"])
        self.agree(network, least)

    def test_streamed_weights_are_cut_and_stay_narrow(self):
        network, budget = quantized.one_row(2048, 8192), ("--budget", "4MiB")
        self.assertGreater(len(self.narrow_steps(network, *budget)), 1)
        program = self.agree(network, budget, tolerance=1e-5)
        streamed = self.report(program, network, (), "--memory")["streamed_bytes"]
        self.assertTrue(4 << 20 < streamed < 1.1 * network.model.ByteSize(), streamed)

    def test_cublas_takes_large_products_and_may_refuse_them(self):
        network = quantized.large()
        program = self.agree(network, faults=("cublas-best", "cublas"))
        for height, count in (33, 2), (2, 0):
            steps = self.report(program, network, (height,), "--profile")["profile"]
            engines = [step.get("engine") or "" for step in steps]
            self.assertEqual(sum(engine.startswith("cuBLASLt") for engine in engines), count)

    def test_large_products_without_room_are_our_own(self):
        network = quantized.large()
        network.flags = network.flags[:-2]
        program = self.agree(network)
        self.assertNotIn("cuBLAS", str(self.report(program, network, (33,), "--profile")))


if __name__ == "__main__":
    unittest.main()
