"""The committed lock of a suite's goldens: a line for each case, with its fingerprint."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.goldens.fingerprint import Fingerprint, precision

_TITLE = "touchstone golden lock"
_LARGE = " large"  # All that version 2 adds: a mark after the allowed error.
_HEADERS = (f"{_TITLE}, version 1", f"{_TITLE}, version 2")
_LEGEND = "# case | hash of all that is exact | per float type: norm, weighted sum | allowed error"

Lock = Mapping[str, Fingerprint]


def read(path: Path) -> Lock:
    header, *lines = files.read_text(path).splitlines() or [""]
    if header.strip() not in _HEADERS:
        raise InputError(f"{path}: this release reads locks that start {_HEADERS[0]!r}, or 2")
    lock = {}
    for number, line in enumerate(lines, 2):
        if line.strip() and not line.startswith("#"):
            try:
                name, fingerprint = _parse(line)
            except (ValueError, TypeError) as error:
                raise InputError(f"{path}:{number}: not a fingerprint: {line!r}") from error
            lock[name] = fingerprint
    return lock


def write(path: Path, lock: Lock) -> None:
    """Replaces a lock, even one with a merge conflict, but no other file."""
    if path.exists() and (text := files.read_text(path)).strip() and _TITLE not in text:
        raise InputError(f"{path}: it is not a golden lock, and would be overwritten")
    header = _HEADERS[any(fingerprint.is_large for fingerprint in lock.values())]
    lines = [header, _LEGEND, *(_format(name, lock[name]) for name in sorted(lock))]
    files.write_text(path, "\n".join(lines) + "\n")


def drift(locked: Lock, current: Lock) -> Iterator[tuple[str, str]]:
    """Each case that has moved, and how."""
    for name in sorted({*locked, *current}):
        if name not in current:
            yield name, "it is in the lock, but is no longer a case"
        elif name not in locked:
            yield name, "it is not in the lock"
        elif moves := list(current[name].moves_from(locked[name])):
            yield name, "; ".join(moves)


def accept(locked: Lock, current: Lock) -> Lock:
    """The new lock. Lines that still hold are kept, so another CPU's last bits make no diff."""
    moved = dict(drift(locked, current))
    return {name: current[name] if name in moved else locked[name] for name in current}


def _format(name: str, fingerprint: Fingerprint) -> str:
    fields = [name, fingerprint.exact]
    for dtype, (size, total) in fingerprint.floats.items():
        digits = 3 - math.floor(math.log10(precision(dtype)))
        fields.append(f"{dtype} {size:.{digits}g} {total:.{digits}g}")
    return " | ".join([*fields, f"{fingerprint.allowed:.3g}{_LARGE * fingerprint.is_large}"])


def _parse(line: str) -> tuple[str, Fingerprint]:
    name, exact, *sums, allowed = (field.strip() for field in line.split("|"))
    floats = {dtype: (float(size), float(total)) for dtype, size, total in map(str.split, sums)}
    if not all(math.isfinite(number) for pair in floats.values() for number in pair):
        raise ValueError("a sum that is not finite would match anything")
    return name, Fingerprint(exact, floats, float(allowed.removesuffix(_LARGE)), allowed.endswith(_LARGE))
