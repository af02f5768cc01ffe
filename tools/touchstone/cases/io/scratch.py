"""Temporary folders that the next run clears if their own run is killed."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_SCRATCH_PREFIX, _SCRATCH_SUFFIX = ".touchstone-", ".tmp"
# A run holds a lock on this file in each of its folders. The system frees it however the run ends.
_SCRATCH_LOCK = "lock"


@contextlib.contextmanager
def folder(parent: Path) -> Iterator[Path]:
    """An empty folder, within a hidden one in `parent` that goes when the block ends."""
    clear_abandoned(parent)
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


def clear_abandoned(parent: Path) -> None:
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
