"""Quantised models whose sizes vary, which between them reach every narrow product on CUDA.

usage: ARENAC=FILE PYTHONPATH=tests quantized.py DIR NAME

That exports one, with its flags and data sets. The outputs are those of the CPU back end.
"""

import sys
from pathlib import Path

import numpy as np
import support
from onnx import TensorProto, helper
from ranged import Ranged
from support import make_model, node

INT4 = 22  # an element type that older releases of onnx lack


class Quantized(Ranged):
    def __init__(self, model, shapes, runs, flags, **ranges):
        super().__init__(model, shapes, **ranges)
        self.runs = runs
        self.flags += flags

    def export(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "flags").write_text(" ".join(self.flags))
        self.save_inputs(folder, self.runs)
        on_the_cpu = support.Program(folder, self.model, *self.flags)
        on_the_cpu.run("--data-sets", folder, "--output-dir", folder)
        return folder


class Builder:
    """Operands are names, or arrays that become weights. The model's inputs are float32."""

    def __init__(self):
        self.nodes, self.weights, self.nibbles = [], {}, []
        self.rng = np.random.default_rng(0)

    def add(self, op, *operands, **attributes):
        names = [self.name(operand) for operand in operands]
        self.nodes.append(node(op, names, [f"{op}_{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def name(self, operand):
        if isinstance(operand, str):
            return operand
        name = f"weight_{len(self.weights)}"
        self.weights[name] = operand
        return name

    def codes(self, dtype, *shape):
        return self.rng.integers(0, 256, shape, np.uint8).view(dtype)

    def scales(self, size, *shape):
        return np.float32(size * self.rng.uniform(0.5, 1, shape))

    def int4(self, *shape):
        name = f"nibbles_{len(self.nibbles)}"
        pairs = self.codes(np.uint8, np.prod(shape) // 2).tobytes()
        self.nibbles.append(TensorProto(name=name, data_type=INT4, dims=shape, raw_data=pairs))
        return name

    def quantize(self, x, zero):
        return self.add("QuantizeLinear", x, np.float32(1 / 64), zero)

    def rounded(self, x, zero):
        return self.add("DequantizeLinear", self.quantize(x, zero), np.float32(1 / 64), zero)

    def filters(self, *shape, axis=0, bits=8):
        """With a scale for each position of the axis. Unsigned ones have zero points too."""
        scales = self.scales(2 ** (2 - bits) / np.sqrt(np.prod(shape) / shape[axis]), shape[axis])
        if bits == 4:
            return self.add("DequantizeLinear", self.int4(*shape), scales, axis=axis)
        if self.rng.integers(2):
            return self.add("DequantizeLinear", self.codes(np.int8, *shape), scales, axis=axis)
        zeros = 120 + self.codes(np.uint8, shape[axis]) % 16
        return self.add("DequantizeLinear", self.codes(np.uint8, *shape), scales, zeros, axis=axis)

    def blocks(self, depth, columns, block, dtype=np.float32, has_zeros=False):
        """A function that multiplies by one matrix of 4-bit codes."""
        count = -(-depth // block)
        codes = self.codes(np.uint8, columns, count, block // 2)
        scales = dtype(self.scales(0.25 / np.sqrt(depth), columns * count))
        zeros = [self.codes(np.uint8, columns * -(-count // 2))] if has_zeros else []
        operands = [self.name(array) for array in (codes, scales, *zeros)]
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": block}
        return lambda x: self.add("MatMulNBits", x, *operands, domain="com.microsoft", **sizes)

    def finish(self, shapes, outputs, runs, flags=(), **ranges):
        inputs = {
            name: np.zeros([int(word) if word.isdigit() else 1 for word in words.split()], "f")
            for name, words in shapes.items()
        }
        model = make_model(self.nodes, inputs, outputs, self.weights, opset=21)
        model.graph.initializer.extend(self.nibbles)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return Quantized(model, shapes, runs, flags, **ranges)


def images():
    """Convolutions of codes: with a residual, depthwise, grouped, of 4 bits and transposed."""
    b, same = Builder(), {"pads": [1, 1, 1, 1]}
    x = b.rounded("x", np.uint8(131))
    x = b.add("Conv", x, b.filters(32, 3, 3, 3), b.scales(0.3, 32), **same)
    stem = b.rounded(b.add("Relu", x), np.uint8(7))
    x = b.rounded(b.add("Conv", stem, b.filters(32, 32, 3, 3), **same), np.uint8(120))
    x = b.rounded(b.add("Add", x, stem), np.uint8(90))
    x = b.add("Conv", x, b.filters(32, 1, 3, 3), group=32, strides=[2, 1], **same)
    x = b.rounded(x, np.int8(-3))
    x = b.add("Conv", x, b.filters(24, 16, 2, 3, bits=4), group=2, dilations=[2, 1], **same)
    x = b.rounded(x, np.int8(5))
    x = b.add("ConvTranspose", x, b.filters(24, 7, 3, 2, axis=1), strides=[2, 2])
    x = b.rounded(x, np.int8(-9))
    x = b.rounded(b.add("Conv", x, b.filters(7, 1, 2, 2, bits=4), group=7), np.int8(1))
    runs = [(2, 13, 10), (1, 3, 2), (3, 24, 20)]
    return b.finish({"x": "n 3 h w"}, [x], runs, n=(1, 3), h=(3, 24), w=(2, 20))


def integers():
    """Sums as int32 and as floats, with zero points and weights that the run makes."""
    b = Builder()
    b.nodes.append(node("DynamicQuantizeLinear", "x", "codes step zero"))
    sums = b.add("MatMulInteger", "codes", b.codes(np.int8, 40, 44), "zero", b.codes(np.int8, 44))
    floats = b.add("Cast", sums, to=TensorProto.FLOAT)
    floats = b.add("Mul", floats, b.add("Mul", "step", b.scales(0.01, 44)))
    floats = b.add("Add", floats, b.scales(1, 44))
    keys = b.quantize(b.add("Transpose", "x", perm=[0, 2, 1]), np.int8(-4))
    scores = b.add("MatMulInteger", "codes", keys, "zero", np.int8(-4))
    mixed = b.add("MatMulInteger", keys, "codes", np.int8(-4), "zero")
    signal = b.add("ConvInteger", keys, b.codes(np.uint8, 6, 40, 3), np.int8(2), pads=[2, 1])
    volume = b.add("Transpose", b.add("Unsqueeze", "codes", np.int64([3, 4])), perm=[0, 2, 1, 3, 4])
    volume = b.add("ConvInteger", volume, b.codes(np.int8, 5, 40, 2, 2, 1), "zero", pads=[1] * 6)
    outputs = [floats, scores, mixed, signal, volume]
    return b.finish({"x": "n t 40"}, outputs, [(2, 37), (1, 1), (3, 70)], n=(1, 3), t=(1, 70))


def large():
    """A product and a convolution that are worth cuBLASLt's while, but at the least size."""
    b = Builder()
    step, middle = np.float32(1 / 64), np.uint8(125)

    def layer(op, x, *shape, **attributes):
        weights = b.codes(np.int8, *shape), np.float32(1 / 3000), np.int8(1)
        return b.add(op, x, step, middle, *weights, step, middle, **attributes)

    x = layer("QLinearConv", b.quantize("x", middle), 768, 80, 3, 3, pads=[1, 1, 1, 1])
    x = layer("QLinearMatMul", b.add("Transpose", x, perm=[0, 2, 3, 1]), 768, 724)
    runs, flags = [(33,), (2,), (35,)], ("--workspace", "fast")
    return b.finish({"x": "1 80 h 31"}, [x], runs, flags, h=(1, 35))


def pinned():
    """For a library: a product on cuBLASLt, and one of our own."""
    b = Builder()
    x = b.rounded("x", np.uint8(125))
    for shape in (768, 768), (768, 8):
        weights = b.add("DequantizeLinear", b.codes(np.int8, *shape), np.float32(1 / 3000))
        x = b.rounded(b.add("MatMul", x, weights), np.int8(3))
    return b.finish({"x": "920 768"}, [x], [()], ("--workspace", "fast"))


def floats():
    """Float32 by every kind of weight: one row, a few, any number, and images."""
    b = Builder()
    first, second = b.blocks(288, 96, 32, has_zeros=True), b.blocks(96, 64, 16)
    third, ragged = b.filters(64, 48, axis=1), b.blocks(48, 21, 32)
    halves = b.add("Cast", np.float16(b.scales(0.2, 48, 48) - 0.15), to=TensorProto.FLOAT)
    outputs = []
    for rows in ("one", "few", "x"):
        x = second(b.add("Relu", first(rows)))
        x = b.add("Tanh", b.add("Add", b.add("MatMul", x, third), b.scales(1, 48)))
        outputs.append(ragged(b.add("Add", b.add("MatMul", x, halves), x)))
    image = b.add("Conv", "image", b.filters(16, 3, 3, 3), b.scales(1, 16), pads=[1, 0, 1, 2])
    image = b.add("ConvTranspose", image, b.filters(16, 10, 2, 3, axis=1, bits=4), strides=[2, 1])
    shapes = {"one": "1 288", "few": "3 288", "x": "t 288", "image": "1 3 t 5"}
    return b.finish(shapes, [*outputs, image], [(70,), (1,), (4,), (5,)], t=(1, 70))


def halves():
    """Float16 and bfloat16 by codes."""
    b, outputs = Builder(), []
    first, second = b.blocks(288, 96, 32, np.float16, True), b.blocks(96, 37, 16, np.float16)
    matrix = b.add("Cast", b.filters(288, 40, axis=1), to=TensorProto.BFLOAT16)
    for rows in ("one", "few", "x"):
        outputs.append(second(first(b.add("Cast", rows, to=TensorProto.FLOAT16))))
        outputs.append(b.add("MatMul", b.add("Cast", rows, to=TensorProto.BFLOAT16), matrix))
    outputs = [b.add("Cast", output, to=TensorProto.FLOAT) for output in outputs]
    shapes = {"one": "1 288", "few": "3 288", "x": "t 288"}
    return b.finish(shapes, outputs, [(70,), (1,), (5,)], t=(1, 70))


def one_row(depth=8192, columns=16384):
    """By default, more weights than a card's cache holds."""
    b = Builder()
    return b.finish({"x": f"1 {depth}"}, [b.blocks(depth, columns, 32)("x")], [()])


MODELS = {
    f"narrow_{make.__name__}": make
    for make in (images, integers, large, pinned, floats, halves, one_row)
}

if __name__ == "__main__":
    MODELS[sys.argv[2]]().export(Path(sys.argv[1]) / sys.argv[2])
