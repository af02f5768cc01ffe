"""What must hold of a dropout's output, whichever elements it chose."""

import math

import numpy as np

from touchstone.cases.case import Dropout
from touchstone.numerics.values import Tensor

# How often a right backend may draw a rate outside the bounds.
_FALSE_ALARM_CHANCE = 1e-9


def is_same_mask(one: Tensor, other: Tensor, expected: Tensor, dropout: Dropout) -> bool:
    """Whether two runs drop the same elements, of so many that chance cannot explain it."""
    count = np.count_nonzero((expected != 0).any(axis=dropout.shared_axes))
    chance = (dropout.rate**2 + (1 - dropout.rate) ** 2) ** count
    return bool(chance < _FALSE_ALARM_CHANCE and np.array_equal(one == 0, other == 0))


def fault_in_mask(actual: Tensor, expected: Tensor, dropout: Dropout) -> str | None:
    """What is wrong with the choice of zeros in `actual`, if anything."""
    telling = expected != 0
    dropped = ((actual == 0) & telling).any(axis=dropout.shared_axes)
    kept = ((actual != 0) & telling).any(axis=dropout.shared_axes)
    if split := np.count_nonzero(dropped & kept):
        return f"{split} groups along axes {list(dropout.shared_axes)} are only partly dropped"
    count = np.count_nonzero(dropped | kept)
    if not count:
        return None
    rate = np.count_nonzero(dropped) / count
    margin = math.sqrt(math.log(2 / _FALSE_ALARM_CHANCE) / (2 * count))  # Hoeffding's bound.
    if abs(rate - dropout.rate) > margin:
        return (
            f"{rate:.1%} of {count} are dropped, not {dropout.rate:.1%} give or take {margin:.1%}"
        )
    return None
