"""Branches, loops and sequences where sizes vary."""

import unittest

import numpy as np
import support
from onnx import TensorProto

from models import F32, VaryingCase

I64 = np.int64
ENDLESS = 2**63 - 1


class ControlCase(VaryingCase):
    def branch(self, condition, on_true, on_false):
        b = self.b
        return b.If(condition, then_branch=b.subgraph(on_true), else_branch=b.subgraph(on_false))

    def loop(self, body, limit, *states, condition="", **options):
        return self.b.Loop(limit, condition, *states, body=self.b.subgraph(body), **options)

    def rows(self, *counts):
        return [[(n, 3)] for n in counts]


class If(ControlCase):
    def test_the_ranges_decide(self):
        b = self.b
        x = self.input("n", 3)
        has_rows = b.Cast(self.size(x, 0), to=TensorProto.BOOL)
        y = self.branch(has_rows, lambda: [b.Neg(x)], lambda: [b.Frobnicate(x)])
        self.assertNotIn(" if", self.assert_agrees([y], self.rows(1, 5), n=(1, 5)))

    def test_a_branch_requires_only_when_it_runs(self):
        b = self.b
        x = self.input("n", 3)
        is_four = b.Equal(self.size(x, 0), b.const([4]))
        y = self.branch(is_four, lambda: [b.Add(x, b.weight(4, 3))], lambda: [x])
        self.assert_agrees([b.Neg(y)], self.rows(0, 4, 6), measures=1, n=(0, 6))

    def test_results_of_two_sizes(self):
        b = self.b
        x, flag = self.input("n", 3), self.input(dtype=bool)
        found = lambda: [b.Cast(b.NonZero(b.Relu(x)), to=TensorProto.FLOAT)]  # noqa: E731
        y = self.branch(flag, lambda: [b.Concat(x, x, axis=0)], found)
        sets = [[(n, 3), np.bool_(flag)] for n in (1, 4) for flag in (0, 1)]
        self.assert_agrees([b.Neg(y)], sets, measures=3, n=(1, 4))

    def test_results_of_two_ranks(self):
        b = self.b
        x = self.input("n", 3)
        is_one = b.Equal(self.size(x, 0), b.const([1]))
        y = self.branch(is_one, lambda: [b.Squeeze(x, b.const([0]))], lambda: [x])
        self.assert_ends(r"^refused.*\[3\] and .*\[n,3\].*'n'.*--dim", [y], self.rows(1), n=(1, 4))
        self.assert_agrees([y], self.rows(2), n=(2, 4))


class Loop(ControlCase):
    def test_a_trip_for_each_row(self):
        b = self.b
        x = self.input("n", 3)

        def body(i, go, total):
            total = b.Add(total, b.Slice(x, b.Unsqueeze(i, b.const([0])), b.Add(i, b.const([1]))))
            return [go, total, b.Neg(total)]

        outputs = self.loop(body, self.size(x, 0), b.weight(1, 3), n=2)
        self.assertIn("trips=n ", self.assert_agrees(outputs, self.rows(1, 6), n=(1, 6)))

    def test_scan(self):
        b = self.b
        x, y = self.input("n", 3), self.input(3, "m")
        body = b.subgraph(lambda total, u, v: [b.Add(total, u), b.Mul(total, v)])
        layout = {"scan_input_axes": [0, 1], "scan_input_directions": [1, 0]}
        outputs = b.Scan(b.weight(3), x, y, body=body, num_scan_inputs=2, n=2, **layout)
        self.assert_agrees(outputs, [[(n, 3), (3, n)] for n in (0, 1, 5)], n=(0, 5), m=(0, 7))

    def test_a_while_loop_that_counts_to_a_size(self):
        b = self.b
        x = self.input("n", 3)
        n = b.Squeeze(self.size(x, 0))

        def body(i, go, t):
            after = b.Add(t, b.const(2))
            return [b.Less(after, n), after, b.Gather(x, t)]

        rows = self.loop(body, "", b.const(0), condition=b.Less(b.const(0), n), n=2)[1]
        printed = self.assert_agrees([b.Abs(rows)], self.rows(1, 2, 7), n=(1, 7))
        self.assertIn("trips=(n+1)/2 ", printed)

    def test_a_count_of_trips_from_the_data(self):
        b = self.b
        body = lambda i, go, s: [go, b.Neg(s), s]  # noqa: E731
        rows = self.loop(body, self.input(name="k", dtype=I64), b.weight(2), n=2)[1]
        self.assert_ends("^refused.*--bound k=N", [rows], [[I64(1)]])
        self.assert_agrees([rows], [[I64(k)] for k in (-1, 0, 5)], measures=1, bounds=["k=5"])

    def doubling(self, limit):
        b = self.b

        def body(i, go, s):
            return [b.Less(s, b.const(F32(40))), b.Add(s, s), s]

        return b.Neg(self.loop(body, limit, self.input(), condition=b.const(True), n=2)[1])

    def test_stopping_early(self):
        self.assert_agrees([self.doubling(self.b.const(9))], [[F32(3)], [F32(50)]], measures=1)

    def test_a_while_loop_needs_a_bound(self):
        rows = self.doubling(self.b.const(ENDLESS))
        verdict = self.run_sets([rows], [[F32(3)]])[0]
        self.assertRegex(verdict, r"^refused.*--bound \w+=N")
        bounds = [verdict.split("--bound ")[1].split("=")[0] + "=5"]
        self.assert_agrees([rows], [[F32(3)], [F32(50)]], measures=1, bounds=bounds)
        self.assert_ends("more trips than its bound", [rows], [[F32(2)]], bounds=bounds)

    def test_a_state_that_grows(self):
        b = self.b
        x = self.input("n", 3)

        def body(i, go, past):
            last = b.Slice(past, b.const([-1]), b.const([ENDLESS]))
            return [go, b.Concat(past, b.Add(last, b.Gather(x, i)), axis=0)]

        y = self.loop(body, self.size(x, 0), b.weight(1, 3))
        name = next(
            value.name for value in b.nodes[-1].attribute[0].g.input if "past" in value.name
        )
        self.assert_ends(f"^refused.*--bound {name}=N", [y], self.rows(1), n=(0, 5))
        options = {"n": (0, 5), "bounds": [f"{name}=5"]}
        self.assert_agrees([y], self.rows(0, 1, 4), measures=2, **options)
        self.assert_ends(f"longer than --bound {name}=5", [y], self.rows(5), **options)

    def test_a_state_that_shrinks_needs_no_bound(self):
        b = self.b

        def body(i, go, left):
            left = b.Compress(left, b.Greater(left, b.ReduceMean(left)))
            return [b.Greater(b.Size(left), b.const(1)), left]

        y = self.loop(body, "", self.input("n"), condition=b.const(True))
        self.assert_agrees([y], [[(2,)], [(30,)]], measures=3, n=(2, 30))

    def test_a_loop_of_known_trips_still_unrolls(self):
        b = self.b
        x = self.input("n", 5)

        def body(i, go, total):
            first = b.Mul(i, b.const([2]))
            chunk = b.Slice(x, first, b.Add(first, b.const([2])), b.const([1]))
            return [go, b.Add(total, b.ReduceSum(chunk))]

        y = self.loop(body, b.const(3), b.weight(1, 1))
        self.assertNotIn(" loop", self.assert_agrees([y], [[(1, 5)], [(4, 5)]], n=(1, 4)))

    def test_a_size_that_each_trip_measures(self):
        b = self.b
        x = self.input("n", 3)

        def body(i, go, total):
            steps = b.Range(b.const(0), b.Mul(i, self.input(dtype=I64), out="end"), b.const(1))
            return [go, b.Add(total, b.ReduceSum(steps, keepdims=0))]

        y = self.loop(body, self.size(x, 0), b.const(0))
        sets = [[(n, 3), I64(3)] for n in (1, 4)]
        self.assert_agrees([y], sets, measures=1, n=(1, 4), bounds=["end=9"])

    def test_no_trips_and_rows_of_a_measured_size(self):
        b = self.b
        x = self.input(3)
        self.assert_agrees([self.loop(lambda i, go: [go, b.NonZero(x)], b.const(0))], [[(3,)]])

    def test_rows_whose_shape_the_trip_decides(self):
        b = self.b
        x = self.input("n", 3)
        rows = self.loop(lambda i, go: [go, b.NonZero(b.Gather(x, i))], self.size(x, 0))
        self.assert_ends("^refused.*may change from trip to trip", [rows], self.rows(2), n=(1, 4))


