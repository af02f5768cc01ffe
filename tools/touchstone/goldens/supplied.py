"""How far a backend may be from values that did not come from the oracle."""

import dataclasses

import numpy as np

from touchstone.cases.golden import Answer
from touchstone.numerics import judge
from touchstone.numerics.floats import finite, precision
from touchstone.numerics.judge import Allowance
from touchstone.numerics.values import Tensor, describe, leaves

# However much a model magnifies its rounding, this share of a user's value is far from it.
_FAR = 1 / 16
_LAST_PLACES = 32


def allowed_for(supplied: Answer, right: Answer, *, by_user: bool) -> Answer:
    """The supplied values as they are, with allowances from the oracle's answer.

    Args:
        by_user: Whether they are the answer, and not only what some backend gave.
    """
    right_tensors = dict(leaves(right.expected))
    allowances = {}
    for label, tensor in leaves(supplied.expected):
        if label in right.allowances and describe(tensor) == describe(right_tensors[label]):
            allowance = right.allowances[label].without_overflow()
            # The engine that the values came from rounded too, and perhaps the other way.
            error = None if allowance.error is None else 2 * allowance.error
            doubled = Allowance(error, allowance.alternatives)
            others = _other_values(tensor, right_tensors[label], doubled)
            if by_user and error is not None:
                error = _near(tensor, error)
            allowances[label] = dataclasses.replace(allowance, error=error, alternatives=others)
    return Answer(supplied.expected, allowances, is_large=right.is_large, writes=right.writes)


def _other_values(supplied: Tensor, right: Tensor, allowance: Allowance) -> Tensor | None:
    """Every right value where there are several, if the supplied one is among them."""
    if allowance.alternatives is None:
        return None
    rights = np.concatenate([right[np.newaxis], allowance.alternatives])
    undecided = np.any([judge.measure(y, right, Allowance()).wrong for y in rights], axis=0)
    counts = undecided & ~judge.measure(supplied, right, allowance).wrong
    return np.where(counts, rights, supplied) if counts.any() else None


def _near(supplied: Tensor, error: Tensor) -> Tensor:
    size = np.abs(finite(supplied.astype(complex)))
    size = np.maximum(size, judge.usual_size(size))
    far = max(_FAR, _LAST_PLACES * precision(supplied.dtype).epsilon) * size
    # Values that are all noise, as a difference that should be 0 is, have no size to go by.
    return np.where(error < 4 * size, np.minimum(error, far), error).astype(error.dtype)
