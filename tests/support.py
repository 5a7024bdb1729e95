"""Helpers for end-to-end tests: make a model, compile it, run it and load its outputs.

The compiler's path comes from $ARENAC. A test reads like this:

    class Activations(support.Case):
        def test_relu(self):
            x = np.float32([-1, 2])
            model = support.make_model([support.node("Relu", "x", "y")], {"x": x}, ["y"])
            (y,) = self.compile(model).outputs(x)
"""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import ClassVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

ARENAC = os.path.abspath(os.environ.get("ARENAC", "build/arenac"))


def node(op, inputs, outputs, **attributes):
    """An ONNX node. Names come as a list, or as one string with spaces between them."""
    inputs, outputs = (n.split() if isinstance(n, str) else n for n in (inputs, outputs))
    return helper.make_node(op, inputs, outputs, **attributes)


def make_graph(nodes, inputs, outputs, weights=None, name="test"):
    """`inputs` and `weights` map names to arrays; of an input, only the type and shape count."""
    declared = [
        helper.make_tensor_value_info(key, numpy_helper.from_array(array).data_type, array.shape)
        for key, array in ((key, np.asarray(value)) for key, value in inputs.items())
    ]
    results = [helper.make_empty_tensor_value_info(key) for key in outputs]
    constants = [numpy_helper.from_array(np.asarray(v), k) for k, v in (weights or {}).items()]
    return helper.make_graph(nodes, name, declared, results, constants)


def make_model(nodes, inputs, outputs, weights=None, opset=17):
    graph = make_graph(nodes, inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def random(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def call(*command, status=0, env=None, **keywords):
    """Runs a command, which must end with `status`. `env` adds to the environment."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
        env={**os.environ, **{key: str(value) for key, value in (env or {}).items()}},
        **keywords,
    )
    if done.returncode != status:
        raise AssertionError(f"{words} ended with {done.returncode}, not {status}:\n{done.stderr}")
    return done


def arenac(*arguments, **keywords):
    return call(ARENAC, *arguments, **keywords)


class Program:
    """A ModelProto or a model file, compiled in `folder`. `log` is what arenac said."""

    def __init__(self, folder, model, *options, env=None):
        self.folder, self.options = Path(folder), options
        self.path = self.folder / "model"
        self.model = model
        if isinstance(model, onnx.ModelProto):
            self.model = self.folder / "model.onnx"
            self.model.write_bytes(model.SerializeToString())
        self.log = arenac("compile", self.model, "-o", self.path, *options, env=env).stderr

    def plan(self):
        return json.loads(arenac("plan", self.model, "--json", *self.options).stdout)

    def run(self, *options, **keywords):
        return call(self.path, *options, **keywords)

    def data(self, inputs, outputs=()):
        """A new folder of arrays for --data."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        for stem, arrays in (("input", inputs), ("output", outputs)):
            for i, array in enumerate(arrays):
                np.save(folder / f"{stem}_{i}.npy", array)
        return folder

    def outputs(self, *inputs, options=(), **keywords):
        """The model's outputs for arrays in the order of its inputs, or for what `options` name."""
        folder = self.data(inputs)
        source = ("--data", folder) if inputs else ()
        self.run(*source, "--output-dir", folder, *options, **keywords)
        count = len(list(folder.glob("output_*.npy")))
        return [np.load(folder / f"output_{i}.npy") for i in range(count)]


class Case(unittest.TestCase):
    """A test with scratch folders that go when it ends."""

    _programs: ClassVar[dict] = {}

    def scratch(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def compile(self, model, *options, env=None):
        return Program(self.scratch(), model, *options, env=env)

    @classmethod
    def shared(cls, model, *options):
        """Like compile, but once for all the tests of a class, which must leave it as it is."""
        key = cls, model.SerializeToString(), options
        if key not in cls._programs:
            folder = tempfile.TemporaryDirectory()
            cls.addClassCleanup(folder.cleanup)
            cls._programs[key] = Program(folder.name, model, *options)
        return cls._programs[key]
