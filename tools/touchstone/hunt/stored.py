"""Reads back a hunt's file, or what `hunt --json` printed."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import msgspec

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.hunt.outcome import FILE_NAME, VERSION, Known, Outcome

MAX_BYTES = 256 << 20


class _Header(msgspec.Struct):
    version: int
    known: list[msgspec.Raw] | None = None


def read(path: Path) -> Outcome:
    """`path` is the file or its folder."""
    path = path / FILE_NAME if path.is_dir() else path
    with files.blame(path):
        text = files.read_text(path, MAX_BYTES)
        try:
            header = msgspec.json.decode(text, type=_Header)
            if header.version not in range(1, VERSION + 1):
                readable = f"this release reads up to {VERSION}"
                raise InputError(f"it has version {header.version}; {readable}")
            if header.known is None:
                raise InputError("it is not a hunt's file")
            return msgspec.json.decode(text, type=Outcome)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"it is not a hunt's file: {error}") from error


def known(path: Path) -> list[Known]:
    """The findings of a stored hunt, and those that it knew of in turn."""
    earlier = read(path)
    return [Known(name=x.name, causes=x.causes) for x in (*earlier.known, *earlier.findings)]


def write_known(path: Path, findings: Sequence[Known]) -> None:
    """Writes a file to commit, which holds no path and no count. Each cause takes a line."""

    def entry(finding: Known) -> str:
        causes = ",\n".join(f"    {json.dumps(dataclasses.asdict(x))}" for x in finding.causes)
        return f'  {{"name": {json.dumps(finding.name)}, "causes": [\n{causes}\n  ]}}'

    entries = ",\n".join(map(entry, findings))
    with files.replacing(path) as new:
        new.write_text(f'{{"version": {VERSION}, "known": [\n{entries}\n]}}\n', encoding="utf-8")
