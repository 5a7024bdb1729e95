"""Models for the reports' tests."""

import numpy as np
from support import make_graph, make_model, node, random

HOSTILE = "</script><script>window.broken=1</script><img src=x onerror='broken=1'><!-- \"{{data}}é"


def network():
    """Gains from every technique, has a tensor with a hostile name, and nearly folds a norm."""
    x = random(1, 2, 96, 96)
    weights = {"up": random(24, 2, 3, 3), "down": random(2, 24, 3, 3)}
    weights |= {name: np.ones(2, np.float32) for name in ("scale", "shift", "mean", "variance")}
    same = {"pads": [1, 1, 1, 1]}
    nodes = [
        # Written breadth first, so that both wide tensors are alive until scheduling parts them.
        node("Conv", "x up", "a", name=HOSTILE + " layer", **same),
        node("Neg", "x", "negated"),
        node("Conv", "negated up", "b", **same),
        node("Sigmoid", "a", "gate"),
        node("Mul", "a gate", "a_active"),
        node("Conv", "a_active down", [HOSTILE], **same),
        node("Conv", "b down", "b_narrow", **same),
        node("Softmax", [HOSTILE], "soft"),
        node("MatMul", "soft b_narrow", "mixed"),
        node("Conv", "mixed up", "c", **same),
        node("Conv", "c down", "raw", **same),
        node("BatchNormalization", "raw scale shift mean variance", "y", name="late_norm"),
    ]
    return make_model(nodes, {"x": x}, ["raw", "y"], weights)


def chain(length):
    """A buffer for each of `length` products."""
    nodes = [node("MatMul", f"t{i} w", f"t{i + 1}") for i in range(length + 1)]
    nodes.append(node("ReduceMax", f"t{length + 1}", "y"))  # too small to lend its bytes
    return make_model(nodes, {"t0": random(4, 8)}, ["y"], {"w": random(8, 8)})


UNTILED_UNASKED = "--workspace", "fast"


def hourglass():
    """A U-Net in small, named as PyTorch's first exporter would. Its skip is cheap to make."""
    same = {"pads": [1, 1, 1, 1]}
    weights = {
        "stem.conv.weight": random(16, 1, 3, 3),
        "stem.norm.weight": np.ones(16, np.float32),
        "stem.norm.bias": random(16),
        "stem.norm.running_mean": random(16, seed=1),
        "stem.norm.running_var": np.ones(16, np.float32),
        "body.0.weight": random(256, 16, 3, 3),
        "body.1.weight": random(256, 16, 8, 8),
        "head.weight": random(1, 32, 3, 3),
    }
    norm = "raw " + " ".join(name for name in weights if "norm" in name)
    nodes = [
        node("Conv", "x stem.conv.weight", "raw", name="/stem/conv/Conv", **same),
        node("BatchNormalization", norm, "normal", name="/stem/norm/BatchNormalization"),
        node("Relu", "normal", "skip", name="/stem/Relu"),
        node("MaxPool", "skip", "small", name="/MaxPool", kernel_shape=[8, 8], strides=[8, 8]),
        node("Conv", "small body.0.weight", "deep", name="/body/body.0/Conv", **same),
        node("ConvTranspose", "deep body.1.weight", "wide", name="/body/body.1/Up", strides=[8, 8]),
        node("Concat", "skip wide", "joined", name="/Concat", axis=1),
        node("Conv", "joined head.weight", "y", name="/head/Conv", **same),
    ]
    return make_model(nodes, {"x": random(1, 1, 128, 128)}, ["y"], weights)


