"""Seeded nests of If, Loop and Scan, through the evaluator and the executable, against NumPy.

Each random operation adds its nodes to the model and returns a function that does the same to a
dictionary of arrays. $SEEDS sets how many models are tried.
"""

import os
import random
import unittest

import numpy as np

from models import ImportCase

SIDE = 4
DEEPEST = 3


class Generator:
    """Every tensor is float32 [SIDE, SIDE]. `names` lists those in scope, and grows."""

    def __init__(self, b, seed):
        self.b, self.random, self.depth = b, random.Random(seed), 0
        self.flags = [b.input(value=value) for value in (True, False)]
        self.trips = b.input(value=self.random.randrange(4))

    def pick(self, names, count):
        return [
            self.random.choice(names[-5:] if self.random.random() < 0.7 else names)
            for _ in range(count)
        ]

    def block(self, names, length):
        kinds = [self.arithmetic] * 4 + [self.branch, self.loop, self.scan] * (self.depth < DEEPEST)
        self.depth += 1
        steps = [self.random.choice(kinds)(names) for _ in range(length)]
        self.depth -= 1

        def run(arrays):
            for step in steps:
                arrays.update(step(arrays))
            return arrays

        return run

    def body(self, names, parameters, count):
        """The results of a new block, and a function from its arguments to their arrays."""
        names = [*names, *parameters]
        run = self.block(names, self.random.randrange(4))
        results = self.pick(names, count)

        def call(arrays, arguments):
            inner = run({**arrays, **dict(zip(parameters, arguments))})
            return [inner[name] for name in results]

        return results, call

    def graph(self, parameters, build):
        """A subgraph, where `build` returns its results and anything else, which is passed on."""
        outer, self.b.nodes = self.b.nodes, []
        results, extra = build()
        inner, self.b.nodes = self.b.nodes, outer
        return self.b.graph_of(parameters, inner, results), extra

    def outputs(self, operator, inputs, count, **attributes):
        made = operator(*inputs, n=count, **attributes)
        return [made] if count == 1 else made

    def arithmetic(self, names):
        b, (x, y) = self.b, self.pick(names, 2)

        def ints(*numbers):
            return [b.const([n]) for n in numbers]

        build, compute = self.random.choice(
            [
                (lambda: b.Transpose(x), lambda x, y: x.T),
                (lambda: b.Slice(x, *ints(-1, -99, 0, -1)), lambda x, y: x[::-1]),
                (lambda: b.Tanh(b.Add(x, y)), lambda x, y: np.tanh(x + y)),
                (lambda: b.Tanh(b.MatMul(x, y)), lambda x, y: np.tanh(x @ y)),
                (lambda: b.Max(b.Neg(x), y), lambda x, y: np.maximum(-x, y)),
                (lambda: b.Softmax(x), lambda x, y: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
                (
                    lambda: b.Slice(b.Concat(x, y, axis=0), *ints(1, SIDE + 1)),
                    lambda x, y: np.concatenate([x[1:], y[:1]]),
                ),
                (
                    lambda: b.Expand(b.Slice(x, *ints(1, 2)), b.const([SIDE, SIDE])),
                    lambda x, y: np.tile(x[1], (SIDE, 1)),
                ),
            ]
        )
        names.append(result := build())
        return lambda arrays: {result: compute(arrays[x], arrays[y])}

    def branch(self, names):
        flag, count = self.random.choice(self.flags), self.random.randint(1, 3)
        (first, on_true), (second, on_false) = (
            self.graph([], lambda: self.body(names, [], count)) for _ in range(2)
        )
        outputs = self.outputs(self.b.If, [flag], count, then_branch=first, else_branch=second)
        names += outputs
        return lambda arrays: zip(outputs, (on_true if arrays[flag] else on_false)(arrays, []))

    def loop(self, names):
        b, initial = self.b, self.pick(names, self.random.randint(1, 3))
        counter, go, *states = (b.fresh("p") for _ in range(2 + len(initial)))
        kind = self.random.choice(["counted", "stacking", "late", "conditional"])
        stacks = kind == "stacking"
        limit = self.trips if kind == "late" else b.const(3)

        def build():
            results, call = self.body(names, states, len(states) + stacks)
            again = b.Less(counter, self.trips) if kind == "conditional" else go
            return [again, *results], call

        body, call = self.graph([counter, go, *states], build)
        outputs = self.outputs(b.Loop, [limit, "", *initial], len(states) + stacks, body=body)
        if stacks:
            outputs[-1] = b.ReduceMax(outputs[-1], axes=[0], keepdims=0)
        names += outputs

        def run(arrays):
            trips = min(3, arrays[self.trips] + 1) if kind == "conditional" else arrays[limit]
            values, rows = [arrays[name] for name in initial], []
            for _ in range(trips):
                results = call(arrays, values)
                values, rows = results[: len(states)], rows + results[len(states) :]
            return zip(outputs, values + ([np.max(rows, 0)] if stacks else []))

        return run

    def scan(self, names):
        b, (initial, scanned) = self.b, self.pick(names, 2)
        state, row = b.fresh("p"), b.fresh("p")
        axis, direction = self.random.randrange(2), self.random.randrange(2)

        def build():
            mixed = b.Tanh(b.Add(state, row))
            (following, shown), call = self.body(names, [state, mixed], 2)
            return [following, b.Gather(shown, b.const(1))], call

        body, call = self.graph([state, row], build)
        options = {"scan_input_axes": [axis], "scan_input_directions": [direction]}
        outputs = b.Scan(initial, scanned, body=body, num_scan_inputs=1, n=2, **options)
        names += outputs

        def run(arrays):
            value, rows = arrays[initial], []
            for piece in np.moveaxis(arrays[scanned], axis, 0)[:: -1 if direction else 1]:
                value, shown = call(arrays, [value, np.tanh(value + piece)])
                rows.append(shown[1])
            return zip(outputs, [value, np.stack(rows)])

        return run


class RandomNests(ImportCase):
    def test_against_numpy(self):
        for seed in range(int(os.environ.get("SEEDS", "6"))):
            with self.subTest(seed=seed):
                self.setUp()
                b = self.b
                generator = Generator(b, seed)
                names = [
                    b.weight(SIDE, SIDE),
                    *(b.input(value=b.normal(SIDE, SIDE) / 2) for _ in range(2)),
                ]
                arrays = generator.block(names, 8)(dict(b.values))
                outputs = [*names[-3:], *generator.pick(names, 2)]
                self.assert_gives(b.model(*outputs), *(arrays[name] for name in outputs))
                self.assert_executable_agrees()


if __name__ == "__main__":
    unittest.main()
