"""Models for the reports' tests."""

import numpy as np
from support import make_model, node, random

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
    return make_model(nodes, {"t0": random(4, 8)}, [f"t{length + 1}"], {"w": random(8, 8)})
