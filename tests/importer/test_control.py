"""Branches, loops, scans, sequences and functions."""

import unittest

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from models import F32, ImportCase, delimited, info

ENDLESS = 2**63 - 1


class ControlCase(ImportCase):
    def assert_gives(self, model, *expected, flags=("--no-sample",)):
        """What stays a branch or a loop is also compiled and run."""
        printed = super().assert_gives(model, *expected, flags=flags)
        if " loop" in printed or " if" in printed:
            self.assert_executable_agrees(*([] if flags else ["--sample", self.data]))
        return printed

    def assert_loops(self, printed, count):
        self.assertEqual(printed.count(" loop"), count, printed)

    def branch(self, condition, on_true, on_false, **options):
        graphs = {"then_branch": self.b.subgraph(on_true), "else_branch": self.b.subgraph(on_false)}
        return self.b.If(condition, **graphs, **options)


class If(ControlCase):
    def test_the_branch_not_taken_may_be_nonsense(self):
        b = self.b
        x = b.input(4, 1)
        is_one = b.Equal(b.Gather(b.Shape(x), b.const([1])), b.const([1]))
        y = self.branch(is_one, lambda: [b.Squeeze(x, b.const([1]))], lambda: [b.Frobnicate(x)])
        self.assertNotIn(" if", self.assert_gives(b.model(y), b[x][:, 0]))

    def test_chosen_at_run_time(self):
        b = self.b
        x, flag = b.input(3), b.input(value=True)
        y, z = self.branch(flag, lambda: [b.Neg(x), x], lambda: [x, b.const(F32([1, 2, 3]))], n=2)
        self.assert_gives(b.model(y, z), -b[x], b[x], flags=self.sample(None, False))
        b.values[flag] = np.array(False)
        self.assert_gives(b.model(y, z), b[x], F32([1, 2, 3]))

    def test_a_sample_pins_the_condition_of_branches_of_two_shapes(self):
        b = self.b
        x, flag = b.input(3), b.input(value=True, name="flag")
        model = b.model(self.branch(flag, lambda: [b.Concat(x, x, axis=0)], lambda: [b.Neg(x)]))
        self.assert_gives(model, np.tile(b[x], 2), flags=[])
        self.assert_run_fails(model, "pinned", flags=self.sample(None, False))

    def test_a_branch_for_other_shapes_pins_the_condition(self):
        b = self.b
        x, flag = b.input(3), b.input(value=True, name="flag")
        misfit = b.const(F32([1, 2]))
        model = b.model(
            self.branch(flag, lambda: [b.Neg(x)], lambda: [b.Add(x, misfit, name="sum")])
        )
        self.assert_refused(model, "else_branch cannot be compiled .node 'sum'", "'flag'.*--sample")
        self.assert_gives(model, -b[x], flags=[])
        self.assert_refused(model, "^refused: node 'sum'", flags=self.sample(None, False))
        b.values[flag] = np.array(False)
        self.assert_run_fails(model, "pinned", flags=self.sample(None, True))

    def test_a_result_that_decides_a_shape(self):
        b = self.b
        x, flag = b.input(6), b.input(value=False)
        shape = self.branch(flag, lambda: [b.const([2, 3])], lambda: [b.const([3, 2])])
        self.assert_gives(b.model(b.Reshape(x, shape)), b[x].reshape(3, 2), flags=[])

    def test_stand_ins_for_tensors_that_an_early_exit_skips(self):
        b = self.b
        x, exits, reads = b.input(3), b.input(value=True), b.input(value=True)
        zero = b.const(0, F32)
        early, late = self.branch(exits, lambda: [x, zero], lambda: [zero, b.Neg(x)], n=2)
        model = b.model(self.branch(reads, lambda: [b.Identity(early)], lambda: [b.Exp(late)]))
        self.assert_gives(model, b[x])
        b.values[exits] = np.array(False)
        self.assert_run_fails(model, "a branch gave a scalar")
        b.values[reads] = np.array(False)
        self.assert_gives(model, np.exp(-b[x]))
        b.values[exits] = np.array(True)
        self.assert_run_fails(model, "a branch gave a scalar")
        self.assert_refused(b.model(b.Add(x, late)), "condition must be known")

    def test_sequences_pass_through(self):
        b = self.b
        x, y = b.input(2), b.input(2)
        pair = self.branch(
            b.input(value=False),
            lambda: [b.SequenceConstruct(x, y)],
            lambda: [b.SequenceConstruct(y, x)],
        )
        model = b.model(b.ConcatFromSequence(pair, axis=0))
        self.assert_gives(model, np.concatenate([b[y], b[x]]))

    def test_nesting_is_limited(self):
        b = self.b
        x, flag = b.input(1), b.const(True)
        leaf = b.subgraph(lambda: [x])

        def nest(depth):
            graph = leaf.SerializeToString()
            for level in range(depth):
                node = helper.make_node("If", [flag], [f"y{level}"], else_branch=leaf)
                head = AttributeProto(name="then_branch", type=AttributeProto.GRAPH)
                attribute = head.SerializeToString() + delimited(6, graph)
                graph = delimited(1, node.SerializeToString() + delimited(5, attribute))
                graph += delimited(12, delimited(1, node.output[0].encode()))
            model = b.model()
            graph += model.graph.SerializeToString()
            model.ClearField("graph")
            return model.SerializeToString() + delimited(7, graph)

        self.assert_gives(nest(64), b[x])
        self.assert_refused(nest(65), "limit of 64")
        self.assert_refused(nest(1000), "limit")


