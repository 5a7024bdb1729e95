"""Cases whose input axes vary. The evaluator holds each against the same model pinned."""

import cases
import numpy as np
from onnx import numpy_helper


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


def loosened(d, folder, model, inputs, least=(0, 1, 2)):
    """Lets most extents of the inputs vary. Axes of one extent share a name, so that they agree."""
    extents = sorted({n for x in inputs.values() for n in x.shape if n > 1})
    chosen = {n: f"n{n}" for n in extents if d.random() < 0.7}
    names = {key: [chosen.get(n) for n in x.shape] for key, x in inputs.items()}
    ranges = {name: (d.choice(least), n + d.randint(0, 4)) for n, name in chosen.items()}
    sizes = [{name: n for n, name in chosen.items()}, *edges_and_between(d, ranges)]
    name_axes(model, names)
    sets = [[stretched(x, names[key], each) for key, x in inputs.items()] for each in sizes]
    return write(folder, model, ranges, sets)
