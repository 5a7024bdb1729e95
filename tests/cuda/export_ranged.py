"""Export a small model whose sizes vary, with its flags and data sets of alternating sizes.

usage: ARENAC=FILE PYTHONPATH=tests export_ranged.py DIR NAME

The outputs are those of the CPU back end.
"""

import sys
from pathlib import Path

import ranged
import support

CASES = {
    "ranged_images": (ranged.convolutions, [(2, 12, 10), (1, 6, 2), (6, 24, 20), (2, 10, 12)]),
    "ranged_sentences": (ranged.transformer, [(2, 70), (1, 1), (3, 140), (1, 5)]),
    "ranged_sequences": (ranged.sequences, [(7, 6), (1, 1), (9, 20), (2, 9)]),
    "ranged_empty": (ranged.sometimes_empty, [(700, 1), (0, 2), (1, 9), (600, 5)]),
    "ranged_measured": (ranged.measured, [(30,), (1,), (64,), (2,)]),
    "ranged_signal": (ranged.signal, [(33,), (1,), (64,), (7,)]),
}


def export(folder: Path, name: str) -> None:
    make, runs = CASES[name]
    network = make()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "flags").write_text(" ".join(network.flags))
    network.save_inputs(folder, [*runs, *runs[:2]])
    on_the_cpu = support.Program(folder, network.model, *network.flags)
    on_the_cpu.run("--data-sets", folder, "--output-dir", folder)


if __name__ == "__main__":
    export(Path(sys.argv[1]) / sys.argv[2], sys.argv[2])
