"""The things that the benchmark times: arenac's executables, and other runtimes."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

# A turn lasts about this long, so that all meet the same spells of a busy or throttled machine.
TURN_MS = 150
FEWEST_RUNS, MOST_RUNS = 2, 200


class Failure(Exception):
    pass


def call(*command: object) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Failure(f"{' '.join(words)} ended with {done.returncode}: {done.stderr.strip()}")
    return done


class Contender:
    """Its figures stay NaN until they have been measured."""

    ms = first_ms = peak_bytes = math.nan

    def time_runs(self, runs: int) -> tuple[float, int]:
        """Their median in milliseconds, and the resident peak."""
        raise NotImplementedError

    def take_turn(self) -> None:
        is_first = math.isnan(self.ms)
        runs = int(TURN_MS / (self.first_ms if is_first else self.ms))
        ms, peak = self.time_runs(min(max(runs, FEWEST_RUNS), MOST_RUNS))
        self.ms = ms if is_first else min(self.ms, ms)
        self.peak_bytes = peak if is_first else max(self.peak_bytes, peak)


class Executable(Contender):
    def __init__(self, arenac: str, folder: Path, path: Path, flags: list[str]) -> None:
        self.path = path
        self.command = [path, "--data", folder / "test_data_set_0", "--json"]
        call(arenac, "compile", folder / "model.onnx", "-o", path, *flags)
        call(*self.command, "--check")

    def time_to_result(self, *options: str) -> float:
        start = time.perf_counter()
        call(*self.command, *options)
        return (time.perf_counter() - start) * 1e3

    def time_runs(self, runs: int) -> tuple[float, int]:
        # A child of this process would count Python's own peak as its own.
        done = call("time", "-f", "%M", *self.command, "--bench", runs)
        return json.loads(done.stdout)["median_ms"], int(done.stderr.split()[-1]) * 1024


class Peer(Contender):
    """A process of peer.py. It is stopped between its turns, since idle workers may spin."""

    def __init__(
        self, runtime: str, folder: Path, threads: int, preload: Path | None = None
    ) -> None:
        self.name = f"{runtime} on {folder.name}"
        script = Path(__file__).with_name("peer.py")
        self.process = subprocess.Popen(
            [sys.executable, str(script), runtime, str(folder), str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | ({"LD_PRELOAD": str(preload)} if preload else {}),
        )

    def answer(self) -> Any:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise Failure(f"{self.name} ended with {self.process.wait()}")
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def time_runs(self, runs: int) -> tuple[float, int]:
        self.process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # the missing answer tells how it ended
            print(runs, file=self.process.stdin, flush=True)
        answer = self.answer()
        return answer["median_ms"], answer["peak_bytes"]

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
