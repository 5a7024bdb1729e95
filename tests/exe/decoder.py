"""A layer of attention with a key-value cache, and the same in NumPy."""

import numpy as np
import onnx.parser
import support
from onnx import numpy_helper

VOCABULARY, HEADS, DEPTH, CHUNK, CAPACITY = 50, 2, 8, 4, 12
WIDTH = HEADS * DEPTH
POSITION_BYTES = 2 * WIDTH * 4
STATE = "--state", "present.*=past.*"
TURNS = [[3, 1, 4, 1], [5, 9], [2], [6]]

# Every position sees all that the mask allows, so the turns must be cut as the reference cuts them.
TEXT = f"""
<ir_version: 8, opset_import: ["" : 17]>
decoder (int64[batch, new] ids, float[batch, {HEADS}, past, {DEPTH}] past_key,
         float[batch, {HEADS}, past, {DEPTH}] past_value, float[batch, total] mask)
    => (float[?, ?, ?] logits, float[?, ?, ?, ?] present_key, float[?, ?, ?, ?] present_value)
    <int64[4] split = {{0, 0, {HEADS}, {DEPTH}}}, int64[3] join = {{0, 0, {WIDTH}}},
     int64[2] middle = {{1, 2}}> {{
    x = Gather(table, ids)
    @PROJECTIONS
    present_key = Concat<axis = 2>(past_key, k)
    present_value = Concat<axis = 2>(past_value, v)
    keys = Transpose<perm = [0, 1, 3, 2]>(present_key)
    scores = MatMul(q, keys)
    bias = Unsqueeze(mask, middle)
    masked = Add(scores, bias)
    shares = Softmax<axis = -1>(masked)
    mixed = MatMul(shares, present_value)
    rows = Transpose<perm = [0, 2, 1, 3]>(mixed)
    joined = Reshape(rows, join)
    logits = MatMul(joined, head)
}}"""
PROJECTION = (
    "{0}0 = MatMul(x, w{0}) {0}1 = Reshape({0}0, split) {0} = Transpose<perm = [0, 2, 1, 3]>({0}1)"
)


def weights(seed=0, vocabulary=VOCABULARY):
    shapes = {"table": (vocabulary, WIDTH), "head": (WIDTH, vocabulary)}
    shapes |= {f"w{letter}": (WIDTH, WIDTH) for letter in "qkv"}
    return {k: support.random(*v, seed=9 * seed + i) / 2 for i, (k, v) in enumerate(shapes.items())}


def model(total="past + new", **keywords):
    """`total` names the mask's axis. One exporter spells a formula, and the other does not."""
    text = TEXT.replace("@PROJECTIONS", "\n".join(map(PROJECTION.format, "qkv")))
    result = onnx.parser.parse_model(text)
    graph = result.graph
    graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights(**keywords).items())
    graph.input[3].type.tensor_type.shape.dim[1].dim_param = total

    def dotted(name):
        return name.replace("past_", "past.").replace("present_", "present.")

    for entry in (*graph.input, *graph.output):
        entry.name = dotted(entry.name)
    for node in graph.node:
        node.input[:], node.output[:] = map(dotted, node.input[:]), map(dotted, node.output[:])
    return result


def flags(capacity=CAPACITY):
    return "--dim", f"new=1..{CHUNK}", "--dim", f"past=0..{capacity}", *STATE


def inputs(tokens, length, batch=1):
    mask = np.linspace(0, 1, length + len(tokens), dtype=np.float32)
    return np.int64([tokens] * batch), np.tile(mask, (batch, 1))


class Reference:
    def __init__(self, turns=()):
        self.weights = weights()
        self.key = self.value = np.zeros((1, HEADS, 0, DEPTH), np.float32)
        for tokens in turns:
            self.take(tokens)

    def take(self, tokens):
        """Returns the inputs of that run, and its logits."""
        w, (ids, mask) = self.weights, inputs(tokens, self.key.shape[2])
        q, k, v = (
            (w["table"][ids] @ w[f"w{letter}"]).reshape(1, -1, HEADS, DEPTH).swapaxes(1, 2)
            for letter in "qkv"
        )
        self.key, self.value = np.concatenate([self.key, k], 2), np.concatenate([self.value, v], 2)
        shares = np.exp(q @ self.key.swapaxes(2, 3) + mask)
        mixed = shares / shares.sum(-1, keepdims=True) @ self.value
        return (ids, mask), mixed.swapaxes(1, 2).reshape(1, -1, WIDTH) @ w["head"]
