"""Conversations with small language models under the emulator, against the CPU back end."""

import json
import re
import unittest

import decoders
import numpy as np
import support
from launches import EMULATED, profile

# The tokens' lengths lie on both sides of a part's end, and of the window's.
TURNS = [5, 1, 1, 1, 23, 1, 1, 35, 1, 1, 1, 23, 1, 1]
HALVES = ("--precision", "fp16")


class Conversation(support.Case):
    def expect(self, decoder, *options):
        sets = decoder.save_inputs(self.scratch(), TURNS)
        on_the_cpu = self.compile(decoder.model, *decoder.flags, *options)
        on_the_cpu.run("--data-sets", sets, "--output-dir", sets)
        return sets

    def check(self, decoder, *options, both=(), tolerance=1e-5):
        """Each count of tokens is stepped once, whatever the lengths. `both` is for the CPU too."""
        sets = self.expect(decoder, *both)
        program = self.compile(decoder.model, *decoder.flags, *EMULATED, *options, *both)
        checked = "--data-sets", sets, "--check", "--tolerance", tolerance, "--json"
        program.run(*checked, "--poison", "--memory")
        report = json.loads(program.run(*checked, env={"ARENAC_EMULATOR_ORDER": "reverse"}).stdout)
        replayed = [each["replayed"] for each in report["data_sets"]]
        self.assertEqual(replayed, [count in TURNS[:k] for k, count in enumerate(TURNS)])
        counts = report["graph_recordings"], report["graph_launches"]
        self.assertEqual(counts, (2, sum(replayed)))  # for one token, and for 23
        self.assertNotIn("replay_failure", report)
        return program

    def plan(self, decoder, *options):
        (path := self.scratch() / "model.onnx").write_bytes(decoder.model.SerializeToString())
        return support.arenac("plan", path, *decoder.flags, "--target", "cuda", *options)


class Models(Conversation):
    def test_one_graph_serves_every_token(self):
        decoder = decoders.Grouped()
        program = self.check(decoder, "--disable", "cublas")
        steps = profile(program, "--data", program.data(decoder.inputs(0, 1)))
        first = next(step for step in steps if step["kernel"] == "cuda_attention")["launches"][0]
        self.assertIn("attend_few", first["name"])
        self.assertEqual(first["blocks"], decoders.KEY_HEADS * -(-(decoder.capacity + 1) // 32))

    def test_no_step_writes_the_whole_cache(self):
        whole = re.compile(rf"write .*\[[^]]*(past|total)[^]]*,{decoders.DEPTH}\] strides")
        io = "--io-precision", "fp16"
        for make in decoders.Grouped, decoders.SpelledOut:
            for dtype, options, element_bytes in (
                (np.float32, (), 4),
                (np.float16, (), 2),
                (np.float32, HALVES, 2),
                (np.float32, io, 2),
                (np.float32, HALVES + io, 2),
                (np.float32, (*HALVES, "--cache-type", "int8"), 1 + 4 / decoders.DEPTH),
            ):
                decoder = make(capacity=256, dtype=dtype)
                done = self.plan(decoder, *options, "--json", "--dump-ir", "pack")
                self.assertIn("cuda_attention", done.stderr)
                self.assertNotRegex(done.stderr, whole)
                held = 4 * decoder.capacity * decoders.KEY_WIDTH * element_bytes
                self.assertEqual(json.loads(done.stdout)["state_bytes"], held)

    def test_a_tied_embedding_is_stored_once(self):
        decoder = decoders.Grouped()
        apart, tied = (
            json.loads(self.plan(decoder, "--json", *options).stdout)["weight_bytes"]
            for options in (("--disable", "tie"), ())
        )
        self.assertEqual(apart - tied, decoders.VOCABULARY * decoders.WIDTH * 4)


class Thorough(Conversation):
    def test_masks_and_positions_that_are_spelled_out(self):
        self.check(decoders.SpelledOut(batch=2))

    def test_a_launch_that_holds_the_length_is_named_and_is_right(self):
        """Without the rule, scores over the whole cache are a library's product."""
        decoder = decoders.SpelledOut()
        sets = self.expect(decoder)
        program = self.compile(decoder.model, *decoder.flags, *EMULATED, "--disable", "attention")
        report = json.loads(program.run("--data-sets", sets, "--check", "--json").stdout)
        self.assertEqual(report["graph_launches"], 0)
        self.assertRegex(report["replay_failure"], r"step \d+ \(cuda_.*\) depends on 'past'")

    def test_half_precision(self):
        self.check(decoders.Grouped(dtype=np.float16), tolerance=1e-2)
        self.check(decoders.SpelledOut(), *HALVES, tolerance=1e-2)

    def test_narrow_caches(self):
        self.check(decoders.Grouped(), both=("--cache-type", "fp16"), tolerance=1e-3)
        self.check(decoders.SpelledOut(batch=2), both=("--cache-type", "int8"), tolerance=5e-3)
        self.check(decoders.Grouped(), *HALVES, both=("--cache-type", "int8"), tolerance=2e-2)

    def test_a_tied_embedding_of_codes(self):
        self.check(decoders.Grouped(), both=("--weights", "int4"), tolerance=5e-2)

    def test_streamed_weights(self):
        program = self.check(decoders.Grouped(), "--budget", "min", "--disable", "cublas")
        plan = program.plan()
        self.assertLess(plan["resident_weight_bytes"], plan["weight_bytes"] / 2)


if __name__ == "__main__":
    unittest.main()
