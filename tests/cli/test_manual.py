"""The commands that the README and the manual show must work, and their links must lead somewhere.

A page's commands run in order in one folder, where model.onnx is the demo model. CUDA is emulated.
"""

import os
import re
import shlex
import shutil
import sys
import unittest
from pathlib import Path

import support

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]
HAS_CUDA = shutil.which("nvcc") is not None or "CI" in os.environ
# These work on the checkout itself, run other suites, or have a test of their own.
NOT_RUN = re.compile(r"\./dev |tests/|models/\S+\.py|meson test|cortex-m4/run\.py")
WRAPPER = f"""#!/bin/sh
case " $* " in *" --target cuda "*) command=$1; shift; set -- "$command" --emulate "$@" ;; esac
exec {shlex.quote(support.ARENAC)} "$@"
"""


def commands_of(page):
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python" and "onnx.save" in block:
            yield shlex.join([sys.executable, "-c", block])
        for line in block.replace("\\\n", "").splitlines():
            if line and (language == "sh" or line.startswith("$ ")):
                yield line.removeprefix("$ ")


class Manual(support.Case):
    def prepare(self):
        folder = self.scratch()
        (folder / "build").mkdir()
        (folder / "build/arenac").write_text(WRAPPER)
        (folder / "build/arenac").chmod(0o755)
        for name in ("models", "examples"):
            (folder / name).symlink_to(ROOT / name)
        shutil.copy(ROOT / "models/digits/model.onnx", folder)
        return folder

    def test_commands(self):
        ran = 0
        for page in PAGES:
            commands = [c for c in commands_of(page) if not NOT_RUN.search(c)]
            with self.subTest(page=page.name):
                if not HAS_CUDA and any("--target cuda" in c for c in commands):
                    self.skipTest("there is no CUDA toolkit")
                folder = self.prepare()
                path = f"{folder}/build:{Path(sys.executable).parent}:{os.environ['PATH']}"
                for command in commands:
                    status = 1 if "# fails" in command else 0
                    support.call(
                        "bash", "-c", command, cwd=folder, env={"PATH": path}, status=status
                    )
                ran += len(commands)
        self.assertGreater(ran, 10)

    def test_dev_has_the_commands_shown(self):
        usage = support.call(ROOT / "dev", "--help").stdout
        for page in PAGES:
            for command in re.findall(r"\./dev ([a-z-]+)", page.read_text()):
                self.assertIn(f"\n  {command} ", usage, page.name)

    def test_links(self):
        for page in PAGES:
            for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
                self.assertTrue((page.parent / target).exists(), f"{page.name}: {target}")


if __name__ == "__main__":
    unittest.main()
