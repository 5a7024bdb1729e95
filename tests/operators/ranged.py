"""Cases whose input axes vary. The evaluator holds each against the same model pinned."""

import cases
import numpy as np
import support
from onnx import numpy_helper

# The inputs that are weights or decide a shape, by operator.
FIXED_SLOTS = {
    **dict.fromkeys(["AffineGrid", "CumSum", "Tile", "TopK", "Upsample"], (1,)),
    **dict.fromkeys(["Col2Im", "Conv", "ConvTranspose", "DFT", "OneHot"], (1, 2)),
    **dict.fromkeys(["ConvInteger", "DeformConv", "Pad", "STFT"], (1, 3)),
    **dict.fromkeys(["GRU", "LSTM", "RNN", "Resize"], (1, 2, 3)),
    "QLinearConv": (3, 4, 5, 8),
    "Slice": (1, 2, 3, 4),
}


def name_axes(model, names):
    """`names` maps an input to a name, or None, for each of its axes."""
    for value in model.graph.input:
        for dim, name in zip(value.type.tensor_type.shape.dim, names.get(value.name, ())):
            if name:
                dim.dim_param = name


def write(folder, model, ranges, sets):
    """`sets` lists the inputs of each run."""
    for k, arrays in enumerate(sets):
        tensors = [numpy_helper.from_array(np.asarray(a)) for a in arrays]
        cases.save_tensors(folder / f"test_data_set_{k}", "input", tensors)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "dims").write_text("".join(f"{n}={a}..{b}\n" for n, (a, b) in ranges.items()))
    return folder


def stretched(array, names, sizes):
    """The array cut or repeated along its named axes."""
    for axis, name in enumerate(names):
        if name:
            array = np.take(array, np.arange(sizes[name]), axis, mode="wrap")
    return array


def edges_and_between(d, ranges):
    yield {name: largest for name, (_, largest) in ranges.items()}
    yield {name: d.randint(*span) for name, span in ranges.items()}
    yield {name: d.pick(*span) for name, span in ranges.items()}
    yield {name: least for name, (least, _) in ranges.items()}


def loosened(d, folder, model, inputs):
    """Lets most extents of the inputs vary. Axes of one extent share a name, so that they agree."""
    extents = sorted({n for x in inputs.values() for n in x.shape if n > 1})
    chosen = {n: f"n{n}" for n in extents if d.random() < 0.7}
    names = {key: [chosen.get(n) for n in x.shape] for key, x in inputs.items()}
    ranges = {name: (d.randint(0, 2), n + d.randint(0, 4)) for n, name in chosen.items()}
    sizes = [{name: n for n, name in chosen.items()}, *edges_and_between(d, ranges)]
    name_axes(model, names)
    sets = [[stretched(x, names[key], each) for key, x in inputs.items()] for each in sizes]
    return write(folder, model, ranges, sets)


def fixed_slots(op):
    return FIXED_SLOTS.get(op, (1,) if op.startswith("Reduce") else ())


def loosened_node(d, folder, node):
    slots = [slot for slot in fixed_slots(node.op) if slot < len(node.inputs)]
    return loosened(d, folder, *node.model(slots))


def make_weights_of_fixed_inputs(model, inputs):
    """Those in FIXED_SLOTS, and short lists of integers, which most operators take for shapes."""
    node = model.graph.node[-1]
    fixed = {name for slot, name in enumerate(node.input) if slot in fixed_slots(node.op_type)}
    for value in list(model.graph.input):
        x = inputs[value.name]
        if value.name in fixed or (x.dtype == np.int64 and x.ndim <= 1 and x.size <= 8):
            del inputs[value.name]
            model.graph.initializer.append(numpy_helper.from_array(x, value.name))
            model.graph.input.remove(value)


class Graph:
    """A model with named sizes. `Graph.Relu(x)` adds a node, and arrays become weights."""

    def __init__(self, opset=19, **ranges):
        self.opset, self.ranges = opset, ranges
        self.nodes, self.weights, self.inputs, self.outputs = [], {}, {}, []

    def input(self, *shape, dtype=np.float32):
        """Of normal numbers, times 2 and rounded for an integer type."""
        name = f"x{len(self.inputs)}"
        self.inputs[name] = shape, dtype
        return name

    def name_of(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(operand)
        return name

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            names = [f"{op}{len(self.nodes)}_{i}" for i in range(outputs)]
            inputs = [self.name_of(operand) for operand in operands]
            self.nodes.append(support.node(op, inputs, names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def arrays(self, d, sizes):
        for shape, dtype in self.inputs.values():
            x = d.normal(*(sizes.get(n, n) for n in shape))
            yield (x if np.dtype(dtype).kind == "f" else np.round(2 * x)).astype(dtype)

    def model(self):
        examples = {
            name: np.zeros([1 if n in self.ranges else n for n in shape], dtype)
            for name, (shape, dtype) in self.inputs.items()
        }
        model = support.make_model(self.nodes, examples, self.outputs, self.weights, self.opset)
        model.ir_version = 10
        names = {k: [n in self.ranges and n for n in v[0]] for k, v in self.inputs.items()}
        name_axes(model, names)
        return model

    def write(self, d, folder, more=0):
        between = ({n: d.randint(*span) for n, span in self.ranges.items()} for _ in range(more))
        sizes = [*edges_and_between(d, self.ranges), *between]
        return write(folder, self.model(), self.ranges, [self.arrays(d, each) for each in sizes])

    def flags(self):
        return [f"--dim={name}={a}..{b}" for name, (a, b) in self.ranges.items()]