class Loop(ControlCase):
    def loop(self, body, limit, *states, condition="", n=1):
        return self.b.Loop(limit, condition, *states, body=self.b.subgraph(body), n=n, name="cycle")

    def doubling_until(self, top):
        b = self.b
        return lambda i, go, s: [b.Less(b.Add(s, s), b.const(top, F32)), b.Add(s, s), b.Neg(s)]

    def test_swapped_states_and_a_stack(self):
        b = self.b
        p, q = b.input(2), b.input(2)
        outputs = self.loop(lambda i, go, p, q: [go, q, b.Add(p, q), p], b.const(5), p, q, n=3)
        pairs = [(b[p], b[q])]
        for _ in range(5):
            pairs.append((pairs[-1][1], sum(pairs[-1])))
        rows = np.stack([pair[0] for pair in pairs[:-1]])
        printed = self.assert_gives(b.model(*outputs), *pairs[-1], rows)
        self.assertRegex(printed, r"loop.* trips=5 states=2\b(?! conditional)")

    def test_the_counter_as_an_index_and_as_an_output(self):
        b = self.b
        x = b.input(4, 3)

        def body(i, go, s):
            return [go, b.Add(s, b.Gather(x, i)), i]

        total, counters = self.loop(body, b.const(4), b.const(np.zeros(3, F32)), n=2)
        self.assert_loops(self.assert_gives(b.model(total, counters), b[x].sum(0), np.arange(4)), 1)
        counters = self.loop(lambda i, go, s: [go, b.Neg(s), i], b.const(3), x, n=2)[1]
        self.assert_loops(self.assert_gives(b.model(counters), np.arange(3)), 1)

    def test_a_counter_declared_as_a_vector(self):
        b = self.b
        x = b.input(3)
        body = b.subgraph(lambda i, go: [go, b.Gather(x, i)])
        body.input[0].CopyFrom(info(body.input[0].name, [0]))
        self.assert_gives(b.model(b.Loop(b.const([3]), "", body=body)), b[x][:, None])

    def test_a_trip_count_from_an_input(self):
        b = self.b
        x, trips = b.input(2), b.input(value=0)
        model = b.model(self.loop(lambda i, go, s: [go, b.Add(s, s)], trips, x))
        for count in (-1, 0, 1, 4):
            b.values[trips] = np.array(count)
            self.assert_gives(model, b[x] * F32(2 ** max(count, 0)))

    def test_while(self):
        b = self.b
        start = b.input(value=F32(3))
        last, _ = self.loop(self.doubling_until(40), b.const(ENDLESS), start, n=2)
        self.assert_loops(self.assert_gives(b.model(last), F32(48)), 1)

    def test_a_condition_that_only_counts_gives_static_stacks(self):
        b = self.b
        x = b.input(40, 2)

        def body(i, go, t, last):
            following = b.Add(t, last)
            return [b.Less(following, b.const(30)), following, t, b.Gather(x, t)]

        for limit, expected in ((ENDLESS, [1, 2, 3, 5, 8, 13, 21]), (3, [1, 2, 3])):
            rows = self.loop(body, b.const(limit), b.const(1), b.const(1), n=3)[2]
            printed = self.assert_gives(b.model(b.Neg(rows)), -b[x][expected])
            self.assertRegex(printed, rf"loop.* trips={len(expected)} states=2\b(?! conditional)")

    def test_a_condition_on_the_counter_or_always_false(self):
        b = self.b
        x = b.input(2)
        for last in (lambda i: b.Less(i, b.const(2)), lambda i: b.const(False)):
            y = self.loop(lambda i, go, s: [last(i), b.Neg(s)], "", x)  # noqa: B023
            self.assertNotIn("conditional", self.assert_gives(b.model(y), -b[x]))

    def test_stopping_early_bounds_a_stack(self):
        b = self.b
        start, go = b.input(value=F32(3)), b.input(value=True)
        last, rows = self.loop(self.doubling_until(40), b.const(9), start, condition=go, n=2)
        self.assert_gives(b.model(last, b.Identity(rows)), F32(48), F32([-3, -6, -12, -24]))
        b.values[go] = np.array(False)
        self.assert_gives(b.model(last, rows), F32(3), F32([]))
        self.assert_gives(b.model(b.Abs(rows)), F32([]))

    def test_a_pinned_number_of_trips_is_checked(self):
        b = self.b
        rows = self.loop(self.doubling_until(40), "", b.input(value=F32(3)), n=2)[1]
        model = b.model(b.Abs(rows))
        self.assert_gives(model, F32([3, 6, 12, 24]), flags=self.sample(F32(4)))
        self.assert_run_fails(model, "pinned", flags=self.sample(F32(5)))
        self.assert_run_fails(model, "pinned", flags=self.sample(F32(2)))

    def test_no_trips(self):
        b = self.b
        x = b.input(2)
        outputs = self.loop(lambda i, go, s: [go, b.Neg(s), b.Exp(s)], b.const(0), x, n=2)
        self.assert_gives(b.model(*outputs), b[x], np.zeros((0, 2), F32))

    def test_a_growing_state_unrolls(self):
        b = self.b
        x = b.input(1)
        y = self.loop(lambda i, go, s: [go, b.Concat(s, x, axis=0)], b.const(3), x)
        self.assert_loops(self.assert_gives(b.model(y), np.tile(b[x], 4)), 0)

    def test_a_shape_from_the_counter_unrolls(self):
        b = self.b
        x = b.input(4)

        def body(i, go):
            end = b.Reshape(b.Add(i, b.const(1)), b.const([1]))
            return [go, b.ReduceSum(b.Slice(b.Neg(x), b.const([0]), end), keepdims=0)]

        self.assert_gives(b.model(self.loop(body, b.const(4))), -np.cumsum(b[x]))

    def test_a_result_that_decides_a_shape_unrolls(self):
        b = self.b
        x = b.input(8)

        def body(i, go, s, n):
            return [go, b.Neg(s), b.Add(n, n)]

        y, rows = self.loop(body, b.const(2), x, b.const([1]), n=2)
        model = b.model(b.Reshape(y, b.Concat(rows, b.const([-1]), axis=0)))
        self.assert_gives(model, b[x].reshape(4, 2))

    def test_an_invariant_state_stays_constant(self):
        b = self.b
        x = b.input(2, 2)

        def body(i, go, s, shape):
            return [go, b.Reshape(b.Transpose(s), shape), b.Identity(shape)]

        y, _ = self.loop(body, b.const(3), x, b.const([2, 2]), n=2)
        self.assertRegex(self.assert_gives(b.model(y), b[x].T), "loop.* states=1")

    def test_a_list_built_by_a_scripted_loop(self):
        b = self.b
        x = b.input(5, 2)
        steps = b.SplitToSequence(x, keepdims=0)

        def body(i, go, out):
            return [go, b.SequenceInsert(out, b.Neg(b.SequenceAt(steps, i)))]

        built = self.loop(body, b.SequenceLength(steps), b.SequenceEmpty())
        self.assert_gives(b.model(b.ConcatFromSequence(built, axis=1, new_axis=1)), -b[x].T)

    def test_a_loop_stays_one_inside_an_unrolled_loop(self):
        b = self.b
        x = b.input(1)

        def outer(i, go, s):
            inner = self.loop(lambda j, go, t: [go, b.Add(t, t)], b.const(3), s)
            return [go, b.Concat(inner, x, axis=0)]

        printed = self.assert_gives(
            b.model(self.loop(outer, b.const(2), x)), b[x] * F32([64, 8, 1])
        )
        self.assert_loops(printed, 2)

    def test_endless_loops_are_refused(self):
        b = self.b
        self.assert_refused(
            b.model(self.loop(lambda i, go, s: [go, b.Neg(s)], "", b.input(1))), "never ends"
        )

    def nest(self, depth, trips, state, innermost):
        if depth == 0:
            return innermost(state)
        return self.loop(
            lambda i, go, s: [go, self.nest(depth - 1, trips, s, innermost)], trips, state
        )

    def test_an_error_deep_in_a_nest_is_found(self):
        b = self.b
        y = self.nest(28, b.const(3), b.input(2, 3), lambda s: b.MatMul(s, s, name="misfit"))
        self.assert_refused(b.model(y), "^refused: node 'misfit'")

    def test_constants_fold_only_while_that_is_cheap(self):
        b = self.b
        for trips, loops in ((3, 0), (200000, 1)):
            y = self.nest(1, b.const(trips), b.const(0), lambda s: b.Add(s, b.const(2)))
            self.assert_loops(self.assert_gives(b.model(y), np.int64(2 * trips)), loops)

    def test_too_many_trips_to_unroll(self):
        b = self.b
        y = self.nest(1, b.const(10**9), b.input(1), lambda s: b.Concat(s, s, axis=0))
        self.assert_refused(b.model(y), r"from float32 \[1\] to float32 \[2\]", "100000 trips")

    def test_an_error_in_the_body_is_shown(self):
        b = self.b

        def body(i, go, s):
            return [go, b.MatMul(s, s, name="misfit")]

        self.assert_refused(b.model(self.loop(body, b.input(value=3), b.input(2, 3))), "misfit")


