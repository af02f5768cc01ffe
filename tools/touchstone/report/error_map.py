"""A small picture of a mismatch: where the error lies, and how it compares with the allowance.

Each element gets a level, written as one digit: 0 is exact, each of the next is up to one of
`BOUNDS` times the allowance, then comes anything finite, and last an error beyond measure.
"""

from typing import Any

import numpy as np

from touchstone.numerics.judge import Errors
from touchstone.numerics.values import Tensor

BOUNDS = (0.1, 1, 10, 100, 10_000)
MAX_ROWS, MAX_COLUMNS = 24, 48

_FIRST_WRONG = BOUNDS.index(1) + 2
_LEVELS = len(BOUNDS) + 3


def draw(errors: Errors) -> dict[str, Any]:
    """The map has the last axis across and the others down. A block shows its worst element."""
    levels = _levels(errors)
    long_axes = [axis for axis, size in enumerate(levels.shape) if size > 1]
    plane = levels.reshape(-1, levels.shape[long_axes[-1]] if long_axes else 1)
    return {
        "shape": list(levels.shape),
        "worst": list(errors.worst()),
        "counts": np.bincount(levels.ravel(), minlength=_LEVELS).tolist(),
        "map": [_digits(row) for row in _shrink(plane, MAX_ROWS)],
        "axes": [
            _digits(np.moveaxis(levels, axis, 0).reshape(size, -1).max(axis=1))
            for axis, size in enumerate(levels.shape)
        ],
    }


def _levels(errors: Errors) -> Tensor:
    levels = np.searchsorted([0, *BOUNDS, np.finfo(np.float64).max], errors.excess)
    # The verdict has the last word where a ratio rounds to 1 or underflows to 0.
    right = np.clip(levels, errors.distance != 0, _FIRST_WRONG - 1)
    return np.asarray(np.where(errors.wrong, np.maximum(levels, _FIRST_WRONG), right), np.uint8)


def _shrink(levels: Tensor, limit: int) -> Tensor:
    count = min(len(levels), limit)
    return np.maximum.reduceat(levels, np.arange(count) * len(levels) // count)


def _digits(levels: Tensor) -> str:
    return "".join(map(str, _shrink(levels, MAX_COLUMNS)))
