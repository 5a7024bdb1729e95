"""Loop nests over short rows, which a C compiler unrolls before it vectorises."""

import itertools
import platform
import unittest

import numpy as np
import support
from onnx import numpy_helper
from support import make_model, node, random

ARCHS = ["native"] + (["x86-64-v3"] if platform.machine() == "x86_64" else [])


class ShortRows(support.Case):
    def check(self, nodes, inputs, weights, wanted):
        """The rows of each input vary in number, so that its loops cannot be merged."""
        model = make_model(nodes, inputs, list(wanted), weights, opset=18)
        for value in model.graph.input:
            value.type.tensor_type.shape.dim[-2].dim_param = "rows"
        for arch in ARCHS:
            program = self.compile(model, "--arch", arch, "--dim", "rows=1..20")
            for name, got in zip(wanted, program.outputs(*inputs.values()), strict=True):
                with self.subTest(arch=arch, output=name):
                    np.testing.assert_array_equal(got, wanted[name])

    def test_each_element_follows_its_own_condition(self):
        nodes, inputs, wanted, weights = [], {}, {}, {"axes": np.array([0, 2, 3])}
        cases = itertools.product((np.float32, np.float64, np.int32), (8, 12, 16, 32))
        for k, (dtype, width) in enumerate(cases):
            x, y = ((random(3, 2, 9, width, seed=s) * 5).round().astype(dtype) for s in (1, 2))
            least = np.arange(width, dtype=dtype) % 3
            inputs |= {f"x{k}": x, f"y{k}": y}
            weights |= {f"zero{k}": np.zeros((), dtype), f"least{k}": least}
            nodes += [
                node("Greater", f"x{k} zero{k}", f"positive{k}"),
                node("Where", f"positive{k} y{k} zero{k}", f"kept{k}"),
                node("ReduceSum", f"kept{k} axes", f"sum{k}"),
                node("Greater", f"x{k} least{k}", f"large{k}"),
                node("Where", f"large{k} y{k} least{k}", f"chosen{k}"),
            ]
            wanted[f"sum{k}"] = np.where(x > 0, y, 0).sum((0, 2, 3), keepdims=True)
            wanted[f"chosen{k}"] = np.where(x > least, y, least)
        self.check(nodes, inputs, weights, wanted)

    def test_a_true_comparison_counts_as_one(self):
        nodes, inputs, wanted, weights = [], {}, {}, {"axes": np.array([1])}
        totals = [(np.uint8, "Max", np.max), (np.uint8, "Min", np.min), (np.int32, "Sum", np.sum)]
        for k, ((dtype, name, total), width) in enumerate(itertools.product(totals, (4, 8, 16))):
            x = inputs[f"x{k}"] = (random(11, width) > -1).astype(dtype) * 3
            zero = weights[f"zero{k}"] = np.zeros((), dtype)
            code = numpy_helper.from_array(zero).data_type
            nodes += [
                node("Greater", f"x{k} zero{k}", f"positive{k}"),
                node("Cast", f"positive{k}", f"number{k}", to=code),
                node("Reduce" + name, f"number{k} axes", f"total{k}"),
            ]
            wanted[f"total{k}"] = total(x > 0, axis=1, keepdims=True)
        self.check(nodes, inputs, weights, wanted)


if __name__ == "__main__":
    unittest.main()