def oddities():
    """A tensor of every kind that is not simply stored."""
    body = make_graph(
        [
            node("MatMul", "h_in w", "product"),
            node("Add", "product offset", "sum", name="add_offset"),
            node("MatMul", "sum w", "h_out", name="second_product"),
            node("Identity", "go", "go_on"),
        ],
        {"trip": np.int64(0), "go": np.bool_(True), "h_in": random(4, 8)},
        ["go_on", "h_out"],
    )
    nodes = [
        node("MatMul", "x w", "first", name="first_product"),
        node("Softmax", "first", "soft", name="softmax"),
        node("Transpose", "soft", "turned", name="turn"),
        node("Dropout", "turned", "dropped"),
        node("MatMul", "dropped x", "square", name="outer"),
        node("Shape", "square", "extents", name="measure"),
        node("Transpose", "stored_turned", "right_way"),
        node("MatMul", "square right_way", "mixed"),
        node("Mul", "mixed two", "doubled"),
        node("MatMul", "x doubled", "offset"),
        node("Neg", "offset", "dead_end"),
        node("Slice", "offset zero zero", "hollow"),
        node("Loop", ["trips", "", "x"], "looped", name="loop", body=body),
        node("MatMul", "looped w", "y"),
    ]
    weights = {name: random(8, 8, seed=len(name)) for name in ("w", "stored_turned", "spare")}
    weights |= {"two": np.float32(2), "zero": np.int64([0]), "trips": np.int64(50)}
    return make_model(nodes, {"x": random(4, 8)}, ["y", "hollow"], weights)


def anonymous():
    """Only its modules have names, as in PyTorch's second exporter. Add fuses across a view."""
    nodes = [
        node("MatMul", "x val_5", "linear", name="node_1"),
        node("Reshape", "linear extents", "view", name="node_2"),
        node("Add", "view val_7", "add", name="node_3"),
        node("MatMul", "add val_9", "y", name="node_4"),
    ]
    for made, module in zip(nodes, ["up", "up", "up", "down"], strict=True):
        entry = b"\n\x1apkg.torch.onnx.name_scopes"
        scopes = str(["", module, made.name]).encode()
        entry += b"\x12" + bytes([len(scopes)]) + scopes
        made.MergeFromString(b"J" + bytes([len(entry)]) + entry)  # a field that older onnx lacks
    weights = {"val_5": random(8, 64), "val_7": random(2, 2, 64), "val_9": random(64, 8)}
    weights["extents"] = np.int64([2, 2, 64])
    return make_model(nodes, {"x": random(4, 8)}, ["y"], weights)


def late_reading_loop():
    """Its body is widest before it reads the state."""
    nodes = [
        node("Cast", "trip", "time", to=1),
        node("Mul", "x time", "scaled"),
        node("MatMul", "scaled up", "wide"),
        node("MatMul", "wide down", "narrow"),
        node("Add", "narrow h_in", "h_out"),
        node("Identity", "go", "go_on"),
    ]
    inputs = {"trip": np.int64(0), "go": np.bool_(True), "h_in": random(4, 8)}
    body = make_graph(nodes, inputs, ["go_on", "h_out"])
    nodes = [node("Loop", ["trips", "", "x"], "h", body=body), node("MatMul", "h up", "y")]
    weights = {"up": random(8, 64), "down": random(64, 8), "trips": np.int64(50)}
    return make_model(nodes, {"x": random(4, 8)}, ["y"], weights)


def wrong_cell():
    """An LSTM cell, but for a Sub in place of the Add that updates its state."""
    nodes = [
        node("MatMul", "x w", "from_x"),
        node("MatMul", "h r", "from_h"),
        node("Add", "from_x from_h", "gates"),
        node("Split", "gates", "i f g o", axis=1),
        *(node("Sigmoid", gate, f"{gate}_open") for gate in "ifo"),
        node("Tanh", "g", "candidate"),
        node("Mul", "f_open c", "kept"),
        node("Mul", "i_open candidate", "new"),
        node("Sub", "kept new", "c_next", name="/cell/update"),
        node("Tanh", "c_next", "squashed"),
        node("Mul", "o_open squashed", "h_next"),
    ]
    inputs = {"x": random(2, 8), "h": random(2, 16), "c": random(2, 16)}
    weights = {"w": random(8, 64), "r": random(16, 64)}
    return make_model(nodes, inputs, ["h_next", "c_next"], weights)
