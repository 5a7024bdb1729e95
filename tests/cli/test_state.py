"""--state with patterns, --last, and what `plan` says of a state that grows."""

import json
import re
import unittest

import decoder
import numpy as np
import support
from decoder import CAPACITY, POSITION_BYTES, STATE

RANGES = decoder.flags()[:4]


class Plans(support.Case):
    def plan(self, *options, model=None, status=0):
        path = self.scratch() / "model.onnx"
        path.write_bytes((model or decoder.model()).SerializeToString())
        return support.arenac("plan", path, *options, status=status)

    def json(self, *options, **keywords):
        return json.loads(self.plan("--json", *options, **keywords).stdout)

    def test_a_pattern_is_the_same_as_its_pairs(self):
        pairs = "--state", "present.key=past.key", "--state", "present.value=past.value"
        self.assertEqual(self.json(*RANGES, *pairs), self.json(*RANGES, *STATE))

    def test_refusals(self):
        for cause, *options in (
            ("matches no output", *RANGES, "--state", "gift.*=past.*"),
            (r"equally many \*", *RANGES, "--state", "present.*=past.key"),
            ("old.key", *RANGES, "--state", "present.*=old.*"),
            ("names one of them too", *RANGES, *STATE, "--state", "present.key=past.key"),
            ("give the input's dimension a range", "--dim", "new=1", "--dim", "past=3", *STATE),
            ("it is a state", *RANGES, *STATE, "--last", "present.key"),
            ("logits", *RANGES, *STATE, "--last", "logit"),
        ):
            with self.subTest(cause):
                self.assertRegex(self.plan(*options, status=2).stderr, cause)

    def test_a_sample_may_leave_the_states_out(self):
        ids, mask = decoder.inputs([1, 2, 3], 0, batch=2)
        empty = np.zeros((2, decoder.HEADS, 0, decoder.DEPTH), np.float32)
        expected = self.json("--dim", "batch=2", "--dim", "new=3", *RANGES[2:], *STATE)
        for arrays in (ids, mask), (ids, empty, empty, mask):
            sample = self.scratch()
            for i, array in enumerate(arrays):
                np.save(sample / f"input_{i}.npy", array)
            self.assertEqual(self.json("--sample", sample, *RANGES[2:], *STATE), expected)

    def test_the_state_has_a_row_of_its_own(self):
        text, plan = self.plan(*RANGES, *STATE).stdout, self.json(*RANGES, *STATE)
        state = CAPACITY * POSITION_BYTES
        self.assertEqual(plan["carried_bytes"], state)
        self.assertRegex(text, rf"\n  state .* {state} ")
        self.assertRegex(text, rf"\n  inputs and outputs .* {plan['io_bytes'] - state}\n")
        self.assertIn(f"past: 0..{CAPACITY}, the state's length, at {POSITION_BYTES} B a pos", text)

    def test_the_capacities_that_fit_are_the_largest(self):
        model = decoder.model(total="total", vocabulary=20000)
        options = *decoder.flags(), "--dim", f"total=1..{CAPACITY}", "--emit", "lib"
        options += "--budget", "4MiB"
        text = self.plan(*options, model=model).stdout
        resident, streamed = (
            int(re.search(rf"{label} +--dim past=0\.\.(\d+) --dim total=1\.\.\1\n", text)[1])
            for label in ("all weights resident", "weights streamed")
        )
        (size,) = (
            s
            for s in self.json(*options, "--growth", model=model)["sizes"]
            if "position_bytes" in s
        )
        self.assertEqual(size["largest_with_weights_resident"], resident)
        self.assertEqual(size["largest_that_fits"], streamed)

        def at(capacity):
            return *options, "--dim", f"past=0..{capacity}", "--dim", f"total=1..{capacity}"

        for capacity, is_resident in (
            (resident, True),
            (resident * 11 // 10, False),
            (streamed, False),
        ):
            plan = self.json(*at(capacity), model=model)
            self.assertEqual(plan["resident_weight_bytes"] == plan["weight_bytes"], is_resident)
        refusal = self.plan(*at(streamed + 2), model=model, status=3).stderr
        self.assertRegex(refusal, r"weights streamed +--dim past=0\.\.\d+")


if __name__ == "__main__":
    unittest.main()
