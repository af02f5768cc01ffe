"""The committed lock of a suite's goldens: a line for each case, with its fingerprint."""

import dataclasses
import hashlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import ml_dtypes
import numpy as np

from touchstone.cases.case import Case
from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.numerics.values import Tensor, describe, is_inexact, leaves

# How many of its own last bits every element of a float output may move by.
_LAST_BITS = 8
# Float64 results of many steps differ between CPUs by more than that.
_FINEST = 1e-12
# The allowed error is an estimate, which a library's last bits can tip a little.
_ALLOWED_ERROR_DRIFT = 0.1
# Version 1 of the lock drew other noise for large tensors. On an output of one element, the two
# estimates differ this many times once in 30,000.
_OTHER_DRAWS = 3


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """A summary of one case's expected values, over all its outputs and input sets.

    Attributes:
        exact: A hash of names, shapes, types, integers, strings, and where NaN and infinities are.
        floats: For each float type, the size (Euclidean norm) of its values and a weighted sum.
        allowed: The median derived error allowed, so that a check cannot loosen unseen.
        is_large: Whether that error comes from the noise of large tensors.
    """

    exact: str
    floats: dict[str, tuple[float, float]]
    allowed: float
    is_large: bool = False

    @classmethod
    def of(cls, case: Case) -> "Fingerprint":
        exact = hashlib.sha256()
        finite: dict[str, list[Tensor]] = {}
        for answer in case.answers:
            exact.update(repr([(n, describe(v)) for n, v in answer.expected.items()]).encode())
            for label, tensor in leaves(answer.expected):
                exact.update(repr((label, describe(tensor))).encode())
                if is_inexact(tensor.dtype):
                    values = _real_values(tensor)
                    finite.setdefault(tensor.dtype.name, []).append(values[np.isfinite(values)])
                    tensor = np.nan_to_num(np.where(np.isfinite(values), 0, values), nan=1)
                is_text = tensor.dtype.kind == "O"
                exact.update(repr(tensor.tolist()).encode() if is_text else tensor.tobytes())
        errors = [
            np.ravel(allowance.error)
            for answer in case.answers
            for allowance in answer.allowances.values()
            if allowance.error is not None and allowance.error.size
        ]
        allowed = float(np.nanmedian(np.concatenate(errors))) if errors else 0
        floats = {name: _sums(np.concatenate(parts)) for name, parts in sorted(finite.items())}
        return cls(exact.hexdigest()[:8], floats, allowed, any(a.is_large for a in case.answers))

    def moves_from(self, locked: "Fingerprint") -> Iterator[str]:
        """Each way in which this differs from `locked` by more than last bits."""
        if self.exact != locked.exact or self.floats.keys() != locked.floats.keys():
            yield "a name, shape, type, integer, string, NaN or infinity changed"
            return
        for dtype, (size, total) in self.floats.items():
            old_size, old_total = locked.floats[dtype]
            moved = max(abs(size - old_size), abs(total - old_total)) / (max(size, old_size) or 1)
            if moved > precision(dtype):
                yield f"its {dtype} values moved by {moved:.1e} of their size"
        # A sharper golden shows itself: no backend passes by it that would have failed.
        growth = _OTHER_DRAWS if self.is_large > locked.is_large else 1 / (1 - _ALLOWED_ERROR_DRIFT)
        if self.allowed > growth * locked.allowed:
            yield f"its allowed error went from {locked.allowed:.2g} to {self.allowed:.2g}"


def precision(dtype: str) -> float:
    """The relative change in a type's values that counts as drift."""
    epsilon = float(ml_dtypes.finfo(np.dtype(dtype)).eps)
    # Narrow types are rounded from wider ones, so hardly any element moves at all.
    return min(max(_LAST_BITS * epsilon, _FINEST), 2**-9)


def _real_values(tensor: Tensor) -> Tensor:
    with np.errstate(invalid="ignore"):
        wide = tensor.astype(np.complex128 if tensor.dtype.kind == "c" else np.float64)
    return wide.ravel().view(np.float64)


def _sums(values: Tensor) -> tuple[float, float]:
    """Large values are compressed to their logarithm, or one extreme would hide all the rest."""
    typical = np.median(np.abs(values[values != 0]) / 2) * 2 if values.any() else 1
    scale = float(np.clip(typical, 1e-150, 1e150))
    compressed = np.arcsinh(np.clip(values, -1e150 * scale, 1e150 * scale) / scale)
    # The weights see a swap of two elements. They are plain arithmetic, which no release changes.
    weights = np.cos(np.arange(1, values.size + 1, dtype=np.float64) ** 2)
    return scale * float(np.linalg.norm(compressed)), scale * float(weights @ compressed)


_TITLE = "touchstone golden lock"
_LARGE = " large"  # All that version 2 adds: a mark after the allowed error.
_HEADERS = (f"{_TITLE}, version 1", f"{_TITLE}, version 2")
_LEGEND = "# case | hash of all that is exact | per float type: norm, weighted sum | allowed error"

Lock = Mapping[str, Fingerprint]


def read(path: Path) -> Lock:
    header, *lines = files.read_text(path).splitlines() or [""]
    if header.strip() not in _HEADERS:
        raise InputError(f"{path}: its first line must be {' or '.join(map(repr, _HEADERS))}")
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
    return name, Fingerprint(
        exact, floats, float(allowed.removesuffix(_LARGE)), allowed.endswith(_LARGE)
    )
