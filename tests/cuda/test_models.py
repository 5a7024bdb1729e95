"""Whole models under the emulator, against the CPU back end, and the executable's reports."""

import json
import unittest

import networks
import numpy as np
import support
from support import make_graph, make_model, node, random

EMULATED = ("--target", "cuda", "--emulate")
NO_LIBRARIES = ("--disable", "cudnn,cublas")


class Comparison(support.Case):
    def check(self, network, *options, kernels=(), tolerance=1e-4, env=None):
        """Both thread orders agree with the CPU, on an arena whose dead bytes are NaN."""
        model, inputs = network
        expected = self.compile(model).outputs(*inputs)
        program = self.compile(model, *EMULATED, *options, env=env)
        for order in ("forward", "reverse"):
            actual = program.outputs(
                *inputs, options=["--poison"], env={"ARENAC_EMULATOR_ORDER": order}
            )
            for got, wanted in zip(actual, expected, strict=True):
                np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
        profile = program.run("--profile").stdout
        for kernel in kernels:
            self.assertIn(kernel, profile)
        return profile


class Models(Comparison):
    def test_convolutions(self):
        kernels = ["cuda_conv", "cuda_depthwise", "cuda_pool", "cuda_softmax", "cuDNN engine"]
        self.check(networks.convolutions(), kernels=kernels)

    def test_transformer(self):
        self.check(networks.transformer(), kernels=["cuda_attention", "cuda_normalize", "cuBLASLt"])

    def test_sequences(self):
        self.check(networks.sequences(), kernels=["cuda_recurrent"])

    def test_float16(self):
        self.check(networks.convolutions(np.float16), kernels=["cuDNN engine"], tolerance=1e-2)
        self.check(networks.transformer(np.float16), kernels=["cuda_attention"], tolerance=2e-2)

    def test_precision_fp16_narrows_weights_and_arena(self):
        network = networks.transformer()
        self.check(network, "--precision", "fp16", kernels=["cuda_attention"], tolerance=2e-2)
        path = self.scratch() / "model.onnx"
        path.write_bytes(network[0].SerializeToString())
        wide, narrow = (
            json.loads(support.arenac("plan", path, "--json", *EMULATED, "--precision", p).stdout)
            for p in ("fp32", "fp16")
        )
        self.assertLess(narrow["weight_bytes"], 0.6 * wide["weight_bytes"])
        # Not quite half: the float32 output no longer doubles as room for an activation.
        self.assertLess(narrow["arena_bytes"], 0.7 * wide["arena_bytes"])

    def test_only_tf32_rounds(self):
        model, inputs = networks.dense(rows=16)
        (exact,) = self.compile(model).outputs(*inputs)
        (strict,) = self.compile(model, *EMULATED).outputs(*inputs)
        (rounded,) = self.compile(model, *EMULATED, "--precision", "tf32").outputs(*inputs)
        self.assertLess(abs(strict - exact).max(), 1e-5)
        self.assertTrue(1e-5 < abs(rounded - exact).max() < 1e-2)


class Thorough(Comparison):
    def test_without_libraries(self):
        for network in (networks.convolutions(), networks.transformer(), networks.sequences()):
            self.assertNotRegex(self.check(network, *NO_LIBRARIES), "cuDNN|cuBLAS")

    def test_operands_that_are_views(self):
        self.check(networks.Views(seed=0).network(), kernels=["cuda_matmul", "cuda_attention"])


class Device(support.Case):
    def report(self, program):
        return json.loads(program.run("--memory", "--bench", 3, "--json").stdout)

    def test_memory_adds_up(self):
        program = self.compile(networks.convolutions()[0], *EMULATED)
        plan, report = program.plan(), self.report(program)
        parts = ("allocation", "cudnn", "cublas", "engine", "code", "graph", "later")
        self.assertEqual(report["device_bytes"], sum(report[f"{part}_bytes"] for part in parts))
        planned = plan["arena_bytes"] + plan["weight_bytes"] + plan["io_bytes"]
        self.assertGreaterEqual(report["allocation_bytes"], planned)
        self.assertEqual(report["allocations_during_run"], 0)
        self.assertEqual(report["later_bytes"], 0)

    def test_replayed_runs_give_the_same_result(self):
        for model, inputs in (networks.convolutions(), networks.sequences()):
            program = self.compile(model, *EMULATED)
            data = program.data(inputs, program.outputs(*inputs))
            done = program.run("--data", data, "--check", "--tolerance", 0, "--bench", 2)
            self.assertNotIn("not replayed", done.stderr)

    def test_a_branch_is_taken_on_every_run(self):
        x = random(5)
        branches = {
            f"{name}_branch": make_graph([node(op, "x", name)], {}, [name])
            for name, op in (("then", "Neg"), ("else", "Abs"))
        }
        nodes = [node("If", "flag", "y", **branches)]
        program = self.compile(make_model(nodes, {"flag": True, "x": x}, ["y"]), *EMULATED)
        for flag, expected in ((True, -x), (False, abs(x))):
            data = program.data([np.array(flag), x], [expected])
            done = program.run("--data", data, "--check", "--bench", 2)
            self.assertRegex(done.stderr, "not replayed.*branches on its data")

    def test_streamed_weights_keep_to_the_budget(self):
        """Each thread order exposes the lack of one of the two waits."""
        model, inputs = networks.embedded()
        program = self.compile(model, *EMULATED, "--budget", "4MiB")
        data = program.data(inputs, self.compile(model).outputs(*inputs))
        for order in ("forward", "reverse"):
            for runs in ((), ("--bench", 1)):
                env = {"ARENAC_EMULATOR_ORDER": order}
                done = program.run("--data", data, "--check", *runs, env=env)
                self.assertNotIn("not replayed", done.stderr)
        report = self.report(program)
        self.assertLessEqual(report["device_bytes"], 4 << 20)
        self.assertTrue(4 << 20 < report["streamed_bytes"] < 7 << 20, report)
        program.run("--data", program.data([np.int64([0, 0, 2048, 0, 0])]), status=1)

    def test_a_small_card_says_what_is_needed_and_what_is_free(self):
        x = random(1 << 20)
        program = self.compile(make_model([node("Neg", "x", "y")], {"x": x}, ["y"]), *EMULATED)
        done = program.run(status=1, env={"ARENAC_EMULATOR_MEMORY": 4 << 20})
        self.assertRegex(done.stderr, r"needs 8\.0 MiB .* has \d\.\d MiB free")

    def test_unknown_arch(self):
        path = self.scratch() / "model.onnx"
        path.write_bytes(networks.dense(1)[0].SerializeToString())
        done = support.arenac("plan", path, "--target", "cuda", "--arch", "hopper", status=2)
        self.assertIn("sm_90", done.stderr)


if __name__ == "__main__":
    unittest.main()
