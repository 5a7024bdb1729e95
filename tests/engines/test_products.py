"""Which library a convolution goes to, and the workspace that products get."""

import unittest

import emulated
import numpy as np
from emulated import scaled
from support import make_model, node, random


def branches(x, layers):
    """One output for each (operator, weights' shape, attributes), with a bias and a ReLU."""
    nodes, weights = [node("Neg", "x", "inside")], {}
    for i, (op, shape, attributes) in enumerate(layers):
        outputs = shape[1] * attributes.get("group", 1) if op == "ConvTranspose" else shape[0]
        weights |= {f"w{i}": scaled(*shape, seed=i), f"b{i}": random(outputs, seed=i)}
        nodes += [
            node(op, f"inside w{i} b{i}", f"sum{i}", **attributes),
            node("Relu", f"sum{i}", f"relu{i}"),
            node("Softmax", f"relu{i}", f"y{i}", axis=1),
        ]
    return make_model(nodes, {"x": x}, [f"y{i}" for i in range(len(layers))], weights), [x]


PIXELWISE = [
    ("Conv", (12, 8, 1, 1), {}),
    ("Conv", (12, 8, 1, 1), {"strides": [2, 2]}),
    ("Conv", (4, 8, 1, 1), {"strides": [3, 1]}),
    ("ConvTranspose", (8, 12, 2, 2), {"strides": [2, 2]}),
    ("ConvTranspose", (8, 4, 1, 3), {"strides": [1, 3]}),
]
OVERLAPPING = [
    ("ConvTranspose", (8, 4, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ("ConvTranspose", (8, 4, 3, 3), {"strides": [2, 3], "output_padding": [1, 2]}),
    ("ConvTranspose", (8, 4, 3, 2), {"strides": [4, 2], "dilations": [2, 3]}),
    ("ConvTranspose", (8, 3, 3, 3), {"group": 2, "pads": [0, 1, 2, 1]}),
]


class Convolutions(emulated.Case):
    def test_pixelwise_ones_are_products_in_strict_float32(self):
        network = branches(random(3, 8, 7, 6), PIXELWISE)
        engines = self.engines(self.build(*network))
        self.assertEqual([engine[:8] for engine in engines], ["cuBLASLt"] * len(PIXELWISE))

    def test_tensor_cores_stay_with_cudnn(self):
        network = branches(random(3, 8, 7, 6), PIXELWISE[:2])
        program = self.build(*network, "--precision", "tf32")
        self.assertEqual([engine[:5] for engine in self.engines(program)], ["cuDNN"] * 2)

    def test_a_residual_and_a_concatenation(self):
        x = random(2, 8, 5, 4)
        nodes = [
            node("Conv", "x w", "a"),
            node("Conv", "a w", "b"),
            node("Add", "b x", "c"),
            node("ConvTranspose", "c up", "left", strides=[2, 2]),
            node("ConvTranspose", "a up", "right", strides=[2, 2]),
            node("Concat", "left right", "both", axis=1),
            node("Conv", "both w", "y"),
        ]
        weights = {"w": scaled(8, 8, 1, 1), "up": scaled(8, 4, 2, 2)}
        engines = self.engines(self.build(make_model(nodes, {"x": x}, ["y"], weights), [x]))
        self.assertEqual([engine[:8] for engine in engines], ["cuBLASLt"] * 5)

    def test_transposed_ones_never_get_the_engine_of_last_resort(self):
        network = branches(random(2, 8, 7, 6), OVERLAPPING)
        for options in ((), ("--workspace", "fast")):
            program = self.build(*network, *options)
            for arch in ("sm_80", "sm_90"):
                engines = self.engines(program, arch=arch)
                self.assertEqual(len(engines), len(OVERLAPPING))
                self.assertEqual([engine for engine in engines if "engine 0," in engine], [])
                # Our own kernel is what they get when cuDNN has no room.
        self.assertRegex(self.engines(program, fault="cudnn")[0], "own kernel")


def attention(cross=False, key_bias=True):
    """Two heads, with queries of their own input if `cross`."""
    inputs = {"x": random(2, 6, 32)} | ({"asked": random(2, 6, 32, seed=1)} if cross else {})
    nodes, weights = [], {"heads": [2, 6, 2, 16], "scale": np.float32(0.25)}
    for i, (name, order) in enumerate(
        (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
    ):
        source = "asked" if cross and name == "q" else "x"
        weights |= {f"w{name}": scaled(32, 32, seed=i), f"b{name}": random(32, seed=i)}
        has_bias = key_bias or name != "k"
        nodes += [
            node("MatMul", f"{source} w{name}", f"{name}_flat"),
            node("Add", f"{name}_flat b{name}", f"{name}_biased"),
            node("Reshape", f"{name}_{'biased' if has_bias else 'flat'} heads", f"{name}_split"),
            node("Transpose", f"{name}_split", name, perm=order),
        ]
    nodes += [
        node("Sin", "q", "bent"),
        node("MatMul", "bent k", "products"),
        node("Mul", "products scale", "scores"),
        node("Softmax", "scores", "weights", axis=-1),
        node("MatMul", "weights v", "y"),
    ]
    return make_model(nodes, inputs, ["y"], weights), list(inputs.values())


class Projections(emulated.Case):
    def products(self, network, *options):
        return len(self.engines(self.build(*network, *options)))

    def test_queries_keys_and_values_are_one_product(self):
        self.assertEqual(self.products(attention(key_bias=False)), 1)
        self.assertEqual(self.products(attention(), "--disable", "qkv"), 3)

    def test_cross_attention_joins_keys_and_values(self):
        self.assertEqual(self.products(attention(cross=True)), 2)


class FeedForward(emulated.Case):
    def test_products_at_the_peak_can_split_their_depth(self):
        x = random(64, 512)
        nodes = [node("MatMul", "x up", "a"), node("Relu", "a", "b"), node("MatMul", "b down", "y")]
        weights = {"up": scaled(512, 1024), "down": scaled(1024, 512)}
        program = self.build(make_model(nodes, {"x": x}, ["y"], weights), [x])
        workspaces = [int(engine.split()[-1]) for engine in self.engines(program)]
        self.assertEqual(workspaces, [16384, 16384])
        hidden = 64 * 1024 * np.float32().itemsize
        self.assertEqual(program.plan()["arena_bytes"], hidden + 16384)


if __name__ == "__main__":
    unittest.main()
