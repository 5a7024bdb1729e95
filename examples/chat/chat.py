"""Chats with SmolLM2-135M-Instruct, or another model that speaks ChatML, through its library.

Each line of standard input is a message, or one of /undo, /reset, /save FILE and /load FILE.
docs/language-models.md shows how to export and compile the model.
"""

import argparse
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from arenac_model import Model, ModelError

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
START, END = "<|im_start|>", "<|im_end|>"


class CacheFull(Exception):
    pass


class Decoder:
    """Appends tokens to the model's cache, which alone remembers the conversation."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.names = [tensor.name.decode() for tensor in model.inputs]
        self.chunk = model.inputs[self.names.index("input_ids")].shape[1]
        self.capacity = model.state_length().capacity

    @property
    def length(self) -> int:
        return int(self.model.state_length().length)

    def feed(self, tokens: list[int]) -> Any:
        """Returns the logits after the last of them."""
        if self.length + len(tokens) > self.capacity:
            raise CacheFull
        for start in range(0, len(tokens), self.chunk):
            logits = self.run(tokens[start : start + self.chunk])
        return logits

    def run(self, tokens: list[int]) -> Any:
        start = self.length
        offered = {  # not every exporter takes them all
            "input_ids": tokens,
            "attention_mask": np.ones(start + len(tokens), np.int64),
            "position_ids": np.arange(start, start + len(tokens)),
        }
        return self.model.run(*([offered[name]] for name in self.names))["logits"][0, -1]


def resident_mib() -> float:
    found = re.search(r"VmRSS:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[1]) / 1024 if found else float("nan")


class Chat:
    def __init__(self, decoder: Decoder, options: argparse.Namespace) -> None:
        self.decoder, self.options = decoder, options
        self.tokenizer = Tokenizer.from_file(str(options.tokenizer))
        self.random = np.random.default_rng(options.seed)
        self.turn_starts: list[int] = []

    def prompt_for(self, message: str) -> list[int]:
        # The last answer's end was drawn or cut off, and so is not in the cache yet.
        before = "" if self.decoder.length else f"{START}system\n{self.options.system}"
        text = f"{before}{END}\n{START}user\n{message}{END}\n{START}assistant\n"
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def draw(self, logits: Any) -> int:
        noise = self.options.temperature and self.random.gumbel(size=len(logits))
        return int(np.argmax(logits + self.options.temperature * noise))

    def generate(self, logits: Any) -> Iterator[int]:
        for _ in range(self.options.max_tokens):
            token = self.draw(logits)
            if token == self.tokenizer.token_to_id(END):
                return
            yield token
            logits = self.decoder.feed([token])

    def answer(self, message: str) -> None:
        prompt, start = self.prompt_for(message), self.decoder.length
        began = time.perf_counter()
        logits = self.decoder.feed(prompt)
        prompted = time.perf_counter()
        self.turn_starts.append(start)
        stream = DecodeStream(skip_special_tokens=True)
        try:
            for token in self.generate(logits):
                print(stream.step(self.tokenizer, token) or "", end="", flush=True)
        finally:
            print(flush=True)
            count = self.decoder.length - start - len(prompt)
            print(
                f"[prompt {len(prompt)} tokens at {len(prompt) / (prompted - began):.0f}/s, "
                f"answer {count} at {count / (time.perf_counter() - prompted):.1f}/s, "
                f"cache {self.decoder.length} of {self.decoder.capacity}, "
                f"resident {resident_mib():.0f} MiB]",
                file=sys.stderr,
            )

    def obey(self, line: str) -> None:
        model = self.decoder.model
        match line.split(maxsplit=1):
            case ["/undo"] if self.turn_starts:
                model.truncate_state(self.turn_starts.pop())
            case ["/undo"]:
                print("There is no turn to take back.", file=sys.stderr)
            case ["/reset"]:
                model.reset()
                self.turn_starts.clear()
            case ["/save", path]:
                model.save_state(path)
            case ["/load", path]:
                model.load_state(path)
                self.turn_starts.clear()
            case _:
                print("The commands are /undo, /reset, /save FILE and /load FILE.", file=sys.stderr)

    def take(self, line: str) -> None:
        try:
            (self.obey if line.startswith("/") else self.answer)(line)
        except CacheFull:
            print(
                f"The cache is full: it holds {self.decoder.length} of {self.decoder.capacity} "
                "tokens. /undo or /reset makes room, and a larger --dim a larger cache.",
                file=sys.stderr,
            )
        except ModelError as error:
            print(f"error: {error}", file=sys.stderr)


def lines() -> Iterator[str]:
    while True:
        try:
            yield input("> " if sys.stdin.isatty() else "").strip()
        except EOFError:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="of the library")
    parser.add_argument("name", help="as given to --name")
    parser.add_argument("tokenizer", type=Path, help="the tokenizer.json beside the ONNX file")
    parser.add_argument("--system", default=SYSTEM, help="the system's message")
    parser.add_argument("--temperature", type=float, default=0, help="default 0, the likeliest")
    parser.add_argument("--seed", type=int, help="for a temperature above 0")
    parser.add_argument("--max-tokens", type=int, default=256, help="of one answer; default 256")
    options = parser.parse_args()
    if not options.tokenizer.is_file():
        parser.error(f"{options.tokenizer} is not a file")
    try:
        with Model(options.folder, options.name) as model:
            if not model.description.state_count:
                sys.exit("error: the library has no cache; compile it with --state")
            chat = Chat(Decoder(model), options)
            for line in filter(None, lines()):
                chat.take(line)
    except (OSError, ModelError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print()


if __name__ == "__main__":
    main()
