"""Training steps of convolutional networks on the CPU.

In float32 they run the tuned kernels. The same model in float64 runs loop nests and matrix products
instead, and is the reference.
"""

import tempfile
import unittest
from pathlib import Path

import numpy as np
import reference
import support
from support import make_model, node, random

SAME = {"pads": [1, 1, 1, 1]}
TRAINING = "--train", "mse", "--learning-rate", "0.05", "--momentum", "0.9"


class Network:
    """Layers that each read the one before, unless told otherwise."""

    def __init__(self, shape):
        self.shape, self.nodes, self.weights, self.last = shape, [], {}, "x"

    def add(self, op, *others, source=None, **attributes):
        name = f"{op}{len(self.nodes)}"
        extra = [f"{name}.m", f"{name}.v"] if attributes.get("training_mode") else []
        self.nodes.append(node(op, [source or self.last, *others], [name, *extra], **attributes))
        self.last = name
        return name

    def weight(self, array):
        self.weights[name := f"w{len(self.weights)}"] = array
        return name

    def conv(self, *shape, op="Conv", bias=0, **attributes):
        array = random(*shape, seed=len(self.weights)) / np.sqrt(np.prod(shape[1:]))
        biases = [self.weight(random(bias))] if bias else []
        return self.add(op, self.weight(array), *biases, **attributes)

    def norm(self, channels, training_mode=1, **attributes):
        noise = [random(channels, seed=len(self.weights) + i) / 8 for i in range(4)]
        vectors = [self.weight(x + centre) for x, centre in zip(noise, (1, 0, 0, 1))]
        return self.add("BatchNormalization", *vectors, training_mode=training_mode, **attributes)

    def model(self, dtype):
        weights = {name: array.astype(dtype) for name, array in self.weights.items()}
        x = np.zeros([1 if isinstance(n, str) else n for n in self.shape], dtype)
        model = make_model(self.nodes, {"x": x}, [self.last], weights)
        for dim, extent in zip(model.graph.input[0].type.tensor_type.shape.dim, self.shape):
            if isinstance(extent, str):
                dim.dim_param = extent
        return model


def flat(shape):
    """A stem, a residual block wide enough for Winograd's method, and an inverted one."""
    net = Network(shape)
    net.conv(16, 3, 5, 5, strides=[2, 2], pads=[2, 2, 2, 2])
    net.norm(16)
    skip = net.add("Relu")
    net.conv(32, 16, 3, 3, **SAME)
    net.norm(32)
    net.add("Relu")
    net.conv(16, 32, 3, 3, bias=16, **SAME)
    net.add("Add", skip)
    net.add("MaxPool", kernel_shape=[3, 3], strides=[2, 2], **SAME)
    net.conv(20, 16, 1, 1)
    net.norm(20, training_mode=0)
    net.add("Relu")
    net.conv(20, 1, 3, 3, group=20, strides=[2, 2], **SAME)
    net.conv(20, 4, 2, 2, op="ConvTranspose", strides=[2, 2])
    net.add("AveragePool", kernel_shape=[2, 2], pads=[1, 0, 0, 1])
    net.add("GlobalAveragePool")
    return net


def of_rank(rank):
    """Groups, dilation and an extended transposed convolution, on signals or volumes."""
    net, ones, twos = Network([3, 4, *[7] * rank]), [1] * rank, [2] * rank
    net.conv(8, 2, *twos, group=2, dilations=twos, pads=ones * 2)
    net.norm(8)
    net.add("Relu")
    net.conv(8, 2, *twos, group=4, pads=ones * 2)
    net.conv(8, 1, *[3] * rank, group=8)
    net.add("MaxPool", kernel_shape=twos, strides=twos, ceil_mode=1)
    net.conv(8, 5, *twos, op="ConvTranspose", bias=5, strides=twos, output_padding=ones)
    net.conv(6, 5, *ones, strides=[3] * rank)
    net.add("GlobalAveragePool")
    return net


class Case(unittest.TestCase):
    def train(self, model, batches, *options):
        """Returns the checkpoint after the batches, and the kernels that ran."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for k, batch in enumerate(batches):
            (folder / f"test_data_set_{k}").mkdir()
            for i, array in enumerate(batch):
                np.save(folder / f"test_data_set_{k}" / f"input_{i}.npy", array)
        program = support.Program(folder, model, *TRAINING, *options)
        program.run("--data-sets", folder, "--save", folder / "saved")
        kernels = {step["kernel"] for step in program.plan()["steps"]}
        return reference.read_checkpoint(folder / "saved"), kernels

    def check(self, net, shapes, classes, *variants, common=()):
        def train(dtype, *options):
            batches = [(random(*s), random(s[0], classes, *[1] * (len(s) - 2))) for s in shapes]
            batches = [[array.astype(dtype) for array in batch] for batch in batches]
            return self.train(net.model(dtype), batches, *common, *options)

        wanted, _ = train(np.float64)
        kernels = set()
        for options in variants:
            saved, used = train(np.float32, *options.split())
            kernels |= used
            for name in net.weights.keys() & wanted.keys():
                change = np.linalg.norm(wanted[name] - net.weights[name])
                error = np.linalg.norm(saved[name] - wanted[name])
                self.assertLess(error, 2e-3 * change + 3e-6, f"{name} with '{options}'")
        return kernels


class Quick(Case):
    def test_every_kernel_with_sizes_that_vary(self):
        ranges = "--dim", "n=1..4", "--dim", "h=9..48"
        shapes = [(4, 3, 48, 30), (2, 3, 13, 30)]
        kernels = self.check(flat(["n", 3, "h", 30]), shapes, 4, "--threads 2", common=ranges)
        families = "conv", "depthwise", "winograd"
        gradients = "weight_gradient", "depthwise_gradient", "winograd_gradient"
        tuned = {*(f"{f}_unpacked" for f in families), *gradients}
        self.assertLessEqual(tuned | {"channel_sums", "pool_taps", "unpool"}, kernels)

    def test_running_statistics_of_numbers_far_from_zero(self):
        net, x = Network([5, 4, 3]), random(5, 4, 3) + np.float32(3000)
        net.add("Relu")
        net.norm(4, momentum=0.75)
        saved, _ = self.train(net.model(np.float32), [(x, x * 0)])
        x = x.astype(np.float64)
        for name, observed in ("w2", x.mean((0, 2))), ("w3", x.var((0, 2), ddof=1)):
            np.testing.assert_allclose(saved[name], 0.75 * net.weights[name] + observed / 4, 1e-6)


class Thorough(Case):
    def test_under_limits_and_on_other_processors(self):
        shape = 4, 3, 48, 30
        variants = "", "--max-arena min", "--workspace fast", "--arch generic", "--disable prologue"
        self.check(flat(shape), [shape] * 2, 4, *variants)

    def test_frozen_layers_between_trained_ones(self):
        shape = 4, 3, 48, 30
        self.check(flat(shape), [shape] * 2, 4, "", common=("--trainable", "w0,w6,w7"))

    def test_signals_and_volumes(self):
        for rank in (1, 3):
            net = of_rank(rank)
            self.check(net, [net.shape] * 2, 6, "", "--max-arena min")


if __name__ == "__main__":
    unittest.main()
