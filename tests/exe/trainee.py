"""A small model to train, and safetensors files as the format's own description has them."""

import functools
import json
import struct
import tempfile
import unittest
from pathlib import Path

import numpy as np
import support
from support import node, random

DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "I64": "<i8"}
ODD_NAME = 'head."bias"\\\n\u00e9\U0001f600'
WEIGHTS = {
    "conv.weight": random(5, 3, 3, 3) / 5,
    "head.weight": random(4, 20) / 4,
    ODD_NAME: random(4),
}
SAMPLES = random(22, 3, 4, 4), np.arange(22) % 4
FLAGS = "--train", "cross-entropy", "--learning-rate", "0.05", "--momentum", "0.9"
FLAGS += "--dim", "batch=1..8"


def model():
    nodes = [
        node("Conv", "x conv.weight", "features", name="/conv/Conv"),
        node("Tanh", "features", "bent"),
        node("Flatten", "bent", "flat"),
        node("Gemm", ["flat", "head.weight", ODD_NAME], "y", transB=1, name="/head/Gemm"),
    ]
    made = support.make_model(nodes, {"x": SAMPLES[0]}, ["y"], WEIGHTS)
    made.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return made


@functools.cache
def compiled(make_model, *options):
    """Once for all the classes of a module."""
    folder = tempfile.TemporaryDirectory()
    unittest.addModuleCleanup(folder.cleanup)
    return support.Program(folder.name, make_model(), *options)


def read(path):
    """The tensors and the metadata. The tensors must be aligned, and cover the file exactly."""
    whole = Path(path).read_bytes()
    (length,) = struct.unpack("<Q", whole[:8])
    header, data = json.loads(whole[8 : 8 + length]), whole[8 + length :]
    metadata, tensors, end = header.pop("__metadata__"), {}, 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        assert entry["data_offsets"][0] == end
        begin, end = entry["data_offsets"]
        tensors[name] = np.frombuffer(data[begin:end], DTYPES[entry["dtype"]])
        tensors[name] = tensors[name].reshape(entry["shape"])
        assert (8 + length + begin) % tensors[name].itemsize == 0
    assert end == len(data) and all(isinstance(value, str) for value in metadata.values())
    return tensors, metadata


def write(path, tensors, metadata=None):
    names = {np.dtype(code): name for name, code in DTYPES.items()}
    header, data = {"__metadata__": metadata} if metadata else {}, b""
    for name, array in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": names[array.dtype], "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path
