"""Writes the page and the summary, and replaces no file but an earlier one of ours."""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.cases.io import files, publish, seals


def check(paths: Collection[Path], *, force: bool) -> None:
    """Raises InputError unless the paths may be written. A link stands for its target."""
    targets = [Path(os.path.realpath(path)) if path.is_symlink() else path for path in paths]
    for path, target in zip(paths, targets, strict=True):
        if target.is_symlink() or path.exists() != target.exists():  # A loop, or /dev/stdout.
            raise InputError(f"{path}: it leads to no file")
    publish.refuse((path for path in targets if path.exists() and not _is_ours(path)), force=force)


def write(texts: Mapping[Path, str], *, force: bool) -> None:
    """Writes all or none. A link stays a link."""
    check(texts, force=force)
    with contextlib.ExitStack() as stack:
        for path, text in texts.items():
            new = stack.enter_context(files.replacing(path))
            new.write_text(text, encoding="utf-8")
            seals.add_to_text(new, {})


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    if seal := seals.read(path):
        return seal.intact and not seal.files and path.suffix != ".npz"
    # An empty file, as mktemp and CI services make for us to fill, has nothing to lose.
    return not path.stat().st_size
