"""The CUDA target from Python, under the emulator."""

import ctypes
import unittest

import arenac
import numpy as np
import support
import test_state
from common import WEIGHTS, Case, assert_close, linear

EMULATED = {"target": "cuda", "emulate": True}
X = support.random(3, 8)
DL_CUDA = 2


class Conversation(test_state.Conversation):
    OPTIONS = EMULATED


class Training(test_state.Training):
    OPTIONS = EMULATED


class OnDevice:
    """A tensor in the emulator's memory: NumPy's own capsule, with another address and device."""

    def __init__(self, session, array, skew=0, gpu=0):
        self.device, self.like, self.gpu = session._library.device, array, gpu
        self.memory = self.device.allocate(array.nbytes + skew)
        self.memory = self.memory._replace(address=self.memory.address + skew)
        self.device.send(np.ascontiguousarray(array), self.memory)

    def numpy(self):
        array = np.empty_like(self.like)
        self.device.read(self.memory.address, array)
        return array

    def __dlpack_device__(self):
        return DL_CUDA, self.gpu

    def __dlpack__(self, stream):
        assert stream == 1
        capsule = self.like.__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_void_p.from_address(address).value = self.memory.address
        (ctypes.c_int32 * 2).from_address(address + 8)[:] = DL_CUDA, self.gpu
        return capsule


class Tensors(Case):
    def setUp(self):
        self.linear = self.session(linear(), dims={"batch": (0, 9)}, **EMULATED)

    def test_host_arrays_go_there_and_back(self):
        for batch in 1, 9, 0, 3, 3, 3:
            x = support.random(batch, 8)
            assert_close(self.linear(x)[0], x @ WEIGHTS)

    def test_device_arrays_are_used_where_they_lie_if_aligned(self):
        for skew, staged in (0, 1), (4, 3):
            x = OnDevice(self.linear, X, skew)
            y = OnDevice(self.linear, np.zeros((3, 4), np.float32), skew)
            _, z = self.linear.run(None, {"x": x}, out={"y": y})
            assert_close(y.numpy(), X @ WEIGHTS)
            assert_close(z, np.maximum(X @ WEIGHTS, 0))
            self.assertEqual(len(self.linear._staging), staged)

    def test_a_tensor_in_the_wrong_place_is_refused(self):
        on_cpu = self.session(linear(), dims={"batch": 3})
        for cause, session, x in [
            ("on GPU 1", self.linear, OnDevice(self.linear, X, gpu=1)),
            ("contiguous", self.linear, OnDevice(self.linear, np.asfortranarray(X))),
            ("compiled for the CPU", on_cpu, OnDevice(self.linear, X)),
        ]:
            self.assertRaisesRegex(arenac.InputError, cause, session, x)


if __name__ == "__main__":
    unittest.main()
