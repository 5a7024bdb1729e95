"""The example's int8 keyword spotter, built without floating point and run on qemu's Cortex-M4."""

import re
import shutil
import sys
import unittest

import numpy as np
import support
from networks import ROOT

PUBLISHED_ARENA = 16600  # by TiGrIS, for this network


class Keywords(support.Case):
    def test_it_gives_the_hosts_bytes_with_no_floating_point(self):
        folder = self.scratch()
        said = support.call(sys.executable, ROOT / "examples/cortex-m4/run.py", "--keep", folder)
        self.assertIn("all 4 outputs are the host's, byte for byte", said.stdout)
        self.assertIn("floating-point routines: none", said.stdout)
        symbols = support.call("arm-none-eabi-nm", folder / "firmware.elf").stdout
        self.assertIn("ac_integer_conv", symbols)
        self.assertNotRegex(symbols, r"__aeabi_[fd]")

        sizes = {name: int(n) for name, n in re.findall(r"^  (\w+)\D+(\d+)$", said.stdout, re.M)}
        self.assertLessEqual(sizes["arena"], PUBLISHED_ARENA)
        self.assertLess(sizes["code"], 32 << 10)
        self.assertIn(sizes["stack"], range(256, 6 << 10))

        scores = np.fromfile(folder / "outputs", np.int8).reshape(4, 12)
        self.assertGreater(len(set(scores.argmax(1))), 1)
        self.assertGreater(len(np.unique(scores)), 12)


if __name__ == "__main__":
    if not (shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-system-arm")):
        print("This needs gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.")
        sys.exit(77)
    unittest.main()
