#!/usr/bin/env python3
"""Train the demo model, a reader of handwritten digits, and export it with samples.

usage: train.py [DIR]

Needs torch, onnx, onnxruntime and scikit-learn. Writes model.onnx, and in samples/ ten digits that
training never saw, their labels, and ONNX Runtime's outputs. DIR defaults to this script's folder.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

SIDE = 8
HELD_OUT = 297  # the last images of the set
SAMPLES = 10
EPOCHS = 25
BATCH = 50


class Reader(nn.Module):
    """Convolutions find the strokes, and an LSTM cell reads their rows from top to bottom."""

    def __init__(self, channels: int = 24, state: int = 48) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, 3, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(16)
        self.conv2 = nn.Conv2d(16, channels, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(channels)
        self.cell = nn.LSTMCell(channels * SIDE // 2, state)
        self.head = nn.Linear(state, 10)

    def forward(self, images: Tensor) -> Tensor:
        strokes = self.norm2(self.conv2(self.norm1(self.conv1(images)).relu())).relu()
        rows = nn.functional.max_pool2d(strokes, 2).permute(2, 0, 3, 1).flatten(2)
        state = (images.new_zeros(images.shape[0], self.cell.hidden_size),) * 2
        for row in rows.unbind(0):
            state = self.cell(row, state)
        scores: Tensor = self.head(state[0])
        return scores


class Exported(Reader):
    """Gives the digit and its probabilities, where training wants the raw scores."""

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        scores = super().forward(images)
        return scores.argmax(1), scores.softmax(1)


def train(images: Tensor, labels: Tensor) -> Reader:
    reader = Reader()
    optimizer = torch.optim.AdamW(reader.parameters(), weight_decay=0.05)
    steps = EPOCHS * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            noisy = images[batch] + 0.15 * torch.randn_like(images[batch])
            optimizer.zero_grad()
            nn.functional.cross_entropy(reader(noisy), labels[batch]).backward()
            optimizer.step()
            schedule.step()
    return reader.eval()


def export(reader: Reader, images: Tensor, labels: Tensor, folder: Path) -> None:
    exported = Exported().eval()
    exported.load_state_dict(reader.state_dict())
    samples = folder / "samples"
    samples.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        exported,
        (images,),
        folder / "model.onnx",
        input_names=["images"],
        output_names=["digits", "probabilities"],
        opset_version=17,
        dynamo=False,
        do_constant_folding=False,  # leaves BatchNormalization for the compiler to fuse
    )
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    np.save(samples / "input_0.npy", images.numpy())
    for i, output in enumerate(session.run(None, {"images": images.numpy()})):
        np.save(samples / f"output_{i}.npy", output)
    (samples / "labels.txt").write_text(" ".join(map(str, labels.tolist())) + "\n")


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    reader = train(images[:-HELD_OUT], labels[:-HELD_OUT])
    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    right = int((reader(images).argmax(1) == labels).sum())
    print(f"reads {right} of {HELD_OUT} held-out digits correctly")
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    export(reader, images[:SAMPLES], labels[:SAMPLES], folder)


if __name__ == "__main__":
    main()
