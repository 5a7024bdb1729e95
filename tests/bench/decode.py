"""Time SmolLM2-135M's prompt and tokens beside ONNX Runtime and llama.cpp, as a Markdown table.

All read a prompt in chunks and then take single tokens, and they take turns, round by round. A
figure is the best of the rounds. What fails is reported and left out, and makes the exit status 1.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import decode_models
from contenders import Failure, call

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "arenac"
BITS = {"int4": "4 bits", "float": "float32"}
THREADS, CHUNK, PASSES = (1, 2), 128, 2

Times = tuple[float, float]  # the milliseconds of the whole prompt, and of one token


@dataclass
class Row:
    runtime: str
    bits: str
    threads: int
    token_bytes: float  # the weights and the cache that a token has to read
    take_turn: Callable[[], Times]
    turns: list[Times] = field(default_factory=list)
    bandwidth: float = 0


class Bench:
    """The three runtimes on the network at one width of weights."""

    def __init__(self, bits: str, options: argparse.Namespace, scratch: Path) -> None:
        self.bits, self.options, self.scratch = bits, options, scratch
        self.model = options.models / f"smollm2_{bits}" / "model.onnx"
        if not self.model.exists():
            decode_models.export_onnx(bits, self.model.parent)
        self.lengths = [min(CHUNK, options.prompt - at) for at in range(0, options.prompt, CHUNK)]
        self.lengths += [1] * options.tokens
        self.dims = self.write_data_sets()

    def write_data_sets(self) -> list[str]:
        """Returns the flags for the dimensions that this file names."""
        import numpy as np
        import onnx
        from decode_peer import input_names

        model, sizes = onnx.load(self.model, load_external_data=False), decode_models.config()
        random, seen = np.random.default_rng(0), 0
        for k, length in enumerate(self.lengths):
            offered = {
                "input_ids": random.integers(sizes["vocab_size"], size=length),
                "attention_mask": np.ones(seen + length, np.int64),
                "position_ids": np.arange(seen, seen + length),
            }
            (folder := self.scratch / f"test_data_set_{k}").mkdir(parents=True)
            for i, name in enumerate(input_names(model)):
                np.save(folder / f"input_{i}.npy", offered[name][None])
            seen += length
        head = sizes["hidden_size"] // sizes["num_attention_heads"]
        summary = {"runs": len(self.lengths), "capacity": seen, "head": head}
        (self.scratch / "sizes.json").write_text(json.dumps(summary))
        ranges = {
            "sequence_length": f"1..{CHUNK}",
            "past_sequence_length": f"0..{seen}",
            "total_sequence_length": f"1..{seen}",
            "kv_cache_dim": head,
        }
        named = {d.dim_param for i in model.graph.input for d in i.type.tensor_type.shape.dim}
        return [f"--dim={name}={sizes}" for name, sizes in ranges.items() if name in named]

    def token_bytes(self, scale_bytes: int, cache_bytes: int) -> float:
        a_weight = 0.5 + scale_bytes / decode_models.BLOCK if self.bits == "int4" else 4
        depth = self.options.prompt + self.options.tokens / 2
        cache = decode_models.cache_elements_a_position() * depth * cache_bytes
        return decode_models.matrix_weights() * a_weight + cache

    def summarise(self, run_ms: list[float]) -> Times:
        tokens = self.options.tokens
        return sum(run_ms[:-tokens]), statistics.mean(run_ms[-tokens:])

    def arenac(self, threads: int) -> Row:
        program, flags = self.scratch / f"model_{threads}", self.options.flags.split()
        state = "--state", "present.*=past_key_values.*", "--last", "logits"
        words = *self.dims, *state, "--threads", threads, *flags
        call(self.options.arenac, "compile", self.model, "-o", program, *words)
        plan = json.loads(call(self.options.arenac, "plan", self.model, "--json", *words).stdout)
        position_bytes = sum(size.get("position_bytes", 0) for size in plan["sizes"])
        cache_bytes = round(position_bytes / decode_models.cache_elements_a_position())

        def take_turn() -> Times:
            done = call(program, "--data-sets", self.scratch, "--bench", PASSES, "--json")
            return self.summarise(json.loads(done.stdout)["run_ms"])

        return Row("arenac", self.bits, threads, self.token_bytes(4, cache_bytes), take_turn)

    def onnxruntime(self, threads: int) -> Row:
        command = sys.executable, HERE / "decode_peer.py", self.model, self.scratch, threads, PASSES

        def take_turn() -> Times:
            return self.summarise(json.loads(call(*command).stdout))

        return Row("ONNX Runtime", self.bits, threads, self.token_bytes(4, 4), take_turn)

    def llama(self, threads: int) -> Row:
        options = self.options
        path = options.gguf / f"smollm2_{self.bits}.gguf"
        if not path.exists():
            options.gguf.mkdir(parents=True, exist_ok=True)
            decode_models.write_gguf(self.bits, path)
        command = find_llama(options.llama), "-m", path, "-t", threads, "-r", PASSES, "-o", "json"

        def best_ms(*test: object) -> float:
            # Which of its two kinds of attention is the faster depends on the test.
            found = json.loads(call(*command, "-ub", CHUNK, "-fa", "0,1", *test).stdout)
            return min(min(entry["samples_ns"]) for entry in found) / 1e6

        def take_turn() -> Times:
            tokens = best_ms("-p", 0, "-n", options.tokens, "-d", options.prompt)
            return best_ms("-p", options.prompt, "-n", 0), tokens / options.tokens

        return Row("llama.cpp", self.bits, threads, self.token_bytes(2, 2), take_turn)


def find_llama(prefix: Path) -> Path:
    program = prefix / "bin/llama-bench"
    if not program.exists():
        if not shutil.which("micromamba"):
            raise Failure(f"there is no {program}, and no micromamba to install it; see --llama")
        channel = "--override-channels", "-c", "conda-forge"
        call("micromamba", "create", "-y", "-p", prefix, *channel, "llama.cpp=*=cpu*")
    return program


def llama_instructions(options: argparse.Namespace) -> str:
    """They decide its speed, and a build for all machines may use few."""
    program, path = options.llama / "bin/llama-completion", next(options.gguf.glob("*.gguf"), None)
    try:
        said = call(program, "-m", path, "-p", "a", "-n", 1, "-c", 256, "-no-cnv").stderr
    except (Failure, OSError):
        return "unknown instructions"
    line = said.partition("system_info")[2].partition("\n")[0]
    return ", ".join(re.findall(r"\b((?:S?SSE|AVX|AMX|FMA|F16C|NEON|SVE|DOTPROD)\w*) = 1", line))


def measure(bits: str, options: argparse.Namespace, failures: list[str]) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        bench, reader, rows = Bench(bits, options, Path(name)), Path(name) / "bandwidth", []
        call("cc", "-O2", "-march=native", "-pthread", HERE / "bandwidth.c", "-o", reader)
        for threads in THREADS:
            for prepare in bench.arenac, bench.onnxruntime, bench.llama:
                try:
                    rows.append(prepare(threads))
                except Failure as failure:
                    failures.append(str(failure))
        for _ in range(options.rounds):
            for row in rows[:]:
                try:
                    row.turns.append(row.take_turn())
                except Failure as failure:
                    failures.append(str(failure))
                    rows.remove(row)
                # A buffer of the token's own size gets as much help from the caches.
                rate = float(call(reader, int(row.token_bytes), row.threads).stdout)
                row.bandwidth = max(row.bandwidth, rate)
    return rows


def print_table(rows: list[Row], options: argparse.Namespace) -> None:
    ours = f"{call(options.arenac, '--version').stdout.strip()} {options.flags}".strip()
    llamas = [path.stem for path in options.llama.glob("conda-meta/llama.cpp-*.json")]
    print(
        f"{', '.join([ours, 'ONNX Runtime ' + metadata.version('onnxruntime'), *llamas])}. "
        f"A prompt of {options.prompt} in chunks of {CHUNK}, then {options.tokens} tokens. "
        "ONNX Runtime computes every position's logits. llama.cpp's cache is float16, "
        f"and its kernels were built for {llama_instructions(options)}.\n\n"
        "| Weights | Threads | Runtime | Prompt, tokens/s | Tokens/s | MB a token | "
        "Bandwidth, GB/s | A token's share of it |\n" + "| --- " * 3 + "| ---: " * 5 + "|"
    )
    for row in rows:
        prompt_ms, token_ms = map(min, zip(*row.turns))
        bandwidth = max(r.bandwidth for r in rows if (r.bits, r.threads) == (row.bits, row.threads))
        print(
            f"| {BITS[row.bits]} | {row.threads} | {row.runtime} | "
            f"{options.prompt / prompt_ms * 1e3:.0f} | {1e3 / token_ms:.1f} | "
            f"{row.token_bytes / 1e6:.0f} | {bandwidth / 1e9:.1f} | "
            f"{row.token_bytes / (token_ms / 1e3) / bandwidth:.0%} |"
        )


def count(word: str) -> int:
    if int(word) < 1:
        raise ValueError
    return int(word)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench-decode", description=__doc__)
    add: Any = parser.add_argument
    models = "has smollm2_int4/model.onnx and smollm2_float/model.onnx, or gets them exported"
    add("--models", type=Path, default=CACHE / "decode", help=models)
    add("--gguf", type=Path, default=CACHE / "decode", help="where the GGUF files are kept")
    llama = "has bin/llama-bench, or gets it from conda-forge"
    add("--llama", type=Path, default=CACHE / "llama.cpp", help=llama)
    add("--only", choices=BITS, help="one width of weights")
    add("--prompt", type=count, default=256, help="default 256")
    add("--tokens", type=count, default=32, help="default 32")
    add("--rounds", type=count, default=3, help="default 3")
    add("--flags", default="", help="for arenac, as in --flags='--cache-type fp16'")
    add("--arenac", default=os.environ.get("ARENAC", str(HERE.parents[1] / "build/arenac")))
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    rows: list[Row] = []
    failures: list[str] = []
    for bits in [options.only] if options.only else BITS:
        try:
            rows += measure(bits, options, failures)
        except Failure as failure:
            failures.append(str(failure))
    if rows:
        print_table(rows, options)
    for message in failures:
        print(f"failed: {message}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
