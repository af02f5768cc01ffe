"""The one rule for which elements of a tensor are wrong. Whatever judges a value calls this."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from touchstone.numerics import whole_error
from touchstone.numerics.values import Tensor, is_inexact, repeated

if TYPE_CHECKING:  # A runtime imports this module, and may lack ml_dtypes.
    from touchstone.numerics.operation import Bounds

# An error of this share of a value's size is gross, and an allowance that large proves little.
LOOSE = 0.1
# A value this many times the size of an element may be a mask, and is no measure of that element.
_OUTLIER_RATIO = 64


@dataclasses.dataclass(frozen=True)
class Allowance:
    """How far one output tensor may be from its golden.

    Attributes:
        error: The absolute error allowed in each element of a float tensor; None allows none.
        alternatives: Other right values, stacked on a new first axis, for near ties. An element
            is right when it is within `error` of the golden or of any alternative.
        overflow: Where a value leaves its type's range, if the last alternative comes of that.
        on_edge: The elements that follow from a value exactly on the edge of a domain, as the root
            of a point's distance from itself does. NaN is as right there as a number.
        distinct_along: Axes along which near ties may reorder a selection, but repeat nothing.
        whole: The limits on the error of all its elements together.
        bounds: The range of the operator that gives it, which no error excuses leaving.
    """

    error: Tensor | None = None
    alternatives: Tensor | None = None
    overflow: str = ""
    on_edge: Tensor | None = None
    distinct_along: tuple[int, ...] = ()
    whole: whole_error.Limits | None = None
    bounds: "Bounds | None" = None

    def without_overflow(self) -> "Allowance":
        if not self.overflow or self.alternatives is None:
            return self
        others = self.alternatives[:-1] if len(self.alternatives) > 1 else None
        return dataclasses.replace(self, alternatives=others, overflow="")


@dataclasses.dataclass(frozen=True)
class Errors:
    """Per element: the distance from the nearest right value, and the distance allowed.

    The distance is infinite for a NaN, an infinity or a string out of place.

    Attributes:
        breach: A test of the whole error that fails.
        is_by_breach: Whether only that test fails. `allowed` then holds each element to its limit.
    """

    distance: Tensor
    allowed: Tensor
    breach: whole_error.Breach | None = None
    is_by_breach: bool = False

    @property
    def wrong(self) -> Tensor:
        # Written so that a NaN in `allowed` lets nothing through.
        is_within = (self.distance == 0) | (self.distance <= self.allowed)
        return np.asarray(~is_within | np.isinf(self.distance))

    @property
    def excess(self) -> Tensor:
        """The distance as a multiple of the allowance."""
        with np.errstate(all="ignore"):
            ratio = np.where(self.distance == 0, 0, self.distance / np.abs(self.allowed))
        return np.where(np.isnan(ratio), np.inf, ratio)

    def worst(self) -> tuple[int, ...]:
        """The index of the wrong element furthest past its allowance, then furthest off."""
        excess = np.where(self.wrong, self.excess, -1)
        flat = np.argmax(np.where(excess == excess.max(), self.distance, -1))
        return tuple(map(int, np.unravel_index(flat, self.distance.shape)))


def measure(actual: Tensor, expected: Tensor, allowance: Allowance) -> Errors:
    """Compares tensors of one shape and type. Only floats are allowed any error."""
    distance = from_expected = _distance(actual, expected)
    taken = expected  # The right value that each element is nearest to.
    for index in range(0 if allowance.alternatives is None else len(allowance.alternatives)):
        assert allowance.alternatives is not None
        other = allowance.alternatives[index, ...]
        from_other = _distance(actual, other)
        if allowance.distinct_along:
            taken = np.where(from_other < distance, other, taken)
        distance = np.minimum(distance, from_other)
    for axis in allowance.distinct_along:
        distance = np.where(repeated(taken, axis), from_expected, distance)
    exact = allowance.error is None or not is_inexact(expected.dtype)
    allowed = np.zeros(()) if exact else np.asarray(allowance.error, np.float64)
    if allowance.bounds:
        values = _widen(actual)
        edge = np.clip(values, *allowance.bounds)
        beyond = np.abs(
            np.subtract(values, edge, where=np.isfinite(values), out=np.zeros(values.shape))
        )
        allowed = np.where(beyond > 0, np.clip(distance - beyond, 0, allowed), allowed)
    errors = Errors(np.asarray(distance), np.broadcast_to(allowed, expected.shape))
    return _as_a_whole(errors, actual, expected, allowance.whole) if allowance.whole else errors


def _as_a_whole(
    errors: Errors, actual: Tensor, expected: Tensor, limits: whole_error.Limits
) -> Errors:
    with np.errstate(all="ignore"):
        breach = next(whole_error.breaches(_widen(actual), _widen(expected), limits), None)
    if not breach or errors.wrong.any():
        return dataclasses.replace(errors, breach=breach)
    # A statistic passes its limit only if some element does.
    allowed = np.where(breach.where, breach.limit * limits.spread, errors.allowed)
    return Errors(errors.distance, allowed, breach, is_by_breach=True)


def agree(actual: Tensor, expected: Tensor, error: Tensor | None) -> Tensor:
    """The elements that are right, where `expected` is the only right value."""
    return ~measure(actual, expected, Allowance(error)).wrong


def finite_sizes(tensor: Tensor) -> Tensor:
    """Absolute values in float64, with 0 for infinities and NaN."""
    return np.asarray(np.nan_to_num(np.abs(_widen(tensor)), nan=0, posinf=0))


def usual_size(sizes: Tensor) -> Tensor:
    """For each size, the median of the non-zero ones, without those that dwarf both it and 1."""
    ordered = np.concatenate([np.zeros(1), np.sort(sizes[sizes > 0], axis=None)])
    return np.asarray(ordered[_count_alike(ordered, sizes) // 2])


def mean_size(sizes: Tensor, own: Tensor) -> Tensor:
    """For each of `own`, the mean of `sizes`, without those that dwarf both it and 1."""
    ordered = np.sort(sizes, axis=None)
    totals = np.concatenate([np.zeros(1), np.cumsum(ordered / max(ordered.size, 1))])
    count = _count_alike(ordered, own)
    return np.asarray(totals[count] * (ordered.size / np.maximum(count, 1)))


def _count_alike(ordered: Tensor, own: Tensor) -> Tensor:
    return np.asarray(np.searchsorted(ordered / _OUTLIER_RATIO, np.maximum(own, 1), side="right"))


def _distance(actual: Tensor, expected: Tensor) -> Tensor:
    if expected.dtype.kind == "O":
        return np.where(actual == expected, 0, np.inf)
    a, b = _widen(actual), _widen(expected)
    with np.errstate(all="ignore"):
        gap = np.abs(a - b)
    if not is_inexact(expected.dtype):  # Above 2**53, different integers can widen to one float.
        return np.where(actual == expected, 0, np.maximum(gap, 1))
    if np.isfinite(gap).all():
        return np.asarray(gap)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def _widen(tensor: Tensor) -> Tensor:
    with np.errstate(invalid="ignore"):
        return np.asarray(tensor, np.complex128 if tensor.dtype.kind == "c" else np.float64)
