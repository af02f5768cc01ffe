"""Results as JSON: what `--json` prints, and what each test leaves for the report.

A mismatch comes with a small picture of where the error lies, and of how it compares with the
allowance. Each element gets a level, written as one digit: 0 is exact, each of the next is up to
one of `ERROR_BOUNDS` times the allowance, then comes anything finite, and last an error beyond
measure. An error that the elements share, as a gain is, also gets a plot against the right values.
"""

import dataclasses
from typing import Any

import numpy as np

from touchstone.numerics.judge import Errors
from touchstone.numerics.values import Tensor
from touchstone.numerics.whole_error import Statistic
from touchstone.verdicts.result import Result

# Version 2 adds the verdict `inconclusive`.
VERSION = 2
FILE_NAME = "results.json"
COMPARISON_FILE_NAME = "comparison.json"

ERROR_BOUNDS = (0.1, 1, 10, 100, 10_000)
MAX_ROWS, MAX_COLUMNS = 24, 48

_MAX_PICTURES = 3
_MAX_POINTS = 300
_TRENDS = (Statistic.GAIN, Statistic.BIAS)
_FIRST_WRONG = ERROR_BOUNDS.index(1) + 2
_LEVELS = len(ERROR_BOUNDS) + 3


def record(result: Result) -> dict[str, Any]:
    measured = [(d.input_set, d.output, d.errors) for d in result.differences if d.errors]
    return {
        "case": result.case,
        "backend": result.backend,
        "cpu": result.cpu,
        "verdict": result.verdict,
        "expected": result.expected,
        "message": result.message,
        "notes": [dataclasses.asdict(note) for note in result.notes],
        "known_gap": dataclasses.asdict(result.gap) if result.gap else None,
        "gap_complaint": result.gap_complaint,
        "operators": result.operators,
        "versions": result.versions,
        "seconds": round(result.seconds, 4),
        "log": result.log,
        "calls": [dataclasses.asdict(call) for call in result.calls],
        "pictures": [
            {"input_set": input_set, "output": output, **error_map(errors)}
            for input_set, output, errors in measured[:_MAX_PICTURES]
        ],
    }


def error_map(errors: Errors) -> dict[str, Any]:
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
        **_shared_error(errors),
    }


def _shared_error(errors: Errors) -> dict[str, Any]:
    """Some elements as points, each a right value and its error, and the line that they follow."""
    breach = errors.breach
    if not (breach and (errors.is_by_breach or breach.statistic in _TRENDS)):
        return {}
    x, y, weights = (a[breach.where] for a in (breach.expected, breach.errors, breach.weights))
    if not np.isfinite(y).all():
        return {}
    drawn = np.random.default_rng(0).choice(x.size, min(x.size, _MAX_POINTS), replace=False)
    shared = {
        "message": breach.message,
        "alone": errors.is_by_breach,
        "gain": float(weights @ y / (weights @ x)) if breach.statistic is Statistic.GAIN else 0,
        "bias": float(y.mean()) if breach.statistic is Statistic.BIAS else 0,
        "points": [[float(f"{a[index]:.5g}") for a in (x, y)] for index in drawn],
    }
    return {"shared": shared}


def _levels(errors: Errors) -> Tensor:
    levels = np.searchsorted([0, *ERROR_BOUNDS, np.finfo(np.float64).max], errors.excess)
    # The verdict has the last word where a ratio rounds to 1 or underflows to 0.
    right = np.clip(levels, errors.distance != 0, _FIRST_WRONG - 1)
    return np.asarray(np.where(errors.wrong, np.maximum(levels, _FIRST_WRONG), right), np.uint8)


def _shrink(levels: Tensor, limit: int) -> Tensor:
    count = min(len(levels), limit)
    return np.maximum.reduceat(levels, np.arange(count) * len(levels) // count)


def _digits(levels: Tensor) -> str:
    return "".join(map(str, _shrink(levels, MAX_COLUMNS)))
