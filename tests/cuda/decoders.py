"""Small language models with a key-value cache, and conversations with them.

usage: ARENAC=FILE PYTHONPATH=tests decoders.py DIR NAME

That exports one with its flags and data sets. The outputs are those of the CPU back end.
"""

import sys
from pathlib import Path

import numpy as np
import support
from onnx import TensorProto, helper, numpy_helper
from support import node, random

VOCABULARY, HEADS, KEY_HEADS, DEPTH, CHUNK = 96, 6, 2, 16, 40
WIDTH, KEY_WIDTH = HEADS * DEPTH, KEY_HEADS * DEPTH


class Decoder:
    """Two layers and tied embeddings. A subclass says how positions and attention are spelled."""

    def __init__(self, capacity=200, dtype=np.float32, batch=1):
        self.capacity, self.dtype, self.batch = capacity, dtype, batch
        self.nodes, self.weights = [], {}
        self.element = numpy_helper.from_array(np.zeros(0, dtype)).data_type
        table = self.weight(VOCABULARY, WIDTH)
        x = self.begin(self.add("Gather", table, "ids"))
        for layer in range(2):
            q, k, v = (self.project(x, width) for width in (WIDTH, KEY_WIDTH, KEY_WIDTH))
            x = self.add("Add", x, self.project(self.attend(layer, q, k, v), WIDTH))
        self.nodes.append(node("MatMul", [x, self.add("Transpose", table)], "logits"))
        self.model = self.finish()
        ranges = {"new": (1, CHUNK), "past": (0, capacity), "total": (1, capacity)}
        self.flags = [f"--dim={name}={low}..{high}" for name, (low, high) in ranges.items()]
        self.flags.append("--state=present.*=past.*")

    def add(self, op, *inputs, **attributes):
        self.nodes.append(node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array):
        self.weights[name := f"w{len(self.weights)}"] = array
        return name

    def integers(self, numbers):
        return self.constant(np.int64(numbers))

    def weight(self, rows, columns, scale=1):
        return self.constant(self.dtype(random(rows, columns, seed=len(self.weights)) * scale))

    def project(self, x, width):
        return self.add("MatMul", x, self.weight(WIDTH, width, WIDTH**-0.5))

    def finish(self):
        caches = [f"{layer}.{kind}" for layer in range(2) for kind in ("key", "value")]
        graph = support.make_graph(
            self.nodes, {}, ["logits", *(f"present.{cache}" for cache in caches)], self.weights
        )
        declare, held = helper.make_tensor_value_info, [self.batch, KEY_HEADS, "past", DEPTH]
        graph.input.append(declare("ids", TensorProto.INT64, [self.batch, "new"]))
        graph.input.append(declare("mask", TensorProto.INT64, [self.batch, "total"]))
        graph.input.extend(declare(f"past.{cache}", self.element, held) for cache in caches)
        opsets = helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)
        return helper.make_model(graph, opset_imports=opsets)

    def inputs(self, past, new):
        ids = np.random.default_rng(past).integers(VOCABULARY, size=(self.batch, new))
        return ids, np.ones((self.batch, past + new), np.int64)

    def save_inputs(self, folder, turns):
        """As --data-sets reads them, for each turn's count of tokens."""
        for k, new in enumerate(turns):
            (folder / f"test_data_set_{k}").mkdir(exist_ok=True)
            for i, array in enumerate(self.inputs(sum(turns[:k]), new)):
                np.save(folder / f"test_data_set_{k}/input_{i}.npy", array)
        return folder


