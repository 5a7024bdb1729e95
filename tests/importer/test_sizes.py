"""Ranges, arithmetic on sizes, and sizes that depend on the data."""

import unittest

import numpy as np
import support
from onnx import TensorProto

from models import F32, VaryingCase

I64 = np.int64
FLOAT, INT32, INT64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64


def lengths(*counts):
    return [[(n,)] for n in counts]


def masks(*rows):
    return [[np.array(row, bool)] for row in rows]


class Flags(VaryingCase):
    def imported(self, *flags):
        return support.arenac(
            "plan", self.folder / "model.onnx", "--dump-ir", "import", *flags
        ).stderr

    def refusal(self, *flags, status=1):
        return support.arenac("plan", self.folder / "model.onnx", *flags, status=status).stderr

    def test_ranges_as_people_type_them(self):
        self.write(self.b.Neg(self.input(2, "n")))
        self.assertIn("size n = 0..9", self.imported("--dim", "n=0..9"))
        self.assertIn("float32[2,4]", self.imported("--dim", "n=0..9", "--dim", "n=4..4"))
        for typed in ("1-9", "1:9", "1,9", "1...9", "9..1"):
            self.assertIn("as in 1..9", self.refusal("--dim", f"n={typed}", status=2))
        for typed in ("..9", "1..", "1.5", "-1..9", "1..9x"):
            self.assertIn("NAME=MIN..MAX", self.refusal("--dim", f"n={typed}", status=2))
        self.assertIn("--dim n=MIN..MAX", self.refusal())

    def test_axes_without_names(self):
        self.write(self.b.Add(self.input(1, None, name="x"), self.input(None, None, name="y")))
        self.assertIn("--shape x=1xMIN..MAX", self.refusal())
        own = "--shape", "x=1x2..8", "--shape", "y=3x2..8"
        self.assertIn("require", self.imported(*own))
        self.assertIn("size x_1 = 2..5", self.imported(*own, "--dim", "x.1=2..5"))
        shared = self.imported("--shape", "x=1,max", "--shape", "y=3,max", "--dim", "max=2..8")
        self.assertIn("float32[3,max]", shared)
        self.assertNotIn("require", shared)
        self.assertIn("does not fit [1,?]", self.refusal("--shape", "x=1..2x4"))

    def test_a_dimension_that_is_a_formula_of_others(self):
        formulas = ["past + n", "2*n", "floor(n/2 - 1/2) + 1", "((n - 1)//4) + 1", "Max(3, n % 5)"]
        inputs = [self.input(f) for f in formulas] + [self.input("n", "past")]
        sets = [
            [(p + n,), (2 * n,), ((n + 1) // 2,), ((n + 3) // 4,), (max(3, n % 5),), (n, p)]
            for n, p in ((1, 0), (9, 3), (4, 1))
        ]
        self.assert_agrees([self.b.Concat(*inputs[:-1], axis=0)], sets, n=(1, 9), past=(0, 3))
        self.assertRegex(self.refusal(), "add --dim past=N, or")
        self.assertIn("float32[7]", self.imported("--dim", "n=4", "--dim", "past=3"))

    def test_a_sample_settles_what_has_no_range(self):
        b = self.b
        y = b.Reshape(self.input("n", "m", name="x"), self.input(2, name="shape", dtype=I64))
        self.write(y, self.input("n + m", name="z"))
        sample = self.sample(b.normal(4, 6), I64([-1, 3]), b.normal(10))
        printed = self.imported(*sample, "--dim", "n=1..5")
        for text in ("float32[n,6]", "float32[n+6]", "float32[2*n,3]", "pinned"):
            self.assertIn(text, printed)

    def test_bounds(self):
        b = self.b
        n = self.input(1, name="the count's", dtype=I64)
        self.write(b.ConstantOfShape(n), b.NonZero(self.input(50), out="found"))
        self.assertRegex(self.refusal().splitlines()[-1], "--bound the_count_s=N.*--sample")
        bound = "--bound", "the_count_s=7"
        self.assertIn("size found = 0..50", self.imported(*bound))
        self.assertIn("size found = 0..9", self.imported(*bound, "--bound", "found=9"))
        self.assertIn("size found = 0..50", self.imported(*bound, "--bound", "found=99"))
        self.assertRegex(
            self.refusal(*bound, "--bound", "lost=1"), "'lost'.*'the_count_s', 'found'"
        )
        self.assertIn("size the_count_s", self.imported(*bound, *self.sample(I64([3]))))
        self.assertIn("NAME=N", self.refusal("--bound", "found=1..2", status=2))


class Formulas(VaryingCase):
    def through_floats(self, x, *steps):
        size = self.b.Cast(self.size(x, 0), to=FLOAT)
        for op, *numbers in steps:
            size = getattr(self.b, op)(size, *(self.b.const(n, F32) for n in numbers))
        return self.b.ConstantOfShape(self.b.Cast(size, to=INT64))

    def test_detours_through_floats(self):
        x = self.input("n")
        outputs = [
            self.through_floats(x, ("Div", 3), ("Ceil",)),
            self.through_floats(x, ("Mul", 1.5), ("Floor",), ("Add", 2)),
            self.through_floats(x, ("Sub", 3), ("Div", 2), ("Add", 1)),
            self.through_floats(x, ("Mul", 0.1)),
            self.through_floats(x, ("Div", 5), ("Round",)),
        ]
        printed = self.assert_agrees(outputs, lengths(*range(1, 32), 200), n=(1, 200))
        self.assertNotIn("map(", printed)

    def test_a_detour_that_rounding_bends_is_measured(self):
        bent = [n for n in range(200) if np.ceil(F32(n) * F32(0.6)) != -(-3 * n // 5)]
        self.assertTrue(bent)
        y = self.through_floats(self.input("n"), ("Mul", 0.6), ("Ceil",))
        self.assert_agrees([y], lengths(1, 200, *bent), measures=1, n=(1, 200))

    def test_expand_as_pytorch_writes_it(self):
        b = self.b
        x = self.input("n", 1)
        shape = b.Concat(b.const([-1]), b.Mul(self.size(x, 0), b.const([2])), axis=0)
        ones = b.Cast(b.Add(b.ConstantOfShape(b.Shape(shape)), b.const(F32(1))), to=INT64)
        y = b.Expand(x, b.Where(b.Equal(shape, b.Mul(ones, b.const(-1))), ones, shape))
        printed = self.assert_agrees([y], [[(n, 1)] for n in (0, 1, 6)], n=(0, 6))
        self.assertNotRegex(printed, "sizes|require")

    def test_a_rank_cannot_vary(self):
        y = self.b.Squeeze(self.input(1, "n"))
        self.assert_agrees([y], [[(1, 0)], [(1, 2)]], n=(0, 4))
        self.assert_ends("lists no axes.*'n' is 1", [y], [[(1, 1)]], n=(0, 4))

    def test_what_must_be_fixed_names_the_dimension(self):
        x = self.input("n", 2, 2)
        y = self.b.Unsqueeze(x, self.size(x, 0))
        self.assert_ends("^refused.*size 'n', which varies.*--dim", [y], [[(1, 2, 2)]], n=(1, 2))


class Measured(VaryingCase):
    def kept(self, length):
        return self.b.ReduceSum(self.b.Cast(self.input(length, dtype=bool), to=INT64), out="kept")

    def test_one_measure_serves_all_that_follows_from_it(self):
        b = self.b
        kept, table = self.kept("n"), b.weight(9, 2)
        half = b.Cast(b.Ceil(b.Mul(b.Cast(kept, to=FLOAT), b.const(F32(0.5)))), to=INT32)
        outputs = [
            b.ConstantOfShape(b.Add(b.Mul(kept, b.const([2])), b.const([1]))),
            b.Range(b.const(0), b.Squeeze(kept), b.const(1)),
            b.Slice(table, b.const([0]), kept),
            b.Slice(table, kept, b.const([99])),
            b.Tile(b.weight(3), b.Cast(half, to=INT64)),
            b.Pad(b.weight(3), b.Concat(kept, b.const([1]), axis=0)),
        ]
        sets = masks([0], [1] * 12, [1, 0, 1], [])
        printed = self.assert_agrees(outputs, sets, measures=1, n=(0, 12))
        self.assertIn("size kept = 0..n", printed)
        self.assertNotIn("require", printed)

    def test_bounds_that_the_graph_gives(self):
        b = self.b
        k, x = self.input(1, dtype=I64), self.input(7)
        share = b.Mul(b.ReduceMax(b.Sigmoid(x)), b.const(F32(40)))
        sizes = {
            "0..5": b.Min(k, b.const([5])),
            "2..6": b.Clip(k, b.const(2), b.const(6)),
            "0..6": b.ArgMax(x),
            "0..3": b.Mod(k, b.const([4])),
            "0..2": b.Cast(b.Mul(b.ReduceSum(b.Sigmoid(x)), b.const(F32(0.3))), to=INT64),
            "0..40": b.Cast(share, to=INT64),
            "0..255": b.Cast(b.Cast(k, to=TensorProto.UINT8), to=INT64),
            "1..9": b.Gather(b.const([4, 9, 1]), b.Mod(k, b.const([3]))),
        }
        outputs = [b.ConstantOfShape(size) for size in sizes.values()]
        printed = self.assert_agrees(outputs, [[I64([k]), (7,)] for k in (0, 3, 258)], measures=8)
        for span in sizes:
            self.assertRegex(printed, rf"size \w+ = {span}\b")

    def test_a_size_with_one_possible_value(self):
        b = self.b
        k = self.input(1, name="k", dtype=I64)
        self.assert_agrees([b.ConstantOfShape(b.Clip(k, b.const(3), b.const(3)))], [[I64([9])]])
        nothing = [b.ConstantOfShape(k)]
        self.assert_agrees(nothing, [[I64([0])]], bounds=["k=0"])
        self.assert_ends("WRONG.*'k' is planned as 0", nothing, [[I64([1])]], bounds=["k=0"])

    def test_one_flag_for_a_limit_that_is_also_a_size(self):
        b = self.b
        n = self.input(name="n", dtype=I64)
        steps = b.Range(b.const(0), n, b.const(1))
        self.assert_agrees([steps], [[I64(n)] for n in (-3, 0, 8)], measures=1, bounds=["n=8"])
        self.assert_ends("'n' is 9, outside", [steps], [[I64(9)]], bounds=["n=8"])
        both = [steps, b.ConstantOfShape(b.Unsqueeze(n, b.const([0])))]
        self.assert_agrees(both, [[I64(5)]], measures=1, bounds=["n=8"])
        self.assert_ends("pass", both, [[I64(-1)]], bounds=["n=8"])

    def test_two_selections_by_one_mask_have_one_size(self):
        b = self.b
        x = self.input("n")
        picks = [b.Gather(x, b.NonZero(b.Less(x, b.const(F32(0))))) for _ in range(2)]
        printed = self.assert_agrees([b.Add(*picks)], lengths(1, 9), measures=1, n=(1, 9))
        self.assertNotIn("require", printed)

    def test_an_entry_that_the_others_decide(self):
        b = self.b
        x, k = self.input("n", 6), self.input(1, dtype=I64)
        y = b.Reshape(x, b.Concat(k, b.const([2, 3]), axis=0))
        self.assert_agrees([y], [[(4, 6), I64([k])] for k in (4, -1, 0)], n=(1, 4))
        self.assertIn("does not fit", self.run_sets([y], [[(4, 6), I64([3])]], n=(1, 4))[1])
        y = b.Expand(x, b.Concat(b.const([2, 1]), k, axis=0))
        self.assert_agrees([y], [[(4, 6), I64([k])] for k in (1, 6)], n=(1, 4))

    def test_any_bounds_of_a_slice(self):
        b = self.b
        x, start, end = self.input("n"), self.input(1, dtype=I64), self.input(1, dtype=I64)
        outputs = [b.Slice(x, start, end, b.const([0]), b.const([step])) for step in (1, 2, -1, -3)]
        bounds = (-(2**63), -6, -2, 0, 3, 5, 2**63 - 1)
        sets = [[(n,), I64([s]), I64([e])] for n in (0, 5) for s in bounds for e in bounds]
        self.assert_agrees(outputs, sets, measures=4, n=(0, 5))

    def test_a_window_keeps_its_size(self):
        b = self.b
        table, p = b.weight(12, 2), self.input(1, dtype=I64)
        two, after = b.const([2]), b.Add(p, b.const([4]))
        outputs = [
            b.Slice(table, p, after, out="rows"),
            b.Slice(table, after, p, b.const([0]), b.const([-3])),
            b.Slice(table, b.Mul(p, two), b.Mul(two, b.Add(p, b.const([1])))),
            b.Range(b.Squeeze(p), b.Squeeze(after), b.const(1)),
        ]
        printed = self.assert_agrees(outputs, [[I64([p])] for p in (0, 5, -6)])
        self.assertNotIn("size ", printed)
        clamped = [[I64([p])] for p in (9, -2, -13, 2**63 - 1)]
        for each in clamped:
            self.assert_ends("WRONG.*window of 4 leaves.*--bound rows=4", outputs[:1], [each])
        self.assert_agrees(outputs[:1], clamped, measures=1, bounds=["rows=4"])

    def test_a_window_as_long_as_a_dimension(self):
        b = self.b
        x, p = self.input("n"), self.input(1, dtype=I64)
        y = b.Add(x, b.Slice(b.weight(12), p, b.Add(self.size(x, 0), p)))
        self.assert_agrees([y], [[(n,), I64([p])] for n, p in ((0, 12), (5, 7), (1, 0))], n=(0, 5))


if __name__ == "__main__":
    unittest.main()
