"""Judges a trial at the least cost. Most need one run of the oracle, and no allowance."""

import functools

import ml_dtypes
import numpy as np

from touchstone.cases.values import Value, describe, is_inexact
from touchstone.cases.verdict import Verdict
from touchstone.explain.lab import Lab, Options
from touchstone.hunt.trials import Trial
from touchstone.runtimes.process import RunFailed
from touchstone.verdicts.result import Result

# No allowance is much below this many roundings, and no fault worth finding is.
_ROUNDINGS = 4


def failure(lab: Lab, trial: Trial, options: Options | None = None) -> Result | None:
    """What `check` would say, unless that is a pass. Raises Refused or Invalid."""
    try:
        (actual,) = lab.run(trial.draft, options)
    except RunFailed as error:
        if error.verdict is not Verdict.UNSUPPORTED:
            trial.complete()  # The backend may be right to reject it.
        return Result(trial.draft.name, lab.backend.name, error.verdict, error.message)
    right = trial.estimate
    if actual.keys() == right.keys() and all(_is_near(actual[name], right[name]) for name in right):
        return None
    result = lab.check(trial.complete(), options)
    return None if result.verdict is Verdict.PASS else result


def _is_near(actual: Value, right: Value) -> bool:
    if not (isinstance(actual, np.ndarray) and isinstance(right, np.ndarray)):
        return False
    if describe(actual) != describe(right):
        return False
    if not is_inexact(right.dtype) or right.dtype.kind == "c" or not right.size:
        return np.array_equal(actual, right)
    with np.errstate(all="ignore"):
        wide = right.astype(np.float64)
        size = np.abs(wide)
        usual = np.partition(size, size.size // 2, axis=None)[size.size // 2]
        near = np.abs(actual.astype(np.float64) - wide) <= _bound(right.dtype) * (size + usual)
    return bool(np.isfinite(usual) and np.all((near & np.isfinite(size)) | (actual == right)))


@functools.cache
def _bound(dtype: np.dtype[np.generic]) -> float:
    return _ROUNDINGS * float(ml_dtypes.finfo(dtype).eps) if dtype.itemsize > 1 else 0
