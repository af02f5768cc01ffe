"""Finds whether a mismatch comes of a backend that computes in less than float32."""

import math

import numpy as np

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.check import lower_precision
from touchstone.explain.backend_runner import BackendRunner
from touchstone.explain.explanation import Explanation
from touchstone.numerics import judge
from touchstone.numerics.floats import Precision
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import leaves
from touchstone.verdicts import outputs
from touchstone.verdicts.result import Result

# The share of its allowance that real rounding uses, as a root mean square. Formats are a factor
# of eight apart, so an error that is further than that from this is of neither.
_USUAL_SHARE, _FACTOR = 0.04, 8
# Rounding moves nearly every element, unlike a fault at an edge or in one channel.
_LEAST_SPREAD = 1 / 4
_NAMES = {
    Precision.TF32: "TF32 or float16",
    Precision.FLOAT16: "float16",
    Precision.BFLOAT16: "bfloat16",
}


def examine(case: Case, result: Result, runner: BackendRunner, found: Explanation) -> None:
    """Adds to `found` the loss that the engine documents, or the format whose rounding fits.

    For a format, it also tries the backend's own switch for float32.
    """
    if documented := runner.documented_losses(case, result):
        found.evidence += documented
        return
    described = runner.description
    if described.precision_under(runner.backend.options) or not _is_widespread(case, result):
        return
    runner.tell("Comparing the error with that of narrower floats")
    misfits = {each: _misfit(case, result, each, runner) for each in _candidates(result)}
    if misfits[fitting := min(misfits, key=misfits.__getitem__)] > _FACTOR:
        return
    found.precision = fitting
    found.evidence.append(
        f"The mismatch is the size of {_NAMES[fitting]} rounding. If the backend is meant to "
        f'compute so, declare "precision": "{fitting}", and it is allowed that.'
    )
    exact = {described.precision_option: "float32"}
    if described.precision_option and runner.check(case, exact).verdict is Verdict.PASS:
        found.evidence.append(f"It passes with the option {described.precision_option}=float32.")
        found.workaround = exact
        found.workaround_text = described.optimizer.spell(exact) if described.optimizer else ""


def _candidates(result: Result) -> tuple[Precision, ...]:
    """Float16 has the digits of TF32, and shows itself by outputs that have no more."""
    floats = (y for actual in result.actual for _, y in leaves(actual) if y.dtype == np.float32)
    with np.errstate(over="ignore"):
        is_half = all(np.array_equal(y, y.astype(np.float16), equal_nan=True) for y in floats)
    return Precision.FLOAT16 if is_half else Precision.TF32, Precision.BFLOAT16


def _is_widespread(case: Case, result: Result) -> bool:
    """Whether only values are wrong, and many of them in some float32 output."""
    spreads = []
    for difference in result.differences:
        expected = dict(leaves(case.answers[difference.input_set].expected)).get(difference.output)
        if difference.errors is None or expected is None:
            return False
        if expected.dtype == np.float32:
            spreads.append(difference.errors.wrong.sum() / max(np.count_nonzero(expected), 1))
    return bool(max(spreads, default=0) >= _LEAST_SPREAD)


def _misfit(case: Case, result: Result, precision: Precision, runner: BackendRunner) -> float:
    """By what factor the errors are larger or smaller than those of a format."""
    try:
        wider = lower_precision.widened(case, precision, runner.backend)
    except Refused:
        return math.inf
    if outputs.compare(wider, result.actual, runner.backend.name):
        return math.inf
    shares = []
    for answer, actual in zip(wider.answers, result.actual, strict=True):
        given = dict(leaves(actual))
        for label, right in leaves(answer.expected):
            excess = judge.measure(given[label], right, answer.allowances[label]).excess
            shares += excess[excess > 0].tolist()
    ratio = math.sqrt(np.mean(np.square(shares or 0))) / _USUAL_SHARE
    return max(ratio, 1 / ratio) if ratio else math.inf
