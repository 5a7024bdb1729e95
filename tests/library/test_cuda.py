"""--emit lib for CUDA, against the emulator, which lends its CUDA runtime to the caller."""

import ctypes
import os
import shutil
import tempfile
import unittest
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import support
from arenac_model import ARENA_PER_RUN, MAY_WAIT, Launch, Model, Options
from networks import (
    BAD_ARGUMENT,
    BAD_INPUT,
    BAD_WEIGHTS,
    DIGITS,
    PENDING,
    SEQUENCE,
    STRICT,
    Case,
    Tagger,
    assert_close,
    build,
)
from support import call, node

# In this order, streams that nothing holds back run side by side.
os.environ["ARENAC_EMULATOR_ORDER"] = "reverse"

EMULATED, NO_LIBRARIES = ("--target", "cuda", "--emulate"), ("--disable", "cudnn,cublas")
TO_DEVICE, TO_HOST, NOT_READY = 1, 2, 600
STEPPED, REPLAYED = 0, 1


def pointers(*addresses):
    return (c_void_p * len(addresses))(*addresses)


class Device:
    def __init__(self, path):
        self.runtime = ctypes.CDLL(str(path))
        self.stream = self.new_stream()

    def new_stream(self):
        stream = c_void_p()
        assert self.runtime.cudaStreamCreateWithFlags(byref(stream), 1) == 0
        return stream.value

    def allocate(self, size):
        address = c_void_p()
        assert self.runtime.cudaMalloc(byref(address), c_size_t(size)) == 0
        return address.value

    def free_bytes(self):
        free, total = c_size_t(), c_size_t()
        assert self.runtime.cudaMemGetInfo(byref(free), byref(total)) == 0
        return free.value

    def copy(self, to, source, size, kind):
        stream = c_void_p(self.stream)
        assert self.runtime.cudaMemcpyAsync(to, source, c_size_t(size), kind, stream) == 0
        assert self.runtime.cudaStreamSynchronize(stream) == 0

    def upload(self, address, array):
        self.copy(c_void_p(address), array.ctypes, array.nbytes, TO_DEVICE)
        return address

    def download(self, address, array):
        self.copy(array.ctypes, c_void_p(address), array.nbytes, TO_HOST)
        return array

    def hold(self, array):
        return self.upload(self.allocate(array.nbytes), array)


