"""Export one training job, and measure PyTorch's step on one thread.

usage: training_peer.py NAME FOLDER [BATCH]

Writes model.onnx and test_data_set_0, whose output is the first loss. Prints a JSON object:
arenac's `flags` for the same step, its `median_ms`, and `working_bytes`, the resident peak of a
step above what is held between steps.
"""

import ctypes
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
import zoo
from peer import restart_peak, status_bytes, time_ms
from torch import Tensor, nn

M_MMAP_THRESHOLD = -3
LOSSES = {
    "cross-entropy": nn.functional.cross_entropy,
    "mse": nn.functional.mse_loss,
    "bce": nn.functional.binary_cross_entropy,
}
OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "--optimizer=sgd": partial(torch.optim.SGD, lr=0.001),
    "--momentum=0.9": partial(torch.optim.SGD, lr=0.001, momentum=0.9),
    "--optimizer=adamw": torch.optim.AdamW,
}


@dataclass
class Job:
    module: nn.Module
    inputs: tuple[Tensor, ...]
    labels: Tensor
    optimizer: str = "--momentum=0.9"
    loss: str = "cross-entropy"
    trainable: str = "*"  # with any other pattern, batch norms keep their statistics
    dynamo: bool = False


class Adapted(nn.Module):
    """A module whose result is `finish` of it and the inputs."""

    def __init__(self, inner: nn.Module, finish: Callable[..., Tensor]) -> None:
        super().__init__()
        self.inner, self.finish = inner, finish

    def forward(self, tokens: Tensor) -> Tensor:
        return self.finish(self.inner, tokens)


def vision(name: str, batch: int, trainable: str = "*", **options: object) -> Job:
    module = torchvision.models.get_model(name, **options)
    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))
    return Job(module, (images,), labels, trainable=trainable)


def unet(batch: int = 2) -> Job:
    images, labels = torch.randn(batch, 3, 256, 256), torch.randn(batch, 2, 256, 256)
    return Job(zoo.UNet((16, 32, 64, 128)), (images,), labels, loss="mse")


def bert(batch: int = 16) -> Job:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, intermediate_size=1536, num_labels=5
    )
    config.hidden_dropout_prob = config.attention_probs_dropout_prob = 0.0
    inner = transformers.BertForSequenceClassification(config)
    module = Adapted(inner, lambda model, tokens: model(tokens).logits)
    tokens, labels = torch.randint(1, 30522, (batch, 128)), torch.randint(5, (batch,))
    return Job(module, (tokens,), labels, "--optimizer=adamw", dynamo=True)


def gpt2(batch: int = 2) -> Job:
    def logits(model: Any, tokens: Tensor) -> Tensor:
        return (model(tokens, use_cache=False)[0] @ model.wte.weight.T).flatten(0, 1)

    config = transformers.GPT2Config(n_embd=384, n_layer=4, n_head=6)
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0.0
    tokens, labels = torch.randint(50257, (2, batch, 512))
    module = Adapted(transformers.GPT2Model(config), logits)
    return Job(module, (tokens,), labels.flatten(), "--optimizer=adamw", dynamo=True)


def lstm_tagger(batch: int = 16) -> Job:
    module = Adapted(zoo.Tagger(), lambda model, tokens: model(tokens).transpose(1, 2))
    tokens, labels = torch.randint(10000, (batch, 128)), torch.randint(17, (batch, 128))
    return Job(module, (tokens,), labels, "--optimizer=adamw")


def dlrm(batch: int = 1024) -> Job:
    inputs = torch.randn(batch, 13), torch.randint(10000, (batch, 26))
    return Job(zoo.Recommender(), inputs, torch.rand(batch, 1).round(), "--optimizer=sgd", "bce")


JOBS: dict[str, Callable[..., Job]] = {
    "resnet50": lambda batch=8: vision("resnet50", batch),
    "mobilenet_v2": lambda batch=8: vision("mobilenet_v2", batch, dropout=0.0),
    "resnet18_last_layers": lambda batch=16: vision("resnet18", batch, "layer4.*,fc.*"),
    **{make.__name__: make for make in (unet, bert, gpt2, lstm_tagger, dlrm)},
}


def export(job: Job, folder: Path) -> None:
    modes = torch.onnx.TrainingMode
    torch.onnx.export(
        job.module,
        job.inputs,
        folder / "model.onnx",
        opset_version=18 if job.dynamo else 17,
        dynamo=job.dynamo,
        optimize=False,  # this and folding would rename the parameters
        do_constant_folding=False,
        training=modes.TRAINING if job.module.training else modes.EVAL,
        verbose=False,
    )
    data = folder / "test_data_set_0"
    data.mkdir(exist_ok=True)
    for i, tensor in enumerate([*job.inputs, job.labels]):
        np.save(data / f"input_{i}.npy", tensor.numpy())
    with torch.no_grad():
        loss = LOSSES[job.loss](job.module(*job.inputs), job.labels)
    np.save(data / "output_0.npy", loss.numpy())


def measure(job: Job) -> dict[str, float]:
    optimizer = OPTIMIZERS[job.optimizer](p for p in job.module.parameters() if p.requires_grad)

    def step() -> None:
        LOSSES[job.loss](job.module(*job.inputs), job.labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    median_ms = statistics.median(time_ms(step) for _ in range(3))
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 16)  # so that a freed tensor leaves at once
    held = restart_peak()
    step()
    return {"median_ms": median_ms, "working_bytes": status_bytes("VmHWM") - held}


def main() -> None:
    name, folder, *batch = sys.argv[1:]
    torch.manual_seed(0)
    torch.set_num_threads(1)
    job = JOBS[name](*map(int, batch))
    zoo.enliven(zoo.Case(job.module, {str(i): x for i, x in enumerate(job.inputs)}))
    job.module.train(job.trainable == "*")
    for key, parameter in job.module.named_parameters():
        parameter.requires_grad = any(fnmatch(key, p) for p in job.trainable.split(","))
    export(job, Path(folder))
    flags = [f"--train={job.loss}", f"--trainable={job.trainable}", job.optimizer]
    print(json.dumps({"flags": flags} | measure(job)))


if __name__ == "__main__":
    main()
