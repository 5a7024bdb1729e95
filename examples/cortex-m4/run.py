#!/usr/bin/python3
"""Builds a model for a Cortex-M4 without floating point, and runs it on qemu's mps2-an386.

It checks the outputs against the host executable's, and prints what the firmware takes.
Other options, such as --max-arena min, go to `arenac compile`.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from keyword_model import Array, keyword_model

HERE = Path(__file__).resolve().parent
BUILT_HERE = HERE.parents[1] / "build/arenac"
ARENAC = os.environ.get("ARENAC", BUILT_HERE if BUILT_HERE.exists() else "arenac")
SAMPLES = 4
INSTRUCTIONS_PER_TICK = 40  # of the 25 MHz timer, since -icount shift=0 makes each a nanosecond

FLASH = {"code": [".text"], "weights": [".weights"], "other data": [".rodata", ".data"]}
RAM = {"arena": [".arena"], "input and output": [".io"], "other data": [".bss", ".data"]}
# libgcc's soft float under both of its kinds of name, and anything from libm.
FLOATING = re.compile(
    r"__aeabi_(?:c?[fd]|u?[il]2[fd])\w*|\b__[a-z]+[sd]f[a-z]*\d?\b|libm\.a\(.*?\)"
)


def call(*command: object, cwd: Path | None = None) -> None:
    words = [str(word) for word in command]
    if not shutil.which(words[0]):
        sys.exit(f"error: {words[0]} is not installed")
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nerror: {words[0]} ended with {done.returncode}")


def run_on_host(model: Path, options: list[str], folder: Path) -> Array:
    """Leaves random inputs for the board, and returns the bytes of each one's output."""
    call(ARENAC, "compile", model, *options, "-o", folder / "host")
    inputs, outputs = [], []
    for seed in range(SAMPLES):
        call(folder / "host", "--seed", seed, "--save-inputs", "--output-dir", folder / "sample")
        inputs.append(np.load(folder / "sample/input_0.npy").tobytes())
        outputs.append(np.load(folder / "sample/output_0.npy"))
    (folder / "inputs").write_bytes(b"".join(inputs))
    return np.stack(outputs)


def build_firmware(model: Path, options: list[str], folder: Path) -> None:
    source = folder / "source"
    as_source = "--arch", "generic", "--emit", "source", "--name", "model"
    call(ARENAC, "compile", model, *options, *as_source, "-o", source)
    shutil.rmtree(folder / "library", ignore_errors=True)
    call("meson", "setup", folder / "library", source, "--cross-file", HERE / "soft-float.ini")
    call("ninja", "-C", folder / "library")
    call(
        "arm-none-eabi-gcc",
        *("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=soft", "-Os", "-Wall", "-fdata-sections"),
        *(f"-I{source}/include", f"-Wa,-I{source}", HERE / "spotter.c", HERE / "mps2.c"),
        *("library/libmodel.a", "-lm", "-nostartfiles", "-T", HERE / "mps2.ld"),
        *("-Wl,--gc-sections,-Map=firmware.map", "-o", "firmware.elf"),
        cwd=folder,
    )


def run_on_board(folder: Path) -> tuple[bytes, int, int]:
    """Returns the outputs' bytes, the instructions of the last run, and the stack's bytes."""
    machine = "-machine", "mps2-an386", "-icount", "shift=0", "-semihosting"
    nothing_else = "-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none"
    call("qemu-system-arm", *machine, *nothing_else, "-kernel", "firmware.elf", cwd=folder)
    ticks, stack = np.fromfile(folder / "costs", "<u4").tolist()
    return (folder / "outputs").read_bytes(), ticks * INSTRUCTIONS_PER_TICK, stack


def read_map(path: Path) -> tuple[dict[str, int], list[str]]:
    """Returns the bytes of each section, and the floating-point routines that were kept."""
    kept = path.read_text().partition("Linker script and memory map")[2]
    sections = re.findall(r"^(\.\w+) +0x\w+ +(0x\w+)", kept, re.MULTILINE)
    return {name: int(size, 16) for name, size in sections}, sorted(set(FLOATING.findall(kept)))


def print_memory(title: str, parts: dict[str, int]) -> None:
    print(f"{title:<20}{sum(parts.values()):>9}")
    for name, size in parts.items():
        print(f"  {name:<18}{size:>9}")


def report(folder: Path, instructions: int, stack: int) -> None:
    sizes, floating = read_map(folder / "firmware.map")

    def bytes_of(parts: dict[str, list[str]]) -> dict[str, int]:
        return {name: sum(sizes.get(s, 0) for s in sections) for name, sections in parts.items()}

    print_memory("flash, in bytes", bytes_of(FLASH))
    print_memory("RAM, in bytes", bytes_of(RAM) | {"stack, as measured": stack})
    print(f"floating-point routines: {', '.join(floating) or 'none'}")
    print(f"instructions in a run, as emulated: {instructions}")


def compare(found: bytes, expected: Array) -> None:
    """Integers must be the same bytes. Floats are summed in another order on each processor."""
    if found == expected.tobytes():
        print(f"all {len(expected)} outputs are the host's, byte for byte")
        return
    if expected.dtype.kind != "f" or len(found) != expected.nbytes:
        sys.exit("error: the board's outputs are not the host's")
    wanted = expected.ravel().astype(float)
    error = np.linalg.norm(np.frombuffer(found, expected.dtype) - wanted) / np.linalg.norm(wanted)
    if not error <= 1e-3:
        sys.exit(f"error: the board's outputs differ from the host's by {error:.2g}")
    print(f"all {len(expected)} outputs are the host's, to a relative error of {error:.2g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", type=Path, help="by default, an untrained keyword spotter")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="build there, and leave it all")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        model = arguments.model or folder / "keywords.onnx"
        if not arguments.model:
            onnx.save(keyword_model(), model)
        expected = run_on_host(model, options, folder)
        build_firmware(model, options, folder)
        found, instructions, stack = run_on_board(folder)
        report(folder, instructions, stack)
        compare(found, expected)


if __name__ == "__main__":
    main()
