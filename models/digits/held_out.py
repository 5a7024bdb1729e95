#!/usr/bin/env python3
"""Lay out the digits for arenac to train on, and score what a model makes of those held out.

usage: held_out.py DIR            write images.npy, labels.npy and the data sets held_out in DIR
       held_out.py DIR OUTPUTS    count the right digits in what --data-sets wrote to OUTPUTS

Needs numpy and scikit-learn.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

HELD_OUT = 297  # the last images of the set, as in train.py
BATCH = 10
STARTS = range(0, HELD_OUT, BATCH)


def write(folder: Path, images: np.ndarray, labels: np.ndarray) -> None:
    for k, start in enumerate(STARTS):
        data_set = folder / "held_out" / f"test_data_set_{k}"
        data_set.mkdir(parents=True, exist_ok=True)
        rows = np.arange(start, start + BATCH) % HELD_OUT  # the last batch is filled with repeats
        np.save(data_set / "input_0.npy", images[-HELD_OUT:][rows])
    np.save(folder / "images.npy", images[:-HELD_OUT])
    np.save(folder / "labels.npy", labels[:-HELD_OUT])


def score(outputs: Path, labels: np.ndarray) -> None:
    sets = [np.load(outputs / f"test_data_set_{k}/output_0.npy") for k in range(len(STARTS))]
    right = int((np.concatenate(sets)[:HELD_OUT] == labels[-HELD_OUT:]).sum())
    print(f"It reads {right} of the {HELD_OUT} held-out digits correctly ({right / HELD_OUT:.1%}).")


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    digits = load_digits()
    labels = digits.target.astype(np.int64)
    if len(sys.argv) == 3:
        score(Path(sys.argv[2]), labels)
    else:
        write(Path(sys.argv[1]), (digits.images[:, None] / 16).astype(np.float32), labels)


if __name__ == "__main__":
    main()
