"""How an executable reads inputs and weights, and what it does with outputs."""

import json
import shutil
import unittest

import numpy as np
import support
from onnx import TensorProto, helper, numpy_helper
from support import node

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
BIAS = np.float32([1, 20, 3])
TYPES = [np.dtype(code).name for code in "efdbhilBHIL?"]


def add_bias(bias=BIAS):
    return support.make_model([node("Add", "x bias", "y")], {"x": X}, ["y"], {"bias": bias})


class OneInput(support.Case):
    def setUp(self):
        self.program = self.shared(add_bias())
        self.folder = self.scratch()

    def assert_reads(self, file, **keywords):
        (y,) = self.program.outputs(options=("--input", f"x={file}"), **keywords)
        np.testing.assert_array_equal(y, X + BIAS)

    def refusal(self, *options, status=1):
        return self.program.run(*options, status=status).stderr

    def test_npy_in_every_version_order_and_byte_order(self):
        file = self.folder / "a=b c.npy"
        for version in (1, 0), (2, 0), (3, 0):
            for array in X, np.asfortranarray(X), X.astype(">f4"), np.asfortranarray(X, ">f8"):
                with file.open("wb") as out:
                    np.lib.format.write_array(out, array, version)
                self.assert_reads(file)

    def test_float64_is_converted_with_a_note(self):
        done = self.program.run("--data", self.program.data([X.astype(np.float64)]))
        self.assertIn("float64, which is converted to float32", done.stderr)

    def test_raw_bytes_from_a_file_or_a_pipe(self):
        X.tofile(self.folder / "x.bin")
        self.assert_reads(self.folder / "x.bin")
        piped = self.program.run("--input", "/dev/stdin", input="\0" * X.nbytes)
        self.assertIn("1 20 3 1 20 3", piped.stdout)
        X[0].tofile(self.folder / "x.bin")
        self.assertIn("24 bytes, not 12", self.refusal("--input", self.folder / "x.bin"))

    def test_wrong_inputs_are_refused_by_name(self):
        said = self.refusal("--data", self.program.data([X.T]))
        self.assertRegex(said, r"input 'x'.*input_0.npy.*\[3,2\].*\[2,3\]")
        self.assertRegex(self.refusal("--data", self.program.data([X > 0])), "bool.*float32")
        self.assertIn("neither input_0.pb nor", self.refusal("--data", self.folder))
        self.assertIn("names no input", self.refusal("--input", "image=x.npy"))
        self.assertIn("No such file", self.refusal("--input", "x=absent.npy"))

    def test_bad_usage(self):
        self.assertIn("did you mean --memory?", self.refusal("--memroy", status=2))
        for options in ["--bench"], ["--bench", "0"], ["--check"], ["--trace=1"], ["x.npy"]:
            self.refusal(*options, status=2)
        self.assertRegex(self.program.run("--help").stdout, r"x: float32\[2,3\]")

    def test_random_inputs_are_announced_and_seeded(self):
        done = self.program.run()
        self.assertIn("random", done.stderr)
        self.assertRegex(done.stdout, r"y: float32\[2,3\] min=")
        self.assertEqual(done.stdout, self.program.run().stdout)
        self.assertNotEqual(done.stdout, self.program.run("--seed", 1).stdout)

    def test_check_measures_the_error(self):
        right, off = (self.program.data([X], [(X + BIAS) * np.float32(s)]) for s in (1, 1.01))
        self.assertIn("ok", self.program.run("--data", right, "--check").stdout)
        done = self.program.run("--data", off, "--check", "--json", status=1)
        (output,) = json.loads(done.stdout)["outputs"]
        self.assertAlmostEqual(output["relative_error"], 0.01 / 1.01, places=5)
        self.assertAlmostEqual(output["largest_error"], 0.22, places=4)
        self.program.run("--data", off, "--check", "--tolerance", 0.02)

    def test_check_takes_nan_only_where_nan_is_expected(self):
        holed = np.where(X == 0, np.float32("nan"), X)
        for x, y, status in (holed, holed, 0), (holed, X, 1), (X, holed, 1):
            self.program.run("--data", self.program.data([x], [y + BIAS]), "--check", status=status)

    def test_an_output_near_zero_is_judged_by_its_absolute_error(self):
        def check(error, *options, status=0):
            data = self.program.data([np.zeros_like(X) - BIAS], [np.full_like(X, error)])
            return self.program.run("--data", data, "--check", *options, status=status).stdout

        self.assertIn("or 1e-06 absolute): ok", check(1e-7))
        check(1e-5, status=1)
        check(1e-5, "--absolute-tolerance", 2e-5)
        check(1e-7, "--absolute-tolerance", 0, status=1)
        check(1e-7, "--tolerance", 0, status=1)

    def test_top_names_each_rows_largest(self):
        data = self.program.data([np.float32([[50, 0, 0], [0, 0, 0]])])
        self.assertEqual(self.program.run("--data", data, "--top").stdout, "y: top 0 1\n")

    def test_weights_are_found_beside_the_program_and_checked(self):
        program, weights = self.folder / "renamed", self.folder / "renamed.weights"
        shutil.copy(self.program.path, program)
        self.assertIn("renamed.weights", support.call(program, status=1).stderr)
        good = self.program.path.with_suffix(".weights").read_bytes()
        other = self.compile(add_bias(BIAS + 1)).path.with_suffix(".weights").read_bytes()
        for content, complaint in (
            (other, "another model"),
            (good[:-1], "cut short"),
            (good[:12], "cut short"),
            (good[:4097] + b"\1" + good[4098:], "damaged"),
            (good[:8] + b"\1" + good[9:], "version 1"),
            (good[:-1] + bytes([good[-1] ^ 1]), "damaged"),
            (b"", "not a weights file"),
        ):
            weights.write_bytes(content)
            self.assertIn(complaint, support.call(program, status=1).stderr)
        weights.write_bytes(good)
        (self.folder / "link").symlink_to(program)
        support.call(self.folder / "link", cwd="/")


