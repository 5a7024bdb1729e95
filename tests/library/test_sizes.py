"""The calls that take shapes, on tensors with exactly the room that they need."""

import ctypes
import math
import tempfile
import unittest
from pathlib import Path

import numpy as np
import ranged
from arenac_model import TYPES, Launch, Model, Shaped, addresses, shaped
from networks import BAD_ARGUMENT, BAD_INPUT, BAD_SHAPE, STRICT, Case, assert_close, build
from support import call

GUARD, PATTERN = 64, 0xA5


class Guarded:
    """Room for each output, between bytes that must stay as they are."""

    def __init__(self, sizes):
        self.blocks = [np.full(size + 2 * GUARD, PATTERN, np.uint8) for size in sizes]
        self.rooms = [block[GUARD:-GUARD] for block in self.blocks]
        places = zip(self.blocks, sizes)
        self.outputs = (Shaped * len(sizes))(*((b.ctypes.data + GUARD, size) for b, size in places))

    def guards_hold(self):
        return all(
            (b[:GUARD] == PATTERN).all() and (b[-GUARD:] == PATTERN).all() for b in self.blocks
        )

    def is_untouched(self):
        return all((block == PATTERN).all() for block in self.blocks)

    def results(self, model):
        for tensor, room, output in zip(model.outputs, self.rooms, self.outputs):
            shape = output.shape[: output.rank]
            yield room.view(TYPES[tensor.type])[: math.prod(shape)].reshape(shape)


def as_inputs(arrays):
    arrays[:] = map(np.asarray, arrays)
    return shaped(arrays)


class Built(Case):
    @classmethod
    def build(cls, name, model, *options):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        build(cls.folder, name, model, *options)
        cls.model = Model(cls.folder, name)
        cls.addClassCleanup(cls.model.close)

    def infer(self, arrays):
        outputs = (Shaped * len(self.model.outputs))()
        self.model.check("infer_shapes", as_inputs(arrays), outputs)
        return outputs

    def run_shaped(self, inputs, outputs):
        self.model.check("run_shaped", inputs, outputs)

    def room_for(self, arrays):
        return Guarded([output.bytes for output in self.infer(arrays)])


class Measuring(Built):
    """Its run is split into functions, has threads, and streams its weights."""

    @classmethod
    def setUpClass(cls):
        options = *ranged.FLAGS, "--threads", 2, "--budget", "62KiB"
        cls.build("ranged", ranged.model(ranged.LAYERS), *options)

    def assert_runs(self, arrays):
        room = self.room_for(arrays)
        self.run_shaped(as_inputs(arrays), room.outputs)
        self.assertTrue(room.guards_hold())
        ranged.assert_outputs(room.results(self.model), arrays, ranged.LAYERS)

    def test_runs_keep_to_the_room_that_was_inferred(self):
        description = self.model.description
        self.assertLess(description.resident_bytes, description.weights_file_bytes - 4096)
        for arrays in ranged.GOOD:
            self.assert_runs(arrays)
            ranged.assert_outputs(self.model.run(*arrays).values(), arrays, ranged.LAYERS)

    def test_the_room_follows_the_dimensions(self):
        outputs = self.infer(ranged.inputs(2, 3))
        shapes = [output.shape[: output.rank] for output in outputs]
        self.assertEqual(shapes, [[2, 3, 32], [3, 2], [6, 32], [4, 3], []])
        self.assertEqual([output.bytes for output in outputs], [768, 24, 768, 96, 8])

    def test_bad_shapes_write_nothing_and_leave_the_model_usable(self):
        for arrays, cause in ranged.BAD_SHAPES:
            room = Guarded([tensor.bytes for tensor in self.model.outputs])
            self.assert_fails(BAD_SHAPE, cause, self.infer, arrays)
            self.assert_fails(BAD_SHAPE, cause, self.run_shaped, as_inputs(arrays), room.outputs)
            self.assertTrue(room.is_untouched())
            self.assert_runs(ranged.GOOD[0])

    def test_absurd_shapes_are_refused(self):
        arrays = ranged.inputs(2, 3)
        room = self.room_for(arrays)
        for size in -1, -(1 << 63), (1 << 63) - 1:
            inputs = as_inputs(arrays)
            inputs[0].shape[1] = inputs[1].shape[1] = size
            self.assert_fails(
                BAD_SHAPE, f"'length' is {size},", self.run_shaped, inputs, room.outputs
            )
        inputs[0].rank = 1 << 20
        self.assert_fails(BAD_SHAPE, "axes", self.run_shaped, inputs, room.outputs)
        self.assert_fails(BAD_ARGUMENT, "NULL", self.run_shaped, None, room.outputs)
        self.assert_fails(BAD_ARGUMENT, "NULL", self.model.check, "infer_shapes", inputs, None)

    def test_bad_data_end_the_run_within_its_room_and_leave_the_model_usable(self):
        for arrays, cause in ranged.BAD_DATA:
            room, inputs = self.room_for(arrays), as_inputs(arrays)
            self.assert_fails(BAD_INPUT, cause, self.run_shaped, inputs, room.outputs)
            self.assert_fails(
                BAD_INPUT, cause, self.model.enqueue_shaped, Launch(), inputs, room.outputs
            )
            self.model.wait()
            self.assertTrue(room.guards_hold())
            self.assert_runs(ranged.GOOD[0])

    def test_a_byte_too_few_is_refused(self):
        arrays = ranged.inputs(2, 3)
        for is_output, name in (False, "x"), (True, "hidden"):
            inputs, room = as_inputs(arrays), self.room_for(arrays)
            (room.outputs if is_output else inputs)[0].bytes -= 1
            cause = f"{name}: it has 767 bytes, and needs 768"
            self.assert_fails(BAD_ARGUMENT, cause, self.run_shaped, inputs, room.outputs)
            self.assertTrue(room.is_untouched())

    def test_a_call_without_shapes_cannot_return_one_that_depends_on_the_data(self):
        arrays = list(map(np.asarray, ranged.GOOD[1]))
        rooms = Guarded([tensor.bytes for tensor in self.model.outputs]).rooms
        cause = "picked: its shape depends on the data"
        self.assert_fails(
            BAD_ARGUMENT, cause, self.model.check, "run", addresses(arrays), addresses(rooms)
        )

    def test_the_description_tells_what_varies(self):
        dimensions = [
            (d.name, d.least, d.largest, d.depends_on_data) for d in self.model.dimensions
        ]
        self.assertEqual(dimensions[:2], [(b"batch", 1, 4, 0), (b"length", 0, 20, 0)])
        self.assertIn((b"count", 0, ranged.BOUND, 1), dimensions)
        shapes = self.model.shapes
        self.assertEqual([axis.dimension for axis in shapes.inputs[0][:3]], [0, 1, -1])
        picked = shapes.outputs[2][0]
        self.assertEqual((picked.least, picked.largest, picked.depends_on_data), (0, 80, 1))
        self.assertEqual(self.model.inputs[0].shape[:3], [4, 20, ranged.WIDTH])


