"""--emit lib on the CPU, through the examples and as a caller would use it."""

import ctypes
import json
import os
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import support
from arenac_model import Model, Options, addresses
from networks import (
    BAD_ARGUMENT,
    BAD_INPUT,
    BAD_WEIGHTS,
    DIGITS,
    IMAGES,
    LABELS,
    ROOT,
    SEQUENCE,
    STRICT,
    Case,
    Tagger,
    aligned,
    assert_close,
    build,
    global_symbols,
    public_names,
)
from support import call, node


class Digits(Case):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        build(cls.folder, "digits", DIGITS / "model.onnx")
        cls.weights = cls.folder / "digits.weights"
        cls.python_example = sys.executable, ROOT / "examples/arenac_model.py"

    def open(self, **options):
        return Model(self.folder, "digits", Options(**options) if options else None)

    def test_the_c_example_reads_the_digits(self):
        program = self.scratch() / "digits"
        sources = ROOT / "examples/digits.c", self.folder / "libdigits.a"
        call(
            "cc", "-std=c11", *STRICT, "-I", self.folder, *sources, "-lm", "-pthread", "-o", program
        )
        lines = call(program, self.weights, IMAGES).stdout.splitlines()
        self.assertEqual([int(line[0]) for line in lines], list(LABELS))

    def test_the_python_example_agrees_with_the_reference(self):
        self.assertIn(str(LABELS), call(*self.python_example, self.folder, "digits", IMAGES).stdout)
        with self.open() as model:
            outputs = model.run(np.load(IMAGES))
        assert_close(outputs["probabilities"], np.load(DIGITS / "samples/output_1.npy"))

    def test_only_the_prefixed_symbols_are_visible(self):
        self.assertEqual(global_symbols(self.folder / "libdigits.a"), public_names("digits"))
        self.assertEqual(global_symbols("-D", self.folder / "libdigits.so"), public_names("digits"))

    def test_nothing_is_global_but_the_way_to_the_claims(self):
        lines = call("size", "-A", self.folder / "libdigits.a").stdout.splitlines()
        sections = [line.split() for line in lines if line.startswith((".data", ".bss", ".tbss"))]
        self.assertEqual(
            [s[:2] for s in sections if int(s[1]) and ".rel.ro" not in s[0]],
            [[".bss.ac_process", "8"]],
        )

    def test_two_models_share_a_program_and_an_arena_without_allocating(self):
        x, ones = np.zeros((1, 8), np.float32), np.ones((8, 8), np.float32)
        nodes = [node("MatMul", "x w", "p"), node("Add", "p s", "t"), node("Relu", "t", "y")]
        model = support.make_model(nodes, {"x": x, "s": x}, ["t", "y"], {"w": ones})
        build(self.folder, "total", model, "--state", "t=s")
        counted = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=posix_memalign"
        sources = Path(__file__).with_name("two_models.cc"), "libdigits.a", "libtotal.a"
        call("c++", "-std=c++17", *STRICT, "-I.", *sources, counted, "-pthread", cwd=self.folder)
        call("./a.out", cwd=self.folder)

    def test_the_trace_follows_the_plan_in_every_run(self):
        script = f"""if True:
            from arenac_model import Model, np
            model = Model({str(self.folder)!r}, "digits")
            for _ in range(2): model.run(np.load({str(IMAGES)!r}))"""
        lines = call(sys.executable, "-c", script, env={"ARENAC_TRACE": 1}).stdout.splitlines()
        self.assertEqual(lines[: len(lines) // 2], lines[len(lines) // 2 :])
        detailed = call(sys.executable, "-c", script, env={"ARENAC_TRACE": "details"}).stdout
        self.assertRegex(detailed, r"step=\d+ type=float32 shape=\[\d+,16,8,8\] module=conv1\n")
        plan = json.loads(support.arenac("plan", DIGITS / "model.onnx", "--json").stdout)
        for buffer in plan["buffers"]:
            for event in "ALLOC", "FREE":
                start = "{}: {name} space=arena offset={offset} size={size} ".format(
                    event, **buffer
                )
                self.assertTrue(any(line.startswith(start) for line in lines), start)

    def test_wrong_damaged_and_short_weights_are_refused_however_they_come(self):
        sound, path = self.weights.read_bytes(), self.scratch() / "weights"

        def flipped(at):
            return sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]

        for content, cause in (
            (flipped(0), "not a weights file"),
            (flipped(8), "version"),
            (flipped(24), "another model"),
            (flipped(len(sound) - 1), "damaged"),
            (sound[:-1], "cut short"),
            (sound[:10], "cut short"),
        ):

            @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 4)
            def read(_, offset, out, size, content=content):
                piece = content[offset : offset + size]
                ctypes.memmove(out, piece, len(piece))
                return len(piece) != size

            path.write_bytes(content)
            memory = aligned(content)
            for options in (
                Options(weights_path=bytes(path)),
                Options(weights=memory.ctypes.data, weights_bytes=len(content)),
                Options(read=ctypes.cast(read, ctypes.c_void_p)),
            ):
                self.assert_fails(BAD_WEIGHTS, cause, Model, self.folder, "digits", options)
        self.assert_fails(BAD_WEIGHTS, "absent: No such", lambda: self.open(weights_path=b"absent"))

    def test_bad_arguments_are_named_and_spoil_nothing(self):
        path, skewed = bytes(self.weights), aligned(self.weights.read_bytes(), 4)
        for options, cause in (
            (Options(), "exactly one"),
            (Options(weights_path=path, weights=64), "exactly one"),
            (Options(weights_path=path, arena=skewed.ctypes.data), "arena: its address"),
            (
                Options(weights=skewed.ctypes.data, weights_bytes=len(skewed)),
                "weights: its address",
            ),
            (Options(weights_path=path, flags=1), "zeros"),
        ):
            self.assert_fails(BAD_ARGUMENT, cause, Model, self.folder, "digits", options)
        images, room = np.load(IMAGES), aligned(bytes(1000))
        with self.open() as model:
            for outputs, cause in (
                (None, "is NULL"),
                ((ctypes.c_void_p * 2)(), "digits: its address is NULL"),
                (addresses([room, room[501:]]), "probabilities: its address is not aligned to 4"),
                (addresses([room, room[8:]]), "overlaps another output"),
                (addresses([room, images]), "overlaps an input"),
            ):
                self.assert_fails(
                    BAD_ARGUMENT, cause, model.check, "run", addresses([images]), outputs
                )
            np.testing.assert_array_equal(model.run(images)["digits"].ravel(), LABELS)

    def test_a_header_of_the_users_is_not_replaced(self):
        folder = self.scratch()
        (folder / "digits.h").write_text("mine")
        self.assertIn(
            "digits.h exists", build(folder, "digits", DIGITS / "model.onnx", status=1).stderr
        )
        self.assertEqual(os.listdir(folder), ["digits.h"])


