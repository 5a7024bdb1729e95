"""Conversations with a decoder of one layer, in the forms that exporters give its attention.

A program that keeps the cache must answer as NumPy does, and as one that is fed the cache by hand.
"""

import re
import unittest

import numpy as np
import ranged
import support
from microsoft_nodes import rotated, softmax
from onnx import TensorProto, helper

VOCABULARY, HEADS, GROUPS, DEPTH, WINDOW, CHUNK, CAPACITY = 4096, 4, 2, 16, 5, 6, 12
WIDTH = HEADS * DEPTH
TURNS = 6, 3, 1, 1
TABLE, HEAD = support.random(VOCABULARY, WIDTH), support.random(WIDTH, VOCABULARY) / 8
PROJECTIONS = [
    support.random(WIDTH, n * DEPTH, seed=i) / 8 for i, n in enumerate((HEADS, GROUPS, GROUPS))
]
ANGLES = np.float32(np.outer(np.arange(CAPACITY), 0.5 ** np.arange(DEPTH // 2)))
IDS = np.random.default_rng(0).integers(0, VOCABULARY, (2, CAPACITY + 1))


def expected_logits(ids):
    """Of a whole sentence at once."""
    q, k, v = ((TABLE[ids] @ w).reshape(len(ids), -1, DEPTH).swapaxes(0, 1) for w in PROJECTIONS)
    q, k = (rotated(x, np.exp(1j * ANGLES[: len(ids)]), False) for x in (q, k))
    k, v = (x.repeat(HEADS // GROUPS, 0) for x in (k, v))
    age = np.subtract.outer(*[np.arange(len(ids))] * 2)
    scores = np.where((age >= 0) & (age < WINDOW), q @ k.swapaxes(1, 2) / 4, -np.inf)
    return np.float32((softmax(scores, 2) @ v).swapaxes(0, 1).reshape(-1, WIDTH) @ HEAD)


# Each form takes the projections, the past and the mask, and gives the heads and the present.


def fused(g, parts, pasts, mask):
    last = g.Cast(g.Sub(g.ReduceSum(mask, [1], keepdims=0), 1), to=TensorProto.INT32)
    total = g.Cast(g.Gather(g.Shape(mask), 1), to=TensorProto.INT32)
    inputs = *parts, *pasts, last, total, np.cos(ANGLES), np.sin(ANGLES)
    form = {"num_heads": HEADS, "kv_num_heads": GROUPS, "local_window_size": WINDOW, "do_rotary": 1}
    return g.GroupQueryAttention(*inputs, outputs=3, domain="com.microsoft", **form)


def spelled_out(g, parts, pasts, mask):
    past, total = g.Gather(g.Shape(pasts[0]), 2), g.Gather(g.Shape(mask), 1)
    positions, keys = g.Range(past, total, 1), g.Range(0, total, 1)
    cosine, sine = (g.Gather(np.tile(f(ANGLES), 2), positions) for f in (np.cos, np.sin))

    def turned(x):
        first, second = g.Split(x, axis=3, num_outputs=2, outputs=2)
        return g.Add(g.Mul(x, cosine), g.Mul(g.Concat(g.Neg(second), first, axis=3), sine))

    def repeated(x):
        x = g.Expand(g.Unsqueeze(x, [2]), [1, 1, HEADS // GROUPS, 1, 1])
        return g.Reshape(x, [0, HEADS, -1, DEPTH])

    q, k, v = (g.Transpose(g.Reshape(x, [0, 0, -1, DEPTH]), perm=[0, 2, 1, 3]) for x in parts)
    k, v = g.Concat(pasts[0], turned(k), axis=2), g.Concat(pasts[1], v, axis=2)
    own = g.Unsqueeze(positions, [1])
    seen = g.And(g.LessOrEqual(keys, own), g.Greater(keys, g.Sub(own, WINDOW)))
    seen = g.And(seen, g.Unsqueeze(g.Cast(mask, to=TensorProto.BOOL), [1, 2]))
    scores = g.Div(g.MatMul(turned(q), g.Transpose(repeated(k), perm=[0, 1, 3, 2])), np.float32(4))
    scores = g.Add(scores, g.Where(seen, np.float32(0), np.float32(-np.inf)))
    heads = g.Transpose(g.MatMul(g.Softmax(scores), repeated(v)), perm=[0, 2, 1, 3])
    return g.Reshape(heads, [0, 0, WIDTH]), k, v


def decoder(form, batch=1, is_buffer=False):
    """The model, the flags for its ranges, and those that keep its cache."""
    ranges = {"new": (1, CHUNK), "total": (1, CAPACITY + 1)}
    g = ranged.Graph(**ranges, **{} if is_buffer else {"past": (0, CAPACITY)})
    ids, mask = g.input(batch, "new", dtype=np.int64), g.input(batch, "total", dtype=np.int64)
    pasts = [g.input(batch, GROUPS, CAPACITY if is_buffer else "past", DEPTH) for _ in "kv"]
    x = g.Gather(TABLE, ids)
    heads, *presents = form(g, [g.MatMul(x, w) for w in PROJECTIONS], pasts, mask)
    g.outputs = [g.MatMul(heads, HEAD), *presents]
    model = g.model()
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    if is_buffer:  # so that the total is known to fit
        g.ranges["total"] = 1, CAPACITY
    return model, g.flags(), [f"--state={new}={old}" for new, old in zip(presents, pasts)]


def conversation(turns=TURNS):
    """Each turn's ids and mask, and its logits."""
    for new, total in zip(turns, np.cumsum(turns)):
        logits = expected_logits(IDS[0, : min(total, CAPACITY)])[None, -new:]
        yield (IDS[:1, total - new : total], np.ones((1, total), np.int64)), logits


def ragged_conversation():
    """Two prompts, of which the second is padded on the right, and then a token at a time."""
    lengths = np.array([6, 2])
    yield (IDS[:, :6], np.int64(np.arange(6) < lengths[:, None])), None
    for ends in lengths + np.arange(1, 4)[:, None]:
        logits = np.array([expected_logits(ids[:end])[-1:] for ids, end in zip(IDS, ends)])
        mask = np.int64(np.arange(ends.max()) < ends[:, None])
        yield (IDS[[0, 1], ends - 1][:, None], mask), logits


class Checks(support.Case):
    def keeping(self, form, *options, **keywords):
        model, ranges, states = decoder(form, **keywords)
        last = "--last", model.graph.output[0].name
        return self.shared(model, *ranges, *states, *last, *options)

    def converse(self, program, turns, status=0):
        folder = self.scratch()
        for k, (inputs, logits) in enumerate(turns):
            program.data(inputs, [logits[:, -1:]]).rename(folder / f"test_data_set_{k}")
        return program.run("--data-sets", folder, "--check", status=status)

    def converse_through_files(self, program, turns):
        state, resume = self.scratch() / "state", ()
        for inputs, logits in turns:
            got = program.outputs(*inputs, options=(*resume, "--save-state", state))[0]
            resume = "--load-state", state
            if logits is not None:
                np.testing.assert_allclose(got, logits[:, -1:], 1e-3, 1e-4)

    def assert_cache_stays_in_place(self, program):
        """No step but a scatter writes floats along all of the past."""
        arguments = "plan", program.model, *program.options, "--dump-ir", "pack"
        plan = support.arenac(*arguments).stderr
        shapes = re.findall(r"^ *write .* float32(\S+)", plan, re.MULTILINE)
        long = [shape for shape in shapes if re.search(f"past|total|,{CAPACITY},", shape)]
        self.assertEqual(plan.count(": attention "), 1)
        self.assertEqual(len(long), plan.count(": scatter "), long)


class Quick(Checks):
    def test_the_cache_grows_in_place(self):
        for form in fused, spelled_out:
            with self.subTest(form.__name__):
                program = self.keeping(form)
                self.converse(program, conversation())
                self.assert_cache_stays_in_place(program)

    def test_a_full_cache_is_refused(self):
        done = self.converse(self.keeping(fused), conversation((6, 6, 1)), status=1)
        self.assertIn("test_data_set_2: the state is full", done.stderr)

    def test_a_single_sample_cannot_be_padded(self):
        turns = list(conversation())
        turns[1][0][1][0, 0] = 0
        self.assertIn("seqlens_k + 1 must be", self.converse(self.keeping(fused), turns, 1).stderr)

    def test_samples_of_different_lengths(self):
        program = self.keeping(fused, batch=2)
        self.converse_through_files(program, ragged_conversation())
        self.assert_cache_stays_in_place(program)


class Thorough(Checks):
    def test_a_buffer_is_filled_in_place(self):
        for batch, turns in (1, conversation()), (2, ragged_conversation()):
            program = self.keeping(fused, batch=batch, is_buffer=True)
            self.converse_through_files(program, turns)
            self.assert_cache_stays_in_place(program)

    def test_a_cache_fed_by_hand_gives_the_same(self):
        for form in fused, spelled_out:
            model, ranges, _ = decoder(form)
            program = self.compile(model, *ranges)
            cache = [np.zeros((1, GROUPS, 0, DEPTH), np.float32)] * 2
            for inputs, expected in conversation():
                logits, *cache = program.outputs(*inputs, *cache)
                np.testing.assert_allclose(logits, expected, 1e-3, 1e-4)

    def test_threads_and_limits(self):
        for form in fused, spelled_out:
            for options in ("--threads", 2), ("--max-arena", "min"), ("--budget", "min"):
                with self.subTest(form=form.__name__, options=options):
                    program = self.keeping(form, *options)
                    self.converse(program, conversation())
                    self.assert_cache_stays_in_place(program)


if __name__ == "__main__":
    unittest.main()
