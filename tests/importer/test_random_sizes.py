"""Seeded random programs of shape arithmetic and views, each held against its pinned self.

$SEEDS sets how many, and $FIRST_SEED where they start.
"""

import itertools
import os
import random
import subprocess
import tempfile
import unittest
from pathlib import Path

import onnx
from onnx import TensorProto

from models import F32, Builder, declare, write_sets

SEEDS = int(os.environ.get("SEEDS", "40"))
FIRST_SEED = int(os.environ.get("FIRST_SEED", "0"))
FAR = [-(2**63), 2**63 - 1, -(2**31), 2**31 - 1]


class Program:
    """Steps on a matrix x [n, m]. Most are valid at every size, so that few runs fail."""

    def __init__(self, seed):
        self.random, self.b = random.Random(seed), Builder()
        self.x = self.b.input(1, 1)
        self.mask = self.b.input(value=[True])

    def number(self, low, high):
        return self.b.const([self.random.randint(low, high)])

    def size(self, depth=2):
        """One that is never negative."""
        b, pick = self.b, self.random.choice
        if depth == 0:
            if self.random.random() < 0.15:
                return b.ReduceSum(b.Cast(self.mask, to=TensorProto.INT64))
            return b.Gather(b.Shape(self.x), self.number(-2, 1))
        a = self.size(depth - 1)

        def either():
            other = self.size(0)
            return b.Where(pick([b.Less, b.Equal, b.Greater])(a, other), a, pick([other, a]))

        return pick(
            [
                lambda: a,
                lambda: pick([b.Add, b.Div, b.Mod, b.Min, b.Max])(a, self.number(1, 4)),
                lambda: pick([b.Add, b.Min, b.Max])(a, self.size(depth - 1)),
                lambda: pick([b.Abs, b.Relu])(b.Sub(a, pick([self.size(0), self.number(0, 3)]))),
                lambda: self.through_floats(a),
                either,
            ]
        )()

    def through_floats(self, size):
        b, pick = self.b, self.random.choice
        real = b.Cast(size, to=TensorProto.FLOAT)
        for _ in range(self.random.randint(1, 2)):
            real = pick([b.Mul, b.Div, b.Add])(real, b.const(F32(pick([0.6, 0.7, 1.1, 1.5, 2]))))
        return b.Cast(pick([b.Floor, b.Ceil, b.Round, b.Identity])(real), to=TensorProto.INT64)

    def position(self):
        b = self.b
        return self.random.choice(
            [
                lambda: self.number(-4, 4),
                lambda: b.const([self.random.choice(FAR)]),
                self.size,
                lambda: b.Sub(self.size(1), self.size(1)),
            ]
        )()

    def listed(self, *sizes):
        return self.b.Concat(*sizes, axis=0)

    def slice(self):
        step = self.b.const([self.random.choice([1, 1, 2, 3, -1, -2])])
        return self.b.Slice(self.x, self.position(), self.position(), self.number(0, 1), step)

    def pad(self):
        amounts = [self.random.choice([self.size(1), self.number(-1, 2)]) for _ in range(2)]
        mode = self.random.choice(["constant", "constant", "edge", "reflect", "wrap"])
        return self.b.Pad(self.x, self.listed(*amounts), "", self.number(0, 1), mode=mode)

    def split(self):
        b, axis = self.b, self.random.randint(0, 1)
        if self.random.random() < 0.5:
            return self.random.choice(b.Split(self.x, n=3, num_outputs=3, axis=axis))
        whole = b.Gather(b.Shape(self.x), b.const([axis]))
        first = b.Min(self.size(1), whole)
        parts = b.Split(self.x, self.listed(first, b.Sub(whole, first)), n=2, axis=axis)
        return b.Concat(*parts[::-1], axis=axis)

    def tile(self):
        times = [self.b.Min(self.size(1), self.number(1, 2)), self.b.const([1])]
        return self.b.Tile(self.x, self.listed(*self.random.sample(times, 2)))

    def reshape(self):
        b = self.b
        turned = b.Gather(b.Shape(self.x), b.const([1, 0]))
        return b.Reshape(b.Flatten(self.x, axis=self.random.randint(0, 2)), turned, allowzero=1)

    def outer(self):
        b = self.b
        ends = self.random.sample([self.size(), self.number(-2, 2)], 2)
        steps = b.Range(*map(b.Squeeze, ends), b.const(self.random.choice([1, 1, 2, -1])))
        column = b.ReduceSum(self.x, b.const([1]))
        spread = b.Expand(column, self.listed(b.const([1]), b.Shape(steps)))
        return b.Add(spread, b.Cast(steps, to=TensorProto.FLOAT))

    def triangle(self):
        b = self.b
        return b.Add(b.Trilu(self.x, b.Squeeze(self.position())), b.EyeLike(self.x, k=1))

    def crop(self):
        return self.b.CenterCropPad(self.x, self.size(1), axes=[self.random.randint(0, 1)])

    def write(self, folder):
        steps = [self.slice] * 3 + [self.pad, self.split, self.tile, self.reshape, self.outer]
        for step in self.random.choices([*steps, self.triangle, self.crop], k=3):
            self.x = step()
        model = declare(declare(self.b.model(self.x, opset=19), 0, ["n", "m"]), 1, ["n"])
        onnx.save(model, folder / "model.onnx")
        ranges = {name: (self.random.choice([0, 1, 3]), self.random.randint(4, 9)) for name in "nm"}
        inside = [[self.random.randint(*span) for span in ranges.values()] for _ in range(2)]
        sizes = [*itertools.product(*ranges.values()), *inside]
        sets = [[self.b.normal(n, m), self.b.normal(n) > 0] for n, m in sizes]
        write_sets(folder, ranges, sets)


class RandomSizes(unittest.TestCase):
    def test_against_the_pinned_model(self):
        with tempfile.TemporaryDirectory() as root:
            folders = [Path(root) / str(seed) for seed in range(FIRST_SEED, FIRST_SEED + SEEDS)]
            for folder in folders:
                folder.mkdir()
                Program(int(folder.name)).write(folder)
            command = [os.environ["EVALUATE_CASES"], "--no-sample", *folders]
            lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        verdicts = lines.splitlines()[:-1]
        self.assertEqual(len(verdicts), SEEDS, lines)
        # A pad may be invalid at every size.
        faults = [
            v
            for v in verdicts
            if not v.endswith(": pass") and "(Pad)" not in v.partition("refused")[2]
        ]
        self.assertEqual(faults, [], "\n".join(faults))
        self.assertGreater(lines.count(": pass"), 0.9 * SEEDS)


if __name__ == "__main__":
    unittest.main()