class States(Case):
    def test_states_that_shift_swap_and_are_shown_are_carried(self):
        x = np.zeros(4, np.float32)
        nodes = [
            node("Slice", "window one four", "kept"),
            node("Slice", "x zero one", "newest"),
            node("Concat", "kept newest", "window=next", axis=0),
            node("Add", "b x", "next_a"),
            node("Identity", "a", "next_b"),
            node("Add", "sum x", "next_sum"),
            node("Identity", "sum", "old_sum"),
            node("Add", "window b", "y"),
            node("NonZero", "window", "filled"),
        ]
        inputs = dict.fromkeys(("window", "a", "x", "b", "sum"), x)
        outputs = ["window=next", "y", "next_a", "old_sum", "next_b", "filled", "next_sum"]
        bounds = {"zero": [0], "one": [1], "four": [4]}
        pairs = "window=next=window", "next_a=a", "next_b=b", "next_sum=sum"
        folder = self.scratch()
        options = [word for pair in pairs for word in ("--state", pair)]
        build(folder, "states", support.make_model(nodes, inputs, outputs, bounds), *options)
        with Model(folder, "states") as model:
            for _ in range(2):
                window = a = b = total = np.zeros(4, np.float32)
                for seed in range(6):
                    x = support.random(4, seed=seed)
                    got = model.run(x)
                    self.assertEqual(list(got), ["y", "old_sum", "filled", "filled:extent"])
                    assert_close(got["y"], window + b)
                    assert_close(got["old_sum"], total)
                    self.assertEqual(got["filled:extent"], min(seed, 4))
                    window, a, b, total = np.append(window[1:], x[0]), b + x, a, total + x
                model.reset()

    def test_mistakes_are_named(self):
        folder, model = self.scratch(), Tagger().model
        for options, cause in (
            (("--state", "next"), "OUTPUT=INPUT"),
            (("--state", "z=h"), "unknown --state output 'z'"),
            (("--state", "next=z"), "unknown --state input 'z'"),
            (("--state", "next=tokens"), "the input is int64"),
            (("--state", "next=h", "--state", "y=h"), "another --state"),
            (("--name", "9 lives"), "identifier"),
            (("--name", "ac_model"), "identifier"),
        ):
            self.assertIn(cause, build(folder, "tagger", model, *options, status=2).stderr)

    def test_an_executable_starts_each_run_from_zeros_and_numbers_its_files_without_states(self):
        tagger, tokens = Tagger(), np.int64(SEQUENCE[0])
        program = self.compile(tagger.model, *tagger.STATE)
        data = program.data([tokens], [np.float32(next(tagger.expected(SEQUENCE)))])
        done = program.run("--data", data, "--check", "--bench", 2, "--memory", "--json")
        self.assertEqual([output["name"] for output in json.loads(done.stdout)["outputs"]], ["y"])
        self.assertIn("DUMP: next", program.run("--dump", "next").stdout)
        self.assertIn("zeros:\n  h: float32[2,64]", program.run("--help").stdout)

    def test_weights_stream_within_a_budget_and_failures_are_returned(self):
        folder, tagger, budget = self.scratch(), Tagger(), 40 << 10
        build(folder, "tagger", tagger.model, *tagger.STATE, "--budget", budget, "--threads", 2)
        with Model(folder, "tagger") as model:
            d, io = model.description, sum(t.bytes for t in model.inputs + model.outputs)
            self.assertLessEqual(d.arena_bytes + d.resident_bytes + d.state_bytes + io, budget)
            self.assert_fails(BAD_INPUT, "out of range", model.run, [0, 500])
            model.reset()
            for tokens, y in zip(SEQUENCE, tagger.expected(SEQUENCE)):
                assert_close(model.run(tokens)["y"], y)
            os.utime(folder / "tagger.weights", (0, 0))
            self.assert_fails(BAD_WEIGHTS, "changed", model.run, [0, 0])
            os.truncate(folder / "tagger.weights", 5000)
            self.assert_fails(BAD_WEIGHTS, "cut short", model.run, [400, 0])


if __name__ == "__main__":
    unittest.main()
