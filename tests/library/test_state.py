"""A state that grows, through the library: its length, cutting it back, and its files."""

import ctypes
import json
import mmap
import tempfile
import unittest
from pathlib import Path

import decoder
import numpy as np
import support
from arenac_model import Launch, Model, Options, Shaped, State, shaped
from decoder import CAPACITY, TURNS, Reference
from networks import (
    BAD_ARGUMENT,
    BAD_INPUT,
    BAD_SHAPE,
    SEQUENCE,
    Case,
    Tagger,
    assert_close,
    build,
    global_symbols,
    public_names,
)

BAD_CHECKPOINT = 9


def read_file(path):
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    return header.pop("__metadata__"), {
        name: np.frombuffer(content[end:][slice(*e["data_offsets"])], "f4").reshape(e["shape"])
        for name, e in header.items()
    }


class Growing(Case):
    OPTIONS = ()

    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        options = *decoder.flags(), "--dim", "batch=1..2", *cls.OPTIONS
        build(cls.folder, "lm", decoder.model(), *options)

    def setUp(self):
        self.model = self.open()

    def open(self, *place):
        model = Model(*(place or (self.folder, "lm")))
        self.addCleanup(model.close)
        return model

    def run_on(self, model, arrays):
        return model.run(*arrays)["logits"]

    def converse(self, turns, after=(), model=None):
        reference = Reference(after)
        for arrays, expected in map(reference.take, turns):
            assert_close(self.run_on(model or self.model, arrays), expected)

    def length(self):
        return self.model.state_length().length

    def test_it_is_cut_back_and_reset(self):
        self.converse(TURNS)
        found = self.model.state_length(b"past")
        self.assertEqual((found.length, found.capacity), (8, CAPACITY))
        self.assertEqual(self.model.dimensions[found.dimension].name, b"past")
        for length in -1, 9:
            self.assert_fails(BAD_ARGUMENT, r"only to 0\.\.8", self.model.truncate_state, length)
        self.assert_fails(BAD_ARGUMENT, "which are past$", self.model.state_length, b"new")
        self.model.truncate_state(4)
        self.converse([[7, 7, 7], [8]], after=TURNS[:1])
        self.model.reset()
        self.converse(TURNS[1:])

    def test_a_run_that_fails_loses_nothing(self):
        turns = [*TURNS, [7, 8]]
        self.converse(turns)
        for status, cause, arrays in (
            (BAD_SHAPE, "holds 10 .* capacity of 12; .*--dim past=", decoder.inputs([1] * 3, 10)),
            (BAD_SHAPE, "state's length 'past' is 10", decoder.inputs([1], 9)),
            (BAD_SHAPE, "'batch' is 2, but 1 in the state", decoder.inputs([1], 10, batch=2)),
            (BAD_INPUT, "index", decoder.inputs([1, decoder.VOCABULARY], 10)),
        ):
            self.assert_fails(status, cause, self.run_on, self.model, arrays)
            self.assertEqual(self.length(), 10)
        self.converse([[9, 10]], after=turns)

    def test_a_file_has_the_models_shapes_and_goes_on_elsewhere(self):
        path = self.scratch() / "state.safetensors"
        self.converse(TURNS[:2])
        self.model.save_state(path)
        metadata, tensors = read_file(path)
        self.assertEqual((metadata["arenac.state"], metadata["arenac.size.past"]), ("1", "6"))
        assert_close(tensors["past.key"], Reference(TURNS[:2]).key)
        assert_close(tensors["past.value"], Reference(TURNS[:2]).value)
        other = self.open()
        self.run_on(other, decoder.inputs([1], 0, batch=2))
        other.load_state(path)
        self.converse(TURNS[2:], after=TURNS[:2], model=other)

    def test_an_empty_state_is_saved_too(self):
        path = self.scratch() / "state.safetensors"
        self.model.save_state(path)
        self.converse(TURNS)
        self.model.load_state(path)
        self.converse(TURNS)


