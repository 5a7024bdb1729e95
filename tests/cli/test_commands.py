"""arenac's commands as a user meets them: messages, exit statuses, and what is left on the disk."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import support
from support import arenac, node

X = support.random(8, 32)
W = support.random(32, 32, seed=1) / 4
DOCS = Path(__file__).parents[2] / "docs"


def snapshot(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


class Commands(support.Case):
    def setUp(self):
        self.folder = self.scratch() / 'it\'s "a" $folder, -x'
        self.folder.mkdir()
        self.model = self.folder / "my net.onnx"
        names = "x", "first", "second", "third", "y"
        nodes = [node("MatMul", [a, "w"], [b]) for a, b in zip(names, names[1:])]
        model = support.make_model(nodes, {"x": X}, ["y"], {"w": W})
        self.model.write_bytes(model.SerializeToString())
        self.data = self.scratch()
        np.save(self.data / "input_0.npy", X)
        np.save(self.data / "output_0.npy", X @ W @ W @ W @ W)

    def assert_works(self, program):
        support.call(program, "--data", self.data, "--check")

    def refusal(self, *arguments, status=1, **keywords):
        """What arenac says as it fails, which must leave the folder as it was."""
        before = snapshot(self.folder)
        said = arenac(*arguments, status=status, cwd=self.folder, **keywords).stderr
        self.assertEqual(snapshot(self.folder), before)
        return said

    def wrapper(self, script):
        """A stand-in for cc that runs some shell commands first."""
        path = self.scratch() / "my cc"
        path.write_text(f'#!/bin/sh\n{script}\nexec cc "$@"\n')
        path.chmod(0o755)
        return path


class Usage(Commands):
    def test_mistakes_are_named_with_their_cure(self):
        plan = "plan", self.model
        for arguments, cure in (
            ((), "--help"),
            (("complie", self.model), "did you mean compile?"),
            ((self.model,), "arenac compile"),
            (("plan",), "MODEL.onnx"),
            ((*plan, "--treads", 2), "did you mean --threads?"),
            ((*plan, "--disable", "lstm,bachnorm"), "did you mean batchnorm?"),
            ((*plan, "--target", "gpu"), "cpu, cuda"),
            ((*plan, "--dump-ir", "nonsense"), "all"),
            ((*plan, "--name", "digits"), "compile"),
            ((*plan, "--emulate"), "--target cuda"),
            ((*plan, "--threads", 0), "from 1"),
            ((*plan, "--shape", "x=1xx2"), "1x3x224x224"),
            ((*plan, "--dim", "batch"), "NAME=N"),
            ((*plan, "--workspace", "3M"), "MiB"),
            ((*plan, "--csv", "--json"), "needs a value"),
            ((*plan, "second.onnx"), "unexpected"),
            (("run", self.model, "--memory"), "-- --memory"),
        ):
            with self.subTest(arguments):
                self.assertIn(cure, self.refusal(*arguments, status=2))

    def test_every_command_has_examples_and_every_option_is_in_the_manual(self):
        self.assertRegex(arenac("--version").stdout, r"^arenac \d+\.\d+\.\d+\n$")
        commands = re.findall(r"^  (\w+) ", arenac("--help").stdout, re.M)
        self.assertEqual(len(commands), 8)
        helps = {"executable.md": arenac("run", self.model, "--", "--help").stdout}
        helps["command-line.md"] = "".join(arenac(name, "--help").stdout for name in commands)
        for name in commands:
            self.assertIn(f"Examples:\n  arenac {name}", helps["command-line.md"])
        for page, text in helps.items():
            for option in set(re.findall(r"^  (-[-\w]+)", text, re.M)):
                self.assertRegex((DOCS / page).read_text(), f"`{option}[ `]")

    def test_ops_lists_operators(self):
        self.assertRegex(arenac("ops").stdout, r"\bConv\b")


class Planning(Commands):
    def test_the_reports_agree_and_need_no_compiler(self):
        options = "plan", self.model, "--csv", self.folder / "plan.csv"
        plan = json.loads(arenac(*options, "--json", env={"PATH": "/absent"}).stdout)
        text = arenac(*options).stdout
        self.assertRegex(text, rf"arena .* {plan['arena_bytes']}\n")
        self.assertRegex(text, rf"live peak .* {plan['live_peak_bytes']} ")
        self.assertEqual("optimal" in text, plan["optimal"])
        self.assertLess(text.count("\n"), 32)
        packed = arenac("pack", self.folder / "plan.csv").stdout
        self.assertEqual(packed.count("\n"), len(plan["buffers"]) + 1)

    def test_every_tradeoff_can_be_had(self):
        image, kernel = support.random(1, 16, 96, 96), support.random(16, 16, 3, 3)
        names = "x", "a", "b", "c", "y"
        nodes = [node("Conv", [a, "k"], [b], pads=[1] * 4) for a, b in zip(names, names[1:])]
        model = support.make_model(nodes, {"x": image}, ["y"], {"k": kernel})
        self.model.write_bytes(model.SerializeToString())
        plan = "plan", self.model, "--json"
        listed = json.loads(arenac(*plan, "--tradeoff").stdout)["tradeoffs"]
        sizes = [row["arena_bytes"] for row in listed]
        self.assertEqual(sizes, sorted(set(sizes), reverse=True))
        self.assertEqual(json.loads(arenac(*plan).stdout)["arena_bytes"], sizes[0])
        # No tensor can be made in the output, whose axes lie in another order.
        self.assertLess(sizes[0], image.nbytes)
        self.assertLess(sizes[-1], image.nbytes // 8)
        for size in sizes:
            limited = json.loads(arenac(*plan, "--max-arena", size).stdout)
            self.assertLessEqual(limited["arena_bytes"], size)
        self.assertIn(f" {sizes[-1]} ", arenac("plan", self.model, "--tradeoff").stdout)
        self.assertIn("Tiled: ", arenac("plan", self.model, "--max-arena", sizes[-1]).stdout)

    def test_the_smallest_budget_is_the_one_that_a_refusal_names(self):
        said = self.refusal("plan", self.model, "--budget", 1, status=3)
        smallest = int(re.search(r"works is --budget (\d+)\n", said)[1])
        self.refusal("plan", self.model, "--budget", smallest - 1, status=3)
        plans = [arenac("plan", self.model, "--json", "--budget", b) for b in ("min", smallest)]
        self.assertEqual(plans[0].stdout, plans[1].stdout)
        self.assert_works(self.compile(self.model, "--budget", "min").path)

    def test_the_budget_of_a_library_is_all_for_its_tensors(self):
        said = arenac("plan", self.model, "--json", "--emit", "lib", "--budget", "min").stdout
        self.assertEqual(json.loads(said)["reserved_bytes"], 0)

    def test_a_limit_that_is_passed_for_want_of_reuse_is_named(self):
        apart = "plan", self.model, "--json", "--disable", "reuse"
        for flag in "--max-arena", "--budget":
            said = self.refusal("plan", self.model, flag, 1, status=3)
            smallest = said.split()[-1]
            self.assertIn(f"over {flag} {smallest}\n", arenac(*apart, flag, smallest).stderr)
            self.assertEqual(arenac(*apart, flag, "1GiB").stderr, "")

    def test_explanations(self):
        self.assertIn("second", arenac("plan", self.model, "--why", "second").stdout)
        self.assertIn("absent", self.refusal("plan", self.model, "--why", "absent"))
        self.assertIn("digraph", arenac("plan", self.model, "--dot", "-").stdout)
        self.assertIn("matmul", arenac("plan", self.model, "--dump-ir", "all").stderr)

    def test_a_report_never_replaces_the_model(self):
        self.assertIn("model itself", self.refusal("plan", self.model, "--csv", self.model.name))


class Compiling(Commands):
    def test_a_copy_of_arenac_compiles_anywhere_and_leaves_two_files(self):
        copy = shutil.copy(support.ARENAC, self.scratch())
        for _ in range(2):
            support.call(copy, "compile", self.model.name, cwd=self.folder)
        self.assertEqual(
            sorted(os.listdir(self.folder)), ["my net", "my net.onnx", "my net.weights"]
        )
        self.assert_works(self.folder / "my net")

    def test_run_and_verify_pass_on_options_and_status(self):
        keywords = {"env": {"TMPDIR": self.folder}}
        done = arenac("run", self.model, "--", "--data", self.data, "--check", **keywords)
        self.assertIn("ok", done.stdout)
        arenac("verify", self.model, "--", "--data", self.data, **keywords)
        self.refusal("verify", self.model, "--tolerance", "1e-30", **keywords)
        self.assertIn(
            "--bnech", self.refusal("run", self.model, "--", "--bnech", status=2, **keywords)
        )
        self.assertEqual(os.listdir(self.folder), [self.model.name])

    def test_what_arenac_did_not_write_is_never_replaced(self):
        (self.folder / "notes").write_text("mine")
        (self.folder / "data.weights").write_text("a model's external data")
        for output, emit, cause in (
            (self.model, "exe", "model itself"),
            ("notes", "exe", "not an executable"),
            ("data", "exe", "not a weights file"),
            (".", "exe", "is a folder"),
            ("absent/net", "exe", "no folder absent"),
            (".", "source", "did not write"),
            ("notes", "source", "not a folder"),
        ):
            self.assertIn(cause, self.refusal("compile", self.model, "-o", output, "--emit", emit))

    def test_a_failed_build_keeps_the_last_good_one(self):
        command = "compile", self.model, "-o", "net"
        arenac(*command, cwd=self.folder)
        self.assertIn("CC is 'absent'", self.refusal(*command, env={"CC": "absent"}))
        said = self.refusal(*command, env={"LDFLAGS": "-labsent"})
        self.assertRegex(said, "(?s)-labsent.*could not link")

        def fill_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

        self.assertIn("cannot write", self.refusal(*command, preexec_fn=fill_disk))
        self.assert_works(self.folder / "net")

    def test_an_interrupt_stops_the_compilers_and_leaves_nothing(self):
        # A job in the background inherits SIGINT as ignored, and would pass that on.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in signal.SIGINT, signal.SIGTERM:
            started = self.scratch() / "started"
            os.mkfifo(started)
            before = snapshot(self.folder)
            environment = {**os.environ, "CC": str(self.wrapper(f"sleep 60 > '{started}'"))}
            with (
                subprocess.Popen(
                    [support.ARENAC, "compile", self.model],
                    cwd=self.folder,
                    env=environment,
                ) as child,
                started.open() as held_by_compilers,
            ):
                child.send_signal(number)
                self.assertEqual(child.wait(30), -number)
                held_by_compilers.read()
            self.assertEqual(snapshot(self.folder), before)

    def test_a_killed_compile_is_swept_up_and_a_running_one_is_not(self):
        for emit, inside in ("exe", "."), ("lib", "net"):
            output = self.scratch()
            (output / inside).mkdir(exist_ok=True)
            command = "compile", self.model, "--emit", emit, "-o", output / "net"
            started = self.scratch() / "started"
            os.mkfifo(started)
            # It writes until the pipe is closed, and so outlives arenac no longer than the test.
            environment = {**os.environ, "CC": str(self.wrapper(f"exec yes > '{started}'"))}
            with (
                subprocess.Popen([support.ARENAC, *command], env=environment) as stuck,
                started.open(),
            ):
                try:
                    arenac(*command)
                    self.assertEqual(len(list((output / inside).glob(".arenac-*"))), 1)
                finally:
                    stuck.kill()
                    stuck.wait()
                arenac(*command)
                self.assertEqual(list(output.rglob(".arenac-*")), [])

    def test_the_cache_is_shared_keyed_by_flags_and_optional(self):
        calls = self.scratch() / "calls"
        # Only the choice of what to compile matters here, so every object is an empty file.
        fake = 'while [ "$1" != -o ]; do shift; done; exec touch "$2"'
        cc = self.wrapper(f'echo "$@" >> "{calls}"; {fake}')
        cache = self.scratch()

        def compiled(output="net", **variables):
            calls.write_text("")
            variables = {"CC": cc, "XDG_CACHE_HOME": cache, **variables}
            arenac("compile", self.model, "-o", self.folder / output, env=variables)
            return sorted(re.findall(r"-c (\S+)", calls.read_text()))

        with ThreadPoolExecutor() as pool:
            list(pool.map(compiled, "abc"))
        self.assertEqual(compiled(), ["description.c", "model.c"])
        next((cache / "arenac/objects").iterdir()).write_bytes(b"a damaged entry")
        self.assertEqual(len(compiled()), 3)
        self.assertIn("runtime/exe/main.c", compiled(CFLAGS="-DOTHER"))
        self.assertIn("runtime/exe/main.c", compiled(XDG_CACHE_HOME=self.model))

    def test_source_is_reproducible_builds_alone_and_keeps_the_users_files(self):
        first, second = self.scratch() / "source", self.folder / "source"
        for folder in first, second:
            arenac("compile", self.model, "--emit", "source", "-o", f"{folder}/")
        self.assertEqual(snapshot(first), snapshot(second))
        (first / "mine.c").write_text("")
        arenac("compile", self.model, "--emit", "source", "-o", first)
        self.assertEqual(snapshot(first).keys() - snapshot(second).keys(), {Path("mine.c")})
        quick_cc = self.scratch() / "cc"  # optimising the whole runtime takes most of a minute
        quick_cc.write_text('#!/bin/sh\nexec cc "$@" -O0\n')
        quick_cc.chmod(0o755)
        support.call("meson", "setup", "build", cwd=first, env={"CC": quick_cc})
        support.call("ninja", "-C", "build", cwd=first)
        self.assert_works(first / "build/model")


if __name__ == "__main__":
    unittest.main()
