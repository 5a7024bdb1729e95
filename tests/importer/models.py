"""Small ONNX models for the importer's tests, and the test case that runs them.

Models are imported and evaluated by evaluate-cases ($EVALUATE_CASES), which needs no C compiler.
Expected values come from NumPy.
"""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
import support
from onnx import helper, numpy_helper

F32 = np.float32


def info(name, value):
    value = np.asarray(value)
    kind = numpy_helper.from_array(value).data_type
    return helper.make_tensor_value_info(name, kind, value.shape)


def delimited(number, payload):
    """A length-delimited protobuf field, for what Python's onnx cannot write."""
    out = bytearray()
    for value in (number << 3 | 2, len(payload)):
        while value > 0x7F:
            out.append(value & 0x7F | 0x80)
            value >>= 7
        out.append(value)
    return bytes(out) + payload


class Builder:
    """A graph under construction: `b.Relu(x)` adds a node and returns its output's name."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.nodes, self.weights, self.values, self.inputs = [], [], {}, []
        self.count = 0

    def __getitem__(self, name):
        return self.values[name]

    def fresh(self, stem):
        self.count += 1
        return f"{stem}_{self.count}"

    def normal(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), F32)

    def input(self, *shape, name="", value=None):
        name = name or self.fresh("input")
        self.values[name] = self.normal(*shape) if value is None else np.asarray(value)
        self.inputs.append(name)
        return name

    def const(self, value, dtype=None, name=""):
        name = name or self.fresh("w")
        self.values[name] = np.asarray(value, dtype)
        self.weights.append(numpy_helper.from_array(self.values[name], name))
        return name

    def weight(self, *shape, name=""):
        return self.const(self.normal(*shape) * F32(0.3), name=name)

    def __getattr__(self, op):
        def add(*inputs, n=1, out="", name="", refs=None, **attributes):
            outputs = [out or self.fresh("t") for _ in range(n)]
            node = helper.make_node(op, inputs, outputs, name or self.fresh(op), **attributes)
            for own, (outer, kind) in (refs or {}).items():
                node.attribute.add(name=own, ref_attr_name=outer, type=kind)
            self.nodes.append(node)
            return outputs[0] if n == 1 else outputs

        return add

    def nested(self, body):
        """The names of the parameters that `body` takes, and its nodes and results."""
        code = body.__code__
        parameters = [self.fresh(name) for name in code.co_varnames[: code.co_argcount]]
        outer, self.nodes = self.nodes, []
        results = body(*parameters)
        inner, self.nodes = self.nodes, outer
        return parameters, inner, results

    def subgraph(self, body):
        return self.graph_of(*self.nested(body))

    def graph_of(self, parameters, nodes, results):
        inputs, outputs = (
            [onnx.ValueInfoProto(name=t) for t in ts] for ts in (parameters, results)
        )
        return helper.make_graph(nodes, self.fresh("body"), inputs, outputs)

    def function(self, name, body, opset=17):
        parameters, nodes, results = self.nested(body)
        opsets = [helper.make_opsetid("", opset)]
        return onnx.FunctionProto(
            name=name,
            domain="local",
            input=parameters,
            output=results,
            node=nodes,
            opset_import=opsets,
        )

    def model(self, *outputs, opset=17, functions=()):
        inputs = [info(name, self.values[name]) for name in self.inputs]
        results = [onnx.ValueInfoProto(name=t) for t in outputs]
        graph = helper.make_graph(self.nodes, "g", inputs, results, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        model.functions.extend(functions)
        return model


def declare(model, index, dims):
    """Gives an input other dimensions: numbers, names or None."""
    value = model.graph.input[index]
    kind = value.type.tensor_type.elem_type
    value.CopyFrom(helper.make_tensor_value_info(value.name, kind, dims))
    return model


def write_sets(folder, ranges, sets):
    """Runs without outputs, which evaluate-cases compares with the model pinned to each."""
    (folder / "dims").write_text("".join(f"{n}={a}..{b}\n" for n, (a, b) in ranges.items()))
    for old in folder.glob("test_data_set_*"):
        shutil.rmtree(old)
    for k, inputs in enumerate(sets):
        (folder / f"test_data_set_{k}").mkdir()
        for i, value in enumerate(inputs):
            np.save(folder / f"test_data_set_{k}" / f"input_{i}.npy", value)


class ImportCase(unittest.TestCase):
    def setUp(self):
        self.b = Builder()
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        self.folder = self.root / "case"
        self.data = self.folder / "test_data_set_0"
        self.data.mkdir(parents=True)

    def sample(self, *values):
        """Flags for a sample that differs from the inputs of the run."""
        folder = self.root / "sample"
        folder.mkdir(exist_ok=True)
        for i, value in enumerate(values):
            if value is not None:
                np.save(folder / f"input_{i}.npy", value)
        return ["--sample", str(folder)]

    def evaluate(self, model, expected=(), flags=("--no-sample",)):
        """The verdict on the model, and all that was printed: its graph and any notes."""
        if model is not None:
            content = model if isinstance(model, bytes) else model.SerializeToString()
            (self.folder / "model.onnx").write_bytes(content)
        for i, name in enumerate(self.b.inputs):
            onnx.save_tensor(
                numpy_helper.from_array(self.b[name]), str(self.data / f"input_{i}.pb")
            )
        for i, value in enumerate(expected):
            np.save(self.data / f"output_{i}.npy", value)
        return self.verdict(flags)

    def verdict(self, flags):
        command = [os.environ["EVALUATE_CASES"], "--print", *flags, str(self.folder)]
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
        self.assertIn(done.returncode, (0, 1), done.stderr)
        lines = done.stdout.splitlines()
        self.assertGreaterEqual(len(lines), 2, done.stderr)
        return lines[-2].removeprefix("case: "), done.stdout + done.stderr

    def assert_gives(self, model, *expected, **options):
        verdict, printed = self.evaluate(model, expected, **options)
        self.assertEqual(verdict, "pass")
        return printed

    def assert_executable_agrees(self, *flags):
        """Compiles the model of the last `assert_gives`, and checks it on the same data."""
        run = "--data", self.data, "--check", "--poison"
        support.arenac("run", self.folder / "model.onnx", *flags, "--", *run)

    def assert_refused(self, model, *patterns, **options):
        verdict, _ = self.evaluate(model, **options)
        for pattern in ("^refused: ", *patterns):
            self.assertRegex(verdict, pattern)

    def assert_run_fails(self, model, pattern, **options):
        self.assertRegex(self.evaluate(model, **options)[0], "^WRONG: .*" + pattern)


class VaryingCase(ImportCase):
    """Models whose sizes vary, each held against its pinned self on several sets of inputs."""

    def setUp(self):
        super().setUp()
        self.declared = {}

    def input(self, *dims, name="", dtype=F32):
        name = self.b.input(name=name, value=np.zeros((), dtype))
        self.declared[name] = dims
        return name

    def size(self, x, axis):
        return self.b.Gather(self.b.Shape(x), self.b.const([axis]))

    def write(self, *outputs, opset=18):
        model = self.b.model(*outputs, opset=opset)
        for i, name in enumerate(self.b.inputs):
            declare(model, i, self.declared[name])
        onnx.save(model, self.folder / "model.onnx")
        return self.folder / "model.onnx"

    def run_sets(self, outputs, sets, bounds=(), **ranges):
        """Each set gives the inputs' values, or as a tuple the shape of a random one."""
        self.write(*outputs)
        values = [[self.b.normal(*x) if isinstance(x, tuple) else x for x in s] for s in sets]
        write_sets(self.folder, ranges, values)
        return self.verdict(["--no-sample", *(w for bound in bounds for w in ("--bound", bound))])

    def assert_agrees(self, outputs, sets, measures=0, **options):
        """Returns the graph. The sets must all be valid, or a failure would count as agreement."""
        verdict, printed = self.run_sets(outputs, sets, **options)
        self.assertEqual(verdict, "pass", printed)
        self.assertNotIn("fails both ways", printed)
        self.assertEqual(printed.count("= measure("), measures, printed)
        return printed

    def assert_ends(self, pattern, outputs, sets, **options):
        self.assertRegex(self.run_sets(outputs, sets, **options)[0], pattern)
