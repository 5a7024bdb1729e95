"""`arenac export` puts a checkpoint's weights into the ONNX file, and changes nothing else."""

import json
import struct
import unittest

import numpy as np
import onnx
import support
from onnx import helper, numpy_helper
from support import arenac, node, random

WEIGHTS = {"w": random(40, 30), "b": random(30), "kept": random(30, 30), "axes": np.int64([1])}
TRAINED = {"w": random(40, 30, seed=1), "b": random(30, seed=1)}


def network():
    nodes = [node("Gemm", "x w b", "h"), node("MatMul", "h kept", "m")]
    nodes.append(node("ReduceSum", "m axes", "y"))
    model = support.make_model(nodes, {"x": random(2, 40)}, ["y"], WEIGHTS)
    model.graph.initializer[1].CopyFrom(helper.make_tensor("b", 1, [30], WEIGHTS["b"].tolist()))
    model.doc_string = model.graph.initializer[0].doc_string = "kept as it is"
    return model


def safetensors(tensors):
    header, data = {}, b""
    for name, array in tensors.items():
        span = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


class Export(support.Case):
    def export(self, tensors, output="trained.onnx", status=0, **saving):
        self.folder = self.scratch()
        onnx.save(network(), str(self.folder / "model.onnx"), **saving)
        (self.folder / "saved").write_bytes(safetensors(tensors))
        words = ["export", "model.onnx", "--checkpoint", "saved", "-o", output]
        return arenac(*words, cwd=self.folder, status=status).stderr

    def test_only_the_elements_change(self):
        for saving in ({}, {"save_as_external_data": True, "location": "model.onnx.data"}):
            self.export(TRAINED | {"optimizer.w.exp_avg": random(40, 30)}, **saving)
            (self.folder / "model.onnx.data").unlink(missing_ok=True)
            trained, original = onnx.load(str(self.folder / "trained.onnx")), network()
            for tensor in trained.graph.initializer:
                expected = (WEIGHTS | TRAINED)[tensor.name]
                np.testing.assert_array_equal(numpy_helper.to_array(tensor), expected)
            self.assertEqual(trained.graph.initializer[0].doc_string, "kept as it is")
            del trained.graph.initializer[:], original.graph.initializer[:]
            self.assertEqual(trained, original)

    def test_refusals_write_nothing(self):
        external = {"save_as_external_data": True, "location": "trained.onnx.data"}
        for cause, tensors, options in [
            ("no initializer 'other'", TRAINED | {"other": random(3)}, {"status": 1}),
            ("initializer 'w'.*30.*40", {"w": random(30, 40)}, {"status": 1}),
            ("none of its initializers", {}, {"status": 1}),
            ("overwrite the checkpoint", TRAINED, {"status": 2, "output": "saved"}),
            ("overwrite its external data", TRAINED, {"status": 2, **external}),
        ]:
            self.assertRegex(self.export(tensors, **options), cause)
            self.assertFalse((self.folder / "trained.onnx").exists())


if __name__ == "__main__":
    unittest.main()
