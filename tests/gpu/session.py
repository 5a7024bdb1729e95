"""Runs the commands of a check against one deadline, and writes each result as it comes."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
Facts = dict[str, Any]


class Skipped(Exception):
    """A check that could not be made."""


class Failed(Exception):
    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


def require(holds: object, complaint: str, facts: Facts) -> None:
    if not holds:
        raise Failed(complaint, json.dumps(facts))


def pip_cudnn() -> Path | None:
    homes = (Path(folder) / "nvidia/cudnn" for folder in sys.path)
    return next((home for home in homes if (home / "include/cudnn.h").exists()), None)


def child_environment() -> dict[str, str]:
    def prepend(variable: str, folder: Path) -> None:
        environment[variable] = os.pathsep.join(filter(None, [str(folder), os.getenv(variable)]))

    environment = dict(os.environ, PYTHONDONTWRITEBYTECODE="1", HF_HUB_OFFLINE="1")
    prepend("PYTHONPATH", ROOT / "models")
    prepend("PATH", Path(sys.executable).parent)  # for a meson and a ninja from pip
    environment.setdefault("VIRTUAL_ENV", sys.prefix)  # where arenac looks for pip's libraries
    if cudnn := pip_cudnn():
        environment.setdefault("CUDNN_HOME", str(cudnn))
    return environment


def stop(process: "subprocess.Popen[str]") -> None:
    """Asks first, so that arenac can end its compilers and remove its scratch files."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(3)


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
    def __init__(self, results: Path, seconds: float, is_emulated: bool) -> None:
        self.results, self.is_emulated = results, is_emulated
        self.deadline = time.monotonic() + seconds
        self.environment = child_environment()
        self.checks: list[Facts] = []
        self.running: set[subprocess.Popen[str]] = set()
        self.lock = threading.Lock()

    def call(self, *command: object, seconds: float = 300, **environment: str) -> str:
        """Returns standard output. A command that takes too long is ended, children and all."""
        with self.lock:
            left = self.deadline - time.monotonic()
            if left <= 0:
                raise Skipped("out of time")
            process = subprocess.Popen(
                list(map(str, command)),
                env=self.environment | environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
                process_group=0,
            )
            self.running.add(process)
        try:
            output, errors = process.communicate(timeout=min(seconds, left))
        except subprocess.TimeoutExpired:
            stop(process)
            if left < seconds:
                raise Skipped("out of time") from None
            raise Failed(f"still running after {seconds} s") from None
        if process.returncode:
            said = errors.strip() or output.strip() or f"exit status {process.returncode}"
            raise Failed(said[-4000:], output)
        return output

    def close(self) -> None:
        """Ends what is still running, and lets nothing more start."""
        with self.lock:
            self.deadline = 0
        for process in self.running:
            if process.poll() is None:
                stop(process)

    def attempt(self, subject: str, check: str, action: Callable[[], Facts]) -> bool:
        start = time.monotonic()
        try:
            facts = {"result": "passed"} | action()
        except Skipped as error:
            facts = {"result": "skipped", "reason": str(error)}
        except Failed as error:
            facts = {"result": "failed", "reason": str(error), "output": error.output[-20000:]}
        except (OSError, ValueError, KeyError) as error:  # a missing tool, or an odd reply
            facts = {"result": "failed", "reason": repr(error)}
        seconds = round(time.monotonic() - start, 1)
        with self.lock:
            self.checks.append({"subject": subject, "check": check, "seconds": seconds} | facts)
            self.save()
            line = f"{subject:<16} {check:<20} {facts['result']:<8} {summary(facts)}"
            print(line.rstrip(), flush=True)
        return bool(facts["result"] == "passed")

    def save(self) -> None:
        results = {"format": 1, "emulated": self.is_emulated, "checks": self.checks}
        draft = Path(f"{self.results}.new")
        draft.write_text(json.dumps(results, indent=1) + "\n")
        draft.replace(self.results)
