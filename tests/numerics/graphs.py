"""Builds a model of many small cases side by side, so that one compilation tries them all."""

import itertools

import numpy as np
import support


class Graph:
    """`g.Add(a, b)` adds a node and gives its output's name. Other operands become constants."""

    def __init__(self, dtype=np.float32, prefix="t"):
        self.dtype = dtype
        self.nodes, self.inputs, self.weights, self.outputs = [], {}, {}, []
        self.names = (f"{prefix}{i}" for i in itertools.count())
        self.rng = np.random.default_rng(0)

    def typed(self, values):
        values = np.asarray(values)
        return values.astype(self.dtype) if values.dtype == np.float64 else values

    def normal(self, *shape, scale=1.0):
        return self.typed(self.rng.standard_normal(shape) * scale)

    def input(self, values):
        name = next(self.names)
        self.inputs[name] = self.typed(values)
        return name

    def constant(self, values):
        name = next(self.names)
        self.weights[name] = self.typed(values)
        return name

    def __getattr__(self, op):
        def add(*operands, **attributes):
            name = next(self.names)
            inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
            self.nodes.append(support.node(op, inputs, [name], **attributes))
            return name

        return add

    def model(self):
        return support.make_model(self.nodes, self.inputs, self.outputs, self.weights)
