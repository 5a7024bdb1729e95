"""`arenac tune` and --tuning. Which candidate wins depends on the machine, and is never checked."""

import json
import platform
import re
import struct
import tempfile
import unittest
from pathlib import Path

import numpy as np
import support
from support import arenac, node

X = support.random(1, 4, 24, 24)
LIMIT = "--max-arena", 60000
ODD_NAME = "depth wise 100%\n"
# As the first release wrote it.
FIRST_FORMAT = """\
arenac-tuning 1
model 243e378934470466
inputs 1x4x24x24
target cpu
arch generic
threads 1
precision fp32
workspace 0
max-arena 60000
budget none
disable none
chain 0 2 2 6 first third
checksum 4e7c24d7ea354112
"""


def network(scale=0.2):
    pads = {"pads": [1] * 4}
    nodes = [
        node("Conv", "x w1", "a", name="first", **pads),
        node("Conv", "a w2", "b", name=ODD_NAME, group=32, **pads),
        node("Conv", "b w3", "c", name="third"),
        node("Flatten", "c", "d"),
        node("Softmax", "d", "y", name="last"),
    ]
    shapes = {"w1": (32, 4, 3, 3), "w2": (32, 1, 3, 3), "w3": (4, 32, 1, 1)}
    weights = {name: support.random(*shape) * np.float32(scale) for name, shape in shapes.items()}
    return support.make_model(nodes, {"x": X}, ["y"], weights).SerializeToString()


def checksum(data):
    """That of runtime/formats/weights_format.h."""

    def mix(state, word):
        state = (state + word + 1) * 0x9E3779B97F4A7C15 % 2**64
        return state ^ state >> 29

    lanes, result = [0] * 8, len(data)
    for words in struct.iter_unpack("<8Q", data + bytes(64 - len(data) % 64)):
        lanes = list(map(mix, lanes, words))
    for lane in lanes:
        result = mix(result, lane)
    return result


