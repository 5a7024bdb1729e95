"""cuDNN and cuBLASLt are found where pip puts them, and where a variable says."""

import json
import os
import unittest

import support
from emulated import TOOLKIT, scaled
from support import make_model, node, random


def link_files(folder, part, wanted):
    """Links the toolkit's files of include or lib64 whose names are `wanted` into `folder`."""
    folder.mkdir(parents=True)
    for file in (TOOLKIT / part).iterdir():
        if wanted(file.name):
            (folder / file.name).symlink_to(file)


class Installation(support.Case):
    def setUp(self):
        """A toolkit without the libraries, and a Python that has them as pip leaves them."""
        self.root = self.scratch() / "with space[1]"
        for part in ("include", "lib64"):
            link_files(
                self.root / "cuda" / part, part, lambda n: "cudnn" not in n and "cublas" not in n
            )
        self.packages = self.root / "python/lib/python3.12/site-packages/nvidia"
        for folder, stem in (("cudnn", "cudnn"), ("cu13", "cublas")):
            home = self.packages / folder
            link_files(home / "include", "include", lambda n, s=stem: s in n)
            link_files(home / "lib", "lib64", lambda n, s=stem: s in n and ".so." in n)

        x = random(1, 64, 8, 8)
        nodes = [node("Conv", "x w", "a"), node("Conv", "a pointwise", "y")]
        weights = {"w": scaled(64, 64, 3, 3), "pointwise": scaled(8, 64, 1, 1)}
        self.model = self.root / "model.onnx"
        self.model.write_bytes(make_model(nodes, {"x": x}, ["y"], weights).SerializeToString())
        self.env = {"CUDA_HOME": self.root / "cuda", "PATH": "/usr/bin:/bin", "HOME": self.root}
        self.env |= {"VIRTUAL_ENV": "", "CONDA_PREFIX": "", "CUDNN_HOME": "", "CUBLAS_HOME": ""}

    def build(self, status=0, **variables):
        """With a stand-in for each compiler, which writes down how it was called."""
        calls, compiler = self.root / "calls", self.root / "compiler"
        compiler.write_text(
            '#!/bin/sh\nprintf "%s\\n" "$@" >>"$CALLS"\n'
            'while [ $# -gt 0 ]; do [ "$1" = -o ] && : >"$2"; shift; done; exit 0\n'
        )
        compiler.chmod(0o755)
        env = self.env | dict.fromkeys(("CC", "CXX", "NVCC"), compiler) | {"CALLS": calls}
        options = ("--target", "cuda", "-o", self.root / "out")
        done = support.arenac("compile", self.model, *options, status=status, env=env | variables)
        return done.stderr if status else calls.read_text().splitlines()

    def assert_uses_the_packages(self, words):
        for path in ("cudnn/include", "cudnn/lib/libcudnn.so.9", "cu13/include", "cu13/lib"):
            self.assertIn(str(self.packages / path), words)
        self.assertIn(str(self.packages / "cu13/lib/libcublasLt.so.13"), words)

    def test_in_a_virtual_environment(self):
        self.assert_uses_the_packages(self.build(VIRTUAL_ENV=self.root / "python"))

    def test_by_their_variables(self):
        homes = {"CUDNN_HOME": self.packages / "cudnn", "CUBLAS_HOME": self.packages / "cu13"}
        self.assert_uses_the_packages(self.build(**homes))

    def test_what_is_missing_is_named(self):
        message = self.build(1, CUDNN_HOME=self.packages / "cudnn")
        self.assertRegex(message, "cannot find cuBLASLt.*CUBLAS_HOME.*--disable cublas")
        self.assertIn("lacks include/cudnn.h", self.build(1, CUDNN_HOME=self.root))

    def test_the_planner_asks_the_same_cudnn(self):
        def arena(env):
            options = ("--target", "cuda", "--workspace", "fast", "--json")
            plan = support.arenac("plan", self.model, *options, env=env).stdout
            return json.loads(plan)["arena_bytes"]

        asked = arena(self.env | {"CUDNN_HOME": self.packages / "cudnn"})
        self.assertEqual(asked, arena(os.environ))
        self.assertNotEqual(asked, arena(self.env))  # an estimate


if __name__ == "__main__":
    unittest.main()
