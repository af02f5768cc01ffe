"""Which elements of one tensor are wrong."""

import dataclasses

import numpy as np

from touchstone.cases.case import Fallback, Tolerance
from touchstone.cases.golden import Allowance
from touchstone.cases.values import Tensor, is_inexact, repeated

# For values that come with no allowance. Narrower floats must match exactly.
_DEFAULT_RTOL = {
    "float64": 1e-12,
    "float32": 1e-5,
    "float16": 2e-3,
    "bfloat16": 1.6e-2,
    "complex128": 1e-12,
    "complex64": 1e-5,
}
# A value this many times the size of another may be a mask or a fill, which says nothing of it.
_DWARFS = 64


@dataclasses.dataclass(frozen=True)
class Errors:
    """Per element: the distance from the nearest right value, and the distance allowed.

    The distance is infinite for a NaN, an infinity or a string out of place.
    """

    distance: Tensor
    allowed: Tensor

    @property
    def wrong(self) -> Tensor:
        # Written so that a NaN in `allowed` lets nothing through.
        return np.asarray(~((self.distance == 0) | (self.distance <= self.allowed)) | self._lost)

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

    @property
    def _lost(self) -> Tensor:
        return np.asarray(np.isinf(self.distance))


def measure(actual: Tensor, expected: Tensor, allowance: Allowance) -> Errors:
    """Compares tensors of one shape and type. Only floats are allowed any error."""
    distance = from_expected = _distance(actual, expected)
    taken = expected  # The right value that each element is nearest to.
    for index in range(0 if allowance.alternatives is None else len(allowance.alternatives)):
        assert allowance.alternatives is not None
        other = allowance.alternatives[index, ...]
        from_other = _distance(actual, other)
        taken = np.where(from_other < distance, other, taken)
        distance = np.minimum(distance, from_other)
    for axis in allowance.distinct_along:
        distance = np.where(repeated(taken, axis), from_expected, distance)
    exact = allowance.error is None or not is_inexact(expected.dtype)
    allowed = np.zeros(()) if exact else np.asarray(allowance.error, np.float64)
    return Errors(np.asarray(distance), np.broadcast_to(allowed, expected.shape))


def fixed_allowance(
    expected: Tensor, tolerance: Tolerance | None, fallback: Fallback | None = None
) -> Allowance:
    """The allowance under a hand-set tolerance, or else the fallback."""
    if not is_inexact(expected.dtype):
        return Allowance()
    size = finite_sizes(expected)
    if tolerance:
        return Allowance(tolerance.atol + tolerance.rtol * size)
    fallback = fallback or Fallback()
    rtol = fallback_rtol(expected, fallback)
    # An element that cancelled to nearly zero carries the rounding error of its neighbours.
    atol = rtol * usual_size(size) if fallback.atol is None else fallback.atol
    return Allowance(np.asarray(atol + rtol * size))


def fallback_rtol(expected: Tensor, fallback: Fallback) -> float:
    return _DEFAULT_RTOL.get(expected.dtype.name, 0) if fallback.rtol is None else fallback.rtol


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
    return np.asarray(np.searchsorted(ordered / _DWARFS, np.maximum(own, 1), side="right"))


def _distance(actual: Tensor, expected: Tensor) -> Tensor:
    if expected.dtype.kind == "O":
        return np.where(actual == expected, 0, np.inf)
    a, b = _widen(actual), _widen(expected)
    with np.errstate(all="ignore"):
        gap = np.abs(a - b)
    if not is_inexact(expected.dtype):  # Above 2**53, different integers can widen to one float.
        return np.where(actual == expected, 0, np.maximum(gap, 1))
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def _widen(tensor: Tensor) -> Tensor:
    with np.errstate(invalid="ignore"):
        return np.asarray(tensor).astype(np.complex128 if tensor.dtype.kind == "c" else np.float64)
