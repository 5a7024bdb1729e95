"""The operators of com.microsoft: against NumPy, where sizes vary, and what they refuse."""

import json
import unittest

import cases
import microsoft_nodes as nodes
import numpy as np
import ranged
import support
from cases import Nibbles
from microsoft_nodes import EXAMPLES, F32, Draw, by_head, codes, joined, microsoft, numbers, packed
from onnx import numpy_helper
from random_nodes import Dice, damaged
from support import random

# At these sizes an extent tells which of them it follows.
TELLING_SIZES = 3, 5, 8
AXIS_NAMES = {3: "batch", 5: "length", 8: "past", 13: "past+length", 6: "2*batch", 11: "3*batch+2"}
RANGES = {"batch": (1, 4), "length": (1, 6), "past": (1, 9)}


def weight_slots(generate, seed):
    """The inputs that stay the same whatever the sizes."""
    one, other = (generate(Draw(seed, *sizes))[0].inputs for sizes in (TELLING_SIZES, (1, 2, 3)))
    return [slot for slot, (x, y) in enumerate(zip(one, other)) if np.array_equal(x, y)]


def write_example(folder, node, *outputs, constants=()):
    model, inputs = node.model(constants)
    return cases.write(folder, model, inputs.values(), outputs)


def write_ranged(folder, generate, seed):
    slots, all_sizes = weight_slots(generate, seed), (TELLING_SIZES, (4, 6, 9), (1, 1, 1))
    examples = [generate(Draw(seed, *sizes)) for sizes in all_sizes]
    (model, first), (_, second), _ = fed = [example[0].model(slots) for example in examples]
    names = {
        key: [n != m and AXIS_NAMES[n] for n, m in zip(x.shape, second[key].shape)]
        for key, x in first.items()
    }
    ranged.name_axes(model, names)
    for k, (_, *outputs) in enumerate(examples):
        tensors = [numpy_helper.from_array(y) for y in outputs]
        cases.save_tensors(folder / f"test_data_set_{k}", "output", tensors)
    used = {name for axes in names.values() for name in axes}
    ranges = {name: span for name, span in RANGES.items() if name in used}
    return ranged.write(folder, model, ranges, [inputs.values() for _, inputs in fed])


# What ONNX Runtime cannot run on a CPU, or gets wrong. These follow its documents.


def omitted_zero_points():
    x, half, quarter = np.int8([-50, 6, 90]), F32(0.5), F32(0.25)
    yield (
        microsoft("QLinearAdd", x, half, None, x, quarter, None, quarter),
        np.int8([-128, 18, 127]),
    )
    yield microsoft("QLinearLeakyRelu", x, half, None, half, alpha=0.5), np.int8([-25, 6, 90])


def blocks():
    d, groups = Draw(0), np.int32(np.arange(48) % 3)
    for bits in (2, 4, 8):
        w, zero = (codes(d, np.uint8, 2, n, bits=bits) for n in (48, 3))
        scale, x, form = d.scale(2, 3), d.normal(48), {"bits": bits, "block_size": 16}
        stored = packed(w, bits), scale, packed(zero, bits)
        y = F32(numbers(w, scale[:, groups], zero[:, groups]) @ x)
        yield microsoft("MatMulNBits", x, *stored, groups, K=48, N=2, **form), y
        table = F32(numbers(w, scale.repeat(16, 1), zero.repeat(16, 1)))
        yield microsoft("MatMulNBits", x, *stored, K=48, N=2, **form), table @ x
        yield microsoft("GatherBlockQuantized", stored[0], 1, *stored[1:], **form), table[1]


def norm_statistics():
    x, skip, gamma = random(2, 3, 8), random(3, 8), random(8)
    total = x + skip
    node = microsoft("SkipLayerNormalization", x, skip, gamma, outputs=[1, 2])
    yield node, total.mean(2, keepdims=True), 1 / total.std(2, keepdims=True)
    node = microsoft("SkipSimplifiedLayerNormalization", x, skip, gamma, outputs=[2])
    yield node, 1 / np.sqrt((total * total).mean(2, keepdims=True))


def attended(q, k, v, addend=0):
    """The output and the scores, from tensors that are split into heads."""
    scores = F32(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + addend)
    return joined(nodes.softmax(scores, 3) @ v), scores


