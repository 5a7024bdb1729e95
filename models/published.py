#!/usr/bin/env python3
"""Fetch three published, trained models, each with inputs and ONNX Runtime's outputs.

usage: published.py DIR [NAME...]

Every model lands in DIR/NAME in the layout that zoo.py writes.
"""

import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from shutil import copyfile

import numpy as np
import torch
import torchvision
import zoo
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer

SILERO_VAD = "silero-vad==6.2.0"


def resnet18(model: Path) -> zoo.Feeds:
    """timm publishes weights alone, under the names of torchvision's network."""
    module = torchvision.models.resnet18()
    module.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    coarse = torch.randn(1, 3, 14, 14, generator=torch.Generator().manual_seed(0))
    image = torch.nn.functional.interpolate(coarse, size=224, mode="bicubic")
    case = zoo.Case(module.eval(), {"image": image})
    zoo.write_model(case, model)
    return {"image": image.numpy()}


def minilm(model: Path) -> zoo.Feeds:
    repository = "Xenova/all-MiniLM-L6-v2"
    copyfile(hf_hub_download(repository, "onnx/model.onnx"), model)
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_padding()
    sentences = tokenizer.encode_batch(
        ["Every tensor has its place in one buffer before the first run.", "Memory is short."]
    )
    return {
        "input_ids": np.array([s.ids for s in sentences], np.int64),
        "attention_mask": np.array([s.attention_mask for s in sentences], np.int64),
        "token_type_ids": np.array([s.type_ids for s in sentences], np.int64),
    }


def silero_vad(model: Path) -> zoo.Feeds:
    """The input is 36 ms of a hum with a voice's harmonics, at 16 kHz."""
    with tempfile.TemporaryDirectory() as folder:
        download = "download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder
        subprocess.run([sys.executable, "-m", "pip", *download, SILERO_VAD], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            model.write_bytes(wheel.read("silero_vad/data/silero_vad.onnx"))
    seconds, harmonics = np.arange(576) / 16000, np.arange(1, 20)[:, None]
    hum = (np.sin(2 * np.pi * 140 * harmonics * seconds) / harmonics).sum(0) / 8
    return {
        "input": hum[None].astype(np.float32),
        "state": np.random.default_rng(0).normal(0, 0.1, (2, 1, 128)).astype(np.float32),
        "sr": np.array(16000, np.int64),
    }


FETCHERS: dict[str, Callable[[Path], zoo.Feeds]] = {
    fetch.__name__: fetch for fetch in (resnet18, minilm, silero_vad)
}


def fetch(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    zoo.write_data(folder, FETCHERS[folder.name](folder / "model.onnx"))


if __name__ == "__main__":
    zoo.write_missing(list(FETCHERS), fetch)
