"""How gross a mismatch is. A model may have a tiny fault beside the one to be explained."""

from collections.abc import Sequence

import numpy as np

from touchstone.cases.case import Case
from touchstone.numerics import judge
from touchstone.numerics.judge import Allowance
from touchstone.numerics.values import Tensor, Values, describe, leaves
from touchstone.verdicts.result import Result

# A model may have a tiny fault beside a gross one. An error this many times smaller is another.
SLACK = 4


def of(case: Case, result: Result) -> float:
    """How gross a mismatch is: its largest relative error, up to 1."""
    return float(_errors(case, result, result.actual).max(initial=0))


def accounts_for(output_sets: Sequence[Values], case: Case, result: Result) -> bool:
    """Whether other outputs are about as wrong as the result's, in the same elements."""
    theirs, own = (_errors(case, result, each).sum() for each in (output_sets, result.actual))
    return bool(SLACK * theirs >= own)


def _errors(case: Case, result: Result, output_sets: Sequence[Values]) -> Tensor:
    """The relative errors of some outputs, wherever the result is wrong."""
    found = [np.zeros(0)]
    for difference in result.differences:
        given, right = (
            (values | dict(leaves(values))).get(difference.output)
            for values in (
                output_sets[difference.input_set],
                case.answers[difference.input_set].expected,
            )
        )
        errors = difference.errors
        if describe(given) != describe(right):
            found.append(np.ones(errors.wrong.sum() if errors else 1))
        elif errors and isinstance(given, np.ndarray) and isinstance(right, np.ndarray):
            found.append(_relative(given, right)[errors.wrong])
    return np.concatenate(found)


def _relative(actual: Tensor, right: Tensor) -> Tensor:
    """Each error beside its own element, or a typical one if that has cancelled to less."""
    distance = judge.measure(actual, right, Allowance()).distance
    if right.dtype.kind == "O":
        return np.minimum(distance, 1)
    size = judge.finite_sizes(right)
    scale = np.maximum(size, np.median(size[size > 0]) if size.any() else 0)
    with np.errstate(all="ignore"):
        return np.where(distance == 0, 0, np.minimum(distance / scale, 1))
