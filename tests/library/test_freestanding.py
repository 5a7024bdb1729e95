"""Builds the demo model's source folder for a Cortex-M4, and runs that code under qemu-arm."""

import shutil
import sys
import unittest
from pathlib import Path

import decoder
import numpy as np
import support
from networks import DIGITS, ROOT, build, global_symbols, public_names
from support import call

EXAMPLE = ROOT / "examples/cortex-m4"
PROCESSOR = "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"


class Freestanding(support.Case):
    def test_the_demo_model_needs_no_system(self):
        folder = self.scratch()
        build(folder, "digits", DIGITS / "model.onnx", "--arch", "generic", emit="source")
        call("meson", "setup", "build", "--cross-file", EXAMPLE / "cortex-m4.ini", cwd=folder)
        call("ninja", "-C", "build", cwd=folder)
        wanted = public_names("digits") | {"arenac_claims_1"}
        self.assertEqual(global_symbols(folder / "build/libdigits.a"), wanted)

        sources = EXAMPLE / "firmware.c", Path(__file__).with_name("board.c"), "build/libdigits.a"
        flags = "-O2", "-Wall", "-Werror", "-Iinclude", "-nostartfiles", "-Wl,--gc-sections"
        call("arm-none-eabi-gcc", *PROCESSOR, *flags, *sources, "-lm", cwd=folder)
        np.load(DIGITS / "samples/input_0.npy").tofile(folder / "images")
        with (folder / "images").open("rb") as images:
            digits = call("qemu-arm", folder / "a.out", stdin=images).stdout
        labels = np.load(DIGITS / "samples/output_0.npy").ravel()
        self.assertEqual(digits, "".join(map(str, labels)))


class WithAState(support.Case):
    def test_a_state_that_grows_needs_no_system(self):
        folder, model = self.scratch(), self.scratch() / "lm.onnx"
        model.write_bytes(decoder.model().SerializeToString())
        build(folder, "lm", model, *decoder.flags(), "--arch", "generic", emit="source")
        call("meson", "setup", "build", "--cross-file", EXAMPLE / "cortex-m4.ini", cwd=folder)
        call("ninja", "-C", "build", cwd=folder)
        kept = [f"-Wl,--require-defined=lm_{name}" for name in ("truncate_state", "load_state")]
        flags = "-nostartfiles", "-Wl,--gc-sections", "-Wl,--entry=lm_run_shaped", *kept
        call("arm-none-eabi-gcc", *PROCESSOR, *flags, "build/liblm.a", "-lm", cwd=folder)
        self.assertNotIn("malloc", global_symbols(folder / "a.out"))


if __name__ == "__main__":
    if not (shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-arm")):
        print("This needs gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-user.")
        sys.exit(77)
    unittest.main()
