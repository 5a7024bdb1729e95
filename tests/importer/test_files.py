"""Files as exporters write them, and files that are not what they seem."""

import os
import unittest

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from models import F32, ImportCase, delimited, info


class DenseCase(ImportCase):
    def dense(self):
        b = self.b
        x, w, bias = b.input(2, 40), b.weight(40, 24, name="kernel"), b.weight(24)
        self.answer = np.maximum(b[x] @ b[w] + b[bias], 0)
        return b.model(b.Relu(b.Add(b.MatMul(x, w), bias)))


class Graphs(DenseCase):
    def test_unsorted_nodes(self):
        model = self.dense()
        model.graph.node.reverse()
        self.assert_gives(model, self.answer)

    def test_a_long_chain_in_reverse_order(self):
        b = self.b
        y = x = b.input(2)
        for _ in range(20001):
            y = b.Neg(y)
        b.nodes.reverse()
        self.assert_gives(b.model(y), -b[x])

    def test_weights_listed_as_inputs(self):
        model = self.dense()
        inputs = [info(w.name, self.b[w.name]) for w in self.b.weights] + list(model.graph.input)
        model.graph.ClearField("input")
        model.graph.input.extend(inputs)
        self.assert_gives(model, self.answer, flags=[])

    def test_stale_shapes_are_ignored(self):
        model = self.dense()
        wrong = np.zeros((7, 7, 7), np.int8)
        model.graph.value_info.append(info(model.graph.node[0].output[0], wrong))
        model.graph.output[0].CopyFrom(info(model.graph.output[0].name, wrong))
        self.assert_gives(model, self.answer)

    def test_dead_nodes_and_weights_are_never_refused(self):
        b = self.b
        x = b.input(2)
        b.weights.append(helper.make_tensor("words", TensorProto.STRING, [1], [b"a"]))
        b.Frobnicate("words", "undefined", domain="example")
        b.MatMul(x, b.weight(5, 5))
        self.assert_gives(b.model(b.Neg(x)), -b[x])

    def test_outputs_that_are_inputs_weights_or_repeats(self):
        b = self.b
        x, w = b.input(2), b.weight(3)
        y = b.Neg(x)
        self.assert_gives(b.model(x, w, y, y, b.Identity(y)), b[x], b[w], *[-b[x]] * 3)

    def test_names_that_differ_after_a_nul(self):
        b = self.b
        x = b.input(3, name="x")
        names = ["n\0a", "n\0b", "n", "n@@a", "n@!a"]
        terms = [b.Mul(x, b.const(10**i, F32), out=name) for i, name in enumerate(names)]
        content = b.model(b.Sum(*terms)).SerializeToString()
        content = content.replace(b"n@@a", b"n\xc0\x80a").replace(b"n@!a", b"n\xc0\x81a")
        self.assert_gives(content, b[x] * F32(11111))

    def test_cycle(self):
        b = self.b
        b.Relu(b.Add(b.input(2), "again"), out="again")
        self.assert_refused(b.model("again"), "cycle")

    def test_undefined_and_doubly_defined_names(self):
        b = self.b
        self.assert_refused(b.model(b.Neg("ghost", name="reader")), "reader", "defines 'ghost'")
        self.assert_refused(b.model("nowhere"), "defines 'nowhere'")
        b.Neg(b.Neg(b.input(2), out="twice"), out="twice")
        self.assert_refused(b.model("twice"), "'twice' is defined twice")

    def test_all_unsupported_operators_at_once(self):
        b = self.b
        x = b.Quux(b.input(2), domain="example")
        branch = b.subgraph(lambda: [b.Hidden(x)])
        y = b.If(b.input(value=True), then_branch=branch, else_branch=branch)
        model = b.model(b.Frobnicate(b.Frobnicate(y), name="last"), b.Trilu(x), opset=13)
        self.assert_refused(
            model, "example.Quux", "Hidden", "Frobnicate .*1 more", "Trilu in opset 13"
        )

    def test_opsets_out_of_range(self):
        model = self.dense()
        model.opset_import[0].version = 27
        self.assert_refused(model, "opset 27")
        model.ClearField("opset_import")
        self.assert_refused(model, "no ONNX opset")

    def test_an_old_opset_is_named(self):
        b = self.b
        x = b.input(2, 6)
        self.assertIn(
            "opset 1, and is read as", self.assert_gives(b.model(b.Neg(x), opset=1), -b[x])
        )
        for retired in (b.Reshape(x, shape=[3, 4]), b.Cast(x, to="INT32"), b.Embedding(x)):
            self.assert_refused(b.model(retired, opset=4), "opset 4, older than .* 6 to 26")
        model = b.model(b.Concat(x, x))
        model.ClearField("opset_import")
        model.ir_version = 2
        self.assert_refused(model, "opset 1, older")
        self.assertNotIn("older", self.evaluate(b.model(b.Concat(x, x)))[0])

    def test_each_domain_has_its_own_opset(self):
        b = self.b
        x = b.input(2)
        model = b.model(b.Scaler(x, scale=[2.0], domain="ai.onnx.ml"), opset=1)
        self.assert_refused(model, "no ONNX opset of the domain ai.onnx.ml")
        ml = model.opset_import.add(domain="ai.onnx.ml", version=6)
        self.assert_refused(model, "opset 6 of ai.onnx.ml is newer")
        ml.version = 1
        self.assertNotIn("is read as", self.assert_gives(model, 2 * b[x]))
        b.Relu(b.TreeEnsemble(b.Scaler(x), domain="ai.onnx.ml"), domain="ai.onnx.ml", out="y")
        model.graph.CopyFrom(b.model("y").graph)
        self.assert_refused(model, ": Scaler", "ml.TreeEnsemble in opset 1", "ai.onnx.ml.Relu")

    def test_aten_is_explained(self):
        model = self.b.model(self.b.ATen(self.b.input(2), operator="embedding_bag"), opset=9)
        self.assert_refused(model, "ATen .*a call into PyTorch")

    def test_operands_that_do_not_fit_the_operator(self):
        b = self.b
        x = b.input(2)
        self.assert_refused(b.model(b.Neg(x, x, name="crowded")), "crowded", "at most 1")
        self.assert_refused(b.model(b.Add(x, "")), "input 1 is required")
        self.assert_refused(b.model(b.Not(x)), "is float32, and it takes bool")
        self.assert_refused(b.model(b.Softmax(x, axis=0.5)), "'axis' is a float")
        self.assert_refused(b.model(b.Neg(x, n=2)[1]), "cannot give its output 1")

    def test_size_overflow(self):
        b = self.b
        y = b.Expand(b.input(1), b.const([2**40, 2**40]), name="blow_up")
        self.assert_refused(b.model(y), "blow_up")