class Scan(ControlCase):
    def running_sum(self):
        b = self.b
        return b.subgraph(lambda s, x: [b.Add(s, x), b.Add(s, x)])

    def test_axes_and_directions(self):
        b = self.b
        x = b.input(2, 5)
        options = {
            "scan_input_axes": [-1],
            "scan_input_directions": [1],
            "scan_output_axes": [1],
            "scan_output_directions": [1],
        }
        zero = b.const(np.zeros(2, F32))
        outputs = b.Scan(zero, x, body=self.running_sum(), num_scan_inputs=1, n=2, **options)
        sums = np.cumsum(b[x][:, ::-1], 1)[:, ::-1]
        self.assert_loops(self.assert_gives(b.model(*outputs), b[x].sum(1), sums), 1)

    def test_batches_with_lengths_in_opset_8(self):
        b = self.b
        x, zero = b.input(2, 3, 1), b.const(np.zeros((2, 1), F32))
        outputs = b.Scan(b.const([3, 2]), zero, x, body=self.running_sum(), num_scan_inputs=1, n=2)
        sums = np.cumsum(b[x], 1)
        last = sums[[0, 1], [2, 1]]
        sums[1, 2] = 0
        self.assert_gives(b.model(*outputs, opset=8), last, sums)

    def test_unequal_lengths(self):
        b = self.b
        outputs = b.Scan(b.input(2), b.input(3), body=self.running_sum(), num_scan_inputs=2, n=2)
        self.assert_refused(b.model(*outputs), "length: 2 and 3")


