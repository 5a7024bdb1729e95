"""What -v and --why say of each quantised fusion, and of each place that stayed float."""

import re
import unittest

import cases
import numpy as np
import support
from checks import Case
from sheet import FLOAT, INT8, INT16, UINT8, Sheet

NOT_CODES = "is not quantised to 8 bits with one known scale"
PRODUCT = "an integer product with int8 weights"


def rows(s, **keywords):
    return s.activation(4, 32, **{"kind": UINT8} | keywords)


def product(s, x=None, **weights):
    return s.MatMul(x or rows(s), s.weights(32, 32, **{"axis": 1, "kind": INT8} | weights))


def relu_on_the_same_grid(s):
    y = s.quantize(product(s), INT8)
    return s.quantize(s.Relu(y), grid=y.grid)


def swish(s):
    x = rows(s)
    return s.quantize(s.Mul(x, s.Sigmoid(x)))


def read_twice(s, y):
    s.output(y)
    return s.quantize(y)


def linear_resize(s):
    scales = s.constant([1, 1, 2], FLOAT)
    return s.quantize(s.Resize(s.activation(1, 2, 8), None, scales, mode="linear"))


FUSIONS = {
    f"MatMul, Relu and QuantizeLinear: {PRODUCT}, from uint8 to int8": lambda s: s.quantize(
        s.Relu(product(s)), INT8
    ),
    "MatMul also does Add and QuantizeLinear, in integers": lambda s: s.quantize(
        s.Add(s.quantize(product(s), UINT8), rows(s)), UINT8
    ),
    "MatMul also does Relu and QuantizeLinear, in integers": relu_on_the_same_grid,
    "Sigmoid, Mul and QuantizeLinear: done in integers": swish,
    "GlobalMaxPool moves narrow elements": lambda s: s.GlobalMaxPool(s.activation(1, 2, 8)),
    "MatMul reads its int8 weights in blocks of 16 as they are stored": lambda s: product(
        s, s.floats(4, 32), axis=0, block=16
    ),
}
GIVES_FLOATS = {
    "its result is a float output": product,
    "Tanh reads its result as floats": lambda s: s.quantize(s.Tanh(product(s))),
    "its result has other readers than one quantisation": lambda s: read_twice(s, product(s)),
    "its result has no one known scale of 8 bits": lambda s: s.quantize(product(s), INT16),
    "its sums are too coarse to hold its bias": cases.bias_between_coarse_sums,
    "its bias is too large for 32-bit sums": cases.columns_scaled_by_zero,
}
STAYS_FLOAT = [
    (f"MatMul stays float: its input {NOT_CODES}", lambda s: product(s, rows(s, kind=INT16))),
    ("its weights have a scale for each block", lambda s: product(s, axis=0, block=16)),
    ("its weights' scale changes within a column", lambda s: product(s, axis=0)),
    ("its weights are not quantised", lambda s: s.MatMul(rows(s), s.normal(32, 8))),
    ("its sums could pass 32 bits", cases.sums_past_32_bits),
    (
        f"Add stays float: an operand {NOT_CODES}",
        lambda s: s.quantize(s.Add(rows(s), s.normal(32))),
    ),
    ("Sub stays float: the ratio of its scales does not fit", cases.difference_of_near_equals),
    ("Mul stays float: its result has other", lambda s: read_twice(s, s.Mul(rows(s), rows(s)))),
    ("Softmax stays float: its result is a float output", lambda s: s.Softmax(rows(s), axis=1)),
    (
        "Softmax stays float: a large softmax is quicker so",
        lambda s: s.quantize(s.Softmax(s.activation(99, 99), axis=1)),
    ),
    ("LogSoftmax stays float: it has no form", lambda s: s.quantize(s.LogSoftmax(rows(s), axis=1))),
    ("Resize stays float: it has no form in integers", linear_resize),
    (
        "ReduceMean stays float: Tanh reads its result as floats",
        lambda s: s.quantize(s.Tanh(s.ReduceMean(rows(s), [0, 1], keepdims=0))),
    ),
    ("QuantizeLinear stays float: it does not go from", lambda s: s.quantize(rows(s), INT16)),
]


def without_numbers(text):
    return re.sub(r"/case/([A-Za-z]+)_\d+", r"\1", text)


class Explanations(Case):
    def sheet(self, build):
        s = Sheet()
        s.output(build(s))
        return s

    def log(self, build, *options):
        path = self.save(self.sheet(build))
        return without_numbers(support.arenac("plan", path, "-v", *options).stderr)

    def test_fusions(self):
        for text, build in FUSIONS.items():
            with self.subTest(text):
                log = self.log(build)
                self.assertIn(text, log)
                self.assertNotIn("stays float", log)

    def test_products_that_give_floats(self):
        for reason, build in GIVES_FLOATS.items():
            with self.subTest(reason):
                self.assertIn(f"that gives floats, since {reason}\n", self.log(build))

    def test_each_place_that_stays_float_has_one_reason(self):
        for text, build in STAYS_FLOAT:
            with self.subTest(text):
                log = self.log(build)
                self.assertIn(text, log)
                self.assertEqual(log.count("stays float"), 1)

    def test_weights_that_are_widened_whole(self):
        log = self.log(lambda s: product(s, s.floats(4, 32), axis=1, block=8))
        self.assertIn("MatMul has its weights widened whole as it runs: its weights' blocks", log)

    def test_weights_that_a_format_cannot_hold(self):
        log = self.log(lambda s: s.MatMul(s.floats(1, 32), np.eye(32) * 1e5), "--weights=fp16")
        self.assertIn("the weights of MatMul stay float32: their largest is 100000", log)

    def test_why_finds_each_node_of_a_table(self):
        sheet = self.sheet(swish)
        for node in sheet.nodes[1:4]:
            answer = support.arenac("plan", self.save(sheet), "--why", node.name).stdout
            self.assertIn("Sigmoid, Mul and QuantizeLinear: done in", without_numbers(answer))


if __name__ == "__main__":
    unittest.main()
