"""What is held once or never: tied embeddings, a dynamic product's codes, a pool's last image."""

import unittest

import cases
import numpy as np
from checks import Case
from sheet import FLOAT, FLOAT16, INT4, INT8, INT32, UINT4, UINT8, Sheet

WORDS, WIDTH = 205, 96  # the last panel is short


def halves(s):
    s.real = FLOAT16
    table = s.normal(WORDS, WIDTH, scale=1 / 8)
    s.real = FLOAT
    return s.cast(table, FLOAT)


# Each makes a table, and gives the bytes that a weight takes.
TABLES = [
    (lambda s: s.normal(WORDS, WIDTH, scale=1 / 8), 4),
    (halves, 2),
    (lambda s: s.weights(WORDS, WIDTH, axis=0, kind=INT8), 1),
    (lambda s: s.weights(WORDS, WIDTH, axis=0, kind=UINT8), 1),
    (lambda s: s.weights(WORDS, WIDTH, axis=1, block=32, kind=UINT4), 0.5 + 5 / 32),
    (lambda s: s.weights(WORDS, WIDTH, axis=1, block=32, kind=INT4), 0.5 + 5 / 32),
]


def add_language_model(s, table, head=None):
    rows = s.Gather(table, s.indices(WORDS, "batch", "length"))
    s.output(rows)
    s.output(s.MatMul(s.Tanh(rows), head or s.Transpose(table, perm=[1, 0])))


def all_tables():
    s = Sheet(has_ranges=True)
    for make, _ in TABLES:
        add_language_model(s, make(s))
    return s


def with_head(change):
    """The file holds the transposed matrix too."""
    s = Sheet()
    table = s.normal(WORDS, WIDTH)
    head = s.sample(table).T.copy()
    head[-1, -1] += change
    add_language_model(s, table, s.constant(head))
    return s


def wide_dynamic_product(s):
    x, scale, zero = cases.dynamically_quantized(s, s.floats(3, 70, 200))
    w = s.weights(200, 9, kind=INT8)

    def compute(value):
        return (value(x) - value(zero)) @ (value(w.codes) - value(w.grid.zero))

    sums = s.add("MatMulInteger", [x, w.codes, zero, w.grid.zero], INT32, compute)
    s.output(s.Mul(s.cast(sums, FLOAT), s.Mul(scale, w.grid.scale)))


def pooled_image(s):
    filters = s.weights(32, 2, 3, 3, axis=0, kind=INT8)
    image = s.quantize(s.Conv(s.activation(1, 2, 41, 6), filters, **cases.same_window([3, 3])))
    s.output(s.quantize(s.GlobalAveragePool(image)))


class HeldOnce(Case):
    def test_a_tied_table_is_stored_once(self):
        for i, (make, size) in enumerate(TABLES[:-1]):
            with self.subTest(table=i):
                s = Sheet()
                add_language_model(s, make(s))
                self.assertLess(self.plan(s)["weight_bytes"], 1.5 * size * WORDS * WIDTH)

    def test_only_an_equal_matrix_is_tied(self):
        sizes = [self.plan(with_head(change))["weight_bytes"] for change in (0, 1)]
        self.assertEqual([round(size / (4 * WORDS * WIDTH)) for size in sizes], [1, 2])

    def test_results_of_tied_tables(self):
        for options in (), ("--budget=min",):
            with self.subTest(options=options):
                self.assert_right(all_tables(), *options)

    def test_codes_and_images_are_made_in_bands(self):
        s = Sheet()
        wide_dynamic_product(s)
        pooled_image(s)
        self.assert_right(s, "--max-arena=min")
        for add, whole in (wide_dynamic_product, 3 * 70 * 200), (pooled_image, 32 * 41 * 6):
            s = Sheet()
            add(s)
            arena = self.plan(s, "--max-arena=min")["arena_bytes"]
            np.testing.assert_array_less(arena, whole / 2, add.__name__)


if __name__ == "__main__":
    unittest.main()
