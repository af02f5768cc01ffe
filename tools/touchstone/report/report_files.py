"""Writes the page and the summary, over nothing but earlier ones."""

import contextlib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.cases.io import files, publish, seals

# A page or a summary with no seal is ours if it has our form from end to end.
_PAGE = re.compile(
    r"<!doctype html>\n.*?<title>Touchstone report</title>\n.*</(script|main)>\n</body>\n</html>\n",
    re.DOTALL,
)
_SUMMARY_START = re.compile(r"## Touchstone: .*\n\n.*\n")
_SUMMARY_LINE = re.compile(
    r"|(\| |### |\*\*(Problem|Warning):|Suites that did not run: |And \S+ more, ).*"
    r"|.*: from .* to .*\.|\d[\w ,]+\."
)


def check(paths: Collection[Path], *, force: bool) -> None:
    """Raises InputError unless they may be written. A link stands for the file that it leads to."""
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
    try:
        text = files.read_text(path, 1 << 30)
    except InputError:
        return False
    if start := _SUMMARY_START.match(text):
        return all(map(_SUMMARY_LINE.fullmatch, text[start.end() :].splitlines()))
    # An empty file, as mktemp and CI services make for us to fill, has nothing to lose.
    return not text or bool(_PAGE.fullmatch(text))
