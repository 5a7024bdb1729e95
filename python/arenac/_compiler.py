"""Runs the compiler that the package carries, in a process of its own.

So its memory is gone before the model runs, and an interrupt stops it at once.
"""

import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
from importlib import resources
from typing import NamedTuple

from ._errors import CompileError, LimitError, OptionError

PROGRAM = str(resources.files("arenac") / "arenac")

_logger = logging.getLogger("arenac")
_ERRORS = {2: OptionError, 3: LimitError}  # by exit status
_PROGRESS = re.compile(rb"\r\x1b\[K(?:\[[#.]+\][^\r\n]*)?")


class Said(NamedTuple):
    output: str
    log: str


def _follow(stream: int) -> bytes:
    """Reads the log to its end, and shows the progress that is mixed with it."""
    log = bytearray()
    while chunk := os.read(stream, 1 << 16):
        log += chunk
        if progress := b"".join(_PROGRESS.findall(chunk)):
            print(progress.decode(errors="replace"), end="", file=sys.stderr, flush=True)
    return _PROGRESS.sub(b"", log)


def _failure(status: int, log: str) -> CompileError:
    before, found, message = f"\n{log}".rpartition("\nerror: ")
    if status < 0 or not found:
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        before, message = log, f"the compiler ended early: {cause}"
    error = _ERRORS.get(status, CompileError)(message.rstrip())
    if status != 3 and before.strip():  # such as what the C compiler said
        error.add_note("\n".join(before.strip().splitlines()[-20:]))
    return error


def _shows_progress() -> bool:
    return sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def run_compiler(command: str, *words: str) -> Said:
    progress = ["--progress=always"] if _shows_progress() and command != "export" else []
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            [PROGRAM, command, *progress, *words],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
        ) as process,
    ):
        assert process.stderr
        try:
            log = _follow(process.stderr.fileno()).decode(errors="replace")
        except BaseException:
            process.terminate()  # on which it removes what it has begun
            process.wait()
            raise
        if status := process.wait():
            raise _failure(status, log)
        output.seek(0)
        return Said(output.read().decode(errors="replace"), log)


def tell(log: str) -> None:
    """A note says what was decided on the user's behalf, so it is a warning."""
    for line in log.splitlines():
        _logger.log(logging.WARNING if line.startswith("note: ") else logging.INFO, "%s", line)
