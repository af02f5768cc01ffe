"""Packs goldens for other runners, as `test_vectors/<suite>/test_<case>/`."""

import gzip
import io
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.cases.io import folder

_ROOT = Path("test_vectors")


def pack(suites: Sequence[Path], destination: Path) -> None:
    """The same goldens give the same bytes. What is left out is listed in `left_out.txt`."""
    left_out = []
    with (
        destination.open("wb") as file,
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        for suite in suites:
            for path in folder.find(suite):
                place = Path(suite.name, _name_for_onnx(path))
                if reason := _unfair_elsewhere(folder.read(path)):
                    left_out.append(f"{place}: {reason}\n")
                    continue
                for member in sorted(filter(Path.is_file, path.rglob("*"))):
                    with member.open("rb") as content:
                        _add(archive, place / member.relative_to(path), content)
        _add(archive, Path("left_out.txt"), io.BytesIO("".join(left_out).encode()))


def _name_for_onnx(case_folder: Path) -> str:
    """ONNX's runner takes only names that start with `test_`."""
    if case_folder.name.startswith("test_"):
        return case_folder.name
    name = f"test_{case_folder.name}"
    if case_folder.with_name(name).exists():
        raise InputError(f"{case_folder} would be packed over the case {name}; rename one")
    return name


def _unfair_elsewhere(case: Case) -> str | None:
    """Why a right backend would fail this case under a runner that knows only ONNX's layout."""
    if gap := case.gaps.get(Format.ONNX):
        return gap.reason
    if Format.ONNX not in case.models:
        return "It has no ONNX model."
    return "Its output is random." if case.dropout else None


def _add(archive: tarfile.TarFile, place: Path, content: BinaryIO) -> None:
    entry = tarfile.TarInfo(str(_ROOT / place))
    entry.size = content.seek(0, io.SEEK_END)
    content.seek(0)
    archive.addfile(entry, content)
