"""Puts new output in a user's folder once all of it is written, and leaves their other files."""

import contextlib
import shutil
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

from touchstone.cases import folder
from touchstone.cases.errors import InputError


@contextlib.contextmanager
def staging(destination: Path) -> Iterator[Path]:
    """An empty folder whose content moves into `destination` if the block ends without an error."""
    if destination.exists() and not destination.is_dir():
        raise InputError(f"{destination}: it is a file, not a folder")
    # On the destination's own file system, so that only renames remain, which need no space.
    near = next(p for p in (destination.absolute(), *destination.absolute().parents) if p.exists())
    try:
        with tempfile.TemporaryDirectory(dir=near, prefix=".touchstone-") as staged:
            yield Path(staged)
            held = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
            try:
                _move(Path(staged), destination)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, held)
    except OSError as error:
        raise InputError(f"{destination}: {error.strerror or error}") from error


def _move(source: Path, destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    if (source / folder.MANIFEST).exists() and (destination / folder.MANIFEST).exists():
        for outdated in folder.own_entries(destination):
            if outdated.is_dir():
                shutil.rmtree(outdated)
            elif not (source / outdated.name).exists():
                outdated.unlink()
    for entry in source.iterdir():
        if entry.is_dir():
            _move(entry, destination / entry.name)
        else:
            entry.replace(destination / entry.name)
