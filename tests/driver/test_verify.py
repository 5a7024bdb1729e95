"""`arenac verify` on real runs: inside loops and tiled chains, with states, and in float16."""

import re
import unittest

import numpy as np
import support
from support import arenac, node

STRICT = "--tolerance", "1e-30"  # so that the first rounding difference is the culprit


class Verify(support.Case):
    def verify(self, model, *options, status=0):
        path = self.scratch() / "model.onnx"
        path.write_bytes(model.SerializeToString())
        return arenac("verify", path, *options, status=status).stdout

    def test_it_looks_inside_a_loop(self):
        h, w = support.random(4, 64), support.random(64, 64) / 8
        body = support.make_graph(
            [
                node("MatMul", "h w", "product", name="inner"),
                node("Softmax", "product", "shares"),
                node("Add", "shares row", "next"),
            ],
            {"h": h, "row": h},
            ["next"],
        )
        scan = node("Scan", "first rows", "y", name="steps", body=body, num_scan_inputs=1)
        inputs = {"first": h, "rows": support.random(300, 4, 64)}
        model = support.make_model([scan], inputs, ["y"], {"w": w})
        self.assertRegex(self.verify(model), "^all 4 tensors compared agree")
        said = self.verify(model, *STRICT, status=1)
        self.assertRegex(said, "differs is product, .*\n  on trip 0 of the loop steps\n")

    def test_it_looks_inside_a_tiled_chain(self):
        names = "x", "a", "b", "y"
        nodes = [node("Conv", [a, f"k{b}"], [b], pads=[1] * 4) for a, b in zip(names, names[1:])]
        inputs = {"x": support.random(1, 8, 64, 12)}
        weights = {f"k{name}": support.random(1 if name == "y" else 8, 8, 3, 3) for name in "aby"}
        model = support.make_model(nodes, inputs, ["y"], weights)
        tiled = "--max-arena", "min"
        compared = [re.match(r"all (\d+) ", self.verify(model, *o))[1] for o in ((), tiled)]
        self.assertEqual(compared, ["4", "4"])
        said = self.verify(model, *tiled, *STRICT, status=1)
        self.assertRegex(said, r"differs is a, .*\n  in the band from 0 to \d+ along axis [23]\n")

    def test_a_state_starts_as_zeros_and_io_may_be_narrow(self):
        x = support.random(8)
        nodes = [node("Add", "total x", "next"), node("Mul", "next x", "y")]
        model = support.make_model(nodes, {"total": x, "x": x}, ["next", "y"])
        said = self.verify(model, "--state", "next=total", "--io-precision", "fp16")
        self.assertIn("compared agree", said)

    def test_a_float16_layer_norm_whose_squares_overflow_is_right(self):
        x = (support.random(4, 64) * 400).astype(np.float16)
        nodes = [
            node("ReduceMean", "x", "mean", axes=[-1]),
            node("Sub", "x mean", "centred"),
            node("Mul", "centred centred", "squares"),
            node("ReduceMean", "squares", "variance", axes=[-1]),
            node("Add", "variance epsilon", "padded"),
            node("Sqrt", "padded", "deviation"),
            node("Div", "centred deviation", "y"),
        ]
        model = support.make_model(nodes, {"x": x}, ["y"], {"epsilon": np.float16(1e-3)})
        data = self.scratch()
        np.save(data / "input_0.npy", x)
        self.assertIn("compared agree", self.verify(model, "--", "--data", data))
        said = self.verify(model, *STRICT, "--", "--data", data, status=1)
        self.assertLess(float(re.search(r"relative error (\S+),", said)[1]), 1e-3)


if __name__ == "__main__":
    unittest.main()
