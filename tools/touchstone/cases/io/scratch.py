"""Temporary folders that the next run clears if their own run is killed."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX, _SUFFIX = ".touchstone-", ".tmp"
# A run holds a lock on this file in each of its folders. The system frees it however the run ends.
_LOCK = "lock"


@contextlib.contextmanager
def folder(parent: Path) -> Iterator[Path]:
    """An empty folder, within a hidden one in `parent` that goes when the block ends."""
    clear_abandoned(parent)
    owner, lock = os.getpid(), None
    while lock is None:  # Another run may clear it before it is locked.
        outer = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, parent))
        lock = _claim(outer, without_locks=True)
    try:
        (outer / "files").mkdir()
        yield outer / "files"
    finally:
        os.close(lock)
        if os.getpid() == owner:  # And not a fork, which would remove it in mid-run.
            shutil.rmtree(outer, ignore_errors=True)


def clear_abandoned(parent: Path) -> None:
    for outer in parent.glob(f"{_PREFIX}*{_SUFFIX}"):
        with contextlib.suppress(OSError):  # It may be another user's.
            if not outer.is_symlink() and (lock := _claim(outer)) is not None:
                shutil.rmtree(outer, ignore_errors=True)
                os.close(lock)


def _claim(outer: Path, *, without_locks: bool = False) -> int | None:
    """The descriptor that holds its lock. None if another run has it, or has removed it.

    Args:
        without_locks: Whether to go on where the file system has no locks.
    """
    try:
        lock = os.open(outer / _LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_claimed = (outer / _LOCK).exists()
    except OSError as error:
        is_claimed = without_locks and not isinstance(error, BlockingIOError)
    if is_claimed:
        return lock
    os.close(lock)
    return None
