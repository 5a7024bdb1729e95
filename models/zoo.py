#!/usr/bin/env python3
"""Export the twelve benchmark models, each with inputs and ONNX Runtime's outputs.

usage: zoo.py DIR [NAME...]

Every model lands in DIR/NAME in the layout of ONNX's own backend tests:
model.onnx and test_data_set_0/{input,output}_N.pb. The architectures are the
published ones; the weights are seeded and random, so nothing is downloaded.
"""

import json
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
import torchvision
import transformers
from torch import Tensor, nn

Feeds = dict[str, Any]  # NumPy arrays, in the order of the model's inputs


@dataclass
class Case:
    module: nn.Module
    inputs: dict[str, Tensor]
    dynamo: bool = False  # which of PyTorch's two exporters writes the file
    opset: int = 17
    symbolic: dict[str, dict[int, str]] = field(default_factory=dict)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(self.block, (3, *widths), widths))
        rising = list(zip(widths[:0:-1], widths[-2::-1]))
        self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in rising)
        self.merge = nn.ModuleList(self.block(a, b) for a, b in rising)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(a: int, b: int) -> nn.Module:
        def layer(n: int) -> list[nn.Module]:
            return [nn.Conv2d(n, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU()]

        return nn.Sequential(*layer(a), *layer(b))

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down[:-1]:
            skips.append(down(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for up, merge in zip(self.up, self.merge):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


class Tagger(nn.Module):
    """Two bidirectional layers that arrive as ONNX LSTM nodes."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(10000, 256)
        self.lstm = nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 17)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.lstm(self.embed(tokens))[0])


class UnrolledCells(nn.Module):
    """Two layers of cells that arrive as Gemm, Split, Sigmoid, Tanh, Mul and Add."""

    def __init__(self) -> None:
        super().__init__()
        self.cells = nn.ModuleList([nn.LSTMCell(128, 256), nn.LSTMCell(256, 256)])

    def forward(self, x: Tensor) -> Tensor:
        steps = list(x.unbind(0))
        for cell in self.cells:
            state = (x.new_zeros(x.shape[1], 256),) * 2
            for t, step in enumerate(steps):
                state = cell(step, state)
                steps[t] = state[0]
        return torch.stack(steps)


class Recommender(nn.Module):
    """DLRM: embedding tables, pairwise dot products, two MLPs."""

    def __init__(self, tables: int = 26) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(10000, 64) for _ in range(tables))
        self.bottom = torchvision.ops.MLP(13, [512, 256, 64])
        self.top = torchvision.ops.MLP(64 + tables * (tables + 1) // 2, [512, 256, 1])
        self.rows, self.cols = torch.tril_indices(tables + 1, tables + 1, -1)

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        x = self.bottom(dense)
        z = torch.stack([x] + [t(sparse[:, i]) for i, t in enumerate(self.tables)], 1)
        pairs = (z @ z.transpose(1, 2))[:, self.rows, self.cols]
        return self.top(torch.cat([x, pairs], 1)).sigmoid()


class FirstOutput(nn.Module):
    def __init__(self, inner: nn.Module, *names: str) -> None:
        super().__init__()
        self.inner, self.names = inner, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.inner(**dict(zip(self.names, inputs)))[0]


def vision(name: str, size: int = 224, dynamo: bool = False, **options: object) -> Case:
    module = torchvision.models.get_model(name, **options)
    inputs = {"image": torch.randn(1, 3, size, size)}
    return Case(module, inputs, dynamo, opset=20 if dynamo else 17)


def resnet50() -> Case:
    case = vision("resnet50")
    case.symbolic = {"image": {0: "batch"}}
    return case


def bert() -> Case:
    mask = torch.ones(1, 128, dtype=torch.int64)
    mask[:, 100:] = 0
    inputs = {"input_ids": torch.randint(30522, (1, 128)), "attention_mask": mask}
    module = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    return Case(FirstOutput(module, *inputs), inputs, dynamo=True, opset=18)


def gpt2() -> Case:
    module = transformers.GPT2Model(transformers.GPT2Config(n_layer=6, use_cache=False))
    inputs = {"input_ids": torch.randint(50257, (1, 1024))}
    return Case(FirstOutput(module, *inputs), inputs, dynamo=True, opset=18)


CASES: dict[str, Callable[[], Case]] = {
    "resnet50": resnet50,
    "mobilenet_v2": lambda: vision("mobilenet_v2"),
    "efficientnet_b0": lambda: vision("efficientnet_b0", dynamo=True),
    "densenet121": lambda: vision("densenet121"),
    "inception_v3": lambda: vision("inception_v3", 299, init_weights=False),
    "unet": lambda: Case(UNet(), {"image": torch.randn(1, 3, 256, 256)}),
    "vit_b_16": lambda: vision("vit_b_16", dynamo=True),
    "bert": bert,
    "gpt2": gpt2,
    "lstm_tagger": lambda: Case(Tagger(), {"tokens": torch.randint(10000, (8, 64))}),
    "lstm_cells": lambda: Case(UnrolledCells(), {"x": torch.randn(32, 8, 128)}),
    "dlrm": lambda: Case(
        Recommender(), {"dense": torch.randn(256, 13), "sparse": torch.randint(10000, (256, 26))}
    ),
}


FUSIONS = {
    "resnet50": {"batchnorm": 53},
    "mobilenet_v2": {"batchnorm": 52},
    "inception_v3": {"batchnorm": 94},
    "unet": {"batchnorm": 18},
    "lstm_cells": {"lstm": 64},
}


def enliven(case: Case) -> None:
    """Make every parameter matter to the output, as in a trained model.

    Fresh layers have zero biases and identity normalisations, which would hide a
    dropped bias or a wrong batch norm fold.
    """
    with torch.no_grad():
        for parameter in case.module.parameters():
            if parameter.min() == parameter.max():
                parameter.add_(torch.randn_like(parameter), alpha=0.1)
        case.module.eval()
        norms = [m for m in case.module.modules() if isinstance(m, nn.BatchNorm2d)]
        for norm in norms:
            norm.train().momentum = 1.0
        if norms:
            case.module(*(torch.cat([x, torch.randn_like(x)]) for x in case.inputs.values()))
        case.module.eval()


def write_model(case: Case, model: Path) -> None:
    torch.onnx.export(
        case.module,
        tuple(case.inputs.values()),
        model,
        input_names=list(case.inputs),
        opset_version=case.opset,
        dynamo=case.dynamo,
        dynamic_axes=case.symbolic or None,
        do_constant_folding=False,  # leaves BatchNormalization for the compiler to fuse
        verbose=False,
    )


def write_data(folder: Path, feeds: Feeds) -> None:
    """Writes the inputs of the model in `folder`, and ONNX Runtime's outputs for them."""
    data = folder / "test_data_set_0"
    data.mkdir(exist_ok=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    results = dict(zip((o.name for o in session.get_outputs()), session.run(None, feeds)))
    for kind, arrays in (("input", feeds), ("output", results)):
        for i, (name, array) in enumerate(arrays.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(array, name), data / f"{kind}_{i}.pb")


def export(case: Case, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "expect.json").write_text(json.dumps({"fusions": FUSIONS.get(folder.name, {})}))
    enliven(case)
    write_model(case, folder / "model.onnx")
    write_data(folder, {name: x.numpy() for name, x in case.inputs.items()})


def write_missing(names: list[str], write: Callable[[Path], None]) -> None:
    """Follows a command line of DIR [NAME...]."""
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(names):
        sys.exit(f"usage: {sys.argv[0]} DIR [NAME...]\nnames: {' '.join(names)}")
    warnings.simplefilter("ignore")
    for name in sys.argv[2:] or names:
        folder = Path(sys.argv[1]) / name
        if not (folder / "test_data_set_0" / "output_0.pb").exists():
            torch.manual_seed(0)
            write(folder)
            print(folder, flush=True)


def main(cases: dict[str, Callable[[], Case]]) -> None:
    write_missing(list(cases), lambda folder: export(cases[folder.name](), folder))


if __name__ == "__main__":
    main(CASES)