class Sequences(ControlCase):
    def test_edits_leave_the_original_alone(self):
        b = self.b
        one, two, three = (b.const(F32([n])) for n in (1, 2, 3))
        base = b.SequenceInsert(b.SequenceEmpty(), one)
        left, right = b.SequenceInsert(base, two), b.SequenceInsert(base, three)
        middle = b.SequenceInsert(left, three, b.const(-1))
        edits = left, right, middle, b.SequenceErase(middle), b.SequenceErase(middle, b.const(0))
        model = b.model(*(b.ConcatFromSequence(s, axis=0) for s in edits))
        self.assert_gives(model, *map(F32, ([1, 2], [1, 3], [1, 3, 2], [1, 3], [3, 2])))

    def test_splits(self):
        b = self.b
        x = b.input(2, 5)
        splits = [b.SplitToSequence(x, b.const(sizes), axis=1) for sizes in (2, [1, 4])]
        model = b.model(*(b.SequenceAt(s, b.const(-1)) for s in splits))
        self.assert_gives(model, b[x][:, 4:], b[x][:, 1:])
        uneven = b.SplitToSequence(x, b.const([1, 2]))
        self.assert_refused(b.model(b.SequenceLength(uneven)), "add up to 2")

    def test_unbind_as_pytorch_writes_it(self):
        b = self.b
        x = b.input(3, 2)
        rows = b.SplitToSequence(x, b.const(1), keepdims=0)
        self.assert_gives(b.model(b.SequenceAt(rows, b.const(1))), b[x][1])

    def test_a_position_from_an_input(self):
        b = self.b
        x = b.input(4, 2)
        y = b.SequenceAt(b.SplitToSequence(x, keepdims=0), b.input(value=-2))
        self.assert_gives(b.model(y), b[x][2])

    def test_map(self):
        b = self.b
        x, y, shift = b.input(2), b.input(3), b.input()
        body = b.subgraph(lambda element, whole: [b.Add(element, whole)])
        mapped = b.SequenceMap(b.SequenceConstruct(x, y), shift, body=body)
        model = b.model(b.ConcatFromSequence(mapped, axis=0))
        self.assert_gives(model, np.concatenate([b[x], b[y]]) + b[shift])

    def test_optionals(self):
        b = self.b
        x = b.input(2)
        full, empty = b.Optional(x), b.Optional()
        outputs = (
            b.OptionalGetElement(full),
            b.OptionalHasElement(full),
            b.OptionalHasElement(empty),
        )
        self.assert_gives(b.model(*outputs), b[x], True, False)
        self.assert_refused(b.model(b.OptionalGetElement(empty)), "empty")

    def test_refusals(self):
        b = self.b
        single = b.SequenceConstruct(b.input(2), out="list")
        self.assert_refused(b.model(single), "'list' is a sequence")
        self.assert_refused(b.model(b.Neg(single)), "'list' is a sequence")
        self.assert_refused(b.model(b.SequenceAt(single, b.const(1))), "position 1 is out of range")
        many = b.SplitToSequence(b.Expand(b.input(1), b.const([2**39])))
        self.assert_refused(b.model(b.SequenceLength(many)), "limit")