class OnTheCpu(Growing):
    def test_the_interface_tells_the_order_of_axes(self):
        added = "state_length", "truncate_state", "save_state", "load_state", "describe_states"
        wanted = public_names("lm") | {f"lm_{name}" for name in added}
        self.assertEqual(global_symbols("-D", self.folder / "liblm.so"), wanted)
        states = self.model.call("describe_states", returns=ctypes.POINTER(State))
        self.assertEqual(states[1].order[:4], [2, 0, 1, 3])
        self.assertIn("#define LM_STATE_1_ORDER {2, 0, 1, 3}", (self.folder / "lm.h").read_text())

    def test_a_fault_undoes_the_runs_that_were_enqueued_after_it(self):
        self.converse(TURNS[:1])
        room = np.empty((2, decoder.VOCABULARY), np.float32)
        for length, tokens in (4, TURNS[1]), (6, [99]), (7, [1]):
            arrays = decoder.inputs(tokens, length)
            self.model.enqueue_shaped(Launch(), shaped(arrays), shaped([room]))
        self.assert_fails(BAD_INPUT, "index", self.model.wait)
        self.converse(TURNS[2:], after=TURNS[:2])

    def test_room_that_holds_nothing_is_not_touched(self):
        size = self.model.description.state_bytes
        memory = np.frombuffer(mmap.mmap(-1, size), np.uint8)
        memory[:] = 0xFF  # NaN, which would also spoil any run that read it
        weights = bytes(self.folder / "lm.weights")
        model = self.open(self.folder, "lm", Options(weights, state=memory.ctypes.data))
        model.reset()
        self.assertTrue((memory == 0xFF).all())
        self.converse(TURNS, model=model)
        self.assertEqual((memory.view("u4") != 0xFFFFFFFF).sum() * 4, 8 * decoder.POSITION_BYTES)

    def test_a_file_that_is_refused_changes_nothing(self):
        folder = self.scratch()
        self.converse(TURNS)
        self.model.save_state(folder / "long")
        self.model.truncate_state(4)
        self.model.save_state(folder / "short")
        content = (folder / "short").read_bytes()
        (folder / "damaged").write_bytes(content[:-5] + bytes([content[-5] ^ 1]) + content[-4:])
        (folder / "cut").write_bytes(content[:-5])
        (folder / "newer").write_bytes(content.replace(b'state": "1"', b'state": "2"'))
        (folder / "renamed").write_bytes(content.replace(b"past.key", b"past.kez"))
        build(folder, "other", decoder.model(seed=1), *decoder.flags())
        self.open(folder, "other").save_state(folder / "foreign")

        options = *decoder.flags(7), "--dim", "total=1..7"
        build(folder, "small", decoder.model(total="total"), *options)
        small = self.open(folder, "small")
        small.load_state(folder / "short")
        self.converse(TURNS[1:2], after=TURNS[:1], model=small)
        for name, cause in {
            "long": r"8 positions, past the capacity of 7; compile with --dim past=0\.\.8",
            "damaged": "checksum",
            "cut": "cut",
            "newer": "version 2",
            "renamed": "lacks the state 'past.key'",
            "foreign": "another model",
            "missing": "No such file",
        }.items():
            self.assert_fails(BAD_CHECKPOINT, cause, small.load_state, folder / name)
        self.assert_fails(
            BAD_SHAPE, "state's length 'past' is 6", small.run, *decoder.inputs([1], 2)
        )
        self.converse(TURNS[2:3], after=TURNS[:2], model=small)
        self.assert_fails(BAD_SHAPE, "the state is full", small.run, *decoder.inputs([1], 7))

    def test_a_state_that_keeps_its_shape_has_a_file_and_no_length(self):
        folder, tagger = self.scratch(), Tagger()
        build(folder, "tagger", tagger.model, *Tagger.STATE)
        first, second = self.open(folder, "tagger"), self.open(folder, "tagger")
        first.run(SEQUENCE[0])
        first.save_state(folder / "state")
        second.load_state(folder / "state")
        assert_close(second.run(SEQUENCE[1])["y"], list(tagger.expected(SEQUENCE))[1])
        self.assert_fails(BAD_ARGUMENT, "does not grow", second.state_length)

    def test_a_cache_beside_a_count_cannot_be_cut_back(self):
        folder, model = self.scratch(), decoder.model()
        counter = support.make_graph(
            [support.node("Add", "past.count one", "present.count")],
            {"past.count": np.int64([0])},
            ["present.count"],
            {"one": np.int64([1])},
        )
        model.graph.MergeFrom(counter)
        build(folder, "counting", model, *decoder.flags())
        counting = self.open(folder, "counting")
        self.converse(TURNS, model=counting)
        self.assert_fails(BAD_ARGUMENT, "past.count: it does not", counting.truncate_state, 4)


class Emulated(Growing):
    OPTIONS = "--target", "cuda", "--emulate", "--disable", "cudnn,cublas"

    def run_on(self, model, arrays):
        from test_cuda import Device

        device = Device(self.folder / "liblm.so")
        inputs, outputs = shaped(arrays), (Shaped * 1)()
        model.check("infer_shapes", inputs, outputs)
        for entry, array in zip(inputs, arrays):
            entry.data = device.hold(array)
        outputs[0].data = device.allocate(outputs[0].bytes)
        model.enqueue_shaped(Launch(), inputs, outputs)
        model.wait()
        return device.download(outputs[0].data, np.empty(outputs[0].shape[:3], np.float32))


if __name__ == "__main__":
    unittest.main()
