"""The line that tells how far a long command is."""

import contextlib
import json
import os
import pty
import re
import subprocess
import unittest

import support
from support import node, random

ERASE = "\r\x1b[K"


def on_terminal(*words, **env):
    """What a terminal gets on standard error."""
    ours, theirs = pty.openpty()
    command = [support.ARENAC, *map(str, words)]
    environment = {**os.environ, "TERM": "xterm", **env}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # which is how its end is told
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return shown.decode()


class Progress(support.Case):
    """A slow archiver makes a build long on any machine."""

    def setUp(self):
        self.folder = self.scratch()
        nodes = [node("Conv", f"t{i} w", f"t{i + 1}", pads=[1] * 4) for i in range(3)]
        model = support.make_model(
            nodes, {"t0": random(1, 4, 9, 9)}, ["t3"], {"w": random(4, 4, 3, 3)}
        )
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
        self.model = self.folder / "model.onnx"
        self.model.write_bytes(model.SerializeToString())
        slow = self.folder / "ar"
        slow.write_text('#!/bin/sh\nsleep 0.7\necho "slow: done"\nexec ar "$@"\n')
        slow.chmod(0o755)
        self.slow = {"AR": str(slow)}
        self.compiling = "compile", self.model, "--emit=lib", "-o", self.folder / "lib"

    def test_a_long_build_shows_it_and_erases_it_before_any_text(self):
        shown = on_terminal(*self.compiling, **self.slow)
        self.assertRegex(shown, r"\[#+\.*\] \d+ s: building, \d+ of \d+")
        self.assertIn(f"{ERASE}slow: done\r\n", shown)
        left = re.sub(r"[^\r\n]*\r\x1b\[K", "", shown)
        self.assertRegex(left, r"^note: .*batch.*\r\nslow: done\r\n$")

    def test_only_a_terminal_gets_it_unless_it_is_asked_for(self):
        self.assertNotIn(ERASE, on_terminal(*self.compiling, "--progress=never", **self.slow))
        self.assertNotIn(ERASE, on_terminal(*self.compiling, TERM="dumb", **self.slow))
        self.assertNotIn("\x1b", support.arenac(*self.compiling, env=self.slow).stderr)
        done = support.arenac(*self.compiling, "--json", "--progress=always", env=self.slow)
        self.assertIn("building", done.stderr)
        planned = support.arenac("plan", self.model, "--emit=lib", "--json").stdout
        self.assertEqual(json.loads(done.stdout), json.loads(planned))

    def test_tuning_shows_its_stages(self):
        once = self.folder / "slow-once"
        once.write_text('#!/bin/sh\nmkdir "$0.done" 2>/dev/null && sleep 0.7\nexec "$@"\n')
        once.chmod(0o755)
        tuning = "tune", self.model, "-o", self.folder / "tuning"
        shown = on_terminal(*tuning, LDFLAGS=f"-wrapper {once}")
        self.assertRegex(shown, r"\] \d+ s: .*, \d of \d")
        self.assertTrue(shown.endswith(ERASE))


if __name__ == "__main__":
    unittest.main()
