"""Unrolled cells of every form that ONNX's LSTM and GRU have, on both targets, against NumPy."""

import json
import unittest

import numpy as np
import support

TICKS, BATCH, INPUTS, HIDDEN = 3, 2, 5, 19

OPERATORS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "MatMul": np.matmul,
    "Neg": np.negative,
    "Clip": np.clip,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "ThresholdedRelu": lambda x, alpha: np.where(x > alpha, x, 0),
    "HardSigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "Elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
}


class Sheet:
    """A graph, and each tensor's value as NumPy computes it."""

    def __init__(self):
        self.nodes, self.inputs, self.weights, self.values = [], {}, {}, {}

    def add(self, kind, array):
        name = f"t{len(self.values)}"
        self.values[name] = np.float64(array)
        if kind is not None:
            kind[name] = np.asarray(array, np.float32)
        return name

    def input(self, *shape):
        return self.add(self.inputs, support.random(*shape, seed=len(self.values)))

    def weight(self, *shape):
        return self.add(self.weights, support.random(*shape, seed=len(self.values)) / 4)

    def __call__(self, op, *operands, **attributes):
        names = [x if isinstance(x, str) else self.add(self.weights, x) for x in operands]
        result = self.add(None, OPERATORS[op](*(self.values[x] for x in names), **attributes))
        self.nodes.append(support.node(op, names, [result], **attributes))
        return result


def operator(op, **attributes):
    return lambda s, x: s(op, x, **attributes)


SIGMOID, TANH = operator("Sigmoid"), operator("Tanh")
HARD = operator("HardSigmoid", alpha=0.25, beta=0.5)


def keras_hard_sigmoid(s, x):
    return s("Clip", s("Add", s("Mul", x, 0.2), 0.5), 0.0, 1.0)


def relu6_sigmoid(s, x):
    return s("Div", s("Clip", s("Add", x, 3.0), 0.0, 6.0), 6.0)


def scaled_tanh(s, x):
    return s("Mul", s("Tanh", s("Mul", x, 2 / 3)), 1.7159)


def affine(s, x):
    return s("Add", s("Mul", x, 0.5), 0.125)


def linear(_, x):
    return x


class Gates:
    """The weights of one layer."""

    def __init__(self, s, names, clip):
        self.s, self.clip = s, clip
        self.w = {gate: s.weight(INPUTS, HIDDEN) for gate in names}
        self.r = {gate: s.weight(HIDDEN, HIDDEN) for gate in names}
        self.bias = {gate: s.weight(HIDDEN) for gate in names}

    def clipped(self, x):
        return self.s("Clip", x, -self.clip, self.clip) if self.clip else x

    def of_state(self, gate, h):
        return self.s("MatMul", h, self.r[gate])

    def sum(self, gate, x, rest):
        s = self.s
        return self.clipped(s("Add", s("Add", s("MatMul", x, self.w[gate]), self.bias[gate]), rest))


def lstm(s, functions=(SIGMOID, TANH, TANH), *, clip=0.0, peepholes="", lacks="", clips_cell=False):
    """`lacks` is the gate, "i" or "f", that is 1 minus the other."""
    gates = Gates(s, "ifog", clip)
    peeps = {gate: s.weight(HIDDEN) for gate in peepholes}

    def gate(name, x, h, c):
        rest = gates.of_state(name, h)
        if name in peeps:
            rest = s("Add", rest, s("Mul", peeps[name], c))
        return functions[name == "g"](s, gates.sum(name, x, rest))

    h, c = s.input(BATCH, HIDDEN), s.input(BATCH, HIDDEN)
    for _ in range(TICKS):
        x = s.input(BATCH, INPUTS)
        own = {name: gate(name, x, h, c) for name in "ifg" if name != lacks}
        if lacks == "f":
            own["f"] = s("Sub", 1.0, own["i"])
        if lacks == "i":
            own["i"] = s("Add", s("Neg", own["f"]), 1.0)
        c = s("Add", s("Mul", own["f"], c), s("Mul", own["i"], own["g"]))
        h = s("Mul", gate("o", x, h, c), functions[2](s, gates.clipped(c) if clips_cell else c))
    return [h, c]


