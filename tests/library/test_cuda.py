"""--emit lib for CUDA, against the emulator, which lends its CUDA runtime to the caller."""

import ctypes
import unittest
from ctypes import byref, c_size_t, c_void_p

import numpy as np
import support
from arenac_model import Model, ModelError, Options
from networks import Tagger, assert_close, build

TO_DEVICE, TO_HOST = 1, 2


class Device:
    def __init__(self, path):
        self.runtime, self.stream = ctypes.CDLL(str(path)), c_void_p()
        assert self.runtime.cudaStreamCreateWithFlags(byref(self.stream), 1) == 0

    def allocate(self, size):
        address = c_void_p()
        assert self.runtime.cudaMalloc(byref(address), c_size_t(size)) == 0
        return address

    def free_bytes(self):
        free, total = c_size_t(), c_size_t()
        assert self.runtime.cudaMemGetInfo(byref(free), byref(total)) == 0
        return free.value

    def copy(self, address, array, kind):
        ends = (address, array.ctypes) if kind == TO_DEVICE else (array.ctypes, address)
        assert self.runtime.cudaMemcpyAsync(*ends, c_size_t(array.nbytes), kind, self.stream) == 0
        assert self.runtime.cudaStreamSynchronize(self.stream) == 0


class Emulated(support.Case):
    def test_a_streamed_recurrence_runs_in_the_callers_memory_and_stream(self):
        folder, tagger = self.scratch(), Tagger()
        target = "--target", "cuda", "--emulate", "--disable", "cudnn,cublas"
        build(folder, "tagger", tagger.model, *tagger.STATE, *target, "--budget", "2120KiB")
        device = Device(folder / "libtagger.so")
        x, y = device.allocate(16), device.allocate(512)
        sequence = [[1, 2], [-1, 7], [499, 0]]

        def run(model, tokens):
            device.copy(x, np.int64(tokens), TO_DEVICE)
            model.check("run", byref(x), byref(y))
            result = np.empty((2, 64), np.float32)
            device.copy(y, result, TO_HOST)
            return result

        options = Options(weights_path=bytes(folder / "tagger.weights"), stream=device.stream)
        before = device.free_bytes()
        with Model(folder, "tagger", options) as model:
            self.assertLess(device.free_bytes(), before)
            assert_close(run(model, sequence[0]), next(tagger.expected(sequence)))
        self.assertLess(before - device.free_bytes(), 8 << 10)  # the kernels stay loaded

        sizes = model.description
        self.assertLess(sizes.resident_bytes, sizes.weights_file_bytes / 2)
        for name in "arena", "state", "resident":
            setattr(options, name, device.allocate(getattr(sizes, f"{name}_bytes")))
        before = device.free_bytes()
        with Model(folder, "tagger", options) as model:
            with self.assertRaisesRegex(ModelError, "out of range"):
                run(model, [0, 500])
            model.reset()
            for tokens, expected in zip(sequence, tagger.expected(sequence)):
                assert_close(run(model, tokens), expected)
            self.assertLess(before - device.free_bytes(), 2 << 10)


if __name__ == "__main__":
    unittest.main()
