"""Finds elements that are within their allowance, and yet nowhere near their right value.

A Log magnifies a Sigmoid's error without bound, and an overflow or the edge of a domain turns a
number into NaN. Rounding may explain such a result, but so may any fault.
"""

import collections
from collections.abc import Iterator, Sequence

import numpy as np

from touchstone.cases.case import Case
from touchstone.numerics import judge
from touchstone.numerics.floats import precision
from touchstone.numerics.judge import LOOSE, Allowance
from touchstone.numerics.values import Tensor, Values, is_inexact, leaves
from touchstone.verdicts import outputs
from touchstone.verdicts.outputs import Difference

# An error of so many last places is not gross, even in bfloat16, where that is more than a tenth.
_LAST_PLACES = 32


def find(case: Case, output_sets: Sequence[Values], backend: str) -> list[Difference]:
    """For outputs in which `outputs.compare` finds nothing: one for each tensor that has any."""
    in_every_set = collections.defaultdict(list)
    for answer in case.answers:
        for label, tensor in leaves(answer.expected):
            in_every_set[label].append(tensor)
    found = []
    for each in outputs.pairs(case, output_sets, backend):
        scale = in_every_set[each.label] if each.is_derived else None
        for where, excuse in _excused(each.actual, each.expected, each.allowance, scale):
            if where.any():
                distance = judge.measure(each.actual, each.expected, Allowance()).distance
                errors = judge.Errors(np.where(where, distance, 0), np.zeros(where.shape))
                at = errors.worst()
                detail = (
                    f"{np.count_nonzero(where)} of {where.size} elements are right only if "
                    f"{excuse}; the worst, at {list(at)}, is {each.actual[at]!s}, "
                    f"expected {each.expected[at]!s}"
                )
                found.append(Difference(each.input_set, each.label, detail, errors))
                break
    return found


def is_lost(actual: Tensor, expected: Tensor) -> Tensor:
    """Where a NaN or an infinity stands in place of a number."""
    if not is_inexact(expected.dtype):
        return np.zeros(expected.shape, bool)
    return np.asarray(np.isfinite(expected) & ~np.isfinite(actual))


def _excused(
    actual: Tensor, expected: Tensor, allowance: Allowance, scale: Sequence[Tensor] | None
) -> Iterator[tuple[Tensor, str]]:
    """Masks of elements, each with the excuse that those elements need.

    Args:
        scale: The right values in every input set. None if the user chose the error allowed.
    """
    lost = is_lost(actual, expected)
    if allowance.overflow:
        needs_it = judge.measure(actual, expected, allowance.without_overflow()).wrong
        distance = judge.measure(actual, expected, Allowance()).distance
        yield needs_it & _is_far(distance, expected, scale or [expected]), allowance.overflow
    if allowance.on_edge is not None:
        lost &= ~allowance.on_edge
    yield lost, "rounding took a value out of its operator's domain or its type's range"
    if scale and allowance.error is not None:
        distance = judge.measure(actual, expected, allowance).distance  # A near tie is no error.
        yield _is_far(distance, expected, scale), "the model magnifies rounding that much"


def _is_far(distance: Tensor, expected: Tensor, scale: Sequence[Tensor]) -> Tensor:
    """Where an error is large both for its own element and for the whole output.

    What has cancelled or vanished is no measure of an error, so the input set in which the output
    is largest counts. An output that is all zeros has no size to go by.
    """
    if not is_inexact(expected.dtype):
        return np.asarray(distance > 0)
    sizes = judge.finite_sizes(expected)
    share = np.clip(_LAST_PLACES * precision(expected.dtype).epsilon, LOOSE, 1 / 4)
    far = np.array(distance > share * sizes)
    if far.any():
        usual = np.max([judge.mean_size(judge.finite_sizes(y), sizes[far]) for y in scale], 0)
        far[far] = np.isinf(distance[far]) | (distance[far] > share * usual) & (usual > 0)
    return far
