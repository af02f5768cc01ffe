"""How Touchstone tells what it wrote: a seal at the end of a file, where its format has room.

A seal holds the digest of the bytes before it, and those of the files that were written with it.
Being inside the output, it cannot be parted from it by a copy or a commit.
"""

import dataclasses
import hashlib
import json
import mmap
import re
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path

_SEAL = re.compile(
    rb'\{"touchstone_seal": (?P<files>\{.*\}), "sha256": "(?P<digest>[0-9a-f]{64})"\}'
    rb"(?P<end> -->\n|\n\}\n|)"
)
_DIGITS = 64


@dataclasses.dataclass(frozen=True)
class Seal:
    """What a sealed file says.

    Attributes:
        intact: Whether the file itself is as it was written.
        files: The digest of each file written with it, by its path from their folder.
    """

    intact: bool
    files: Mapping[str, str]


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read(path: Path) -> Seal | None:
    if not path.is_file() or not path.stat().st_size:
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        start = content.rfind(b'{"touchstone_seal": ')
        if start < 0:  # An editor may have laid it out anew.
            return Seal(False, {}) if content.find(b'"touchstone_seal":') >= 0 else None
        found = _SEAL.match(content[start:])
        try:
            files = json.loads(found["files"]) if found else {}
        except (ValueError, RecursionError):
            return Seal(False, {})
        if not found or start + found.end() < len(content):
            return Seal(False, files)
        actual = hashlib.sha256(memoryview(content)[: start + found.start("digest")])
        return Seal(actual.hexdigest().encode() == found["digest"], files)


def add_to_text(path: Path, files: Mapping[str, str]) -> None:
    """Seals HTML or Markdown with a comment, in place of any earlier seal."""
    text = re.sub(rb'\n<!-- \{"touchstone_seal": .*\n\Z', b"", path.read_bytes())
    path.write_bytes(text + b"\n<!-- " + _opening(files))
    _close(path, b" -->\n")


def add_to_json(path: Path, files: Mapping[str, str]) -> None:
    """Seals an indented JSON object with a last key, in place of any earlier seal."""
    text = re.sub(rb'(,\n  "seal": .*)?\n\}\n\Z', b"", path.read_bytes())
    path.write_bytes(text + b',\n  "seal": ' + _opening(files))
    _close(path, b"\n}\n")


def add_to_zip(path: Path, files: Mapping[str, str]) -> None:
    """Seals an archive with a comment, in place of any earlier one. Its length comes before it."""
    opening = _opening(files)
    with zipfile.ZipFile(path) as archive:
        earlier = len(archive.comment)
    with path.open("r+b") as file:
        file.truncate(file.seek(-2 - earlier, 2))
        file.write(struct.pack("<H", len(opening) + _DIGITS + len(b'"}')) + opening)
    _close(path, b"")


def _opening(files: Mapping[str, str]) -> bytes:
    listed = json.dumps(files, sort_keys=True).replace(">", "\\u003e")  # It could end a comment.
    return f'{{"touchstone_seal": {listed}, "sha256": "'.encode()


def _close(path: Path, end: bytes) -> None:
    closing = digest(path).encode() + b'"}' + end
    with path.open("ab") as file:
        file.write(closing)
