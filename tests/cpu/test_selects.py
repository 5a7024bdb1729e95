"""Selects over short rows, which a C compiler unrolls and then vectorises across rows."""

import platform
import unittest

import numpy as np
import support
from support import make_model, node, random

ARCHS = ["native"] + (["x86-64-v3"] if platform.machine() == "x86_64" else [])
WIDTHS = 8, 12, 16, 32
TYPES = np.float32, np.float64, np.int32


class Selects(support.Case):
    def test_each_element_of_a_row_follows_its_own_condition(self):
        nodes, inputs, wanted, weights = [], {}, {}, {"axes": np.array([0, 2, 3])}
        for k, (dtype, width) in enumerate((t, w) for t in TYPES for w in WIDTHS):
            x, y = ((random(3, 2, 9, width, seed=s) * 5).round().astype(dtype) for s in (1, 2))
            inputs |= {f"x{k}": x, f"y{k}": y}
            weights[f"zero{k}"] = np.zeros((), dtype)
            weights[f"least{k}"] = np.arange(width, dtype=dtype) % 3
            nodes += [
                node("Greater", f"x{k} zero{k}", f"positive{k}"),
                node("Where", f"positive{k} y{k} zero{k}", f"kept{k}"),
                node("ReduceSum", f"kept{k} axes", f"sum{k}"),
                node("Greater", f"x{k} least{k}", f"large{k}"),
                node("Where", f"large{k} y{k} least{k}", f"chosen{k}"),
            ]
            least = weights[f"least{k}"]
            wanted[f"sum{k}"] = np.where(x > 0, y, 0).sum((0, 2, 3), keepdims=True)
            wanted[f"chosen{k}"] = np.where(x > least, y, least)
        model = make_model(nodes, inputs, list(wanted), weights)
        for value in model.graph.input:
            value.type.tensor_type.shape.dim[2].dim_param = "rows"
        for arch in ARCHS:
            program = self.compile(model, "--arch", arch, "--dim", "rows=1..20")
            for name, got in zip(wanted, program.outputs(*inputs.values())):
                with self.subTest(arch=arch, output=name):
                    np.testing.assert_array_equal(got, wanted[name])


if __name__ == "__main__":
    unittest.main()