class Weights(DenseCase):
    def test_typed_fields(self):
        fields = {
            "float_data": [np.float32([1.5, -np.inf, 1e-42])],
            "double_data": [np.float64([1e300, -2])],
            "int64_data": [np.int64([-(2**62), 7])],
            "uint64_data": [np.uint32([2**32 - 1]), np.uint64([2**64 - 1])],
            "int32_data": [
                np.int8([-128, 5]),
                np.uint8([255]),
                np.int16([-300]),
                np.uint16([65535]),
                np.int32([-(2**31)]),
                np.array([True, False]),
                np.float16([0.5, -2, 65504]),
            ],
        }
        expected = []
        for field, arrays in fields.items():
            for array in arrays:
                self.b.const(array)
                self.b.weights[-1].ClearField("raw_data")
                stored = array.view(np.uint16) if array.dtype == np.float16 else array
                stored = stored.astype(int) if array.dtype == bool else stored
                getattr(self.b.weights[-1], field).extend(stored.tolist())
                expected.append(array)
        self.assert_gives(self.b.model(*(w.name for w in self.b.weights)), *expected)

    def test_floats_in_two_runs(self):
        halves = [delimited(4, F32(half).tobytes()) for half in ([1, 2], [3])]
        head = TensorProto(name="w", dims=[3], data_type=TensorProto.FLOAT).SerializeToString()
        model = self.b.model("w")
        graph = model.graph.SerializeToString() + delimited(5, halves[0] + head + halves[1])
        model.ClearField("graph")
        self.assert_gives(model.SerializeToString() + delimited(7, graph), F32([1, 2, 3]))

    def test_any_nonzero_byte_is_true(self):
        b = self.b
        flags = b.const([True, True, False])
        b.weights[0].raw_data = b"\2\xff\0"
        self.assert_gives(b.model(b.Cast(flags, to=TensorProto.INT32)), np.int32([1, 1, 0]))

    def sparse(self, indices):
        values = numpy_helper.from_array(F32([5, 7]), "s")
        return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])

    def test_sparse(self):
        model = self.b.model("s", self.b.Constant(sparse_value=self.sparse([[0, 1], [1, 2]])))
        model.graph.sparse_initializer.append(self.sparse([1, 5]))
        self.assert_gives(model, *[F32([[0, 5, 0], [0, 0, 7]])] * 2)

    def test_sparse_index_out_of_range(self):
        y = self.b.Constant(sparse_value=self.sparse([[0, 3], [1, 2]]))
        self.assert_refused(self.b.model(y), "index 3 lies outside")

    def test_constant_attributes(self):
        b = self.b
        forms = {
            "value_float": 2.5,
            "value_floats": [1.0, 2.0],
            "value_int": 2**60 + 1,
            "value_ints": [3],
        }
        model = b.model(*(b.Constant(**{name: value}) for name, value in forms.items()))
        self.assert_gives(model, F32(2.5), F32([1, 2]), np.int64(2**60 + 1), np.int64([3]))

    def test_weight_shorter_than_its_shape(self):
        model = self.dense()
        model.graph.initializer[0].raw_data = bytes(16)
        self.assert_refused(model, "'kernel'", "3840 bytes, and the file holds 16")

    def test_types_are_refused_by_name(self):
        model = self.dense()
        for number, name in {8: "string", 17: "float8e4m3fn", 26: "int2", 99: "99"}.items():
            model.graph.initializer[0].data_type = number
            self.assert_refused(model, "'kernel'", name)


