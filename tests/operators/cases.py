"""Runs folders laid out as ONNX's backend tests are, through the evaluator and as compiled code.

Compiling a thousand small models one by one would take most of an hour, so cases of one opset are
merged into larger models. A merged model that fails is halved until the case at fault stands alone.
"""

import itertools
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import support
from onnx import TensorProto, helper, numpy_helper

EVALUATE = os.environ.get("EVALUATE_CASES", "build/tests/importer/evaluate-cases")
DATA = "test_data_set_0"


class Nibbles(np.ndarray):
    """int8 or uint8 codes that a model holds as int4 or uint4, as in `codes.view(Nibbles)`."""

    def tensor(self, name):
        codes = np.append(self, [0] * (self.size % 2)).astype(np.uint8) & 15
        data, kind = (codes[::2] | codes[1::2] << 4).tobytes(), 22 if self.dtype == np.int8 else 21
        return TensorProto(name=name, data_type=kind, dims=self.shape, raw_data=data)


class Node:
    """An operator with arrays for its inputs. None leaves an input or an attribute out.

    `opset` is that of the attribute `domain`. `outputs` is a count, or the slots that are wanted.
    """

    def __init__(self, op, *inputs, opset=22, outputs=1, **attributes):
        self.op, self.opset, self.outputs = op, opset, outputs
        self.inputs = [x if x is None else np.asanyarray(x) for x in inputs]
        while self.inputs and self.inputs[-1] is None:
            self.inputs.pop()
        plain = {
            k: v.ravel().tolist() if isinstance(v, np.ndarray) else v for k, v in attributes.items()
        }
        self.attributes = {key: v for key, v in plain.items() if v not in (None, [])}

    def __str__(self):
        shown = [x if x is None else x.tolist() if x.size <= 8 else x.shape for x in self.inputs]
        return f"{self.op}-{self.opset} {shown} {self.attributes}"

    def model(self, constants=()):
        """The model, and the arrays to feed it. The inputs at the given slots become weights."""
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        fed = {name: x for name, x in zip(names, self.inputs) if name}
        nibbles = [fed.pop(k).tensor(k) for k in list(fed) if isinstance(fed[k], Nibbles)]
        weights = {names[i]: fed.pop(names[i]) for i in constants if names[i] in fed}
        slots = range(self.outputs) if isinstance(self.outputs, int) else self.outputs
        outputs = [f"y{i}" if i in slots else "" for i in range(max(slots) + 1)]
        node = support.node(self.op, names, outputs, **self.attributes)
        model = support.make_model([node], fed, filter(None, outputs), weights, self.opset)
        model.graph.initializer.extend(nibbles)
        model.opset_import[0].domain = node.domain
        return model, fed


def save_tensors(folder, kind, tensors):
    folder.mkdir(parents=True, exist_ok=True)
    for i, tensor in enumerate(tensors):
        onnx.save_tensor(tensor, str(folder / f"{kind}_{i}.pb"))


def write(folder, model, inputs, outputs):
    """Makes a case from a model and arrays."""
    for kind, arrays in (("input", inputs), ("output", outputs)):
        save_tensors(folder / DATA, kind, [numpy_helper.from_array(np.asarray(a)) for a in arrays])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder


def evaluate(folders):
    """Maps each case's name to its verdict (pass, refused, WRONG or CRASH) and the cause."""
    verdicts, waiting = {}, list(folders)
    while waiting:
        done = subprocess.run(
            [EVALUATE, *waiting], capture_output=True, text=True, errors="replace", check=False
        )
        lines = [line for line in done.stdout.splitlines() if ": " in line]
        for folder, line in zip(waiting, lines):
            verdict, _, cause = line.removeprefix(f"{folder.name}: ").partition(": ")
            verdicts[folder.name] = verdict, cause
        waiting = waiting[len(lines) :]
        if waiting:
            verdicts[waiting.pop(0).name] = "CRASH", done.stderr
        elif "Sanitizer" in done.stderr or "runtime error" in done.stderr:
            raise AssertionError(done.stderr)
    return verdicts


