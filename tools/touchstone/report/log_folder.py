"""Finds what Touchstone's tests left in `bazel-testlogs`, whichever run left it."""

import dataclasses
import fnmatch
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.hunt import outcome
from touchstone.report import records, stored
from touchstone.report.inventory import ConversionEntry

_OUTPUTS = "test.outputs"
_ARCHIVE = "outputs.zip"  # What Bazel makes of them, unless --nozip_undeclared_test_outputs.
_FILES = (records.FILE_NAME, records.COMPARISON_FILE_NAME, f"seed_*/{outcome.FILE_NAME}")
_PART = re.compile(r"(?:shard_\d+_of_(\d+))?_?(?:run_\d+_of_(\d+))?")


@dataclasses.dataclass(frozen=True)
class Logs:
    """A folder of test logs. Keys are paths within it, one for each shard of each run of a test.

    Attributes:
        written: When each part was written, in seconds since the epoch.
        unreadable: For each part that could not be read, the reason.
    """

    root: Path
    parts: dict[Path, stored.ShardResults] = dataclasses.field(default_factory=dict)
    written: dict[Path, float] = dataclasses.field(default_factory=dict)
    unreadable: dict[Path, str] = dataclasses.field(default_factory=dict)

    def latest(self) -> dict[Path, list[stored.ShardResults | None]]:
        """Each test's parts, with None for one that is missing.

        Bazel keeps the parts of earlier runs that had other numbers of shards or repeats.
        """
        layouts: dict[Path, tuple[int, int]] = {}
        for path in sorted(self.parts, key=self.written.__getitem__):
            test, layout = _split(path)
            layouts[test] = layout
        found: dict[Path, list[stored.ShardResults | None]] = {test: [] for test in layouts}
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
        try:
            _read_part(logs, place)
        except InputError as error:
            logs.parts.pop(place, None)
            logs.written.pop(place, None)
            logs.unreadable[place] = str(error)
    return logs


def _read_part(logs: Logs, place: Path) -> None:
    """Another kind of test may have files of the same names, which are passed over."""
    label = _label(_split(place)[0])
    others = stored.ShardResults(label, "", "", finished=True, left_out=[], problems=[])
    for path, name, document in _documents(logs.root / place / _OUTPUTS):
        with files.blame(path, ValueError):
            if name == records.FILE_NAME and stored.is_part(document):
                logs.parts[place] = stored.part(document)
            elif name == records.COMPARISON_FILE_NAME and stored.is_conversion(document):
                logs.parts[place] = others
                others.conversions.append(_conversion(document, label, path.with_name("repro")))
            elif name.endswith(outcome.FILE_NAME) and stored.is_hunt(document):
                logs.parts[place] = others
                others.hunts.append(stored.hunt(document, label, path.parent))
            else:
                continue
            logs.written[place] = max(logs.written.get(place, 0), path.stat().st_mtime)


def _conversion(document: dict[str, Any], label: str, repro: Path) -> ConversionEntry:
    """The test knew its files by their places in a sandbox, which is gone."""
    here = {"repro": str(repro.absolute()) if repro.is_dir() else None}
    for key in ("original", "converted"):
        here[key] = re.sub(r".*\.runfiles/[^/]+/", "", str(document.get(key, "")))
    return stored.conversion(document | here, label)


def _documents(outputs: Path) -> Iterator[tuple[Path, str, Any]]:
    """Each of a test's outputs that may be ours: its file, its name among them, and its JSON."""
    for path in sorted(path for pattern in _FILES for path in outputs.glob(pattern)):
        yield path, str(path.relative_to(outputs)), files.read_json(path, stored.MAX_BYTES)
    if not (path := outputs / _ARCHIVE).is_file():
        return
    with (
        files.blame(path, ValueError, RecursionError, zipfile.BadZipFile, zlib.error),
        zipfile.ZipFile(path) as archive,
    ):
        for name in sorted(n for each in _FILES for n in fnmatch.filter(archive.namelist(), each)):
            if archive.getinfo(name).file_size > stored.MAX_BYTES:
                raise InputError(f"its results are over the limit of {stored.MAX_BYTES} bytes")
            yield path, name, json.loads(archive.read(name))


def _label(folder: Path) -> str:
    """The label of the test whose logs are in `folder`."""
    *package, name = folder.parts or [""]
    if package[:1] == ["external"] and package[1:]:
        return f"@{package[1]}//{'/'.join(package[2:])}:{name}"
    return f"//{'/'.join(package)}:{name}"


def _split(path: Path) -> tuple[Path, tuple[int, int]]:
    """The folder of a part's test, and its numbers of shards and runs."""
    if numbers := _PART.fullmatch(path.name):
        return path.parent, (int(numbers[1] or 1), int(numbers[2] or 1))
    return path, (1, 1)