def attention_forms():
    qkv, bias = random(2, 3, 2, 3, 4), random(3, 2, 1, 4)
    q, k, v = qkv.transpose(3, 0, 2, 1, 4) + bias[:, None]
    y, scores = attended(q, k, v)
    yield microsoft("MultiHeadAttention", qkv, None, None, bias.ravel(), num_heads=2), y
    query, pairs = qkv[:, :, :, 0].reshape(2, 3, 8), qkv[:, :, :, 1:]
    node = microsoft("MultiHeadAttention", query, pairs, None, bias.ravel(), num_heads=2, outputs=4)
    yield node, y, k, v, scores

    x, w, past = random(2, 3, 6), random(6, 24), random(2, 2, 2, 1, 4)
    q, *fresh = (by_head(part) for part in np.split(x @ w, 3, 2))
    flags = np.int32(random(2, 1, 6, 6) > -0.5) | np.eye(6, dtype=np.int32)
    y, _ = attended(q, *np.concatenate([past, fresh], 3), -10000 * (1 - flags[:, :, 1:4, :4]))
    yield microsoft("Attention", x, w, None, flags, past, num_heads=2), y
    yield microsoft("Attention", x, w, None, np.int32([[0]]), num_heads=2), attended(q, *fresh)[0]


def half_precision():
    x, lowest = np.float16(random(1, 3, 4)), float(np.finfo(F32).min)
    inputs = np.zeros_like(x), x, x, None, np.int32([0])
    node = microsoft("MultiHeadAttention", *inputs, num_heads=1, mask_filter_value=lowest)
    yield node, x.mean(1, keepdims=True).repeat(3, 1)
    w, scale = codes(Draw(0), np.uint8, 3, 4, bits=4), np.float16([[0.5], [0.25], [1]])
    stored = packed(np.pad(w, [(0, 0), (0, 12)]), 4)
    node = microsoft("MatMulNBits", x, stored, scale, K=4, N=3, block_size=16)
    yield node, np.float16(x @ numbers(w, scale, 8).T)


def grouped_caches():
    """Samples of different lengths, in a cache that grows and in a buffer, and normalised heads."""
    batches = ([2, 6], 1), ([4, 1], 1), ([0, 0], 3)
    for seed, (starts, length) in enumerate([*batches, ([2], 3), ([0], 4), ([5], 1), ([6], 2)]):
        d, total = Draw(seed, len(starts), length), max(starts) + length
        how = nodes.Grouped(d)
        how.window = 2 if seed % 2 else None
        if total == 8:
            how.norms = d.normal(2, 16)
        yield how.example(d, d.normal(2, d.batch, how.groups, 6, 16), starts, total)


CORNERS = omitted_zero_points, blocks, norm_statistics, attention_forms, half_precision

X, BYTES, ONE = random(1, 3, 8), np.zeros((4, 8), np.uint8), F32(1)
UNIT, NBITS = (ONE, np.uint8(0)), {"K": 8, "N": 4, "block_size": 16}


def grouped(q, k, v, *extras, **attributes):
    attributes = {"num_heads": 2, "kv_num_heads": 2} | attributes
    lengths = np.int32([2]), np.int32(3)
    return microsoft("GroupQueryAttention", q, k, v, None, None, *lengths, *extras, **attributes)


