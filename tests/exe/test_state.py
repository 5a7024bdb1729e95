"""The executable's options, on a model whose state grows."""

import json
import unittest

import decoder
import numpy as np
import support
from decoder import CAPACITY, TURNS, Reference
from onnx import TensorProto

# The mask has a dimension of its own, which each run must make agree with the state.
FLAGS = *decoder.flags(), "--dim", f"total=1..{CAPACITY}"


class Growing(support.Case):
    def setUp(self):
        self.program = self.shared(decoder.model(total="total"), *FLAGS)

    def data(self, reference, tokens):
        arrays, logits = reference.take(tokens)
        return self.program.data(arrays, [logits])

    def data_sets(self, turns):
        folder, reference = self.scratch(), Reference()
        for k, tokens in enumerate(turns):
            self.data(reference, tokens).rename(folder / f"test_data_set_{k}")
        return folder

    def sizes(self, *options):
        report = json.loads(self.program.run("--json", *options).stdout)
        return {size["name"]: size["value"] for size in report["sizes"]}

    def test_random_inputs_suit_the_state(self):
        self.assertEqual(self.sizes(), {"new": 4, "past": 0, "total": 4})
        self.assertEqual(self.sizes("--dim", "total=3"), {"new": 3, "past": 0, "total": 3})
        looks = "--bench", 2, "--memory", "--profile", "--poison", "--trace", "--dump", "*"
        self.assertEqual(
            self.sizes("--dim", "past=10", *looks), {"new": 2, "past": 10, "total": 12}
        )
        full = self.program.run("--dim", f"past={CAPACITY}", status=1)
        self.assertIn("the state is full", full.stderr)

    def test_a_random_mask_has_no_holes(self):
        model, saved = decoder.model(), self.scratch()
        model.graph.input[3].type.tensor_type.elem_type = TensorProto.INT64
        model.graph.input[3].name = "marks"
        model.graph.node.insert(0, support.node("Cast", "marks", "mask", to=TensorProto.FLOAT))
        program = self.compile(model, *decoder.flags())
        program.run("--dim", "past=8", "--output-dir", saved, "--save-inputs")
        self.assertEqual(np.load(saved / "input_1.npy").tolist(), [[1] * CAPACITY])
        self.assertGreater(np.load(saved / "input_0.npy").max(), 1)

    def test_every_pass_over_data_sets_starts_empty(self):
        sets, trace = self.data_sets(TURNS), self.scratch() / "trace.json"
        looks = "--bench", 2, "--memory", "--profile", "--chrome-trace", trace
        again = "--replay", sets / "test_data_set_0"
        done = self.program.run("--data-sets", sets, "--check", *looks, *again)
        self.assertRegex(done.stdout, r"test_data_set_3 \(.*past=7")
        self.assertRegex(done.stdout, rf"\nstate +{CAPACITY * decoder.POSITION_BYTES} ")

    def test_a_full_state_names_its_data_set(self):
        done = self.program.run("--data-sets", self.data_sets([[1] * 4] * 4), status=1)
        self.assertRegex(done.stderr, "test_data_set_3: the state is full.*--dim past=")

    def test_a_saved_state_goes_on_in_another_process(self):
        state, saved = self.scratch() / "state", self.scratch()
        self.program.run("--data-sets", self.data_sets(TURNS[:2]), "--save-state", state)
        step = "--data", self.data(Reference(TURNS[:2]), TURNS[2]), "--check", "--bench", 2
        self.assertIn("state's length 'past' is 0", self.program.run(*step, status=1).stderr)
        self.program.run(*step, "--load-state", state, "--output-dir", saved, "--save-inputs")
        self.program.run("--data", saved, "--check")
        done = self.program.run("--load-state", state, "--dim", "past=1", status=1)
        self.assertIn("is 6 in the state, but 1 by --dim", done.stderr)

        verdict = support.arenac("verify", self.program.model, *FLAGS, "--", "--data", saved)
        self.assertRegex(verdict.stdout, r"all \d+ tensors compared agree")

    def test_verify_starts_from_a_cache_of_codes(self):
        options, state = (*FLAGS, "--cache-type", "int8", "--"), self.scratch() / "state"
        support.arenac("run", self.program.model, *options, "--save-state", state)
        verdict = support.arenac("verify", self.program.model, *options, "--load-state", state)
        self.assertRegex(verdict.stdout, r"all \d+ tensors compared agree")

    def test_last_keeps_one_position(self):
        program = self.compile(decoder.model(), *decoder.flags(), "--last", "logits")
        arrays, logits = Reference().take(TURNS[0])
        np.testing.assert_allclose(program.outputs(*arrays)[0], logits[:, -1:], 1e-4, 1e-5)


if __name__ == "__main__":
    unittest.main()
