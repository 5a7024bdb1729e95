"""The calls that take shapes on CUDA, against the emulator."""

import unittest

import numpy as np
import ranged
from arenac_model import MAY_WAIT, Launch, Model, Shaped, shaped
from networks import BAD_ARGUMENT, BAD_INPUT, BAD_SHAPE, Case, assert_close, build
from test_cuda import EMULATED, REPLAYED, STEPPED, Device
from test_sizes import GUARD, Guarded

ALIGNMENT = 256


class Shapes(Case):
    def open(self, model, *options):
        folder = self.scratch()
        build(folder, "model", model, *EMULATED, *options)
        self.model, self.device = Model(folder, "model"), Device(folder / "libmodel.so")
        self.addCleanup(self.model.close)
        self.places = {
            tensor.name: self.device.allocate(tensor.bytes + 2 * ALIGNMENT) + ALIGNMENT
            for tensor in self.model.inputs + self.model.outputs
        }

    def enqueue(self, arrays, launch):
        """Always at the same addresses. Returns the outputs, after a look at their guards."""
        arrays = list(map(np.asarray, arrays))
        inputs, needs = shaped(arrays), (Shaped * len(self.model.outputs))()
        self.model.check("infer_shapes", inputs, needs)
        room = Guarded([need.bytes for need in needs])
        for tensor, entry, array in zip(self.model.inputs, inputs, arrays):
            entry.data = self.device.upload(self.places[tensor.name], array)
        for tensor, entry, block in zip(self.model.outputs, room.outputs, room.blocks):
            entry.data = self.device.upload(self.places[tensor.name] - GUARD, block) + GUARD
        try:
            self.model.enqueue_shaped(launch, inputs, room.outputs)
        finally:
            self.model.wait()
            for entry, block in zip(room.outputs, room.blocks):
                self.device.download(entry.data - GUARD, block)
            self.assertTrue(room.guards_hold())
        return list(room.results(self.model))

    def test_each_set_of_sizes_has_a_graph_of_its_own(self):
        self.open(ranged.joining(), *ranged.JOINING_FLAGS)
        for how in STEPPED, REPLAYED, REPLAYED:
            for sizes in (6, 4), (0, 1), (1, 4), (4, 1):
                arrays, launch = ranged.joining_inputs(*sizes), Launch()
                y, z = self.enqueue(arrays, launch)
                self.assertEqual(launch.how, how)
                assert_close(y, np.concatenate(arrays[:2]) * arrays[2])
                assert_close(z, -arrays[1])
            self.assert_fails(BAD_SHAPE, "'new'", self.enqueue, ranged.joining_inputs(1, 5), launch)

    def test_a_model_that_measures_waits_by_leave_and_outlives_bad_data(self):
        layers, launch = 2, Launch(flags=MAY_WAIT)
        self.open(ranged.model(layers), *ranged.FLAGS)
        self.assert_fails(BAD_ARGUMENT, "ARENAC_MAY_WAIT", self.enqueue, ranged.GOOD[0], Launch())
        for good, (bad, cause) in zip(ranged.GOOD, ranged.BAD_DATA, strict=True):
            self.assert_fails(BAD_INPUT, cause, self.enqueue, bad, launch)
            ranged.assert_outputs(self.enqueue(good, launch), good, layers)


if __name__ == "__main__":
    unittest.main()
