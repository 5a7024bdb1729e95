"""Export models that compute-sanitizer gets through in seconds, with sizes that fill no tile.

usage: PYTHONPATH=models small.py DIR [NAME...]
"""

import torch
import transformers
import zoo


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


if __name__ == "__main__":
    zoo.main({case.__name__: case for case in (small_gpt2, small_unet, small_tagger)})
