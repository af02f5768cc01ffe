"""Finds the files that a source reads."""

import sys
from pathlib import Path

from touchstone.cases.errors import InputError

# Where `data_path` looks: the repositories of a suite's `data`, or from the command line, the
# current folder.
_roots: list[Path] = []


def data_path(path: str) -> Path:
    """A file in the suite's `data`, by its path within its own repository."""
    found = [root / path for root in _roots if (root / path).exists()]
    if len(found) != 1:
        raise InputError(f"{len(found)} files in the suite's `data` have the path {path!r}")
    return found[0]


def set_roots(folders: list[str]) -> None:
    """Lets sources read data from `folders`, and import from them."""
    _roots[:] = map(Path, folders)
    sys.path.extend(folder for folder in folders if folder not in sys.path)
