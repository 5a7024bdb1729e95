"""Export models that compute-sanitizer gets through in seconds, with sizes that fill no tile.

usage: PYTHONPATH=models small.py DIR [NAME...]
"""

import torch
import transformers
import zoo
from torch import Tensor


def small_gpt2() -> zoo.Case:
    config = transformers.GPT2Config(
        vocab_size=100, n_positions=64, n_embd=96, n_layer=1, n_head=3, use_cache=False
    )
    inputs = {"input_ids": torch.randint(100, (2, 45))}
    module = zoo.FirstOutput(transformers.GPT2Model(config), *inputs)
    return zoo.Case(module, inputs, dynamo=True, opset=18)


def small_unet() -> zoo.Case:
    return zoo.Case(zoo.UNet((10, 20)), {"image": torch.randn(2, 3, 18, 22)})


def small_tagger() -> zoo.Case:
    return zoo.Case(zoo.Tagger(), {"tokens": torch.randint(10000, (3, 5))})


class Ranks(torch.nn.Module):
    """The steps of sampling a token: one query's attention, sorts, scans, sums and a scatter."""

    def forward(self, scores: Tensor, keys: Tensor) -> tuple[Tensor, ...]:
        attended = torch.nn.functional.scaled_dot_product_attention(keys[:, :, :1], keys, keys)
        best, places = scores.topk(40)
        marked = scores.scatter(1, places, best.cumsum(1))
        return (
            attended,
            places,
            scores.argmax(1),
            marked,
            scores.abs().cumsum(1),
            keys.mean(2),
            keys.abs().sum(),
        )


def small_ranks() -> zoo.Case:
    inputs = {"scores": torch.randn(1, 20011), "keys": torch.randn(1, 3, 700, 32)}
    return zoo.Case(Ranks(), inputs)


if __name__ == "__main__":
    zoo.main({case.__name__: case for case in (small_gpt2, small_unet, small_tagger, small_ranks)})
