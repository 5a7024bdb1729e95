"""Every form of quantised layer against NumPy, and its plan against what it promises."""

import unittest

import cases
from checks import Case
from sheet import Sheet

FLOAT_KERNELS = {"conv", "depthwise", "matmul", "strassen", "winograd"}
A_FEW_SCALES = 256  # bytes


def filled(seed, has_ranges, names=tuple(cases.CASES), repeats=1):
    sheet = Sheet(seed, has_ranges)
    return sheet, cases.fill(sheet, names, repeats)


def is_float_tensor(buffer):
    return "float" in (buffer["type"] or "") and buffer["size"] > A_FEW_SCALES


def broken_promise(plan, module, promise):
    kernels = {step["kernel"] or "" for step in plan["steps"] if step["module"] == module}
    floats = [b["name"] for b in plan["buffers"] if b["module"] == module and is_float_tensor(b)]
    misses = [
        miss["text"]
        for miss in plan["near_misses"]
        if miss["rule"] in ("integers", "weights") and f"/{module}/" in miss["text"]
    ]
    if promise != cases.IS_RIGHT and kernels & FLOAT_KERNELS:
        return sorted(kernels), misses
    if promise == cases.MULTIPLIES_CODES and not any(k.startswith("integer") for k in kernels):
        return sorted(kernels), misses
    return floats + misses if promise == cases.ON_CODES else None


class Layers(Case):
    def assert_promises_kept(self, seed, has_ranges, repeats):
        sheet, promises = filled(seed, has_ranges, repeats=repeats)
        plan = self.plan(sheet)
        broken = {module: broken_promise(plan, module, p) for module, p in promises.items()}
        self.assertEqual({module: why for module, why in broken.items() if why}, {})


class Quick(Layers):
    def test_results(self):
        sheet, _ = filled(0, has_ranges=False)
        self.assertLess(sheet.share_in_doubt(), 0.2)
        self.assert_right(sheet)

    def test_promises(self):
        for has_ranges in False, True:
            self.assert_promises_kept(1, has_ranges, repeats=3)


class Thorough(Layers):
    def test_results(self):
        choices = [
            (),
            ("--max-arena=min",),
            ("--budget=min",),
            ("--threads=2", "--workspace=fast"),
            ("--arch=generic",),
            ("--disable=integers",),
            ("--disable=integers,weights",),
        ]
        for seed in range(1, 1 + 2 * len(choices)):
            options = choices[seed % len(choices)]
            with self.subTest(seed=seed, options=options):
                self.assert_right(filled(seed, has_ranges=seed % 2)[0], *options)

    def test_promises(self):
        for seed in range(2, 10):
            with self.subTest(seed=seed):
                self.assert_promises_kept(seed, seed % 2, repeats=5)


if __name__ == "__main__":
    unittest.main()