class Joining(Built):
    @classmethod
    def setUpClass(cls):
        cls.build("join", ranged.joining(), *ranged.JOINING_FLAGS)

    def test_a_call_without_shapes_runs_at_the_largest_sizes(self):
        self.model.run(*ranged.joining_inputs(1, 1))
        arrays, room = ranged.joining_inputs(6, 4), Guarded([40, 16])
        self.model.check("run", addresses(arrays), addresses(room.rooms))
        self.assertTrue(room.guards_hold())
        assert_close(room.rooms[0].view("f4"), np.concatenate(arrays[:2]) * arrays[2])
        launch = Launch(addresses(arrays), addresses(room.rooms), (ctypes.c_size_t * 3)(24, 16, 39))
        self.assert_fails(BAD_ARGUMENT, "mask: it has 39 bytes", self.model.enqueue, launch)
        inputs = as_inputs(arrays)
        self.assert_fails(
            BAD_ARGUMENT, "must be NULL", self.model.enqueue_shaped, launch, inputs, room.outputs
        )

    def test_an_axis_that_is_a_formula_is_checked(self):
        cause = r"input 'mask': axis 0 is 4, and must be past\+new, which is 5"
        self.assert_fails(BAD_SHAPE, cause, self.infer, ranged.joining_inputs(2, 3, both=4))

    def test_tensors_that_stay_in_place_come_to_overlap_as_they_grow(self):
        memory, arrays = np.zeros(16, np.float32), ranged.joining_inputs(6, 4)
        outputs = (Shaped * 2)((memory.ctypes.data, 64), (memory[3:].ctypes.data, 52))
        inputs = as_inputs(arrays)
        for entry, size in zip(inputs, (2, 1, 3)):
            entry.shape[0] = size
        self.run_shaped(inputs, outputs)
        assert_close(memory[:5], [1, 4, 3, -1, 0])
        cause = "z: it overlaps another output"
        self.assert_fails(BAD_ARGUMENT, cause, self.run_shaped, as_inputs(arrays), outputs)

    def test_a_c_program_runs_it_without_allocating(self):
        source, counted = Path(__file__).with_name("shaped.c"), "-Wl,--wrap=malloc,--wrap=calloc"
        words = "-I.", source, "libjoin.a", counted, "-lm", "-pthread"
        call("cc", "-std=c99", *STRICT, *words, cwd=self.folder)
        lines = call("./a.out", cwd=self.folder).stdout.splitlines()
        self.assertEqual(lines[:2], ["past 0..6, new 1..4", "y[past+new]: 10 40"])
        self.assertIn("'new' is 5", lines[2])


if __name__ == "__main__":
    unittest.main()
