#!/usr/bin/env python3
"""Print the classical floor of each model folder, in bytes.

usage: floor.py FOLDER...

The classical floor is the largest sum of live intermediate tensors in the graph
as ONNX Runtime fuses it (batch norm, activations, GELU, layer norm), run in that
graph's order, with free reshapes and in-place elementwise operators. Graph inputs,
outputs, weights and kernel workspace are left out. A planner that only chooses
offsets for that graph cannot go below it.
"""

import sys
import tempfile
from pathlib import Path

import onnx
import onnxruntime

VIEWS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"}
IN_PLACE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Erf", "Where", "Clip", "Softmax"),
    *("Relu", "LeakyRelu", "PRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish"),
    *("Gelu", "BiasGelu", "FastGelu", "QuickGelu"),
    *("BatchNormalization", "LayerNormalization", "SkipLayerNormalization"),
}


def fused_graph(folder: Path) -> tuple[onnx.GraphProto, dict[str, int]]:
    """The fused graph, and the size of every tensor that one real run of it produces."""
    tensors = map(onnx.load_tensor, sorted(folder.glob("test_data_set_0/input_*.pb")))
    feeds = {t.name: onnx.numpy_helper.to_array(t) for t in tensors}
    levels = onnxruntime.GraphOptimizationLevel
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    with tempfile.TemporaryDirectory() as scratch:
        options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = f"{scratch}/fused.onnx"
        whole = onnx.load(folder / "model.onnx").SerializeToString()  # external data inlined
        onnxruntime.InferenceSession(whole, options)
        model = onnx.load(options.optimized_model_filepath)
    outputs = {o.name for o in model.graph.output}
    inner = [t for node in model.graph.node for t in node.output if t and t not in outputs]
    model.graph.output.extend(onnx.ValueInfoProto(name=t) for t in inner)
    options.graph_optimization_level = levels.ORT_DISABLE_ALL
    options.optimized_model_filepath = ""
    values = onnxruntime.InferenceSession(model.SerializeToString(), options).run(inner, feeds)
    return model.graph, {t: getattr(v, "nbytes", 0) for t, v in zip(inner, values)}


def classical_floor(folder: Path) -> int:
    graph, size = fused_graph(folder)
    varying = {i.name for i in graph.input} - {w.name for w in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type != "Shape" and varying.intersection(node.input):
            varying.update(filter(None, node.output))
            nodes.append(node)
    last_use = {t: step for step, node in enumerate(nodes) for t in [*node.output, *node.input]}
    holder: dict[str, str] = {}  # tensor -> the tensor that first owned its bytes
    until: dict[str, int] = {}  # owner -> the last step that needs its bytes
    peak = 0
    for step, node in enumerate(nodes):
        for k, t in enumerate(node.output):
            if t not in size:
                continue
            owner = t
            if k == 0 and node.op_type in VIEWS:
                owner = holder.get(node.input[0], "")
            elif k == 0 and node.op_type in IN_PLACE:
                dying = (holder[i] for i in node.input if i in holder and size[i] == size[t])
                owner = next((o for o in dying if until[o] == step), t)
            if owner:
                holder[t] = owner
                until[owner] = max(until.get(owner, step), last_use[t])
        peak = max(peak, sum(size[o] for o, end in until.items() if end >= step))
    return peak


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(Path(argument).name, classical_floor(Path(argument)), flush=True)
