"""Print cuDNN's description of the first card, in the form that ARENAC_EMULATOR_PROFILE takes.

usage: card_profile.py LIBCUDNN
"""

import ctypes
import sys
from ctypes import byref, c_int32, c_int64, c_void_p

# From cudnn_graph.h.
DEVICEPROP_DESCRIPTOR = 38
DEVICE_ID, JSON_REPRESENTATION = 2700, 2702
TYPE_INT32, TYPE_CHAR = 23, 24

cudnn = ctypes.CDLL(sys.argv[1])


def call(function: str, *arguments: object) -> None:
    if status := cudnn[f"cudnnBackend{function}"](*arguments):
        sys.exit(f"cudnnBackend{function} failed with status {status}")


def describe(attribute: int, kind: int, count: int, value: object) -> str:
    """The text of a device descriptor that has one attribute set."""
    descriptor, size = c_void_p(), c_int64()
    call("CreateDescriptor", DEVICEPROP_DESCRIPTOR, byref(descriptor))
    call("SetAttribute", descriptor, attribute, kind, c_int64(count), value)
    call("Finalize", descriptor)
    call("GetAttribute", descriptor, JSON_REPRESENTATION, TYPE_CHAR, c_int64(0), byref(size), None)
    text = ctypes.create_string_buffer(size.value + 1)
    call("GetAttribute", descriptor, JSON_REPRESENTATION, TYPE_CHAR, size, byref(c_int64()), text)
    return text.value.decode()


if __name__ == "__main__":
    print(describe(DEVICE_ID, TYPE_INT32, 1, byref(c_int32(0))))
