#!/usr/bin/env python3
"""Export ten networks of kinds that the twelve of zoo.py lack, in the same layout.

usage: kinds.py DIR [NAME...]
"""

from collections.abc import Callable

import torch
import zoo
from torch import Tensor, nn
from torch.nn import functional


def layer(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, dilation: int = 1
) -> nn.Module:
    padding = size // 2 * dilation
    conv = nn.Conv2d(inputs, outputs, size, stride, padding, dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class SplitStage(nn.Module):
    """Half of the channels go through residual blocks, and every result is joined."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.first = layer(inputs, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(layer(half, half, 3), layer(half, half, 3)) for _ in range(depth)
        )
        self.last = layer((2 + depth) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """In the manner of YOLO: a backbone, a pyramid up and down, and three scales of boxes."""

    def __init__(self, classes: int = 80) -> None:
        super().__init__()
        self.stem = nn.Sequential(layer(3, 16, 3, 2), layer(16, 32, 3, 2), SplitStage(32, 32))
        self.stages = nn.ModuleList(
            nn.Sequential(layer(n, 2 * n, 3, 2), SplitStage(2 * n, 2 * n, depth))
            for n, depth in ((32, 2), (64, 2), (128, 1))
        )
        self.narrow, self.widen = layer(256, 128), layer(512, 256)
        self.rising = nn.ModuleList([SplitStage(384, 128), SplitStage(192, 64)])
        self.shrink = nn.ModuleList([layer(64, 64, 3, 2), layer(128, 128, 3, 2)])
        self.falling = nn.ModuleList([SplitStage(192, 128), SplitStage(384, 256)])
        self.heads = nn.ModuleList(
            nn.Sequential(layer(n, 80, 3), layer(80, 80, 3), nn.Conv2d(80, 4 + classes, 1))
            for n in (64, 128, 256)
        )

    def forward(self, image: Tensor) -> Tensor:
        x, scales = self.stem(image), []
        for stage in self.stages:
            x = stage(x)
            scales.append(x)
        pooled = [self.narrow(x)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        scales[2] = self.widen(torch.cat(pooled, 1))
        for i, stage in zip((1, 0), self.rising, strict=True):
            doubled = functional.interpolate(scales[i + 1], scale_factor=2.0)
            scales[i] = stage(torch.cat([doubled, scales[i]], 1))
        for i in (0, 1):
            halved = self.shrink[i](scales[i])
            scales[i + 1] = self.falling[i](torch.cat([halved, scales[i + 1]], 1))
        rows = [head(x).flatten(2) for head, x in zip(self.heads, scales, strict=True)]
        joined = torch.cat(rows, 2)
        return torch.cat([joined[:, :4] * 8, joined[:, 4:].sigmoid()], 1)


class Segmenter(nn.Module):
    """In the manner of DeepLab: dilated branches beside an image's mean, and a bilinear decoder."""

    def __init__(self, classes: int = 21) -> None:
        super().__init__()
        self.early = nn.Sequential(layer(3, 32, 3, 2), layer(32, 64, 3, 2), layer(64, 64, 3))
        self.late = nn.Sequential(layer(64, 128, 3, 2), layer(128, 256, 3, dilation=2))
        self.branches = nn.ModuleList(
            [layer(256, 128), *(layer(256, 128, 3, dilation=d) for d in (6, 12, 18))]
        )
        self.of_mean = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(256, 128, 1), nn.ReLU())
        self.join, self.skip = layer(640, 128), layer(64, 48)
        self.head = nn.Sequential(layer(176, 128, 3), nn.Conv2d(128, classes, 1))

    def forward(self, image: Tensor) -> Tensor:
        early = self.early(image)
        x = self.late(early)
        mean = functional.interpolate(self.of_mean(x), x.shape[2:], mode="bilinear")
        x = self.join(torch.cat([*(branch(x) for branch in self.branches), mean], 1))
        x = functional.interpolate(x, early.shape[2:], mode="bilinear")
        x = self.head(torch.cat([x, self.skip(early)], 1))
        return functional.interpolate(x, image.shape[2:], mode="bilinear")


def perceptron(width: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


class MixerBlock(nn.Module):
    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.across, self.within = perceptron(tokens, width // 2), perceptron(width, 4 * width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.across(self.norms[0](x).transpose(1, 2)).transpose(1, 2)
        return x + self.within(self.norms[1](x))


class Mixer(nn.Module):
    def __init__(self, width: int = 512) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.blocks = nn.Sequential(*(MixerBlock(196, width) for _ in range(8)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 1000)

    def forward(self, image: Tensor) -> Tensor:
        x = self.blocks(self.patches(image).flatten(2).transpose(1, 2))
        return self.head(self.norm(x).mean(1))


class Upscaler(nn.Module):
    """Narrow convolutions at full resolution, under one long skip, and a pixel shuffle."""

    def __init__(self, width: int = 24) -> None:
        super().__init__()

        def conv(inputs: int, outputs: int) -> nn.Module:
            return nn.Conv2d(inputs, outputs, 3, padding=1)

        self.first = conv(3, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv(width, width), nn.PReLU(width), conv(width, width)) for _ in range(3)
        )
        self.last = nn.Sequential(conv(width, 16), nn.ReLU(), conv(16, 12), nn.PixelShuffle(2))

    def forward(self, image: Tensor) -> Tensor:
        x = first = self.first(image)
        for block in self.blocks:
            x = x + block(x)
        return self.last(x + first)


class Transcriber(nn.Module):
    """A convolution over frames of sound, and three recurrent layers that run forwards."""

    def __init__(self) -> None:
        super().__init__()
        self.frames = nn.Sequential(nn.Conv1d(80, 256, 5, 2, 2), nn.ReLU())
        self.layers = nn.GRU(256, 384, 3, batch_first=True)
        self.head = nn.Linear(384, 29)

    def forward(self, sound: Tensor) -> Tensor:
        return self.head(self.layers(self.frames(sound).transpose(1, 2))[0]).log_softmax(-1)


class Classifier(nn.Module):
    """Two bidirectional layers over one long text, of which only the mean is kept."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(8000, 128)
        self.layers = nn.LSTM(128, 192, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(384, 4)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layers(self.embed(tokens))[0].mean(1))


def on_image(module: nn.Module, height: int, width: int) -> zoo.Case:
    return zoo.Case(module, {"image": torch.randn(1, 3, height, width)})


CASES: dict[str, Callable[[], zoo.Case]] = {
    "swin_t": lambda: zoo.vision("swin_t", dynamo=True),
    "regnet": lambda: zoo.vision("regnet_y_800mf"),
    "convnext": lambda: zoo.vision("convnext_tiny"),
    "shufflenet": lambda: zoo.vision("shufflenet_v2_x1_0"),
    "yolo": lambda: on_image(Detector(), 640, 640),
    "dilated": lambda: on_image(Segmenter(), 384, 384),
    "mixer": lambda: on_image(Mixer(), 224, 224),
    "upscaler": lambda: on_image(Upscaler(), 180, 640),
    "gru": lambda: zoo.Case(Transcriber(), {"sound": torch.randn(1, 80, 1000)}),
    "bilstm": lambda: zoo.Case(Classifier(), {"tokens": torch.randint(8000, (1, 1024))}),
}

if __name__ == "__main__":
    zoo.main(CASES)
