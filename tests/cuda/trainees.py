"""Small models to train, which between them reach every CUDA kernel of training.

usage: ARENAC=FILE PYTHONPATH=tests trainees.py DIR NAME

That exports one with its flags, some batches, and the losses and checkpoint of the CPU back end.
"""

import sys
from pathlib import Path

import numpy as np
import support
from ranged import Ranged
from support import make_model, node, random

CLASSES = 3
SAME = {"pads": [1, 1, 1, 1]}


def _scaled(*shape, seed=0):
    return random(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


class Trainee(Ranged):
    """It predicts one of CLASSES for each of `n` samples. `runs` has the sizes of some batches."""

    def __init__(self, model, shapes, options, runs, **ranges):
        super().__init__(model, shapes, **ranges)
        self.options, self.runs = ["--train", "cross-entropy", *options.split()], runs
        self.flags += self.options

    def pinned(self):
        """The same at the sizes of its first batch."""
        self.runs = [self.runs[0]] * len(self.runs)
        sizes = zip(self.ranges, self.runs[0])
        self.flags = [*(f"--dim={name}={size}" for name, size in sizes), *self.options]
        return self

    def save_batches(self, folder):
        for k, sizes in enumerate(self.runs):
            batch = folder / f"test_data_set_{k}"
            batch.mkdir(parents=True, exist_ok=True)
            labels = np.random.default_rng(k).integers(CLASSES, size=sizes[0])
            for i, array in enumerate([*(np.roll(x, k) for x in self.inputs(*sizes)), labels]):
                np.save(batch / f"input_{i}.npy", array)

    def export(self, folder):
        self.save_batches(folder)
        (folder / "flags").write_text(" ".join(self.flags))
        on_the_cpu = support.Program(folder, self.model, *self.flags)
        saving = "--output-dir", folder, "--save", folder / "trained.safetensors"
        on_the_cpu.run("--data-sets", folder, *saving)
        return folder


def images():
    """An inverted residual block, pools, and grouped and transposed convolutions."""
    weights = {"low": np.float32(0), "high": np.float32(1.5)}

    def norm(x, y, channels):
        names = [f"{y}.{part}" for part in ("scale", "shift", "mean", "variance")]
        starts = 1 + random(channels) / 4, random(channels, seed=1) / 4
        weights.update(zip(names, (*starts, *np.float32([[0] * channels, [1] * channels]))))
        return node("BatchNormalization", [x, *names], [y, f"{y}.m", f"{y}.v"], training_mode=1)

    nodes = [
        node("Conv", "x stem", "a", **SAME),
        norm("a", "b", 8),
        node("Relu", "b", "c"),
        node("MaxPool", "c", "d", kernel_shape=[3, 3], strides=[2, 2], **SAME),
        node("Conv", "d widen", "e"),
        norm("e", "f", 18),
        node("Clip", "f low high", "g"),
        node("Conv", "g depthwise", "h", group=18, **SAME),
        norm("h", "i", 18),
        node("Relu", "i", "j"),
        node("Conv", "j narrow", "k"),
        node("Add", "k d", "l"),
        node("ConvTranspose", "l up bias", "m", strides=[2, 2], output_padding=[1, 1], **SAME),
        node("Conv", "m grouped", "o", group=2, strides=[2, 1], dilations=[1, 2], **SAME),
        node("AveragePool", "o", "p", kernel_shape=[2, 2]),
        node("Tanh", "p", "q"),
        node("GlobalAveragePool", "q", "r"),
        node("Flatten", "r", "s"),
        node("Gemm", "s head", "y", transB=1),
    ]
    weights |= {
        "stem": _scaled(8, 3, 3, 3),
        "widen": _scaled(18, 8, 1, 1),
        "depthwise": _scaled(18, 1, 3, 3),
        "narrow": _scaled(8, 18, 1, 1),
        "up": _scaled(8, 4, 3, 3),
        "bias": random(4),
        "grouped": _scaled(6, 2, 3, 3),
        "head": _scaled(CLASSES, 6),
    }
    model = make_model(nodes, {"x": random(1, 3, 1, 14)}, ["y"], weights)
    trained = ",".join(name for name in weights if name not in ("low", "high"))
    options = f"--learning-rate 0.05 --momentum 0.9 --weight-decay 0.01 --trainable {trained}"
    runs = [(6, 18), (2, 7), (6, 18), (6, 18)]
    return Trainee(model, {"x": "n 3 h 14"}, options, runs, n=(2, 6), h=(6, 20))


def sequences():
    """An embedding, a layer norm, attention with dropout after it, and each kind of cell."""
    nodes = [
        node("Gather", "table x", "words"),
        node("LayerNormalization", "words gain bias", "normal"),
    ]
    for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
        nodes += [
            node("MatMul", f"normal w{name}", f"{name}_flat"),
            node("Reshape", f"{name}_flat heads", f"{name}_split"),
            node("Transpose", f"{name}_split", name, perm=order),
        ]
    nodes += [
        node("MatMul", "q k", "scores"),
        node("Softmax", "scores", "weights", axis=-1),
        node("MatMul", "weights v", "mixed"),
        node("Transpose", "mixed", "joined", perm=[2, 0, 1, 3]),
        node("Reshape", "joined tokens", "context"),
        node("Dropout", ["context", "", "yes"], "dropped"),
        node("LSTM", "dropped w r b", ["both"], hidden_size=10, direction="bidirectional"),
        node("ReduceMean", "both", "merged", axes=[1], keepdims=0),
        node("GRU", "merged gw gr gb", ["gated"], hidden_size=5, linear_before_reset=1),
        node("Squeeze", "gated one", "flat"),
        node("RNN", "flat rw rr", ["all", "last"], hidden_size=CLASSES, direction="reverse"),
        node("ReduceMean", "last", "y", axes=[0], keepdims=0),
    ]
    weights = {f"w{name}": _scaled(16, 16, seed=i) for i, name in enumerate("qkv")}
    weights |= {
        "table": random(90, 16),
        "gain": 1 + random(16) / 4,
        "bias": random(16, seed=1) / 4,
        "heads": np.int64([0, 0, 2, 8]),
        "tokens": np.int64([0, 0, -1]),
        "one": np.int64([1]),
        "yes": np.array(True),
        "w": _scaled(2, 40, 16) * 6,
        "r": _scaled(2, 40, 10) * 6,
        "b": random(2, 80) / 4,
        "gw": _scaled(1, 15, 10) * 4,
        "gr": _scaled(1, 15, 5) * 4,
        "gb": random(1, 30) / 4,
        "rw": _scaled(1, CLASSES, 5),
        "rr": _scaled(1, CLASSES, CLASSES),
    }
    model = make_model(nodes, {"x": np.int64([[0]])}, ["y"], weights)
    runs = [(9, 7), (1, 1), (9, 7), (9, 7)]
    options = "--learning-rate 0.3 --clip-norm 0.5"
    return Trainee(model, {"x": "n t"}, options, runs, n=(1, 10), t=(1, 8))


def layers():
    """Weights too large for one block to update, of which one is no multiple of four."""
    nodes = [
        node("Gemm", "x first", "a", transB=1),
        node("Tanh", "a", "b"),
        node("MatMul", "b second", "c"),
        node("Sigmoid", "c", "d"),
        node("Gemm", "d head bias", "y", transB=1),
    ]
    weights = {
        "first": _scaled(67, 64),
        "second": _scaled(67, 61),
        "head": _scaled(CLASSES, 61),
        "bias": random(CLASSES),
    }
    model = make_model(nodes, {"x": random(1, 64)}, ["y"], weights)
    options = "--optimizer adamw --learning-rate 0.002 --weight-decay 0.1"
    return Trainee(model, {"x": "n 64"}, options, [(40,), (3,), (40,), (40,)], n=(1, 48))


TRAINEES = {f"trained_{make.__name__}": make for make in (images, sequences, layers)}

if __name__ == "__main__":
    TRAINEES[sys.argv[2]]().export(Path(sys.argv[1]) / sys.argv[2])
