"""Open dimensions, and values that are pinned to a sample."""

import unittest

import numpy as np
from onnx import TensorProto

from models import F32, ImportCase, declare


class OpenDimensions(ImportCase):
    def negation(self, shape, declared):
        x = self.b.input(*shape, name="x")
        self.answer = -self.b[x]
        return declare(self.b.model(self.b.Neg(x)), 0, declared)

    def test_a_leading_one_becomes_1_with_a_note(self):
        printed = self.assert_gives(self.negation((1, 4), ["batch", 4]), self.answer)
        self.assertRegex(printed, "note: .*--dim batch=")

    def test_a_name_has_one_extent_in_every_input(self):
        b = self.b
        state, x = b.input(2, 1), b.input(1)
        model = declare(declare(b.model(b.Add(state, x)), 0, [2, "batch"]), 1, ["batch"])
        self.assert_gives(model, b[state] + b[x])

    def test_the_refusal_spells_out_every_flag(self):
        b = self.b
        model = b.model(b.input(1, name="x"), b.input(1, name="y z"), b.input(1, name="u"))
        declare(declare(declare(model, 0, [1, "frames", "frames"]), 1, [3, None, -1]), 2, None)
        self.assert_refused(
            model, r"add --dim frames=N --shape 'y z=3xNxN' --shape u=NxN\.\.\., or"
        )

    def test_dim(self):
        model = self.negation((3, 5), [3, "frames"])
        self.assert_gives(model, self.answer, flags=["--no-sample", "--dim", "frames=5"])
        self.assert_refused(
            model, "no input dimension called 'frame'.*'frames'", flags=["--dim", "frame=5"]
        )

    def test_sample(self):
        self.assert_gives(self.negation((3, 5), None), self.answer, flags=[])

    def test_flags_overrule_the_sample(self):
        model = self.negation((3, 5), ["batch", "frames"])
        flags = [*self.sample(np.zeros((3, 9), F32)), "--dim", "frames=5"]
        self.assert_gives(model, self.answer, flags=flags)

    def test_a_sample_that_does_not_fit(self):
        model = self.negation((3, 5), ["batch", 5])
        self.assert_refused(model, "has no .*input_0.pb or .npy", flags=self.sample())
        self.assert_refused(
            model, r"\[3,6\].*\[batch,5\]", flags=self.sample(np.zeros((3, 6), F32))
        )
        self.assert_refused(model, "not a folder", flags=["--sample", str(self.root / "absent")])


class PinnedValues(ImportCase):
    def reshape(self, rows):
        b = self.b
        x, half = b.input(12), b.input(name="half", value=[rows // 2])
        shape = b.Concat(b.Mul(half, b.const([2])), b.const([-1]), axis=0)
        self.answer = b[x].reshape(rows, -1)
        return b.model(b.Reshape(x, shape, name="fold"))

    def test_without_a_sample(self):
        self.assert_refused(self.reshape(4), "fold", "input 'half'", "--sample")

    def test_only_the_deciding_input_is_read(self):
        model = self.reshape(4)
        self.assert_gives(model, self.answer, flags=self.sample(None, [2]))
        self.assert_gives(model, self.answer, flags=self.sample(np.zeros(12, F32), [2]))

    def test_the_run_refuses_another_value(self):
        self.assert_run_fails(self.reshape(4), r"pinned .*\[6,-1\]", flags=self.sample(None, [3]))

    def test_samples_as_numpy_saves_them(self):
        b = self.b
        sizes = b.input(value=F32([[1, 2], [3, 4]]))
        shape = b.Cast(b.Reshape(sizes, b.const([4])), to=TensorProto.INT64)
        model = b.model(b.ConstantOfShape(shape))
        for saved in (np.asfortranarray(b[sizes]), b[sizes].astype(">f4"), b[sizes].astype(float)):
            self.assert_gives(model, np.zeros((1, 2, 3, 4), F32), flags=self.sample(saved))


class BoundedOutputs(ImportCase):
    def test_measured_only_when_read(self):
        b = self.b
        x = b.input(value=F32([0, 3, 0, 4]))
        found = b.NonZero(x, name="finder")
        printed = self.assert_gives(b.model(b.Identity(found), x), np.int64([[1, 3]]), b[x])
        self.assertNotIn("measure", printed)
        self.assertIn("measure", self.assert_gives(b.model(b.Neg(found)), np.int64([[-1, -3]])))

    def test_not_measured_on_the_way_out_of_a_function(self):
        b = self.b
        finder = b.function("Find", lambda x: [b.NonZero(x)])
        found = b.Find(b.input(value=F32([0, 3])), domain="local")
        printed = self.assert_gives(b.model(found, functions=[finder]), np.int64([[1]]))
        self.assertNotIn("measure", printed)

    def test_static_when_folded(self):
        b = self.b
        self.assert_gives(b.model(b.Neg(b.NonZero(b.const([0, 1, 1])))), np.int64([[-1, -2]]))


if __name__ == "__main__":
    unittest.main()
