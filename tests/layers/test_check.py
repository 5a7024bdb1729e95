"""The lint of dependencies, on files that keep to their direction and files that do not."""

import unittest
from pathlib import Path

import support

CHECK = Path(__file__).resolve().with_name("check.sh")


class Layers(support.Case):
    def check(self, file, header, status):
        root = self.scratch()
        (root / file).parent.mkdir(parents=True)
        (root / file).write_text(f'#include <stdio.h>\n#include "{header}"\n')
        return support.call(CHECK, file, cwd=root, status=status).stdout

    def test_downward_is_allowed(self):
        self.check("cli/main.c", "driver/driver.h", 0)
        self.check("passes/tile/tile.c", "passes/memory/memory.h", 0)
        self.check("runtime/cuda/engines/choose.c", "runtime/cuda/state.h", 0)

    def test_upward_and_sideways_are_named(self):
        for file, header in (
            ("driver/build.c", "cli/options.h"),
            ("report/text.c", "driver/options.h"),
            ("passes/fuse/cell.c", "frontend/import.h"),
            ("solvers/order/order.c", "ir/graph.h"),
            ("solvers/offsets/pack.c", "base/context.h"),
            ("runtime/host/host.c", "runtime/exe/session.h"),
            ("runtime/cpu/conv.c", "base/text.h"),
            ("ir/graph.c", "../passes/pipeline.h"),
        ):
            self.assertRegex(self.check(file, header, 1), f"^{file}:2: .* may not include {header}")


if __name__ == "__main__":
    unittest.main()
