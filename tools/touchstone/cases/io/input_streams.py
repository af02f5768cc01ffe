"""Splits the sources of many input sets, so that they can be read one at a time."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.cases.io import data_sets
from touchstone.cases.io.tensor_files import Source

_SUFFIXES = (".npz", ".npy", ".json", ".bin", ".raw")
# As in the folders that `golden` writes.
_NO_INPUTS = ("output", "expected", ".")


def split(sources: Iterable[Source]) -> Iterator[list[Source]]:
    """Lists for `tensor_files.read_sets`. Files that each name their one tensor stay together."""
    named: list[Source] = []
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            yield [source]
        elif (path := Path(source)).is_dir():
            yield from ([each] for each in _sets_in(path))
        elif path.suffix.lower() == ".pb" or ("=" in str(path) and not path.exists()):
            named.append(source)
        else:
            yield [source]
    if named:
        yield named


def _sets_in(folder: Path) -> list[Path]:
    if any(folder.glob("input_*.pb")):
        return [folder]
    files = (path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES)
    found = data_sets.find(folder) or [p for p in files if not p.name.startswith(_NO_INPUTS)]
    if not found:
        raise InputError(
            f"{folder}: it holds no test_data_set folder, and no {', '.join(_SUFFIXES)} file"
        )
    return sorted(found, key=lambda path: (len(path.name), path.name))