class Sequences(ControlCase):
    def test_unbound_stepped_through_and_stacked(self):
        b = self.b
        steps = b.SplitToSequence(self.input("n", 3), keepdims=0)

        def body(i, go, h, seen):
            h = b.Tanh(b.Add(h, b.SequenceAt(steps, i)))
            return [go, h, b.SequenceInsert(b.SequenceInsert(seen, h), b.Neg(h))]

        start = b.SequenceConstruct(b.weight(3))
        h, seen = self.loop(body, b.SequenceLength(steps), b.weight(3), start, n=2)
        outputs = [
            b.ConcatFromSequence(b.SequenceInsert(seen, h), axis=1, new_axis=1),
            b.ConcatFromSequence(seen, axis=0),
            b.SequenceAt(seen, b.const(-1)),
        ]
        self.assert_agrees(outputs, self.rows(0, 1, 5), n=(0, 5))

    def test_parts_of_several_rows(self):
        b = self.b
        parts = b.SplitToSequence(self.input(3, "n"), b.const(2), axis=1)
        y = b.ConcatFromSequence(parts, axis=0)
        self.assert_agrees([y], [[(3, 2)], [(3, 6)]], n=(2, 6))
        self.assert_ends("WRONG.*multiple of 2", [b.SequenceLength(parts)], [[(3, 3)]], n=(2, 6))
        y = b.SequenceLength(b.SequenceErase(parts))
        self.assert_ends("^refused.*a fixed length is needed", [y], [[(3, 2)]], n=(2, 6))


class Compiled(ControlCase):
    def test_sizes_measured_in_a_branch_and_in_every_trip(self):
        b = self.b
        x = self.input("n", 3)
        is_long = b.Greater(self.size(x, 0), b.const([2]))
        y = self.branch(is_long, lambda: [b.Concat(x, x, axis=0)], lambda: [b.Neg(x)])
        shorter = lambda i, go, s: [go, b.Neg(b.Slice(s, b.const([1]), b.const([ENDLESS])))]  # noqa: E731
        z = self.loop(shorter, self.size(x, 0), y)
        inputs = [b.normal(n, 3) for n in (4, 1, 3)]
        self.assert_agrees([z], [[x] for x in inputs], measures=3, n=(1, 4))
        for k, x in enumerate(inputs):
            expected = x * (-1) ** len(x) if len(x) > 2 else x[:0]
            np.save(self.folder / f"test_data_set_{k}" / "output_0.npy", expected)
        run = "--data-sets", self.folder, "--check", "--poison"
        support.arenac("run", self.folder / "model.onnx", "--dim", "n=1..4", "--", *run)


if __name__ == "__main__":
    unittest.main()