class ExternalData(DenseCase):
    def external(self, location, start=3):
        """The model, and its weights for a file that holds them from `start`, unaligned."""
        model, blob = self.dense(), b""
        for weight in model.graph.initializer:
            offset, length = start + len(blob), len(weight.raw_data)
            onnx.external_data_helper.set_external_data(weight, location, offset, length)
            blob += weight.raw_data
            weight.ClearField("raw_data")
        self.blob = blob
        return model

    def store(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(3) + self.blob)
        return path

    def test_in_a_subfolder(self):
        model = self.external("./weights/all data")
        self.store(self.folder / "weights/all data")
        self.assert_gives(model, self.answer)

    def test_past_four_gibibytes(self):
        model = self.external("huge", start=2**32 + 1)
        with (self.folder / "huge").open("wb") as file:
            file.seek(2**32 + 1)
            file.write(self.blob)
        self.assert_gives(model, self.answer)

    def test_linked_into_a_cache(self):
        model = self.external("data")
        (self.folder / "data").symlink_to(self.store(self.root / "hub/blobs/0123"))
        self.assert_gives(model, self.answer)

    def test_linked_beside_the_real_model(self):
        model = self.external("data")
        (self.folder / "data").symlink_to(self.store(self.root / "store/b"))
        (self.root / "store/a").write_bytes(model.SerializeToString())
        (self.folder / "model.onnx").symlink_to(self.root / "store/a")
        self.assert_gives(None, self.answer)

    def test_linked_anywhere_else(self):
        model = self.external("data")
        (self.folder / "data").symlink_to(self.store(self.root / "case-private/key"))
        self.assert_refused(model, "'data' links to .*key", "outside")

    def test_outside_the_folder(self):
        for location in ("../outside", "a/../../outside", str(self.root / "outside")):
            self.setUp()
            model = self.external(location)
            self.store(self.root / "outside")
            self.assert_refused(model, "outside the model's folder")

    def test_missing_short_or_not_a_file(self):
        model, path = self.external("left.data"), self.folder / "left.data"
        self.assert_refused(model, "cannot find .*left.data")
        path.write_bytes(self.blob[:100])
        self.assert_refused(model, "left.data' is truncated")
        path.write_text("version https://git-lfs.github.com/spec/v1\n")
        self.assert_refused(model, "left.data", "git lfs pull")
        path.unlink()
        os.mkfifo(path)
        self.assert_refused(model, "not a regular file")

    def test_offset_that_overflows(self):
        model = self.external("data", start=2**63 - 10000)
        self.store(self.folder / "data")
        self.assert_refused(model, "truncated")
        for offset in (str(2**63 - 1), "-3", "3x"):
            model.graph.initializer[0].external_data[1].value = offset
            self.assert_refused(model, "overflows|not a size")


class ForeignFiles(DenseCase):
    def test_each_is_named(self):
        files = {
            "empty": b"",
            "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
            "zip .*PyTorch": b"PK\x03\x04" + bytes(26) + b"model/data.pkl",
            "pickle": b"\x80\x02\x8a\x0alP",
            "web page": b"\xef\xbb\xbf\n\n<!DOCTYPE html><html>",
            "JSON": b'{"error": "not found"}',
            "safetensors": b'\x08\x01\0\0\0\0\0\0{"w":',
            "TensorFlow Lite": b"\x1c\0\0\0TFL3",
            "gzip": b"\x1f\x8b\x08\0",
            "not an ONNX model": b"Entry not found",
            "truncated": self.dense().SerializeToString()[:2000],
            "no graph": b"\x08\x08",
        }
        for pattern, content in files.items():
            with self.subTest(pattern):
                self.assert_refused(content, pattern)

    def test_absent(self):
        self.assert_refused(None, "cannot read the model: No such file")


if __name__ == "__main__":
    unittest.main()
