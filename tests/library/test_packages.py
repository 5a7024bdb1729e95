"""A small project of two models, built with CMake and with pkg-config and nothing else."""

import shlex
import tempfile
import unittest
from pathlib import Path

import numpy as np
import support
from networks import DIGITS, build
from support import call, node

PROJECT = Path(__file__).parent / "project"
NAMES = "digits", "Total"
TOTAL = support.make_model(
    [node("MatMul", "x w", "y")],
    {"x": np.ones((1, 4), "f4")},
    ["y"],
    {"w": np.float32([1, 2, 3, 4])},
)


class Projects(support.Case):
    def with_cmake(self, folders, kind=""):
        out = self.scratch()
        prefixes = ";".join(map(str, folders))
        call("cmake", "-S", PROJECT, "-B", out, f"-DCMAKE_PREFIX_PATH={prefixes}", f"-DKIND={kind}")
        call("cmake", "--build", out)
        return out / "both"

    def with_pkg_config(self, folders, suffix=""):
        def ask(*words):
            path = ":".join(map(str, folders))
            return shlex.split(call("pkg-config", *words, env={"PKG_CONFIG_PATH": path}).stdout)

        program = self.scratch() / "both"
        files = [f'-D{n.upper()}_FILE="{ask("--variable=weights", n)[0]}"' for n in NAMES]
        flags = ask("--cflags", "--libs", *(name + suffix for name in NAMES))
        call("cc", PROJECT / "both.c", *files, *flags, "-o", program)
        return program


class OnTheCpu(Projects):
    @classmethod
    def setUpClass(cls):
        """Both in one folder, which then moves."""
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        built, cls.folder = Path(scratch.name, "built"), Path(scratch.name, "my models")
        built.mkdir()
        build(built, "digits", DIGITS / "model.onnx", "--threads", 2)
        build(built, "Total", TOTAL)
        built.rename(cls.folder)

    def check(self, program, is_shared, **env):
        self.assertEqual(call(program, env=env).stdout, "10\n")
        self.assertEqual("libTotal.so" in call("readelf", "-d", program).stdout, is_shared)

    def test_cmake(self):
        self.check(self.with_cmake([self.folder]), False)
        self.check(self.with_cmake([self.folder], "shared"), True)

    def test_pkg_config(self):
        self.check(self.with_pkg_config([self.folder]), False)
        self.check(
            self.with_pkg_config([self.folder], "-shared"), True, LD_LIBRARY_PATH=self.folder
        )

    def test_a_users_own_file_stays(self):
        folder = self.scratch()
        (folder / "Total.pc").write_text("Name: mine\n")
        for _ in range(2):
            log = build(folder, "Total", TOTAL).stderr
            self.assertEqual(log.count("stays as it is"), 1)
        self.assertEqual((folder / "Total.pc").read_text(), "Name: mine\n")


class OnCuda(Projects):
    """The first model calls cuDNN and cuBLASLt. With no GPU it gets as far as saying so."""

    def test_everything_is_named(self):
        folder = self.scratch()
        build(folder, "digits", DIGITS / "model.onnx", "--target", "cuda", "--arch", "sm_80")
        build(folder, "Total", TOTAL)
        self.assertRegex((folder / "digits.pc").read_text(), "libcudnn.*libcublasLt.*-lcudart")
        self.check([folder])

    def check(self, folders):
        for program in self.with_cmake(folders), self.with_pkg_config(folders):
            said = call(program, status=3, env={"CUDA_VISIBLE_DEVICES": ""}).stdout
            self.assertRegex(said, "CUDA|GPU")


class FromSource(OnCuda):
    def test_everything_is_named(self):
        folders = [self.scratch() / "a source", self.scratch()]
        folders[0].mkdir()
        build(folders[0], "digits", DIGITS / "model.onnx", "--target", "cuda", emit="source")
        (model := self.scratch() / "total.onnx").write_bytes(TOTAL.SerializeToString())
        build(folders[1], "Total", model, emit="source")
        for folder in folders:
            call("meson", "setup", folder / "build", folder)
            call("ninja", "-C", folder / "build")
        self.check([folder / "build" for folder in folders])


if __name__ == "__main__":
    unittest.main()