def add_prefix(graph, prefix):
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = prefix + value.name
    del graph.value_info[:]
    for node in graph.node:
        node.name = prefix + (node.name or node.op_type)
        node.input[:] = [name and prefix + name for name in node.input]
        node.output[:] = [name and prefix + name for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                add_prefix(attribute.g, prefix)


def load_tensors(folder, kind, declared):
    tensors = [
        onnx.load_tensor(str(folder / DATA / f"{kind}_{i}.pb")) for i in range(len(declared))
    ]
    for tensor, value in zip(tensors, declared):
        tensor.name = value.name
        if value.type.tensor_type.elem_type == TensorProto.BFLOAT16:
            tensor.data_type = TensorProto.BFLOAT16  # older cases store it as uint16
    return tensors


class Case:
    """A loaded folder, with every name in its graph made unique."""

    def __init__(self, folder):
        self.name = folder.name
        model = onnx.load(str(folder / "model.onnx"))
        opsets = {o.domain or "ai.onnx": o.version for o in model.opset_import}
        self.opsets = sorted(opsets.items())
        self.graph = graph = model.graph
        add_prefix(graph, f"{self.name}/")
        weights = {weight.name for weight in graph.initializer}
        self.fed = [value for value in graph.input if value.name not in weights]
        self.inputs = load_tensors(folder, "input", self.fed)
        self.outputs = load_tensors(folder, "output", graph.output)
        for value, tensor in zip(self.fed, self.inputs):
            value.CopyFrom(helper.make_tensor_value_info(value.name, tensor.data_type, tensor.dims))


def merged_model(cases):
    graph = helper.make_graph(
        [node for case in cases for node in case.graph.node],
        "merged",
        [value for case in cases for value in case.fed],
        [value for case in cases for value in case.graph.output],
        [weight for case in cases for weight in case.graph.initializer],
    )
    opsets = [helper.make_opsetid(*opset) for opset in cases[0].opsets]
    return helper.make_model(graph, opset_imports=opsets)


def disguised(tensor):
    """An input for the sample. Large float ones are zeroed, so that no answer can be folded in."""
    if tensor.data_type != TensorProto.FLOAT or np.prod(tensor.dims) <= 10:
        return tensor
    return numpy_helper.from_array(np.zeros(tensor.dims, np.float32), tensor.name)


def from_bfloat16(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def difference(got, expected):
    """What is wrong with an output, or None."""
    coarse = expected.data_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    if expected.data_type == TensorProto.BFLOAT16:
        bits = np.uint16(expected.int32_data or np.frombuffer(expected.raw_data, np.uint16))
        got, want = from_bfloat16(got), from_bfloat16(bits).reshape(expected.dims)
    else:
        want = numpy_helper.to_array(expected)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype} {got.shape}, not {want.dtype} {want.shape}"
    rtol, atol = (1e-2, 1e-3) if coarse else (1e-3, 1e-5)
    near = np.isclose(got, want, rtol, atol, True) if want.dtype.kind == "f" else got == want
    if np.all(near):
        return None
    at = np.argmin(near)
    return f"element {at} is {got.flat[at]}, not {want.flat[at]}"


def run_merged(cases, options):
    inputs = [tensor for case in cases for tensor in case.inputs]
    with tempfile.TemporaryDirectory() as scratch:
        data, sample = Path(scratch, "data"), Path(scratch, "sample")
        save_tensors(data, "input", inputs)
        save_tensors(sample, "input", map(disguised, inputs))
        program = support.Program(scratch, merged_model(cases), "--sample", sample, *options)
        results = iter(program.outputs(options=("--data", data)))
    problems = {}
    for case in cases:
        for i, expected in enumerate(case.outputs):
            if problem := difference(next(results), expected):
                problems[case.name] = f"output {i}: {problem}"
    return problems


def run_or_halve(cases, options):
    try:
        return run_merged(cases, options)
    except AssertionError as failure:
        if len(cases) == 1:
            return {cases[0].name: str(failure)}
        half = len(cases) // 2
        problems = run_or_halve(cases[:half], options) | run_or_halve(cases[half:], options)
        return problems or {cases[0].name: f"only merged with those after it: {failure}"}


def run_compiled(folders, options=(), batch_size=60):
    """Maps the name of each case that compiled code gets wrong to the cause."""
    cases = sorted(map(Case, folders), key=lambda case: (case.opsets, case.name))
    groups = [list(group) for _, group in itertools.groupby(cases, lambda case: case.opsets)]
    batches = [g[i : i + batch_size] for g in groups for i in range(0, len(g), batch_size)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(lambda batch: run_or_halve(batch, options), batches)
        return {name: cause for problems in found for name, cause in problems.items()}


def problems(folders, options=()):
    """Maps each case that fails to the cause. With None for `options`, nothing is compiled."""
    found = {name: ": ".join(v) for name, v in evaluate(folders).items() if v[0] != "pass"}
    passed = [folder for folder in folders if folder.name not in found]
    return found if options is None else found | run_compiled(passed, options)


class Examples:
    """The tests of a support.Case whose `examples` each yield a Node and its outputs."""

    maxDiff = None

    def folders(self):
        scratch = self.scratch()
        for function in self.examples:
            for i, (node, *outputs) in enumerate(function()):
                model, inputs = node.model()
                yield write(scratch / f"{function.__name__}_{i}", model, inputs.values(), outputs)

    def test_evaluated_and_compiled(self):
        self.assertEqual(problems(list(self.folders())), {})