class Emulated(Case):
    """A tagger that has a state, checks its indices and streams its weights."""

    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder, cls.tagger = Path(scratch.name), Tagger()
        options = *Tagger.STATE, *EMULATED, *NO_LIBRARIES, "--budget", "2080KiB"
        build(cls.folder, "tagger", cls.tagger.model, *options)
        cls.device = Device(cls.folder / "libtagger.so")
        cls.x, cls.y = cls.device.allocate(16), cls.device.allocate(512)
        cls.weights = cls.folder / "tagger.weights"

    def open(self, **options):
        if "weights" not in options:
            options["weights_path"] = bytes(self.weights)
        return Model(self.folder, "tagger", Options(stream=self.device.stream, **options))

    def result(self, address=None):
        return self.device.download(address or self.y, np.empty((2, 64), np.float32))

    def run_plainly(self, model, tokens):
        self.device.upload(self.x, np.int64(tokens))
        model.check("run", pointers(self.x), pointers(self.y))
        return self.result()

    def launch(self, tokens, **members):
        x, y = self.device.allocate(16), self.device.allocate(512)
        self.device.upload(x, np.int64(tokens))
        return Launch(pointers(x), pointers(y), stream=self.device.new_stream(), **members)

    def test_it_runs_in_the_callers_memory_and_stream(self):
        device, tagger = self.device, self.tagger
        with self.open() as model:
            assert_close(self.run_plainly(model, SEQUENCE[0]), next(tagger.expected(SEQUENCE)))
        before = device.free_bytes()  # now that the code is loaded
        with self.open():
            self.assertLess(device.free_bytes(), before)
        self.assertEqual(device.free_bytes(), before)

        sizes = model.description
        self.assertLess(sizes.resident_bytes, sizes.weights_file_bytes / 2)
        names = "arena", "state", "resident"
        memory = {name: device.allocate(getattr(sizes, f"{name}_bytes")) for name in names}
        before = device.free_bytes()
        with self.open(**memory) as model:
            self.assertEqual(device.free_bytes(), before)
            self.assert_fails(BAD_INPUT, "out of range", self.run_plainly, model, [0, 500])
            model.reset()
            for tokens, expected in zip(SEQUENCE, tagger.expected(SEQUENCE)):
                assert_close(self.run_plainly(model, tokens), expected)

    def test_runs_on_several_streams_never_wait_and_keep_their_order(self):
        launches = [self.launch(tokens) for tokens in SEQUENCE]
        with self.open() as model:
            for how in STEPPED, REPLAYED, REPLAYED:
                model.reset()
                for launch in launches:
                    model.enqueue(launch)
                    self.assertEqual(launch.how, how)
                # The emulator runs nothing until the host waits.
                self.assertEqual(
                    self.device.runtime.cudaStreamQuery(c_void_p(launches[0].stream)), NOT_READY
                )
                self.assert_fails(PENDING, "not finished", model.check, "poll")
                model.wait()
                for launch, expected in zip(launches, self.tagger.expected(SEQUENCE)):
                    assert_close(self.result(launch.outputs[0]), expected)
                    self.device.upload(launch.outputs[0], np.zeros(128, np.float32))

    def test_a_fault_outlasts_later_runs_and_is_told_once(self):
        bad, good = self.launch([0, 500]), self.launch([0, 0])
        with self.open() as model:
            for _ in range(2):
                model.enqueue(bad)
                model.enqueue(good)
                self.assert_fails(BAD_INPUT, "out of range", model.wait)
                model.wait()
            self.assertEqual(bad.how, REPLAYED)

    def test_weights_on_the_device_are_checked_and_used_in_place(self):
        content = np.fromfile(self.weights, np.uint8)
        weights = self.device.allocate(content.size + 16)
        options = {"weights_bytes": content.size, "flags": ARENA_PER_RUN}
        self.device.upload(weights + 16, content)
        self.assert_fails(
            BAD_ARGUMENT, "multiple of 256", self.open, weights=weights + 16, **options
        )
        self.device.upload(weights, content)
        before = self.device.free_bytes()
        with self.open(weights=weights, **options) as model:
            self.assertEqual(before - self.device.free_bytes(), model.description.state_bytes)
        content[-1] ^= 1
        self.device.upload(weights, content)
        self.assert_fails(BAD_WEIGHTS, "damaged", self.open, weights=weights, **options)

    def test_a_misaligned_tensor_is_told_the_number(self):
        with self.open() as model:
            tensors = pointers(self.x + 16), pointers(self.y)
            self.assert_fails(BAD_ARGUMENT, "tokens: .* 256 bytes", model.check, "run", *tensors)

    def test_memory_without_a_size_is_refused_if_it_runs_off_its_allocation(self):
        with self.open() as model:
            needed = model.description.arena_bytes
            short, cause = self.device.allocate(needed - 256), f"arena: it needs {needed}"
            self.assert_fails(BAD_ARGUMENT, cause, model.enqueue, self.launch([0, 0], arena=short))
        self.assert_fails(BAD_ARGUMENT, cause, self.open, arena=short)

    def assert_right(self, model, launch, tokens):
        model.wait()
        assert_close(self.result(launch.outputs[0]), next(self.tagger.expected([tokens])))

    # A run stops for each matrix that it loads, so runs that nothing ordered would interleave.
    def test_runs_on_two_streams_take_turns_in_arenas_that_overlap(self):
        with self.open() as one, self.open() as other:
            arena = self.device.allocate(one.description.arena_bytes + 256)
            for shift in 0, 256:
                runs = [
                    (model, self.launch(tokens, arena=arena + offset), tokens)
                    for model, tokens, offset in zip((one, other), SEQUENCE, (0, shift))
                ]
                for how in STEPPED, REPLAYED:
                    for model, launch, _ in runs:
                        model.reset()
                        model.enqueue(launch)
                        self.assertEqual(launch.how, how)
                    self.assert_fails(PENDING, "not finished", one.check, "poll")
                    for run in reversed(runs):
                        self.assert_right(*run)

    def test_a_turn_outlasts_those_that_the_context_takes_in_other_arenas(self):
        with self.open() as one, self.open() as other:
            size = one.description.arena_bytes
            launches = [
                self.launch(SEQUENCE[0], arena=self.device.allocate(size)) for _ in range(9)
            ]
            late = self.launch(SEQUENCE[1], arena=launches[0].arena)
            for launch in launches:
                one.enqueue(launch)
            other.enqueue(late)
            self.assert_right(other, late, SEQUENCE[1])
            self.assert_right(one, launches[0], SEQUENCE[0])


