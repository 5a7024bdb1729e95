"""--why, held against the plans that `plan --json` gives."""

import json
import re
import shlex
import unittest

import numpy as np
import samples
import support
from support import arenac, make_model, node, random

SMALLEST = "--max-arena", "min"


def size_text(size):
    if size < 1024:
        return f"{size} B"
    return f"{size / 1024:.2f} KiB" if size < 2**20 else f"{size / 2**20:.2f} MiB"


class Asking(support.Case):
    def use(self, model, *options):
        self.options = options
        self.model = self.scratch() / "model.onnx"
        self.model.write_bytes(model.SerializeToString())

    def plan(self, *options):
        return json.loads(arenac("plan", self.model, "--json", *self.options, *options).stdout)

    def why(self, name, *options):
        return arenac("plan", self.model, "--why", name, *self.options, *options).stdout

    def assert_says(self, name, *parts, options=()):
        answer = re.sub(" +", " ", self.why(name, *options))
        for part in parts:
            self.assertIn(part, answer)
        return answer


class Tensors(Asking):
    def test_a_skip_is_kept_by_its_late_reader(self):
        self.use(samples.hourglass(), *samples.UNTILED_UNASKED)
        plan, smallest = self.plan(), self.plan(*SMALLEST)
        self.assert_says(
            "skip",
            "skip: a tensor, float32[1,16,128,128], 1.00 MiB\n",
            "made by /stem/Relu (Relu), in the module stem\n",
            "read by /MaxPool and /Concat\n",
            "alive steps 0 to 4, of 5\n",
            "kept by /head/Conv, which reads it as a part of joined at step 4\n",
            "the last of its other readers is /MaxPool, at step 1\n",
            f"1.00 MiB of the {size_text(plan['live_peak_bytes'])} alive at step 2;",
            "it waits unused between steps 1 and 4\n",
            "--max-arena min computes it again for its late reader",
            "holds it in bands of at most",
            " against ".join(size_text(each["arena_bytes"]) for each in (smallest, plan)),
            f"{smallest['estimated_ns'] / plan['estimated_ns']:.2f}x the time",
        )
        self.assert_says("wide", "not alive at step 2, though its buffer is")
        self.assert_says(
            "skip",
            "never whole, but in bands",
            "recompute: skip is computed again",
            "finds no smaller arena",
            options=SMALLEST,
        )
        without = self.why("skip", "--disable", "recompute")
        self.assertNotIn("computes it again", without)

    def test_a_plan_that_does_no_better_for_it_is_not_called_a_remedy(self):
        self.use(samples.network())
        self.assert_says("raw", "--max-arena min holds no less of it, and saves elsewhere")

    def test_a_state_that_is_read_after_the_peak(self):
        self.use(samples.late_reading_loop())
        self.assert_says("h_in", "; a loop carries it from trip to trip\n")

    def test_a_large_graph_is_not_planned_twice(self):
        self.use(samples.chain(10001))
        self.assert_says("t7", "kept by t8,", "to free it ask again with --max-arena min")

    def test_an_anonymous_name_comes_with_its_module(self):
        self.use(samples.anonymous())
        self.assert_says("val_5", "read by node_1 (in up)\n")
        self.assert_says("add", "kept by node_4 (in down), which")
        self.assert_says("linear", "never: it is fused into step 0")
        self.assertRegex(arenac("plan", self.model).stdout, r"steps 0-1 +\w+ \(in up\)\n")
        self.assert_says("node", "node_4 (in down): MatMul\n")
        refusal = arenac("plan", self.model, "--why", "up.weight", status=1).stderr
        self.assertIn("did you mean 'up'?", refusal)

    def test_nothing_is_copied_into_itself(self):
        self.use(samples.hourglass())
        self.assertNotRegex(self.why("reuse", *SMALLEST), r": (\S+) is [a-z ]+ \1(:|\n)")

    def test_every_kind_of_tensor(self):
        self.use(samples.oddities())
        for name, *parts in (
            ("x", "x: an input, float32[4,8], 128 B", "outside the arena", "last read loop"),
            ("y", "y: an output", "in the output y"),
            ("w", "w: a weight, float32[8,8]", "among the weights, as w", "--budget SIZE"),
            ("first", "alive steps 0 to 1,", "kept by softmax", "held from step 0 to step 2"),
            ("soft", "called first", "kept by outer, which reads it through turned at step 2"),
            ("turned", "float32[8,4]", "as a view of soft"),
            ("dropped", "made by dropped (Dropout)", "the same as turned"),
            ("mixed", "never: it is fused into step 3 (mixed + doubled)"),
            ("right_way", "a constant", "from stored_turned", "the weights, as stored_turned"),
            ("two", "a constant", "built into step 3"),
            ("trips", "settled while compiling"),
            ("hollow", "float32[0,8]", "it has no elements"),
            ("dead_end", "no output depends on it"),
            ("spare", "no output depends on it"),
            ("h_in", "a loop's parameter", "shared with looped and h_out"),
            ("sum", "alive steps 7 to 8, of 11, on each trip of a loop"),
            ("offset", "alive steps 4 to 9,", "at step 7, on every trip of its loop"),
        ):
            with self.subTest(name):
                self.assert_says(name, *parts)

    def test_a_streamed_weight(self):
        self.use(samples.hourglass())
        options = "--budget", "min"
        windows = [b for b in self.plan(*options)["buffers"] if "body.1.weight" in b["tensors"]]
        widest = size_text(max(window["size"] for window in windows))
        self.assert_says("body.1.weight", f"windows of at most {widest}", options=options)

    def test_every_answer_agrees_with_the_plan(self):
        for model in samples.hourglass(), samples.network(), samples.oddities():
            self.use(model)
            names = {name for made in model.graph.node for name in (*made.input, *made.output)}
            names = sorted(names - {""})
            for options in (), SMALLEST, ("--budget", "min"), ("--target", "cuda"):
                plan = self.plan(*options)
                flags = [word for name in names for word in ("--why", name)]
                answers = arenac("plan", self.model, *flags, *options).stdout.split("\n\n")
                for name in names:
                    with self.subTest(name=name, options=options):
                        self.check(
                            plan, name, next(a for a in answers if a.startswith(f"{name}: "))
                        )

    def check(self, plan, name, answer):
        for alias in re.findall(r"(?:the same as|a view of  ) (.*?)(?:, which the.*)?\n", answer):
            name = alias
        buffers = [b for b in plan["buffers"] if name in b["tensors"] and b["kind"] != "window"]
        borrows_an_output = any(name in port["tensors"] for port in plan["io"])
        self.assertTrue(borrows_an_output or ("at the peak" in answer) == bool(buffers), answer)
        if not buffers:
            return
        held = {step for b in buffers for step in range(b["first"], b["last"] + 1)}
        for first, last in re.findall(r"alive  .*?steps? (\d+)(?: to (\d+))?,", answer):
            self.assertTrue(borrows_an_output or {int(first), int(last or first)} <= held, answer)
        for reader, step in re.findall(r"kept by +(.*), which .* at step (\d+)", answer):
            self.assertTrue(borrows_an_output or int(step) in held, answer)
            self.assertIn(reader, plan["steps"][int(step)]["name"], answer)
        for offset in re.findall(r"at offset (\d+) of the arena", answer):
            self.assertIn(int(offset), [b["offset"] for b in buffers], answer)
        if "would not lower the peak" in answer:
            self.assertNotIn(plan["peak_step"], held, answer)
        else:
            self.assertIn(plan["peak_step"], held, answer)


