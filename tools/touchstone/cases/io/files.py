"""Reads users' files with errors that name them, and writes ours whole or not at all.

New files are written in a temporary folder, which the next run clears if its own run is killed.
"""

import contextlib
import fcntl
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from touchstone.cases.errors import InputError

_SCRATCH_PREFIX, _SCRATCH_SUFFIX = ".touchstone-", ".tmp"
# A run holds a lock on this file in each of its folders. The system frees it however the run ends.
_SCRATCH_LOCK = "lock"

MAX_TEXT_BYTES = 16 << 20
_LFS_POINTER = b"version https://git-lfs"
# How the C library, Python's `tempfile` and a signal say that a file could not be written.
_NO_SPACE = re.compile(
    r"No space left on device|Dis[kc] quota exceeded|File too large|File size limit exceeded"
    r"|No usable temporary directory|SIGXFSZ"
)


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """An empty folder, within a hidden one in `parent` that goes when the block ends."""
    clear_abandoned_scratch(parent)
    owner, lock = os.getpid(), None
    while lock is None:  # Another run may clear the folder before it is locked.
        outer = Path(tempfile.mkdtemp(_SCRATCH_SUFFIX, _SCRATCH_PREFIX, parent))
        lock = _claim(outer, without_locks=True)
    try:
        (outer / "files").mkdir()
        yield outer / "files"
    finally:
        os.close(lock)
        if os.getpid() == owner:  # A fork would remove the folder while it is in use.
            shutil.rmtree(outer, ignore_errors=True)


def clear_abandoned_scratch(parent: Path) -> None:
    for outer in parent.glob(f"{_SCRATCH_PREFIX}*{_SCRATCH_SUFFIX}"):
        with contextlib.suppress(OSError):  # It may be another user's.
            if not outer.is_symlink() and (lock := _claim(outer)) is not None:
                shutil.rmtree(outer, ignore_errors=True)
                os.close(lock)


def _claim(outer: Path, *, without_locks: bool = False) -> int | None:
    """Locks a scratch folder, and gives the descriptor; or None if another run has or removed it.

    Args:
        without_locks: Whether to go on where the file system has no locks.
    """
    try:
        lock = os.open(outer / _SCRATCH_LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_claimed = (outer / _SCRATCH_LOCK).exists()
    except OSError as error:
        is_claimed = without_locks and not isinstance(error, BlockingIOError)
    if is_claimed:
        return lock
    os.close(lock)
    return None


def read_bytes(path: Path, limit: int) -> bytes:
    check_readable(path, limit)
    with blame(path):
        return path.read_bytes()


def check_readable(path: Path, limit: int) -> None:
    with blame(path):
        if path.exists() and not path.is_file():
            raise InputError("not a file")
        if (size := path.stat().st_size) > limit:
            raise InputError(f"{size} bytes is more than the limit of {limit}")
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
        if start == _LFS_POINTER:
            raise InputError("this is a Git LFS pointer, not the file itself; run `git lfs pull`")


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    content = read_bytes(path, limit)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 (at byte {error.start}); save it as UTF-8") from error


def read_json(path: Path, limit: int = MAX_TEXT_BYTES) -> Any:
    text = read_text(path, limit)
    with blame(path, json.JSONDecodeError, RecursionError):
        return json.loads(text)


def lack_of_space(text: str) -> str | None:
    """What to tell the user, if a message or a log says that there was no room to write."""
    found = _NO_SPACE.search(text)
    return found and (
        f"out of disk space ({found[0]}); free some, raise `ulimit -f`, or set TMPDIR to a "
        "folder with more room"
    )


def require_space(text: str) -> None:
    """Raises InputError for a failure that comes of a full disk, so that no backend is blamed."""
    if problem := lack_of_space(text):
        raise InputError(problem)


def reason(error: OSError) -> str:
    return lack_of_space(str(error)) or str(error.strerror or error)


@contextlib.contextmanager
def blame(subject: Path | str, *kinds: type[Exception]) -> Iterator[None]:
    """Turns an InputError, an OSError or any of `kinds` into an InputError that names `subject`."""
    blamed: tuple[type[Exception], ...] = (InputError, *kinds)
    try:
        yield
    except OSError as error:
        raise InputError(f"{subject}: {reason(error)}") from error
    except blamed as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(
            cause if cause.startswith(str(subject)) else f"{subject}: {cause}"
        ) from error


@contextlib.contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """A path at which to write a file, which then takes the place of `destination`."""
    destination = destination.resolve()
    with blame(destination):
        destination.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(destination.parent) as staging:
            yield staging / destination.name
            (staging / destination.name).replace(destination)


def write_text(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a file")
    with replacing(path) as new:
        new.write_text(text, encoding="utf-8")
