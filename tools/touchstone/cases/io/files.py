"""Reads users' files with errors that name them, and writes ours whole or not at all."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from touchstone.cases.errors import InputError

MAX_TEXT_BYTES = 16 << 20
_LFS_POINTER = b"version https://git-lfs"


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


@contextlib.contextmanager
def blame(subject: Path | str, *kinds: type[Exception]) -> Iterator[None]:
    """Turns an InputError, an OSError or any of `kinds` into an InputError that names `subject`."""
    blamed: tuple[type[Exception], ...] = (InputError, *kinds)
    try:
        yield
    except OSError as error:
        raise InputError(f"{subject}: {error.strerror or error}") from error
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
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".touchstone-") as staging:
            yield Path(staging, destination.name)
            Path(staging, destination.name).replace(destination)


def write_text(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a file")
    with replacing(path) as new:
        new.write_text(text, encoding="utf-8")
