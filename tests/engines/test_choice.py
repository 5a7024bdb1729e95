"""How an engine is chosen: by the room that it gets, by its trial, and by its time."""

import json
import unittest

import emulated
import support
from emulated import EMULATED, TOOLKIT, scaled
from support import make_model, node, random

CARDS = ("sm_80", "sm_86", "sm_89", "sm_90", "sm_120")
SAME = {"pads": [1, 1, 1, 1]}


def layers(activation="Relu"):
    """A wide step sets the peak, so the convolutions after it have room for nothing."""
    x = random(1, 32, 14, 14)
    nodes = [
        node("Conv", "x widen", "wide", **SAME),
        node("Conv", "wide narrow", "a", **SAME),
        node("Conv", "a w bias", "b", **SAME),
        node(activation, "b", "c"),
        node("Conv", "c w bias", "d", **SAME),
        node("Add", "d a", "e"),
        node("Reshape", "e rows", "f"),
        node("MatMul", "f dense", "g"),
        node("Add", "g f", "h"),
        node("Softmax", "h", "y"),
    ]
    weights = {
        "widen": scaled(256, 32, 3, 3),
        "narrow": scaled(32, 256, 3, 3),
        "w": scaled(32, 32, 3, 3),
        "bias": random(32),
        "rows": [32, 196],
        "dense": scaled(196, 196),
    }
    return make_model(nodes, {"x": x}, ["y"], weights), [x]


class Room(emulated.Case):
    def scratch_by_step(self, path, *options):
        plan = json.loads(support.arenac("plan", path, "--json", *EMULATED, *options).stdout)
        room = {}
        for buffer in plan["buffers"]:
            if buffer["kind"] in ("workspace", "spare"):
                room[buffer["first"]] = room.get(buffer["first"], 0) + buffer["size"]
        return room

    def test_more_workspace_gives_no_step_less(self):
        path = self.scratch() / "model.onnx"
        path.write_bytes(layers()[0].SerializeToString())
        for precision in ("fp32", "tf32"):
            least = self.scratch_by_step(path, "--precision", precision)
            self.assertGreaterEqual(len(least), 3)
            for workspace in ("100KiB", "fast"):
                more = self.scratch_by_step(
                    path, "--precision", precision, "--workspace", workspace
                )
                self.assertEqual([s for s in least if more.get(s, 0) < least[s]], [], workspace)

    def test_fast_gives_every_card_its_first_choice(self):
        program = self.build(*layers(), "--precision", "tf32", "--workspace", "fast")
        for card in CARDS:
            engines = [
                e for e in self.engines(program, "--tolerance", 0.01, arch=card) if "cuDNN" in e
            ]
            self.assertEqual(len(engines), 4)
            self.assertEqual([e for e in engines if "short of room" in e], [], card)

    def test_the_profile_says_when_a_better_engine_lacked_room(self):
        program = self.build(*layers(), "--precision", "tf32")
        engines = self.engines(program, "--tolerance", 0.01, arch="sm_80")
        self.assertRegex(engines[1], r"short of room: a better one takes \d+")

    def test_one_card_takes_less_than_all(self):
        path = self.scratch() / "model.onnx"
        path.write_bytes(layers()[0].SerializeToString())
        options = ("--precision", "tf32", "--workspace", "fast", "--arch")
        one, every = (self.scratch_by_step(path, *options, arch) for arch in ("sm_90", "native"))
        self.assertLess(sum(one.values()), sum(every.values()))


class Trials(emulated.Case):
    def test_a_refused_engine_gives_way_to_the_next(self):
        program = self.build(*layers())
        usual = "\n".join(self.engines(program))
        self.assertIn(", fused", usual)
        self.assertIn("cuBLASLt, choice 1", usual)

        after = "\n".join(self.engines(program, fault="cudnn-fused,cublas-best"))
        self.assertNotRegex(after, ", fused|own kernel")
        self.assertIn("cuBLASLt, choice 2", after)

        engines = self.engines(program, "--bench", 2, fault="cudnn,cublas")
        self.assertEqual(set(engines), {"own kernel: the library refused its engines"})

    def test_an_engine_that_cannot_be_recorded_stays(self):
        program = self.build(*layers())
        spoiled = self.report(program, "--profile", "--bench", 2, fault="cudnn-capture")
        self.assertFalse(spoiled["replayed"])
        self.assertRegex(spoiled["replay_failure"], "cuDNN engine.*capture was invalidated")
        self.assertNotIn("own kernel", json.dumps(spoiled["profile"]))

    def test_no_engine_is_compiled_at_start_up(self):
        """cuDNN offers such engines only where it finds a driver. The stub will do."""
        driver = self.scratch() / "libcuda.so.1"
        driver.symlink_to(TOOLKIT / "lib64/stubs/libcuda.so")
        for activation, precision in (("Sigmoid", "tf32"), ("Relu", "fp16")):
            program = self.compile(layers(activation)[0], *EMULATED, "--precision", precision)
            done = program.run("--profile", env={"LD_LIBRARY_PATH": driver.parent})
            self.assertIn("cuDNN engine", done.stdout)
            self.assertNotIn("compiles an engine", done.stderr)


if __name__ == "__main__":
    unittest.main()
