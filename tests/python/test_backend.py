"""What ONNX's own runner does not ask of arenac.backend."""

import unittest

import arenac.backend
import numpy as np
import support
from common import WEIGHTS, Case, assert_close, linear, parse


class Backend(Case):
    def test_each_new_shape_gets_a_build_and_new_values_none(self):
        prepared = arenac.backend.prepare(linear(), cache_dir=self.cache)
        before = len(list(self.cache.glob("*/library")))
        for seed, batch in enumerate((2, 5, 2, 5)):
            x = support.random(batch, 8, seed=seed)
            assert_close(prepared.run({"x": x})["y"], x @ WEIGHTS)
        self.assertEqual(len(list(self.cache.glob("*/library"))) - before, 2)
        self.assertRaisesRegex(arenac.InputError, "1 inputs, not 2", prepared.run, [x, x])

    def test_a_value_that_decides_a_shape_may_change(self):
        model = parse("g (float[6] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }")
        prepared, x = arenac.backend.prepare(model, cache_dir=self.cache), support.random(6)
        for shape in (2, 3), (3, 2), (2, 3):
            np.testing.assert_array_equal(prepared.run([x, np.int64(shape)])[0], x.reshape(shape))

    def test_one_node(self):
        x, clip = support.random(5), support.node("Clip", ["x", "", "most"], "y")
        (y,) = arenac.backend.run_node(clip, [x, np.float32(0)], cache_dir=self.cache)
        np.testing.assert_array_equal(y, np.minimum(x, 0))

    def test_an_unknown_device_is_refused(self):
        self.assertRaisesRegex(arenac.OptionError, "TPU", arenac.backend.prepare, linear(), "TPU")


if __name__ == "__main__":
    unittest.main()
