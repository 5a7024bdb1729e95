"""The folders that hold builds, and models that came from memory.

Whoever uses a folder holds a shared lock on it, and only one that nobody holds is ever removed. So
any number of threads and processes may share the cache, and one that is killed leaves no lock.
"""

import contextlib
import fcntl
import os
import shutil
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path

from ._errors import CompileError
from ._options import StrPath

MOST_BYTES = 10 << 30
MOST_FOLDERS = 200

_PREFIX = "v1-"
_SCRATCH = f"{_PREFIX}scratch-"


def cache_root(given: StrPath | None) -> Path:
    if given is not None:
        return Path(given).absolute()
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "arenac" / "builds"


def _lock_in_place(path: Path, operation: int) -> int | None:
    """A locked descriptor, or None if the folder is held or has gone meanwhile."""
    with contextlib.ExitStack() as undo, contextlib.suppress(FileNotFoundError, BlockingIOError):
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        undo.callback(os.close, descriptor)
        fcntl.flock(descriptor, operation)
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            undo.pop_all()
            return descriptor
    return None


def _remove_unless_held(path: Path) -> None:
    if (descriptor := _lock_in_place(path, fcntl.LOCK_EX | fcntl.LOCK_NB)) is not None:
        shutil.rmtree(path, ignore_errors=True)
        os.close(descriptor)


def _release(descriptor: int, path: Path) -> None:
    os.close(descriptor)
    if path.name.startswith(_SCRATCH):
        _remove_unless_held(path)


@contextlib.contextmanager
def _writing(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CompileError(f"cannot build in {root}: {error}; see `cache_dir`") from error


class Folder:
    """A folder of the cache, which stays while this object lives. One without a key then goes."""

    def __init__(self, root: Path, key: str | None = None) -> None:
        self.path = root / (f"{_PREFIX}{key}" if key else f"{_SCRATCH}{uuid.uuid4().hex}")
        descriptor = None
        with _writing(root):
            while descriptor is None:
                self.path.mkdir(parents=True, exist_ok=True)
                descriptor = _lock_in_place(self.path, fcntl.LOCK_SH)
        weakref.finalize(self, _release, descriptor, self.path)
        with contextlib.suppress(OSError):  # in a read-only cache
            os.utime(descriptor)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Keeps out other writers, but not those who use what is there."""
        with _writing(self.path.parent), (self.path / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _newest_first(root: Path) -> list[tuple[float, int, Path]]:
    """Each folder's last use, its bytes and its path."""
    folders = []
    for path in root.glob(f"{_PREFIX}*"):
        with contextlib.suppress(FileNotFoundError):
            size = sum(file.stat().st_size for file in path.rglob("*"))
            folders.append((path.stat().st_mtime, size, path))
    return sorted(folders, reverse=True)


def trim(root: Path) -> None:
    total = 0
    for position, (_, size, path) in enumerate(_newest_first(root)):
        total += size
        is_too_much = position >= MOST_FOLDERS or (position and total > MOST_BYTES)
        if is_too_much or path.name.startswith(_SCRATCH):
            _remove_unless_held(path)


def clear_cache(cache_dir: StrPath | None = None) -> None:
    """Removes every cached build that no session is using."""
    for path in cache_root(cache_dir).glob(f"{_PREFIX}*"):
        _remove_unless_held(path)
