"""A few numbers that change when a golden does, but not when only its last bits do."""

import dataclasses
import hashlib
from collections.abc import Iterator

import ml_dtypes
import numpy as np

from touchstone.cases.case import Case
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