def gru(
    s, functions=(SIGMOID, TANH), *, clip=0.0, reset_first=False, inverted=False, reset_bias=False
):
    gates = Gates(s, "zrn", clip)
    bias = s.weight(HIDDEN) if reset_bias else None
    h = s.input(BATCH, HIDDEN)
    for _ in range(TICKS):
        x = s.input(BATCH, INPUTS)
        z, r = (functions[0](s, gates.sum(name, x, gates.of_state(name, h))) for name in "zr")
        if reset_first:
            rest = gates.of_state("n", s("Mul", r, h))
        else:
            share = gates.of_state("n", h)
            rest = s("Mul", r, s("Add", share, bias) if bias else share)
        n = functions[1](s, gates.sum("n", x, rest))
        old, new = (n, h) if inverted else (h, n)
        h = s("Add", s("Mul", s("Sub", 1.0, z), new), s("Mul", z, old))
    return [h]


def all_variants():
    s = Sheet()
    softsign, elu = operator("Softsign"), operator("Elu", alpha=0.75)
    lstms = [
        lstm(s, (HARD, TANH, TANH)),
        lstm(s, (keras_hard_sigmoid, operator("Relu"), operator("LeakyRelu", alpha=0.25))),
        lstm(s, (relu6_sigmoid, softsign, operator("Softplus"))),
        lstm(s, (softsign, elu, scaled_tanh)),
        lstm(s, (SIGMOID, operator("ThresholdedRelu", alpha=0.25), affine)),
        lstm(s, (SIGMOID, linear, linear)),
        lstm(s, clip=0.75, peepholes="ifo"),
        lstm(s, clip=0.5, clips_cell=True),
        lstm(s, lacks="f", peepholes="o"),
        lstm(s, (HARD, TANH, TANH), lacks="i", peepholes="f"),
    ]
    grus = [
        gru(s, (HARD, operator("Relu")), clip=0.75),
        gru(s, (keras_hard_sigmoid, softsign), reset_first=True, inverted=True),
        gru(s, (SIGMOID, linear), clip=1.5, reset_first=True),
    ]
    outputs = [name for layer in lstms + grus for name in layer]
    return s, outputs, len(lstms), len(grus)


class Variants(support.Case):
    def check(self, *options):
        s, outputs, lstms, grus = all_variants()
        model = support.make_model(s.nodes, s.inputs, outputs, s.weights)
        program = self.compile(model, "-v", *options)
        fusions = program.plan()["fusions"]
        self.assertEqual((fusions["lstm"], fusions["gru"]), (TICKS * lstms, TICKS * grus))
        self.assertNotRegex(program.log, "(lstm|gru): .*(no match|not joined|partly)")
        for name, found in zip(outputs, program.outputs(*s.inputs.values()), strict=True):
            np.testing.assert_allclose(found, s.values[name], atol=2e-5, rtol=2e-5, err_msg=name)
        return program, lstms + grus

    def test_the_cpu_kernel_runs_each_layer(self):
        program, layers = self.check("--threads", "2")
        profile = json.loads(program.run("--profile", "--json").stdout)
        self.assertEqual(json.dumps(profile).count('"recurrent"'), layers)

    def test_a_batch_that_varies_fuses_alike(self):
        s, outputs, lstms, grus = all_variants()
        model = support.make_model(s.nodes, s.inputs, outputs, s.weights)
        for tensor in model.graph.input:
            tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
        path = self.scratch() / "model.onnx"
        path.write_bytes(model.SerializeToString())
        plan = json.loads(support.arenac("plan", path, "--json", "--dim", "batch=0..9").stdout)
        fusions = plan["fusions"]
        self.assertEqual((fusions["lstm"], fusions["gru"]), (TICKS * lstms, TICKS * grus))

    def test_emulated_cuda(self):
        self.check("--target", "cuda", "--emulate")


if __name__ == "__main__":
    unittest.main()