class Names(Asking):
    def setUp(self):
        self.use(samples.hourglass())

    def test_a_node_a_module_and_a_buffer(self):
        self.use(samples.hourglass(), "--disable", "tile")
        self.assert_says(
            "/stem/norm/BatchNormalization",
            "(BatchNormalization), in the module stem.norm\n",
            "makes normal: float32[1,16,128,128], 1.00 MiB\n",
            "runs in step 0 ",
            "batchnorm: folded /stem/norm/BatchNormalization into /stem/conv/Conv",
        )
        self.assert_says("/Concat", "no step: its inputs are made where it needs them")
        self.assert_says("/body/body.0/Conv", "no rule came near it")
        self.assert_says("body", "a module of 2 nodes", "weight body.1.weight", "body.0\n")
        for buffer in self.plan(*SMALLEST)["buffers"][::8]:
            self.assertIn(size_text(buffer["size"]), self.why(buffer["name"], *SMALLEST))

    def test_a_rule(self):
        self.use(samples.network())
        self.assert_says("batchnorm", "applied 0 times", "missed 1 time", "not folded at late_norm")
        self.assert_says("silu", "the rule that", "applied 1 time", "are a SiLU")
        self.assert_says("silu", "disabled", options=("--disable", "silu"))
        self.assert_says("tile", "bands of", options=SMALLEST)

    def test_a_part_of_a_name(self):
        self.assertEqual(self.why("KIP"), self.why("skip"))
        self.assertEqual(self.why("epilog"), self.why("epilogue"))
        self.assertRegex(self.why("stem"), "^stem: a module")  # the exact name wins
        listed = self.why(".weight").split("\n")
        self.assertEqual(listed[0].split(".")[0], "5 names match '")
        self.assertEqual(listed[2], "  body.1.weight: float32[256,16,8,8], 1.00 MiB")
        self.use(samples.chain(100))
        self.assertLess(self.why("t1").count("\n"), 20)
        self.assertRegex(self.why("1"), r"\n  and \d+ more\n$")

    def test_a_list_has_the_near_misses_among_its_names(self):
        self.use(samples.network())
        self.assertRegex(self.why("A"), "Near misses among them\n(.|\n)*not folded at late_norm")
        self.assertRegex(self.why("L"), "Rules\n  lstm\n")

    def test_a_slip_is_refused_with_a_guess(self):
        for typed, guess in (
            ("jioned", "'joined'"),
            ("MaxPoll", "'/MaxPool'"),
            ("runing_var", "'running_var'"),
        ):
            refusal = arenac("plan", self.model, "--why", typed, status=1).stderr
            self.assertIn(f"did you mean {guess}", refusal)
        self.assertNotIn("did you", arenac("plan", self.model, "--why", "qqqq", status=1).stderr)

    def test_the_advice_can_be_pasted(self):
        name = "it's $(a)\n\x1b[2J"
        nodes = [node("MatMul", "x w", [name]), node("MatMul", [name, "w"], "y")]
        self.use(make_model(nodes, {"x": np.ones((1, 8), np.float32)}, ["y"], {"w": random(8, 8)}))
        report = arenac("plan", self.model, "--disable", "tile").stdout
        flag, typed = shlex.split(re.search(r"try (--why .*), to see", report)[1])
        answer = arenac("plan", self.model, flag, typed).stdout
        self.assertTrue(answer.startswith("it's $(a)\\x0a\\x1b[2J: a tensor"), answer)
        self.assertEqual(self.why(name), answer)
        self.assertNotIn("\x1b", report + answer)

    def test_asking_changes_nothing(self):
        asked = arenac("plan", self.model, "--json", "-vv", "--why", "skip")
        plain = arenac("plan", self.model, "--json", "-vv")
        self.assertEqual(asked.stdout, plain.stdout)
        self.assertEqual(asked.stderr, plain.stderr + self.why("skip"))


if __name__ == "__main__":
    unittest.main()
