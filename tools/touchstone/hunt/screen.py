"""Judges a trial at the least cost. Most need one run of the oracle, and no allowance."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

import ml_dtypes
import numpy as np

from touchstone.cases.values import Value, Values, describe, is_inexact
from touchstone.cases.verdict import Verdict
from touchstone.explain.lab import Lab, Options
from touchstone.hunt.trials import Trial
from touchstone.runtimes.process import RunFailed
from touchstone.verdicts import outputs
from touchstone.verdicts.result import Result

Ran: TypeAlias = list[Values] | RunFailed

# An error of no more roundings is let through, by the bytes of its type. `check` may be stricter.
_ROUNDINGS = {1: 0, 2: 8, 4: 32, 8: 32}
# An allowance is right but for rare inputs, which thousands of trials would be sure to find.
_CLEAR = 4


def failure(
    lab: Lab, trial: Trial, options: Options | None = None, ran: Ran | None = None
) -> Result | None:
    """What `check` would say, if that is a clear failure. Raises Refused or Invalid.

    Args:
        ran: What came of running it, if that is done already.
    """
    try:
        ran = ran or lab.run(trial.draft, options)
    except RunFailed as error:
        ran = error
    if isinstance(ran, RunFailed):
        if ran.verdict is not Verdict.UNSUPPORTED:
            trial.validate()  # The backend may be right to reject it.
        return Result(trial.draft.name, lab.backend.name, ran.verdict, ran.message)
    (actual,) = ran
    right = trial.estimate
    if actual.keys() == right.keys() and all(_is_near(actual[name], right[name]) for name in right):
        return None
    if not _is_clear(outputs.compare(trial.complete(), ran, lab.backend.name)):
        return None
    result = lab.check(trial.complete(), options)
    return None if result.verdict is Verdict.PASS else result


def _is_clear(differences: Sequence[outputs.Difference]) -> bool:
    return any(not x.errors or x.errors.excess.max() >= _CLEAR for x in differences)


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
    return _ROUNDINGS[dtype.itemsize] * float(ml_dtypes.finfo(dtype).eps)