# A node, and the words that its refusal must contain.
MALFORMED = [
    (microsoft("MatMulNBits", X, BYTES, random(4), bits=3, **NBITS), "must be 2, 4 or 8"),
    (microsoft("MatMulNBits", X, BYTES, random(4), K=8, N=4, block_size=24), "a power of two"),
    (microsoft("MatMulNBits", X, BYTES, random(5), **NBITS), "scales has shape [5]"),
    (microsoft("MatMulNBits", X, BYTES.T, random(4), **NBITS), "B has shape [8,4]"),
    (microsoft("GatherBlockQuantized", BYTES, 0, random(4, 1), gather_axis=1), "along another"),
    (
        microsoft("GatherBlockQuantized", BYTES.view(Nibbles), 0, random(4, 1), BYTES[:, :1]),
        "zero_points must have the type of data",
    ),
    (microsoft("QLinearSigmoid", BYTES, random(8), None, ONE), "must be one number"),
    (microsoft("QLinearConcat", *UNIT, BYTES, *UNIT, BYTES, axis=0), "for each tensor"),
    (microsoft("QGemm", BYTES, *UNIT, BYTES, *UNIT, None, ONE, transB=1), "input 8 is required"),
    (microsoft("Attention", X, random(8, 24), num_heads=2, do_rotary=1), "do_rotary is not"),
    (microsoft("Attention", X, random(8, 24), num_heads=3), "num_heads does not divide"),
    (microsoft("Attention", X, random(8, 25), num_heads=2), "do not split into queries"),
    (microsoft("Attention", X, random(8, 24), None, [1] * 3, num_heads=2), "mask_index has shape"),
    (microsoft("MultiHeadAttention", X, X, X, *[None] * 6, [0], num_heads=2), "cache_indirection"),
    (microsoft("MultiHeadAttention", X[:, :2], X, X, num_heads=2, unidirectional=1), "new keys"),
    (microsoft("RotaryEmbedding", X, [0], X[0], X[0]), "twice the width of cos_cache"),
    (microsoft("FusedConv", X, X, activation="Clip"), "activation_params has 0 values"),
    (microsoft("FusedGemm", X[0], X[0].T, activation="Gelu"), "unknown activation 'Gelu'"),
    (grouped(X, X, X, kv_num_heads=3), "key has shape [1,3,8]"),
    (grouped(X, None, None), "num_heads + 2 * kv_num_heads does not divide"),
    (grouped(X, X, X, local_window_size=0), "local_window_size must be positive"),
    (grouped(X, X, X, X[0], X[0], do_rotary=1), "the width of cos_cache"),
    (grouped(X, X, X, *[None] * 5, ONE, ONE), "a quantised cache"),
    (grouped(X, X, X, outputs=4, qk_output=1), "output_qk is not supported"),
]


class Checks(support.Case):
    maxDiff = None

    def pinned(self, seeds):
        """One seed in four feeds its weights as inputs."""
        scratch = self.scratch()
        return [
            write_example(
                scratch / f"{name}_{seed}",
                *generate(Draw(seed)),
                constants=weight_slots(generate, seed) if seed % 4 < 3 else (),
            )
            for name, generate in EXAMPLES.items()
            for seed in seeds
        ]

    def corners(self):
        scratch = self.scratch()
        return [
            write_example(
                scratch / f"{f.__name__}_{i}", node, *y, constants=range(1, len(node.inputs))
            )
            for f in CORNERS
            for i, (node, *y) in enumerate(f())
        ]

    def caches(self):
        scratch = self.scratch()
        return [write_example(scratch / f"cache_{i}", *e) for i, e in enumerate(grouped_caches())]

    def ranged(self, seeds):
        scratch = self.scratch()
        return [
            write_ranged(scratch / f"{name}_{seed}", generate, seed)
            for name, generate in EXAMPLES.items()
            for seed in seeds
        ]

    def check_damaged(self, seeds):
        scratch, folders = self.scratch(), []
        for name, generate in EXAMPLES.items():
            for seed in seeds:
                node = damaged(Dice(seed), generate(Draw(seed))[0])
                folders.append(write_example(scratch / f"{name}_{seed}", node))
        for name, (verdict, cause) in cases.evaluate(folders).items():
            self.assertNotEqual(verdict, "CRASH", f"{name}: {cause}")
            self.assertNotIn("internal", cause, name)


