"""Whether a mismatch is just what a backend that computes in less than float32 would give."""

import numpy as np

from touchstone.cases.case import Case
from touchstone.cases.errors import NoAnswer
from touchstone.cases.golden import Precision
from touchstone.cases.values import leaves
from touchstone.cases.verdict import Verdict
from touchstone.check import lower_precision
from touchstone.explain.explanation import Explanation
from touchstone.explain.lab import Lab
from touchstone.verdicts import outputs, tensors
from touchstone.verdicts.result import Result

# Rounding uses about a tenth of its allowance. An error that uses less than this is too small.
_LEAST_SHARE = 1 / 200
# Rounding moves nearly every element, unlike a fault at an edge or in one channel.
_LEAST_SPREAD = 1 / 4
_NAMES = {
    Precision.TF32: "TF32 or float16",  # They have the same digits.
    Precision.FLOAT16: "float16",
    Precision.BFLOAT16: "bfloat16",
}


def examine(case: Case, result: Result, lab: Lab, found: Explanation) -> None:
    """Says so in `found` if it is, and tries the backend's own switch for float32."""
    described = lab.description
    if described.precision_under(lab.backend.options) or not _is_widespread(case, result):
        return
    lab.tell("Comparing the error with that of narrower floats")
    if not (fitting := next((p for p in Precision if _fits(case, result, p, lab)), None)):
        return
    found.precision = fitting
    found.evidence.append(
        f"The mismatch is the size of {_NAMES[fitting]} rounding. If the backend is meant to "
        f'compute so, declare "precision": "{fitting}", and it is allowed that.'
    )
    exact = {described.precision_option: "float32"}
    if described.precision_option and lab.check(case, exact).verdict is Verdict.PASS:
        found.evidence.append(f"It passes with the option {described.precision_option}=float32.")
        found.workaround = exact
        found.workaround_text = described.optimizer.spell(exact) if described.optimizer else ""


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


def _fits(case: Case, result: Result, precision: Precision, lab: Lab) -> bool:
    try:
        wider = lower_precision.widened(case, precision, lab.backend)
    except NoAnswer:
        return False
    if outputs.compare(wider, result.actual, lab.backend.name):
        return False
    shares = (
        tensors.measure(got, right, answer.allowances[label]).excess.max(initial=0)
        for answer, actual in zip(wider.answers, result.actual, strict=True)
        for name, value in answer.expected.items()
        for (label, right), (_, got) in zip(
            leaves({name: value}), leaves({name: actual[name]}), strict=True
        )
    )
    return bool(max(shares) >= _LEAST_SHARE)