class Functions(ControlCase):
    def leaky(self, name, attribute):
        refs = {"alpha": (attribute, AttributeProto.FLOAT)}
        return self.b.function(name, lambda x: [self.b.LeakyRelu(x, refs=refs)])

    def test_attributes_pass_through_calls_and_fall_back_to_defaults(self):
        b = self.b
        inner = self.leaky("Inner", "slope")
        inner.MergeFromString(
            delimited(11, helper.make_attribute("slope", 0.25).SerializeToString())
        )
        refs = {"slope": ("outer_slope", AttributeProto.FLOAT)}
        outer = b.function("Outer", lambda x: [b.Inner(x, domain="local", refs=refs)])
        x = b.input(value=F32([-8]))
        calls = (
            b.Outer(x, domain="local", outer_slope=0.5),
            b.Outer(x, domain="local"),
            b.Bare(x, domain="local"),
        )
        model = b.model(*calls, functions=[outer, inner, self.leaky("Bare", "slope")])
        self.assert_gives(model, F32([-4]), F32([-2]), F32([-0.08]))

    def test_overloads(self):
        b = self.b
        plain, other = b.function("F", lambda x: [b.Neg(x)]), b.function("F", lambda x: [b.Abs(x)])
        other.MergeFromString(delimited(13, b"other"))
        x = b.input(3)
        calls = b.F(x, domain="local"), b.F(x, domain="local")
        b.nodes[-1].MergeFromString(delimited(8, b"other"))
        self.assert_gives(b.model(*calls, functions=[plain, other]), -b[x], abs(b[x]))

    def test_omitted_inputs_and_an_opset_of_its_own(self):
        b = self.b
        clip = b.function("F", lambda x, low, high: [b.Clip(x, low, high)], opset=13)
        x = b.input(4)
        calls = b.F(x, "", b.const(0, F32), domain="local"), b.F(x, domain="local")
        self.assert_gives(b.model(*calls, functions=[clip], opset=9), np.minimum(b[x], 0), b[x])

    def test_a_subgraph_sees_the_attributes_of_the_call(self):
        b = self.b
        refs = {"to": ("type", AttributeProto.INT)}

        def cast(x):
            return [
                self.branch(
                    b.Constant(value=helper.make_tensor("", 9, [], [1])),
                    lambda: [b.Cast(x, refs=refs)],
                    lambda: [x],
                )
            ]

        y = b.F(b.input(value=F32([2.5])), domain="local", type=TensorProto.INT32)
        self.assert_gives(b.model(y, functions=[b.function("F", cast)]), np.int32([2]))

    def test_an_error_names_the_call(self):
        b = self.b
        bad = b.function("F", lambda x: [b.MatMul(x, x, name="inside")])
        y = b.F(b.input(2, 3), domain="local", name="layer")
        self.assert_refused(b.model(y, functions=[bad]), "inside.*layer")

    def test_recursion(self):
        b = self.b
        itself = b.function("F", lambda x: [b.F(x, domain="local")])
        self.assert_refused(
            b.model(b.F(b.input(1), domain="local"), functions=[itself]), "calls itself"
        )

    def test_exponential_expansion(self):
        b = self.b

        def twice(callee):
            return lambda x: [callee(callee(x, domain="local"), domain="local")]

        functions = [b.function(f"F{n}", twice(getattr(b, f"F{n + 1}"))) for n in range(50)]
        functions.append(b.function("F50", lambda x: [b.Neg(x)]))
        y = b.F0(b.input(1), domain="local")
        self.assert_refused(b.model(y, functions=functions), "limit of 2000000 nodes")


if __name__ == "__main__":
    unittest.main()
