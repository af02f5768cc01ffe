"""Finds what backend tests left in `bazel-testlogs`, whichever run left it."""

import dataclasses
import json
import os
import re
import zipfile
import zlib
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.report import records, stored

_OUTPUTS = "test.outputs"
_ARCHIVE = "outputs.zip"  # What Bazel makes of them, unless --nozip_undeclared_test_outputs.
_PART = re.compile(r"(?:shard_\d+_of_(\d+))?_?(?:run_\d+_of_(\d+))?")


@dataclasses.dataclass(frozen=True)
class Logs:
    """A folder of test logs. Keys are paths within it, one for each shard of each run of a test.

    Attributes:
        written: When each part was, in seconds since the epoch.
        unreadable: Why a file that should be a part is not.
    """

    root: Path
    parts: dict[Path, stored.Part] = dataclasses.field(default_factory=dict)
    written: dict[Path, float] = dataclasses.field(default_factory=dict)
    unreadable: dict[Path, str] = dataclasses.field(default_factory=dict)

    def latest(self) -> dict[Path, list[stored.Part | None]]:
        """Each test's parts, with None for one that is missing.

        Bazel keeps the parts of earlier runs that had other numbers of shards or repeats.
        """
        layouts: dict[Path, tuple[int, int]] = {}
        for path in sorted(self.parts, key=self.written.__getitem__):
            test, layout = _split(path)
            layouts[test] = layout
        found: dict[Path, list[stored.Part | None]] = {test: [] for test in layouts}
        for path, part in self.parts.items():
            test, layout = _split(path)
            if layout == layouts[test]:
                found[test].append(part)
        for test, (shards, runs) in layouts.items():
            if len(found[test]) < shards * runs:
                found[test].append(None)
        return found


def read(root: Path) -> Logs:
    logs = Logs(root)
    for folder, children, _ in os.walk(root):
        children.sort()
        if _OUTPUTS not in children:
            continue
        children.remove(_OUTPUTS)
        place = Path(folder).relative_to(root)
        for path in (Path(folder, _OUTPUTS, name) for name in (records.FILE_NAME, _ARCHIVE)):
            try:
                if part := _read_part(path):
                    logs.parts[place], logs.written[place] = part, path.stat().st_mtime
            except InputError as error:
                logs.unreadable[place] = str(error)
    return logs


def _read_part(path: Path) -> stored.Part | None:
    """None if there is no such file, or if it is another kind of test's."""
    if not path.is_file():
        return None
    with files.blame(path, ValueError, RecursionError, zipfile.BadZipFile, zlib.error):
        if path.name != _ARCHIVE:
            document = files.read_json(path, stored.MAX_BYTES)
        else:
            with zipfile.ZipFile(path) as archive:
                if records.FILE_NAME not in archive.namelist():
                    return None
                if archive.getinfo(records.FILE_NAME).file_size > stored.MAX_BYTES:
                    raise InputError(f"its results are over the limit of {stored.MAX_BYTES} bytes")
                document = json.loads(archive.read(records.FILE_NAME))
        return stored.part(document) if stored.is_part(document) else None


def _split(path: Path) -> tuple[Path, tuple[int, int]]:
    """The folder of a part's test, and its numbers of shards and runs."""
    if numbers := _PART.fullmatch(path.name):
        return path.parent, (int(numbers[1] or 1), int(numbers[2] or 1))
    return path, (1, 1)