class OtherModels(support.Case):
    def test_every_type_survives_raw_data_typed_fields_and_npy(self):
        arrays = {name: np.int64([[0, 1, 100], [-3, 7, -1]]).astype(name) for name in TYPES}
        nodes = [node("Identity", name, f"{name}_out") for name in TYPES]
        program = self.compile(support.make_model(nodes, arrays, [n.output[0] for n in nodes]))
        results = [program.outputs(*arrays.values())]
        for typed in False, True:
            folder = self.scratch()
            for i, array in enumerate(arrays.values()):
                tensor = numpy_helper.from_array(array)
                if typed:
                    tensor = helper.make_tensor(
                        "", tensor.data_type, (2, 3), array.ravel().tolist()
                    )
                (folder / f"input_{i}.pb").write_bytes(tensor.SerializeToString())
            results.append(program.outputs(options=("--data", folder)))
        for outputs in results:
            for got, want in zip(outputs, arrays.values(), strict=True):
                self.assertEqual((got.dtype, got.tolist()), (want.dtype, want.tolist()))
        np.save(folder / "one.npy", arrays["float16"])
        said = program.run("--input", f"float16={folder}/one.npy", status=1).stderr
        self.assertIn("--input float32=FILE", said)

    def test_scalars_empties_unused_inputs_and_bfloat16(self):
        inputs = {"unused": X, "scalar": np.float32(1.5), "empty": np.zeros((0, 3), np.float32)}
        nodes = [node("Cast", "scalar", "half", to=TensorProto.BFLOAT16), node("Neg", "empty", "e")]
        program = self.compile(support.make_model(nodes, inputs, ["half", "e"]))
        half, empty = program.outputs(*inputs.values())
        self.assertEqual((half.dtype, half.shape, int(half)), (np.uint16, (), 0x3FC0))
        self.assertEqual(empty.shape, (0, 3))

    def test_a_bounded_output_is_cropped(self):
        program = self.compile(support.make_model([node("NonZero", "x", "y")], {"x": X}, ["y"]))
        for x in X, X * 0:
            want = np.array(np.nonzero(x))
            (got,) = program.outputs(x)
            self.assertEqual((got.shape, got.tolist()), (want.shape, want.tolist()))
            program.run("--data", program.data([x], [want]), "--check")

    def test_indices_are_drawn_in_range_and_refused_out_of_it(self):
        ids = np.zeros(200, np.int64)
        nodes = [node("Gather", "table ids", "y", name="lookup")]
        table = {"table": np.arange(5, dtype=np.float32)}
        program = self.compile(support.make_model(nodes, {"ids": ids}, ["y"], table))
        self.assertEqual(set(program.outputs()[0]), {0, 1, 2, 3, 4})
        data = program.data([ids + 5])
        said = program.run("--data", data, "--output-dir", data, status=1).stderr
        self.assertRegex(said, "lookup.*out of range.*-5 to 4")
        self.assertFalse((data / "output_0.npy").exists())


if __name__ == "__main__":
    unittest.main()