class Grouped(Decoder):
    """As onnxruntime-genai writes one. Its second layer has a window and a cap."""

    def begin(self, x):
        lengths = self.add("ReduceSum", "mask", self.integers([1]), keepdims=0)
        total = self.add("Gather", self.add("Shape", "mask"), self.integers(1))
        counts = self.add("Sub", lengths, self.integers(1)), total
        self.lengths = [self.add("Cast", count, to=TensorProto.INT32) for count in counts]
        angles = np.outer(np.arange(self.capacity), 100 ** -np.linspace(0, 1, DEPTH // 2))
        self.rotation = [self.constant(self.dtype(f(angles))) for f in (np.cos, np.sin)]
        return x

    def attend(self, layer, q, k, v):
        how = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1}
        how |= {"local_window_size": 70, "softcap": 2.0} if layer else {}
        past, present = ([f"{s}.{layer}.key", f"{s}.{layer}.value"] for s in ("past", "present"))
        inputs, outputs = [q, k, v, *past, *self.lengths, *self.rotation], [f"y{layer}", *present]
        self.nodes.append(node("GroupQueryAttention", inputs, outputs, domain="com.microsoft", **how))
        return outputs[0]


class SpelledOut(Decoder):
    """Positions are counted in the mask, which has holes and is joined with a causal one."""

    def begin(self, x):
        first, total = (
            self.add("Gather", self.add("Shape", name), self.integers(axis))
            for name, axis in (("past.0.key", 2), ("mask", 1))
        )
        one, axis = self.integers(1), self.integers([1])
        keys, queries = (self.add("Range", start, total, one) for start in (self.integers(0), first))
        is_earlier = self.add("LessOrEqual", keys, self.add("Unsqueeze", queries, axis))
        is_real = self.add("Cast", "mask", to=TensorProto.BOOL)
        is_real = self.add("Unsqueeze", is_real, self.integers([1, 2, 3]))
        biases = (self.constant(self.dtype(bias)) for bias in (0, -np.inf))
        self.bias = self.add("Where", self.add("And", is_earlier, is_real), *biases)
        positions = self.add("Gather", self.add("CumSum", "mask", one), queries, axis=1)
        return self.add("Add", x, self.add("Gather", self.weight(self.capacity + 1, WIDTH), positions))

    def heads(self, x, *counts):
        split = self.add("Reshape", x, self.integers([0, 0, *counts, DEPTH]))
        last = len(counts) + 2
        return self.add("Transpose", split, perm=[0, *range(2, last), 1, last])

    def append(self, cache, x):
        parts = [f"past.{cache}", self.heads(x, KEY_HEADS)]
        self.nodes.append(node("Concat", parts, f"present.{cache}", axis=2))
        return self.add("Unsqueeze", f"present.{cache}", self.integers([2]))

    def attend(self, layer, q, k, v):
        k, v = self.append(f"{layer}.key", k), self.append(f"{layer}.value", v)
        q = self.heads(q, KEY_HEADS, HEADS // KEY_HEADS)
        scores = self.add("MatMul", q, self.add("Transpose", k, perm=[0, 1, 2, 4, 3]))
        scores = self.add("Mul", scores, self.constant(self.dtype(DEPTH**-0.5)))
        y = self.add("MatMul", self.add("Softmax", self.add("Add", scores, self.bias)), v)
        y = self.add("Transpose", y, perm=[0, 3, 1, 2, 4])
        return self.add("Reshape", y, self.integers([0, 0, WIDTH]))

    def inputs(self, past, new):
        ids, mask = super().inputs(past, new)
        mask[-1, 2::7] = 0
        return ids, mask


MODELS = {
    "cache_grouped": lambda: Grouped(capacity=1024),
    "cache_spelled": lambda: SpelledOut(capacity=1024, batch=2),
}
# Tokens at three lengths. Only the first of them is not replayed.
CONVERSATION = [7, *[1] * 4, *[CHUNK] * 5, *[1] * 4, *[CHUNK] * 20, *[1] * 8]


def export(folder, name):
    decoder = MODELS[name]()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "flags").write_text(" ".join(decoder.flags))
    decoder.save_inputs(folder, CONVERSATION)
    on_the_cpu = support.Program(folder, decoder.model, *decoder.flags)
    on_the_cpu.run("--data-sets", folder, "--output-dir", folder)


if __name__ == "__main__":
    export(Path(sys.argv[1]) / sys.argv[2], sys.argv[2])