class Quick(Checks):
    def test_evaluated(self):
        self.assertEqual(cases.problems(self.pinned(range(16)) + self.corners(), None), {})

    def test_compiled(self):
        self.assertEqual(cases.run_compiled(self.pinned([0])), {})

    def test_sizes_may_vary(self):
        self.assertEqual(cases.problems(self.ranged(range(6)), None), {})

    def test_refusals_name_the_operator_and_the_cause(self):
        scratch = self.scratch()
        folders = [write_example(scratch / str(i), node) for i, (node, _) in enumerate(MALFORMED)]
        for (node, words), (verdict, cause) in zip(MALFORMED, cases.evaluate(folders).values()):
            with self.subTest(words):
                self.assertEqual(verdict, "refused")
                self.assertIn(node.op, cause)
                self.assertIn(words, cause)

    def test_damaged_nodes_are_imported_or_refused(self):
        self.check_damaged(range(6))

    def plan(self, node, *fed):
        path = self.scratch() / "model.onnx"
        model, _ = node.model(set(range(len(node.inputs))) - set(fed))
        path.write_bytes(model.SerializeToString())
        return json.loads(support.arenac("plan", "--json", path).stdout)

    def test_weights_in_blocks_stay_packed(self):
        d, form = Draw(0), {"K": 256, "N": 200, "block_size": 128}
        w, scale = codes(d, np.uint8, 200, 256, bits=4), d.scale(200, 2)
        for groups in None, np.int32(np.arange(256) % 2):
            node = microsoft(
                "MatMulNBits", random(1, 256), packed(w, 4), scale, None, groups, **form
            )
            self.assertLess(self.plan(node, 0)["weight_bytes"], 0.6 * w.size)
        for table in packed(w, 4), w.view(Nibbles):
            plan = self.plan(microsoft("GatherBlockQuantized", table, [3, 5], scale), 1)
            self.assertLess(plan["weight_bytes"], 0.6 * w.size)
            self.assertLess(plan["arena_bytes"], 0.1 * w.size)

    def test_padded_attention_stores_no_scores(self):
        x, w, length = random(1, 512, 8), random(8, 24), 512
        for mask in np.int32([9]), np.ones((1, length), np.int32):
            node = microsoft("Attention", x, w, None, mask, num_heads=2, unidirectional=1)
            self.assertLess(self.plan(node, 0, 3)["arena_bytes"], length * length)

    def test_a_shared_buffer_is_filled_as_far_as_each_run_says(self):
        x, buffer = random(1, 2, 8), random(1, 2, 6, 4)
        inputs = x, x, x, None, None, None, buffer, buffer, np.int32([0])
        model, _ = microsoft("MultiHeadAttention", *inputs, num_heads=2, outputs=2).model()
        program = self.compile(model)
        for filled in 0, 4:
            y, present = program.outputs(x, x, x, buffer, buffer, np.int32([filled]))
            expected = buffer.copy()
            expected[:, :, filled : filled + 2] = by_head(x)
            np.testing.assert_array_equal(present, expected)
            seen = expected[:, :, : filled + 2]
            np.testing.assert_allclose(y, attended(by_head(x), seen, seen)[0], 1e-4, 1e-5)
        program.run("--data", program.data([x, x, x, buffer, buffer, np.int32([5])]), status=1)

    def test_each_sample_has_its_place_in_a_cache(self):
        self.assertEqual(cases.problems(self.caches(), None), {})

    def test_a_quantised_lstm_is_near_its_float_twin(self):
        d, g = Draw(0), ranged.Graph(steps=(1, 9))
        x, form = g.input("steps", 2, 12), {"hidden_size": 8, "direction": "bidirectional"}
        w, r, bias = codes(d, np.int8, 2, 12, 32), codes(d, np.uint8, 2, 8, 32), d.normal(2, 64)
        of_w = d.scale(2) / 8, np.zeros(2, np.int8)
        of_r = d.scale(2, 32) / 8, nodes.middling(d, np.uint8, 2, 32)
        floats = [
            F32(numbers(m, *(p.reshape(2, 1, -1) for p in parameters))).swapaxes(1, 2)
            for m, parameters in ((w, of_w), (r, of_r))
        ]
        inputs = x, w, r, bias, *[None] * 4, *of_w, *of_r
        g.outputs += g.DynamicQuantizeLSTM(*inputs, outputs=3, domain="com.microsoft", **form)
        g.outputs += g.LSTM(x, *floats, bias, outputs=3, **form)
        model = g.model()
        model.opset_import.add(domain="com.microsoft", version=1)
        outputs = self.compile(model, *g.flags()).outputs(random(7, 2, 12))
        for got, expected in zip(outputs[:3], outputs[3:]):
            np.testing.assert_allclose(got, expected, atol=0.02)


class Thorough(Checks):
    def test_caches_compiled(self):
        self.assertEqual(cases.run_compiled(self.caches()), {})

    def test_evaluated(self):
        self.assertEqual(cases.problems(self.pinned(range(16, 100)), None), {})

    def test_compiled(self):
        self.assertEqual(cases.run_compiled(self.pinned(range(1, 12)) + self.corners()), {})

    def test_compiled_for_cuda(self):
        folders = self.pinned(range(2)) + self.corners()
        self.assertEqual(cases.run_compiled(folders, ("--target", "cuda", "--emulate")), {})

    def test_sizes_may_vary(self):
        self.assertEqual(cases.problems(self.ranged(range(6, 60)), None), {})

    def test_compiled_for_ranges(self):
        for folder in self.ranged([1]):
            with self.subTest(folder.name):
                flags = [f"--dim={line}" for line in (folder / "dims").read_text().split()]
                self.compile(folder / "model.onnx", *flags).run("--data-sets", folder, "--check")

    def test_damaged_nodes_are_imported_or_refused(self):
        self.check_damaged(range(6, 200))


if __name__ == "__main__":
    unittest.main()
