"""Tensors of int4 and uint4: how files store them, their conversions, and their refusals."""

import json
import unittest

import numpy as np
import onnx
import support
from onnx import TensorProto

from models import F32, ImportCase

UINT4, INT4 = 21, 22
LOWEST = {UINT4: 0, INT4: -8}


def stored(codes, kind, name="", as_numbers=False):
    halves = np.append(codes, [0] * (np.size(codes) % 2)).astype(np.uint8) & 15
    data = halves[::2] | halves[1::2] << 4
    elements = {"int32_data": data.tolist()} if as_numbers else {"raw_data": data.tobytes()}
    return TensorProto(name=name, data_type=kind, dims=np.shape(codes), **elements)


class Nibbles(ImportCase):
    def codes(self, kind, *shape):
        return self.b.rng.integers(LOWEST[kind], LOWEST[kind] + 16, shape)

    def weight(self, codes, kind, **options):
        self.b.weights.append(stored(codes, kind, self.b.fresh("codes"), **options))
        return self.b.weights[-1].name

    def model(self, *outputs):
        return self.b.model(*outputs, opset=21)

    def test_every_way_to_store_them(self):
        b, outputs, expected = self.b, [], []
        for kind in LOWEST:
            for shape in (), (1,), (0, 3), (3, 5), (2, 3), (20, 30), (21, 31):
                codes = self.codes(kind, *shape)
                sources = [self.weight(codes, kind, as_numbers=flag) for flag in (False, True)]
                sources.append(b.Constant(value=stored(codes, kind)))
                outputs += [b.DequantizeLinear(x, b.const(F32(0.5))) for x in sources]
                expected += [F32(codes / 2)] * len(sources)
        self.assert_gives(self.model(*outputs), *expected)

    def test_external_data(self):
        codes = self.codes(INT4, 3, 5)
        model = self.model(self.b.Cast(self.weight(codes, INT4), to=TensorProto.FLOAT))
        (weight,) = model.graph.initializer
        (self.folder / "weights").write_bytes(b"abc" + weight.raw_data)
        onnx.external_data_helper.set_external_data(weight, "weights", 3)
        weight.ClearField("raw_data")
        self.assert_gives(model, F32(codes))

    def test_weights_per_tensor_axis_and_block(self):
        b, outputs, expected = self.b, [], []
        x = b.input(2, 40)
        for kind in LOWEST:
            for shape, form in (
                ((), {}),
                ((9,), {"axis": 1}),
                ((3, 9), {"axis": 0, "block_size": 16}),
            ):
                codes, zero, scale = (
                    self.codes(kind, 40, 9),
                    self.codes(kind, *shape),
                    b.normal(*shape),
                )
                inputs = self.weight(codes, kind), b.const(scale), self.weight(zero, kind)
                outputs.append(b.MatMul(x, b.DequantizeLinear(*inputs, **form)))
                if "block_size" in form:
                    zero, scale = (p.repeat(16, 0)[:40] for p in (zero, scale))
                expected.append(F32(b[x] @ ((codes - zero) * scale)))
        self.assert_gives(self.model(*outputs), *expected)
        self.assert_executable_agrees()

    def test_quantising_saturates_at_four_bits_through_views(self):
        b, outputs, expected = self.b, [], []
        x, scale = b.input(4, 6), b.const(F32(0.125))
        for kind, low in LOWEST.items():
            for zero in 0, 3:
                zeros, form = (
                    ([self.weight(zero, kind)], {}) if zero else ([], {"output_dtype": kind})
                )
                codes = b.Transpose(b.Identity(b.QuantizeLinear(x, scale, *zeros, **form)))
                codes = b.Squeeze(b.Flatten(b.Reshape(codes, b.const([3, 8])), axis=0))
                outputs.append(b.DequantizeLinear(codes, scale, *zeros))
                steps = np.clip(np.rint(b[x] * 8) + zero, low, low + 15) - zero
                expected.append(F32(steps.T.ravel() / 8))
        printed = self.assert_gives(self.model(*outputs), *expected)
        self.assertEqual(printed.count("bits=4"), 2 * len(outputs))

    def test_a_large_weight_stays_packed(self):
        b, codes = self.b, self.codes(INT4, 201, 255)
        w = b.DequantizeLinear(b.Transpose(self.weight(codes, INT4)), b.const(F32(0.5)))
        onnx.save(self.model(b.MatMul(b.input(1, 255), w)), self.folder / "model.onnx")
        plan = json.loads(support.arenac("plan", "--json", self.folder / "model.onnx").stdout)
        self.assertLess(plan["weight_bytes"], 0.6 * codes.size)

    def test_a_dequantised_constant_may_decide_a_shape(self):
        b = self.b
        x, half = b.input(1, 1, 2, 2), b.const(F32(0.5))
        sources = self.weight([2, 2, 4, 4], UINT4), b.const([2, 2, 4, 4], np.int8)
        outputs = [b.Resize(x, "", b.DequantizeLinear(codes, half)) for codes in sources]
        printed = self.assert_gives(self.model(*outputs), *[b[x].repeat(2, 2).repeat(2, 3)] * 2)
        self.assertNotIn("check(", printed)

    def test_refusals(self):
        b, advice = self.b, "4-bit integers can only be"
        x, codes = b.input(2, 2), self.weight(self.codes(INT4, 2, 2), INT4)
        made = b.QuantizeLinear(x, b.const(F32(1)), output_dtype=UINT4)
        self.assert_refused(self.model(made), r"the output .* is uint4 \[2,2\]", advice)
        self.assert_refused(self.model(b.Neg(codes)), r"\(Neg\).* is int4 \[2,2\]", advice)
        self.assert_refused(self.model(b.MatMulInteger(made, codes)), "MatMulInteger", advice)
        self.assert_refused(self.model(b.Cast(x, to=INT4)), "the element type int4", advice)
        branch = b.subgraph(lambda: [b.Identity(made)])
        chosen = b.If(b.input(value=True), then_branch=branch, else_branch=branch)
        self.assert_refused(self.model(b.Cast(chosen, to=TensorProto.FLOAT)), r"\(If\)", advice)
        model = self.model(b.Identity(x))
        model.graph.input[0].type.tensor_type.elem_type = INT4
        self.assert_refused(model, "input", "the element type int4", advice)
        model = self.model(b.Cast(codes, to=TensorProto.FLOAT))
        model.graph.initializer[0].raw_data = bytes(4)
        self.assert_refused(model, codes, "takes 2 bytes, and the file holds 4")


if __name__ == "__main__":
    unittest.main()