class OtherModels(Case):
    def open(self, model, *options):
        folder = self.scratch()
        build(folder, "model", model, *EMULATED, *options)
        model = Model(folder, "model")
        self.addCleanup(model.close)
        return model, Device(folder / "libmodel.so")

    def test_the_program_for_a_card_passes_and_catches_a_graph_that_does_nothing(self):
        folder = self.scratch()
        build(folder, "model", DIGITS / "model.onnx", *EMULATED)
        toolkit = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").parents[1]
        source = Path(__file__).with_name("enqueue.c"), "-I.", "-isystem", toolkit / "include"
        call("cc", *STRICT, *source, "libmodel.so", "-Wl,-rpath,.", cwd=folder)
        command = "./a.out", "model.weights", *sorted((DIGITS / "samples").glob("*.npy"))
        call(*command, cwd=folder)
        for fault in "graph-launch", "capture":
            call(*command, cwd=folder, env={"ARENAC_EMULATOR_FAULT": fault}, status=1)

    def test_a_model_that_branches_waits_only_by_leave(self):
        x = support.random(5)
        branches = {
            f"{name}_branch": support.make_graph([node(op, "x", name)], {}, [name])
            for name, op in (("then", "Neg"), ("else", "Abs"))
        }
        nodes = [node("If", "flag", "y", **branches)]
        model, device = self.open(support.make_model(nodes, {"flag": True, "x": x}, ["y"]))
        flag, y = device.allocate(1), device.allocate(x.nbytes)
        launch = Launch(pointers(flag, device.hold(x)), pointers(y))
        self.assert_fails(BAD_ARGUMENT, "ARENAC_MAY_WAIT", model.enqueue, launch)
        launch.flags = MAY_WAIT
        for value in True, True, False:
            device.upload(flag, np.array(value))
            model.enqueue(launch)
            model.wait()
            assert_close(device.download(y, np.empty_like(x)), -x if value else abs(x))

    def test_inputs_and_outputs_may_stay_float16(self):
        x, w = support.random(8, 32), support.random(32, 16) / 6
        nodes = [node("MatMul", "x w", "p"), node("Softmax", "p", "y")]
        wanted = np.exp(x @ w) / np.exp(x @ w).sum(1, keepdims=True)
        for stored, options in (np.float16, ()), (np.float32, ("--io-precision", "fp16")):
            graph = support.make_model(nodes, {"x": stored(x)}, ["y"], {"w": stored(w)})
            model, device = self.open(graph, "--precision", "fp16", *options)
            self.assertEqual(
                [(t.type, t.bytes) for t in model.inputs + model.outputs], [(10, 512), (10, 256)]
            )
            y = device.allocate(256)
            model.enqueue(Launch(pointers(device.hold(np.float16(x))), pointers(y)))
            model.wait()
            np.testing.assert_allclose(
                device.download(y, np.empty((8, 16), np.float16)), wanted, atol=3e-3
            )


if __name__ == "__main__":
    unittest.main()
