"""What is compiled when, what is refused, and how a build is carried elsewhere."""

import concurrent.futures
import contextlib
import io
import os
import unittest
from unittest import mock

import arenac
import numpy as np
import onnx
import support
from arenac import _cache
from common import DIGITS, IMAGES, LABELS, WEIGHTS, Case, assert_close, linear, parse

X = support.random(1, 8)
ONE = {"batch": 1}


class Cache(Case):
    def setUp(self):
        self.cache = self.scratch()

    def libraries(self):
        """Each by its file, so that one which is built again differs."""
        return {(p, p.stat().st_mtime_ns) for p in self.cache.glob("*/library/libmodel.so")}

    def check(self, model, weights=WEIGHTS, **options):
        with self.session(model, **{"dims": ONE, **options}) as session:
            assert_close(session(X)[0], X @ weights)

    def test_a_model_is_built_once_however_it_is_given(self):
        path = self.scratch() / "-a model's.onnx"
        onnx.save(linear(), path)
        self.check(path)
        built = self.libraries()
        for model in str(path), linear(), linear().SerializeToString():
            self.check(model, threads=None)
        self.assertEqual(self.libraries(), built)
        self.check(path, threads=2)
        with mock.patch.dict(os.environ, LDFLAGS="-s"):
            self.check(path)
        self.assertEqual(len(self.libraries()), 3)

    def test_new_weights_are_noticed_in_any_file(self):
        path = self.scratch() / "model.onnx"
        for weights in WEIGHTS, -WEIGHTS:
            (path.parent / "data").unlink(missing_ok=True)
            onnx.save(
                linear(weights), path, save_as_external_data=True, location="data", size_threshold=0
            )
            self.check(path, weights)
        with self.assertRaisesRegex(arenac.CompileError, "'data'; pass the model's path"):
            self.check(onnx.load(path, load_external_data=False))

    def test_a_damaged_build_is_made_again(self):
        self.check(linear())
        for name in "library/libmodel.so", "library/model.weights", "plan.json", "library/model.h":
            (path,) = self.cache.glob(f"*/{name}")
            whole = path.read_bytes()
            path.unlink()  # and not rewritten, since it is mapped
            path.write_bytes(whole[::-1] if "weights" in name else whole[: len(whole) // 2])
            self.check(linear())
            self.assertEqual(path.stat().st_size, len(whole))

    def test_a_cache_that_cannot_be_written_is_named(self):
        (self.cache / "file").touch()
        with self.assertRaisesRegex(arenac.CompileError, "cannot build in .*file"):
            self.check(linear(), cache_dir=self.cache / "file")

    def test_those_who_ask_at_once_share_a_build(self):
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(self.check, [linear()] * 4))
        self.assertEqual(len(self.libraries()), 1)

    def test_the_oldest_go_but_none_that_is_in_use(self):
        def build(scale):
            return arenac.compile(linear(scale * WEIGHTS), dims=ONE, cache_dir=self.cache)

        (self.cache / "notes").mkdir()
        held = build(1)
        with mock.patch.object(_cache, "MOST_FOLDERS", 1):
            build(2), build(3)
            build(4)
        self.assertEqual(len(self.libraries()), 2)
        arenac.clear_cache(self.cache)
        assert_close(held.clone()(X)[0], X @ WEIGHTS)
        del held
        arenac.clear_cache(self.cache)
        self.assertEqual(os.listdir(self.cache), ["notes"])


class Refusals(Case):
    def test_a_missed_limit_holds_the_one_that_works(self):
        for option in "budget", "max_arena":
            with self.assertRaisesRegex(arenac.LimitError, "no plan .* 1000 bytes") as caught:
                self.session(DIGITS / "model.onnx", **{option: "1kB"})
            error = caught.exception
            self.assertEqual(error.limits, {option: getattr(error, option)})
            session = self.session(DIGITS / "model.onnx", **error.limits)
            np.testing.assert_array_equal(session(IMAGES)[0], LABELS)
            with self.assertRaises(arenac.LimitError):
                arenac.plan(DIGITS / "model.onnx", **{option: error.limits[option] - 1})

    def test_each_carries_the_cause(self):
        unknown = parse("g (float[1] x) => (float[1] y) { y = Frobnicate(x) }")
        for kind, cause, model, options in [
            (arenac.CompileError, "Frobnicate", unknown, {}),
            (arenac.CompileError, "none.onnx", self.cache / "none.onnx", {}),
            (arenac.CompileError, "ONNX", b"text", {}),
            (arenac.OptionError, "--budget takes", linear(), {"budget": "lots"}),
            (arenac.OptionError, "least size first", linear(), {"dims": {"batch": (8, 1)}}),
            (arenac.OptionError, "dims takes", linear(), {"dims": 8}),
            (arenac.OptionError, "--train", linear(), {"optimizer": "adamw"}),
            (arenac.OptionError, "no weight", linear(), {"train": "mse", "trainable": []}),
            (arenac.OptionError, "torch module", linear(), {"example_inputs": X}),
            (TypeError, "did you mean 'max_arena'", linear(), {"maxarena": 1}),
            (TypeError, "a model is a path", 3, {}),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(kind, cause):
                self.session(model, **options)

    def test_what_the_c_compiler_said_comes_along(self):
        with (
            mock.patch.dict(os.environ, LDFLAGS="-no-such-flag"),
            self.assertRaisesRegex(arenac.CompileError, "could not link") as caught,
        ):
            self.session(linear(), dims=ONE)
        self.assertIn("-no-such-flag", caught.exception.__notes__[0])

    def test_a_note_is_a_warning_from_the_cache_too(self):
        for _ in range(2):
            with self.assertLogs("arenac", "WARNING") as logs:
                self.session(linear())
            self.assertIn("batch", logs.output[0])


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Progress(Case):
    def test_it_reaches_a_terminal_and_not_the_log(self):
        slow = self.scratch() / "ar"
        slow.write_text('#!/bin/sh\nsleep 0.7\nexec ar "$@"\n')
        slow.chmod(0o755)
        with (
            mock.patch.dict(os.environ, AR=str(slow), TERM="xterm"),
            contextlib.redirect_stderr(Terminal()) as terminal,
        ):
            session = self.session(linear(), dims=ONE)
        self.assertRegex(terminal.getvalue(), r"(?s)\] \d+ s: building, \d+ of \d+.*\r\x1b\[K$")
        self.assertNotIn("building", session.plan.log)


class Loading(Case):
    def test_a_saved_library_needs_no_compiler_and_may_be_replaced(self):
        folder, sessions = self.scratch() / "a folder", []
        for scale in 1, 2:
            self.session(linear(scale * WEIGHTS), dims={"batch": (1, scale)}).save_library(folder)
            with mock.patch.dict(os.environ, PATH=""):
                sessions.append(arenac.load(folder, lazy_checksum=True))
        for scale, session in enumerate(sessions, 1):
            self.assertEqual(session.get_inputs()[0].largest_shape, (scale, 8))
            assert_close(session(X)[0], scale * X @ WEIGHTS)
        self.assertRaisesRegex(arenac.RunError, "needs the model", lambda: session.plan)

    def test_the_command_lines_libraries_load_by_name(self):
        folder = self.scratch()
        self.assertRaisesRegex(arenac.RunError, "holds none", arenac.load, folder)
        for name in "a", "b":
            flags = "--emit=lib", "--threads=2", "--name", name, "-o", folder
            support.arenac("compile", DIGITS / "model.onnx", *flags)
        self.assertRaisesRegex(arenac.RunError, "name one of a, b", arenac.load, folder)
        self.assertRaisesRegex(arenac.RunError, "threads", arenac.load, folder, "b", threads=3)
        np.testing.assert_array_equal(arenac.load(folder, "b", threads=1)(IMAGES)[0], LABELS)


if __name__ == "__main__":
    unittest.main()