class Tuning(support.Case):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.model, cls.file = Path(folder.name) / "net.onnx", Path(folder.name) / "net.tuning"
        cls.model.write_bytes(network())
        cls.said = arenac("tune", cls.model, *LIMIT, "-o", cls.file, env={"TMPDIR": folder.name})
        (cls.expected,) = support.Program(tempfile.mkdtemp(dir=folder.name), cls.model).outputs(X)

    def forged(self, *choices, **subject):
        """The tuned file with other choices, or another subject, as another release might write."""
        lines = [line.split(" ", 1) for line in self.file.read_text().splitlines()[:11]]
        lines = [f"{key} {subject.get(key.replace('-', '_'), value)}" for key, value in lines]
        text = "".join(f"{line}\n" for line in [*lines, *choices])
        path = self.scratch() / "forged.tuning"
        path.write_text(f"{text}checksum {checksum(text.encode()):016x}\n")
        return path

    def plan(self, file, *options):
        done = arenac("plan", self.model, "--json", "--tuning", file, *options)
        return json.loads(done.stdout), done.stderr

    def refusal(self, file, *options, model=None):
        said = arenac("plan", model or self.model, "--tuning", file, *options, status=1).stderr
        self.assertIn(file.name, said)
        return said

    def assert_right(self, *options):
        program = self.compile(self.model, *options)
        self.assertEqual(program.log, "")
        np.testing.assert_allclose(program.outputs(X)[0], self.expected, rtol=1e-4, atol=1e-8)

    def test_it_times_candidates_within_the_limit_and_leaves_only_its_file(self):
        arenas = re.findall(r"(?m)^(?!for the cost).*, arena (\d+)", self.said.stdout)
        self.assertGreater(len(arenas), 1)
        self.assertLessEqual(max(map(int, arenas)), LIMIT[1])
        self.assertRegex(self.said.stdout, r"kernel conv for \d of 1 nodes")
        self.assertRegex(self.said.stderr, r"\Anet: note: .* random.*\n\Z")  # and no progress bar
        self.assertEqual(list(self.file.parent.glob(".*")), [])

    def test_its_file_replays_the_same_way_each_time(self):
        plan, notes = self.plan(self.file, *LIMIT)
        self.assertEqual((plan, ""), self.plan(self.file, *LIMIT))
        self.assertEqual(notes, "")
        self.assertLessEqual(plan["arena_bytes"], LIMIT[1])
        self.assert_right(*LIMIT, "--tuning", self.file)

    def test_stored_cuts_and_kernels_are_followed(self):
        arenas = []
        for rows in (5, 2):
            chain = f"chain 0 2 2 {rows} first third"
            file = self.forged(chain, "kernel depth%20wise%20100%25%0A conv", max_arena="none")
            plan, notes = self.plan(file)
            self.assertEqual(notes, "")
            self.assertEqual(
                {s["kernel"] for s in plan["steps"] if s["name"] == ODD_NAME}, {"conv"}
            )
            arenas.append(plan["arena_bytes"])
        self.assertLess(arenas[1], arenas[0])
        self.assert_right("--tuning", file)

    def test_sizes_reach_the_cpu_kernels_and_change_no_result(self):
        file = self.forged("size AC_PRODUCT_ROWS 4", "size AC_BLOCK_PIXELS 96", max_arena="none")
        source = self.scratch() / "source"
        arenac("compile", self.model, "--tuning", file, "--emit", "source", "-o", source)
        flags = set(re.findall(r"-DAC_\w+=\d+", (source / "meson.build").read_text()))
        self.assertEqual(flags, {"-DAC_PRODUCT_ROWS=4", "-DAC_BLOCK_PIXELS=96"})
        tuned = self.compile(self.model, "--tuning", file)
        np.testing.assert_array_equal(tuned.outputs(X)[0], self.expected)
        # The cache must not hand back the kernels of the usual sizes.
        self.assertNotEqual(tuned.path.read_bytes(), self.compile(self.model).path.read_bytes())

    def test_corrections_change_the_estimates_and_nothing_else(self):
        self.assertRegex(self.file.read_text(), r"(?s)\nspeed macs_per_ns .*\ncost depthwise ")

        def plans(*corrections):
            file = self.forged("chain 0 2 2 2 first third", *corrections)
            rungs, _ = self.plan(file, "--tradeoff")
            return [self.plan(file, *LIMIT)[0], *rungs["tradeoffs"]]

        def estimates(rows):
            return np.array([row.pop("estimated_ns") for row in rows])

        usual, quick, slow = plans(), plans("cost softmax 1 1"), plans("cost softmax 1 5001")
        np.testing.assert_allclose(estimates(slow)[:2] - estimates(quick)[:2], 5000, atol=1)
        slower = plans("speed macs_per_ns 1", "speed of_another_release 1", "cost softmax 1 1")
        self.assertTrue(all(estimates(slower) > 10 * estimates(usual)))
        self.assertEqual([quick, slow, slower], [usual] * 3)

    def test_a_file_of_the_first_format_is_followed(self):
        path = self.scratch() / "first.tuning"
        path.write_text(FIRST_FORMAT)
        plan, notes = self.plan(path, *LIMIT, "--arch", "generic")
        self.assertEqual(notes, "")
        self.assertLessEqual(plan["arena_bytes"], LIMIT[1])

    def test_a_choice_that_no_longer_applies_gives_a_note_and_the_usual_plan(self):
        usual = json.loads(arenac("plan", self.model, "--json", *LIMIT).stdout)
        for choices, cause in [
            ([], "does not meet the limit"),
            (["chain 0 2 2 2 first renamed"], "'renamed' cannot be cut"),
            (["chain 0 99 2 2 first third"], "cannot be cut"),
            (["chain 2 0 2 2 third first"], "cannot be cut"),
            (["chain 0 2 99 2 first third"], "cannot be cut"),
            (["chain 0 2 1 2 first third"], "cannot be cut"),
            (["chain 0 2 2 0 first third"], "cannot be cut"),
            (["chain 0 2 2 24 first third"], "cannot be cut"),
            (["chain 0 2 2 2 first third"] * 2, "cannot be cut"),
            (["recompute 1"], "cannot be recomputed"),
            (["recompute 99"], "cannot be recomputed"),
            (["stream 1 1"], "no budget"),
            (["kernel first depthwise"], "'depthwise' takes no node called 'first'"),
            (["kernel first softmax"], "'softmax' takes no node"),
            (["kernel first absent"], "'absent' takes no node"),
            (["kernel absent conv"], "no node called 'absent'"),
            (["size AC_BLOCK_THREADS 128"], "keeps its usual value"),
        ]:
            with self.subTest(choices):
                plan, notes = self.plan(self.forged(*choices), *LIMIT)
                self.assertRegex(notes, f"forged.tuning: .*{cause}")
                self.assertEqual(plan, usual)

    def test_a_file_for_something_else_is_refused(self):
        other = self.scratch() / "other.onnx"
        other.write_bytes(network(0.1))
        self.assertIn("another model", self.refusal(self.file, *LIMIT, model=other))
        self.assertIn("'max-arena 60000' where this has 'max-arena none'", self.refusal(self.file))
        for option, value in [
            ("threads", "2"),
            ("arch", "generic"),
            ("workspace", "fast"),
            ("budget", "9000000"),
            ("disable", "tile"),
            ("target", "cuda"),
        ]:
            self.assertIn(
                f"'{option} {value}'", self.refusal(self.file, *LIMIT, f"--{option}", value)
            )
        self.assertIn("other options", self.refusal(self.forged(inputs="2x4x24x24"), *LIMIT))

    def test_a_damaged_file_is_refused(self):
        text, path = self.file.read_bytes(), self.scratch() / "bad.tuning"
        self.assertIn("does not exist", self.refusal(path, *LIMIT))
        for at in [*range(0, len(text), 23), len(text) - 1]:
            for damaged in (text[:at], text[:at] + bytes([text[at] ^ 1]) + text[at + 1 :]):
                path.write_bytes(damaged)
                self.assertRegex(self.refusal(path, *LIMIT), "damaged|not a readable file")
        self.assertIn("format 9", self.refusal(self.forged(arenac_tuning=9), *LIMIT))
        figures = "speed step_ns 0", "speed step_ns nan", "cost conv -1 1", "cost conv 1 1e99"
        choices = "chain 0 2", "chain -1 2 2 2 a b", "kernel a%4 b", "size A 1x"
        for line in ("", "new 1", *choices, *figures):
            self.assertIn("line 12", self.refusal(self.forged(line), *LIMIT))

    def test_what_cannot_be_tuned_or_stored_is_refused_at_once(self):
        notes = self.scratch() / "notes.txt"
        notes.write_text("mine")
        new = notes.with_name("new")
        foreign = "x86-64-v3" if platform.machine() == "aarch64" else "aarch64"
        for options, status, cause in [
            ([], 2, "-o FILE"),
            (["-o", new, "--target", "cuda", "--emulate"], 2, "emulator"),
            (["-o", new, "--max-arena", "64"], 3, "smallest limit"),
            (["-o", new, "--arch", foreign], 2, "cannot be timed"),
            (["-o", notes], 1, "not a tuning file"),
            (["-o", self.model], 1, "the model itself"),
            (["-o", new / "file"], 1, "cannot write"),
        ]:
            self.assertIn(cause, arenac("tune", self.model, *options, status=status).stderr)
        self.assertEqual((notes.read_text(), new.exists()), ("mine", False))

    def test_sizes_reach_the_cuda_source(self):
        sizes = "size AC_BLOCK_THREADS 128", "size AC_MAX_BLOCKS 1024", "size AC_TILE_ROWS 7"
        file = self.forged(*sizes, target="cuda", arch="any", max_arena="none")
        source = self.scratch() / "source"
        options = "--target", "cuda", "--tuning", file, "--emit", "source", "-o", source
        self.assertIn("AC_TILE_ROWS cannot be 7", arenac("compile", self.model, *options).stderr)
        flags = re.findall(r"-DAC_\w+=\d+", (source / "meson.build").read_text())
        macros = support.call("cc", "-E", "-dM", *flags, source / "runtime/cuda/tuning.h").stdout
        for macro in ("AC_BLOCK_THREADS 128", "AC_MAX_BLOCKS 1024", "AC_TILE_ROWS 64"):
            self.assertIn(f"#define {macro}\n", macros)

    def test_engines_are_timed_and_kept(self):
        """The second that cuBLASLt offers is forged into the file, since no time is checked."""
        cuda = "--target", "cuda", "--emulate"

        def report(program, *options, **env):
            return json.loads(program.run("--json", "--profile", *options, env=env).stdout)

        untuned = self.compile(self.model, *cuda)
        timed = report(untuned, "--time-engines")["engines"]
        self.assertEqual([row["key"][:6] for row in timed], ["cudnn-", "cublas"])
        self.assertTrue(all(row["candidates"] > 1 and row["ms"] > 0 for row in timed))
        _, second = report(untuned, "--time-engines", ARENAC_EMULATOR_FAULT="cublas-best")[
            "engines"
        ]
        self.assertIn("choice 2", second["engine"])

        lines = (
            f"engine {second['problem']} {second['key']}",
            f"engine {timed[0]['problem']} gone-1",
        )
        subject = {"arenac_tuning": 2, "target": "cuda", "arch": "any", "max_arena": "none"}
        tuned = self.compile(self.model, *cuda, "--tuning", self.forged(*lines, **subject))
        before, after = ([s.get("engine") for s in report(p)["profile"]] for p in (untuned, tuned))
        self.assertEqual([now for was, now in zip(before, after) if was != now], [second["engine"]])
        np.testing.assert_allclose(tuned.outputs(X)[0], self.expected, rtol=1e-4, atol=1e-7)

        code = self.forged('engine 12 a"},{', **subject)
        self.assertIn("line 12 makes no sense", self.refusal(code, *cuda))


if __name__ == "__main__":
    unittest.main()
