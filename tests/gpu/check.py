"""Check the CUDA back end on a GPU, and write everything that was found to one JSON file.

It exports the benchmark models, checks their outputs against ONNX Runtime's, runs compute-sanitizer
on small ones, and records memory and time beside PyTorch's. It goes on past a failure, and does the
most telling checks first, in case time runs out. The exit status is 1 if any check failed, or
none passed.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
DEMO = "digits"
SMALL = [DEMO, "small_unet", "small_gpt2", "small_tagger"]
LARGE = [
    *("resnet50", "mobilenet_v2", "efficientnet_b0", "densenet121", "inception_v3", "unet"),
    *("vit_b_16", "bert", "gpt2", "lstm_tagger", "lstm_cells", "dlrm"),
]
STAGES = ["default", "plain", "sanitizer", "pytorch", "fast", "tf32", "fp16"]
Facts = dict[str, Any]


@dataclass(frozen=True)
class Variant:
    flags: str
    tolerance: float = 5e-4  # of the relative L2 error


VARIANTS = {
    "default": Variant(""),
    "plain": Variant("--disable cudnn,cublas"),
    "fast": Variant("--workspace fast"),
    # Deep networks with random weights amplify rounding a hundredfold. A wrong result is near 1.
    "tf32": Variant("--workspace fast --precision tf32", 0.1),
    "fp16": Variant("--workspace fast --precision fp16", 0.1),
}


class Skipped(Exception):
    """A check that could not be made."""


class Failed(Exception):
    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


def pip_cudnn() -> Path | None:
    homes = (Path(folder) / "nvidia/cudnn" for folder in sys.path)
    return next((home for home in homes if (home / "include/cudnn.h").exists()), None)


def child_environment() -> dict[str, str]:
    def prepend(variable: str, folder: Path) -> None:
        environment[variable] = os.pathsep.join(filter(None, [str(folder), os.getenv(variable)]))

    environment = dict(os.environ, PYTHONDONTWRITEBYTECODE="1", HF_HUB_OFFLINE="1")
    prepend("PYTHONPATH", ROOT / "models")
    if "CUDNN_HOME" not in environment and (cudnn := pip_cudnn()):
        environment["CUDNN_HOME"] = str(cudnn)
        prepend("LD_LIBRARY_PATH", cudnn / "lib")
    return environment


def stop(process: "subprocess.Popen[str]") -> None:
    """Asks first, so that arenac can end its compilers and remove its scratch files."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(5)


def summary(facts: Facts) -> str:
    parts = [facts["reason"].splitlines()[-1][:150]] if facts.get("reason") else []
    if "outputs" in facts:
        errors = (float(output.get("relative_error") or 0) for output in facts["outputs"])
        parts.append(f"error {max(errors):.1e}")
    if "actual_arena_bytes" in facts:
        parts.append(f"arena {facts['actual_arena_bytes']:,} of {facts['planned_arena_bytes']:,}")
        parts.append(f"device {facts['device_bytes']:,}")
    if "median_ms" in facts:
        parts.append(f"{facts['median_ms']:.3f} ms")
    for precision, times in facts.get("precisions", {}).items():
        parts.append(f"{precision} {times.get('graph_ms', times['eager_ms']):.3f} ms")
    return ", ".join(parts)


