"""Training steps in NumPy and float64, with gradients by central differences."""

import json
from dataclasses import dataclass, field

import numpy as np

IGNORED = -100


def cross_entropy(scores, labels):
    shifted = scores - scores.max(1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    picked = np.take_along_axis(logs, np.maximum(labels, 0)[:, None], 1)[:, 0]
    return -picked[labels != IGNORED].mean()


def mse(prediction, labels):
    return ((prediction - labels) ** 2).mean()


def bce(p, labels):
    return -(labels * np.log(p) + (1 - labels) * np.log1p(-p)).mean()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(sequence, w, r, b, c):
    """This and the next take their weights as PyTorch has them."""
    h = cell = np.zeros((sequence.shape[1], r.shape[1]))
    states = []
    for x in sequence:
        i, f, g, o = np.split(x @ w.T + b + h @ r.T + c, 4, 1)
        cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(cell)
        states.append(h)
    return np.array(states)


def gru(sequence, w, r, b, c):
    h, states = np.zeros((sequence.shape[1], r.shape[1])), []
    for x in sequence:
        (xr, xz, xn), (hr, hz, hn) = np.split(x @ w.T + b, 3, 1), np.split(h @ r.T + c, 3, 1)
        z = sigmoid(xz + hz)
        h = (1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn) + z * h
        states.append(h)
    return np.array(states)


def gradient(loss, weight, h=1e-6):
    """Of `loss()` by an array that it reads."""
    result = np.zeros_like(weight)
    for index in np.ndindex(weight.shape):
        middle = weight[index]
        weight[index] = middle + h
        above = loss()
        weight[index] = middle - h
        result[index] = (above - loss()) / (2 * h)
        weight[index] = middle
    return result


@dataclass
class Sgd:
    rate: float = 1e-3
    momentum: float = 0
    decay: float = 0
    state: dict = field(default_factory=dict)

    def update(self, name, w, g, _):
        g = g + self.decay * w
        if self.momentum:
            key = f"optimizer.{name}.momentum_buffer"
            g = self.state[key] = self.momentum * self.state.get(key, 0) + g
        w -= self.rate * g


@dataclass
class AdamW:
    rate: float = 1e-3
    decay: float = 1e-2
    betas: tuple = (0.9, 0.999)
    epsilon: float = 1e-8
    state: dict = field(default_factory=dict)

    def update(self, name, w, g, step):
        corrected = []
        for kind, beta, term in zip(("exp_avg", "exp_avg_sq"), self.betas, (g, g * g)):
            key = f"optimizer.{name}.{kind}"
            self.state[key] = beta * self.state.get(key, 0) + (1 - beta) * term
            corrected.append(self.state[key] / (1 - beta**step))
        w *= 1 - self.rate * self.decay
        w -= self.rate * corrected[0] / (np.sqrt(corrected[1]) + self.epsilon)


def train(loss, weights, trained, batches, optimizer, accumulate=1, clip_norm=None):
    """Each batch's `loss(weights, *batch)`, and what a checkpoint should then hold."""
    weights = {name: np.array(w, np.float64) for name, w in weights.items()}
    losses, steps, sums = [], 0, dict.fromkeys(trained, 0)
    for run, batch in enumerate(batches, 1):
        losses.append(loss(weights, *batch))
        for name in trained:
            g = gradient(lambda batch=batch: loss(weights, *batch), weights[name])
            sums[name] = sums[name] + g / accumulate
        if run % accumulate:
            continue
        norm = np.sqrt(sum((g**2).sum() for g in sums.values()))
        factor = min(1, clip_norm / (norm + 1e-6)) if clip_norm else 1
        steps += 1
        for name in trained:
            optimizer.update(name, weights[name], sums[name] * factor, steps)
        sums = dict.fromkeys(trained, 0)
    saved = {name: weights[name] for name in trained}
    return losses, {**saved, **optimizer.state, "optimizer.step": np.int64(steps)}


def read_checkpoint(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    entries = json.loads(data[8:start])
    entries.pop("__metadata__", None)
    types = {"F32": np.float32, "F64": np.float64, "I64": np.int64}
    return {
        name: np.frombuffer(data[start:][slice(*e["data_offsets"])], types[e["dtype"]]).reshape(
            e["shape"]
        )
        for name, e in entries.items()
    }
