"""A caller's memory: its size, who else is in it, and the released structs that describe it."""

import ctypes
import json
import mmap
import os
import re
import tempfile
import threading
import unittest
from pathlib import Path

import numpy as np
import support
from arenac_model import (
    ARENA_PER_RUN,
    LAZY_CHECKSUM,
    MAP_WEIGHTS,
    ONE_THREAD,
    Launch,
    Model,
    Options,
    addresses,
)
from networks import (
    BAD_ARGUMENT,
    BAD_INPUT,
    BAD_WEIGHTS,
    BUSY,
    DIGITS,
    IMAGES,
    LABELS,
    SEQUENCE,
    STRICT,
    Case,
    Tagger,
    aligned,
    assert_close,
    build,
)
from support import call

HERE = Path(__file__).parent
READER = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 4)


class Shared(Case):
    """The digits, and a tagger that streams its weights, so a reader can stop it in mid-run."""

    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder, cls.tagger = Path(scratch.name), Tagger()
        build(cls.folder, "digits", DIGITS / "model.onnx")
        build(cls.folder, "tagger", cls.tagger.model, *Tagger.STATE, "--budget", "40KiB")
        cls.sizes = {}
        for name in "digits", "tagger":
            with Model(cls.folder, name) as model:
                cls.sizes[name] = model.description

    def open(self, name, **options):
        if "read" not in options:
            options["weights_path"] = bytes(self.folder / f"{name}.weights")
        return Model(self.folder, name, Options(**options))

    def room(self, size):
        memory = aligned(bytes(size))
        self.addCleanup(lambda: memory)  # keeps it until the test ends
        return memory.ctypes.data

    def test_short_memory_is_refused_with_both_sizes(self):
        for name in "arena", "state", "resident":
            model = "digits" if name == "resident" else "tagger"
            needed = getattr(self.sizes[model], f"{name}_bytes")
            options = {name: self.room(needed), f"{name}_bytes": needed}
            self.open(model, **options).close()
            options[f"{name}_bytes"] -= 1
            cause = f"{name}.*: it has {needed - 1} bytes, and needs {needed}"
            self.assert_fails(BAD_ARGUMENT, cause, self.open, model, **options)
            options[name] = None
            self.assert_fails(BAD_ARGUMENT, "a size but no address", self.open, model, **options)

    def test_memories_that_overlap_are_refused(self):
        arena = self.room(1 << 20)
        for name, other, cause in ("tagger", "state", "state"), ("digits", "resident", "weights"):
            options = {"arena": arena, other: arena + 128}
            self.assert_fails(
                BAD_ARGUMENT, f"arena: it overlaps the {cause}", self.open, name, **options
            )

    def test_a_launch_brings_its_arena_and_its_sizes(self):
        images, digits, rest = np.load(IMAGES), np.zeros(10, np.int64), np.zeros(100, np.float32)
        needed = self.sizes["digits"].arena_bytes
        sound = {
            "inputs": addresses([images]),
            "outputs": addresses([digits, rest]),
            "output_bytes": (ctypes.c_size_t * 2)(80, 400),
            "arena": self.room(needed),
            "arena_bytes": needed,
        }
        with self.open("digits", flags=ARENA_PER_RUN | MAP_WEIGHTS) as model:
            for change, cause in (
                ({"arena": None}, "each run must bring one"),
                ({"arena_bytes": needed - 1}, f"needs {needed}"),
                ({"arena": sound["arena"] + 4}, "not a multiple of 64"),
                ({"input_bytes": (ctypes.c_size_t * 1)(7)}, f"7 bytes, and needs {images.nbytes}"),
                ({"output_bytes": (ctypes.c_size_t * 2)(80, 399)}, "probabilities: it has 399"),
                ({"flags": MAP_WEIGHTS}, "zeros"),
            ):
                self.assert_fails(BAD_ARGUMENT, cause, model.enqueue, Launch(**sound | change))
            model.enqueue(Launch(**sound))
            model.wait()
        np.testing.assert_array_equal(digits, LABELS)

    def test_a_lazy_check_fails_every_run_that_reads_the_damage(self):
        damaged = bytearray((self.folder / "tagger.weights").read_bytes())
        damaged[damaged.index(self.tagger.weights["table"][300].tobytes())] ^= 1
        (self.folder / "damaged").write_bytes(damaged)
        options = Options(weights_path=bytes(self.folder / "damaged"))
        self.assert_fails(BAD_WEIGHTS, "damaged: its", Model, self.folder, "tagger", options)
        options.flags = LAZY_CHECKSUM | MAP_WEIGHTS
        with Model(self.folder, "tagger", options) as model:
            for _ in range(2):
                self.assert_fails(BAD_WEIGHTS, "damaged: its", model.run, np.int64([0, 300]))
        with self.open("tagger", flags=LAZY_CHECKSUM) as model:
            assert_close(model.run(SEQUENCE[0])["y"], next(self.tagger.expected(SEQUENCE)))

    def test_any_number_of_threads_up_to_the_planned_gives_the_same_bits(self):
        weights = {"f": support.random(64, 32, 3, 3), "w": support.random(40, 200)}
        nodes = [support.node("Conv", "x f", "c", pads=[1] * 4), support.node("MatMul", "c w", "y")]
        x = support.random(1, 32, 40, 40)
        model = support.make_model(nodes, {"x": x}, ["y"], weights)
        build(self.folder, "wide", model, "--threads", 3)
        self.assertIn("#define WIDE_THREADS 3", (self.folder / "wide.h").read_text())
        results = []
        for asked, workers in (1, 0), (2, 1), (0, 2):
            before = set(os.listdir("/proc/self/task"))
            with self.open("wide", flags=asked * ONE_THREAD) as wide:
                self.assertEqual(len(set(os.listdir("/proc/self/task")) - before), workers)
                results.append(wide.run(x)["y"].tobytes())
        self.assertEqual(len(set(results)), 1)
        cause = "4 are asked for.*--threads 3"
        self.assert_fails(BAD_ARGUMENT, cause, self.open, "wide", flags=4 * ONE_THREAD)

    def test_a_fault_waits_to_be_fetched_and_is_told_once(self):
        y = np.zeros((2, 64), np.float32)
        with self.open("tagger") as model:
            for tokens in np.int64([[0, 500], [0, 0]]):
                model.enqueue(Launch(addresses([tokens]), addresses([y])))
            self.assert_fails(BAD_INPUT, "out of range", model.wait)
            model.check("poll")

    def test_the_arena_is_exactly_the_plans_and_may_hold_anything(self):
        plan = json.loads(support.arenac("plan", DIGITS / "model.onnx", "--json").stdout)
        size = plan["arena_bytes"]
        self.assertEqual(self.sizes["digits"].arena_bytes, size)
        memory = aligned(b"\xff" * (size + 64))
        with self.open("digits", arena=memory.ctypes.data) as model:
            self.assertTrue((memory == 0xFF).all())
            np.testing.assert_array_equal(model.run(np.load(IMAGES))["digits"].ravel(), LABELS)
        self.assertTrue((memory[size:] == 0xFF).all())

    def test_an_arena_without_a_size_is_refused_if_it_runs_off_its_mapping(self):
        needed = self.sizes["digits"].arena_bytes
        mapping = mmap.mmap(-1, needed)
        arena = np.frombuffer(mapping, np.uint8).ctypes.data
        self.open("digits", arena=arena).close()
        mapping.resize(needed - mmap.PAGESIZE)
        self.assert_fails(
            BAD_ARGUMENT, f"arena: it needs {needed}", self.open, "digits", arena=arena
        )

    def run_and_meanwhile(self, arena, action):
        """Runs the tagger on another thread, and calls `action` with it while it is in mid-run."""
        weights = (self.folder / "tagger.weights").read_bytes()
        inside, go_on, results = threading.Event(), threading.Event(), []

        @READER
        def read(_, offset, out, size):
            ctypes.memmove(out, weights[offset : offset + size], size)
            if threading.current_thread() is not threading.main_thread():
                inside.set()
                go_on.wait()
            return 0

        with self.open("tagger", read=ctypes.cast(read, ctypes.c_void_p), arena=arena) as model:
            thread = threading.Thread(target=lambda: results.append(model.run(SEQUENCE[0])["y"]))
            thread.start()
            try:
                self.assertTrue(inside.wait(60))
                action(model)
            finally:
                go_on.set()
                thread.join()
        assert_close(results[0], next(self.tagger.expected(SEQUENCE)))

    def test_an_arena_in_use_is_refused_to_other_contexts_and_libraries(self):
        arena, images = self.room(self.sizes["digits"].arena_bytes), np.load(IMAGES)
        with self.open("digits", arena=arena) as digits, self.open("tagger", arena=arena) as tagger:

            def intrude(_):
                self.assert_fails(BUSY, "arena: another run", digits.run, images)
                self.assert_fails(BUSY, "arena: another run", tagger.run, [0, 0])

            self.run_and_meanwhile(arena, intrude)
            np.testing.assert_array_equal(digits.run(images)["digits"].ravel(), LABELS)

    def test_arenas_may_touch_but_not_overlap(self):
        digits, tagger = (-(-self.sizes[n].arena_bytes // 64) * 64 for n in ("digits", "tagger"))
        middle, images = self.room(2 * digits + tagger) + digits, np.load(IMAGES)

        def intrude(_):
            for start, nearer in (middle - digits, 64), (middle + tagger, -64):
                with self.open("digits", arena=start) as model:
                    model.run(images)
                with self.open("digits", arena=start + nearer) as model:
                    self.assert_fails(BUSY, "arena: another run", model.run, images)

        self.run_and_meanwhile(middle, intrude)

    def test_a_forked_child_has_its_copy_of_a_busy_arena_to_itself(self):
        arena = self.room(self.sizes["digits"].arena_bytes)

        def fork(_):
            if not (child := os.fork()):
                try:
                    os._exit(int((digits.run(np.load(IMAGES))["digits"].ravel() != LABELS).any()))
                finally:
                    os._exit(1)
            self.assertEqual(os.waitpid(child, 0)[1], 0)

        with self.open("digits", arena=arena) as digits:
            self.run_and_meanwhile(arena, fork)

    def test_a_static_and_a_loaded_library_contend_for_one_arena(self):
        sources = HERE / "contend.c", "libdigits.a", "-lm", "-ldl", "-pthread"
        call("cc", "-std=gnu11", *STRICT, *sources, "-Wl,--gc-sections", "-s", cwd=self.folder)
        call("./a.out", cwd=self.folder)

    def test_a_context_in_use_is_refused_to_another_thread(self):
        def intrude(model):
            self.assert_fails(BUSY, "another thread", model.run, [0, 0])
            self.assert_fails(BUSY, "another thread", model.reset)

        self.run_and_meanwhile(None, intrude)

    def test_a_file_is_read_ahead_and_a_forked_child_does_without(self):
        before = set(os.listdir("/proc/self/task"))
        wanted = next(self.tagger.expected(SEQUENCE))
        with self.open("tagger") as model:
            self.assertEqual(len(set(os.listdir("/proc/self/task")) - before), 1)
            if not (child := os.fork()):
                is_right = np.allclose(model.run(SEQUENCE[0])["y"], wanted, atol=1e-4)
                model.close()
                os._exit(not is_right)
            self.assertEqual(os.waitpid(child, 0)[1], 0)
            assert_close(model.run(SEQUENCE[0])["y"], wanted)

    def test_a_program_with_the_released_declarations_still_works(self):
        np.load(IMAGES).tofile(self.folder / "images")
        for flags in ["libdigits.so", "-Wl,-rpath,."], ["libdigits.a", "-DWITH_NEW_HEADER", "-I."]:
            source = HERE / "released.c", "-std=gnu99", *STRICT
            call("cc", *source, *flags, "-lm", "-pthread", cwd=self.folder)
            with (self.folder / "images").open("rb") as images:
                said = call("./a.out", stdin=images, cwd=self.folder).stdout
            self.assertEqual(said, "".join(map(str, LABELS)))

    def test_every_released_member_and_constant_is_where_it_was(self):
        released = (HERE / "released.h").read_text()
        figures = re.findall(r"(ARENAC_\w+) =", released)
        for body, name in re.findall(r"typedef struct {(.*?)} (\w+);", released, re.S):
            members = re.findall(r"(\w+)(?:\[\d\])?[,;]", re.sub(r"\(\*(\w+)\)\(.*\)", r"\1", body))
            figures += [f"sizeof({name})", *(f"offsetof({name}, {member})" for member in members)]
        self.assertEqual(len(figures), 19 + 3 + 6 + 12 + 10)
        lines = "".join(f'printf("{figure} %d\\n", (int){figure});' for figure in figures)
        (self.folder / "layout.c").write_text(f"#include <stdio.h>\nint main(void) {{{lines}}}\n")
        layouts = []
        for header in HERE / "released.h", "digits.h":
            call("cc", "-std=c99", *STRICT, "-include", header, "layout.c", cwd=self.folder)
            layouts.append(call("./a.out", cwd=self.folder).stdout)
        self.assertEqual(*layouts)


if __name__ == "__main__":
    unittest.main()