class Session:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.deadline = time.monotonic() + options.seconds
        self.environment = child_environment()
        self.target = ["--target", "cuda", *(["--emulate"] if options.emulate else [])]
        self.checks: list[Facts] = []
        self.lock = threading.Lock()

    def call(self, *command: object, seconds: float = 300, **environment: str) -> str:
        """Returns standard output. A command that takes too long is ended, children and all."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise Skipped("out of time")
        with subprocess.Popen(
            list(map(str, command)),
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            process_group=0,
        ) as process:
            try:
                output, errors = process.communicate(timeout=min(seconds, left))
            except (subprocess.TimeoutExpired, KeyboardInterrupt) as error:
                stop(process)
                if isinstance(error, KeyboardInterrupt):
                    raise
                if left < seconds:
                    raise Skipped("out of time") from None
                raise Failed(f"still running after {seconds} s") from None
        if process.returncode:
            said = errors.strip() or output.strip() or f"exit status {process.returncode}"
            raise Failed(said[-4000:], output)
        return output

    def attempt(self, subject: str, check: str, action: Callable[[], Facts]) -> bool:
        start = time.monotonic()
        try:
            facts = {"result": "passed"} | action()
        except Skipped as error:
            facts = {"result": "skipped", "reason": str(error)}
        except Failed as error:
            facts = {"result": "failed", "reason": str(error), "output": error.output[-20000:]}
        except (OSError, ValueError) as error:  # a missing tool, or a reply that is not JSON
            facts = {"result": "failed", "reason": str(error)}
        seconds = round(time.monotonic() - start, 1)
        with self.lock:
            self.checks.append({"subject": subject, "check": check, "seconds": seconds} | facts)
            self.save()
            line = f"{subject:<16} {check:<20} {facts['result']:<8} {summary(facts)}"
            print(line.rstrip(), flush=True)
        return bool(facts["result"] == "passed")

    def save(self) -> None:
        results = {"format": 1, "emulated": self.options.emulate, "checks": self.checks}
        draft = Path(f"{self.options.results}.new")
        draft.write_text(json.dumps(results, indent=1) + "\n")
        draft.replace(self.options.results)

    def side_by_side(self, checks: Iterable[tuple[str, str, Callable[[], Facts]]]) -> list[bool]:
        with ThreadPoolExecutor(self.options.jobs) as pool:
            try:
                return list(pool.map(lambda check: self.attempt(*check), checks))
            except KeyboardInterrupt:
                self.deadline = 0
                raise

    # The machine

    def describe_tools(self) -> Facts:
        arenac, nvcc = self.call(self.options.arenac, "--version"), shutil.which("nvcc")
        return {
            "arenac": arenac.strip(),
            "nvcc": nvcc and self.call(nvcc, "--version").strip().splitlines()[-1],
            "cudnn_home": self.environment.get("CUDNN_HOME"),
        }

    def describe_card(self) -> Facts:
        fields = ["name", "compute_cap", "driver_version", "memory.total", "memory.used"]
        reply = self.call("nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader")
        card = dict(zip(fields, reply.splitlines()[0].split(", ")))
        self.target += ["--arch", "sm_" + card["compute_cap"].replace(".", "")]
        return card

    def python(self, script: Path, *arguments: object) -> str:
        if not importlib.util.find_spec("torch"):
            raise Skipped("PyTorch is not installed")
        return self.call(sys.executable, script, *arguments)

    def dump_profile(self) -> Facts:
        return {"profile": self.call(sys.executable, HERE / "card_profile.py").strip()}

    # Models

    def paths(self, model: str) -> tuple[Path, Path]:
        if model == DEMO:
            return ROOT / "models/digits/model.onnx", ROOT / "models/digits/samples"
        folder = self.options.models / model
        return folder / "model.onnx", folder / "test_data_set_0"

    def export(self, model: str) -> Facts:
        if not any(self.paths(model)[1].glob("output_0.*")):
            script = HERE / "small.py" if model in SMALL else ROOT / "models/zoo.py"
            self.python(script, self.options.models, model)
        return {}

    def executable(self, model: str, variant: str) -> Path:
        return self.scratch / f"{model}-{variant}"

    def compile(self, model: str, variant: str, name: str, **environment: str) -> Facts:
        flags = *self.target, *VARIANTS[variant].flags.split(), "-o", self.executable(model, name)
        self.call(
            self.options.arenac, "compile", self.paths(model)[0], *flags, seconds=300, **environment
        )
        return {}

    def checked_run(self, model: str, variant: str, name: str) -> list[object]:
        check = "--check", "--tolerance", VARIANTS[variant].tolerance
        return [self.executable(model, name), "--data", self.paths(model)[1], *check]

    def measure(self, model: str, variant: str) -> Facts:
        runs, seconds = (1, 600) if self.options.emulate else (50, 90)
        reports = ["--memory", "--json", "--bench", runs]
        if model in SMALL or not self.options.emulate:
            reports.append("--profile")
        reply = self.call(*self.checked_run(model, variant, variant), *reports, seconds=seconds)
        facts: Facts = json.loads(reply)
        del facts["live_bytes"]  # the executable has already held each step to the plan
        return facts

    def run_variant(self, variant: str, models: list[str]) -> None:
        builds = [
            (m, f"{variant} build", partial(self.compile, m, variant, variant)) for m in models
        ]
        for model, is_built in zip(models, self.side_by_side(builds)):
            if is_built:  # one at a time, since they are timed and see the whole card's memory
                self.attempt(model, variant, partial(self.measure, model, variant))
            for file in self.scratch.glob(f"{model}-{variant}*"):
                file.unlink()

    def sanitize(self, model: str, variant: str) -> Facts:
        """The emulator's two orders, under the host's sanitizers, stand in for NVIDIA's tools."""
        name = f"sanitized-{variant}"
        run = self.checked_run(model, variant, name)
        if self.options.emulate:
            flags = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
            self.compile(model, variant, name, CFLAGS=flags)
            for order in ("forward", "reverse"):
                self.call(*run, ARENAC_EMULATOR_ORDER=order)
            return {}
        beside_nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parent
        sanitizer = shutil.which("compute-sanitizer") or beside_nvcc / "compute-sanitizer"
        self.compile(model, variant, name, NVCCFLAGS="-lineinfo")
        # The libraries' own kernels are not ours to mend, and the slower tools crawl through them.
        tools = ["memcheck", "racecheck", "synccheck"] if variant == "plain" else ["memcheck"]
        for tool in tools:
            self.call(sanitizer, "--tool", tool, "--error-exitcode", 9, *run, seconds=60)
        return {"tools": tools}

    def time_pytorch(self, model: str) -> Facts:
        reply = self.python(HERE / "peer.py", model, "cpu" if self.options.emulate else "cuda")
        return dict(json.loads(reply.splitlines()[-1]))

    def run_stage(self, stage: str, models: list[str]) -> None:
        small = [model for model in models if model in SMALL]
        if stage == "sanitizer":
            self.side_by_side(
                (model, f"{variant} sanitized", partial(self.sanitize, model, variant))
                for model in small
                for variant in ("default", "plain")
            )
        elif stage == "pytorch":
            for model in (model for model in models if model in LARGE):
                self.attempt(model, stage, partial(self.time_pytorch, model))
        else:
            self.run_variant(stage, small if stage == "plain" else models)

    def run(self, models: list[str]) -> None:
        if not self.attempt("machine", "tools", self.describe_tools):
            return
        if not self.options.emulate:
            if not self.attempt("machine", "card", self.describe_card):
                print("There is no GPU to check. --emulate tries the same on the CPU.")
                return
            self.attempt("machine", "cuDNN profile", self.dump_profile)
        exported = self.side_by_side((m, "export", partial(self.export, m)) for m in models)
        for stage in self.options.stages:
            self.run_stage(stage, [model for model, is_there in zip(models, exported) if is_there])


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="PATTERN", help="of " + " ".join(SMALL + LARGE))
    add("--stages", nargs="+", choices=STAGES, default=STAGES, help="by default, all in this order")
    add("--emulate", action="store_true", help="use the emulator, and PyTorch on the CPU")
    add("--results", type=Path, default=Path("gpu-check.json"), help="default %(default)s")
    add("--models", type=Path, default=ROOT / "build/models", help="where exports are kept")
    add("--arenac", default=os.getenv("ARENAC", str(ROOT / "build/arenac")), help="a built one")
    add("--seconds", type=float, default=560, help="skip what is left after so long (%(default)s)")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="exports or builds at once")
    options = parser.parse_args()
    try:
        models = [model for model in SMALL + LARGE if re.search(options.only, model)]
    except re.error as error:
        parser.error(f"--only: {error}")
    if not models:
        parser.error(f"no model matches '{options.only}'")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not options.results.parent.is_dir():
        parser.error(f"there is no folder {options.results.parent} for the results")
    return options, models


def main() -> int:
    options, models = parse_options()
    if options.emulate:
        print("Emulated on the CPU: no time here says anything about a GPU.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        session = Session(options, Path(scratch))
        session.run(models)
    results = [check["result"] for check in session.checks]
    print(f"Wrote {options.results}")
    print(", ".join(f"{results.count(word)} {word}" for word in ("passed", "failed", "skipped")))
    return int("failed" in results or "passed" not in results)


if __name__ == "__main__":
    sys.exit(main())
