"""Whether outputs are plainly right, by one run of the oracle and with no allowance."""

import functools

import ml_dtypes
import numpy as np

from touchstone.numerics.values import Value, Values, describe, is_inexact

# An error of no more roundings is let through, by the bytes of its type. `check` may be stricter.
_ROUNDINGS = {1: 0, 2: 8, 4: 32, 8: 32}


def are_near(actual: Values, right: Values) -> bool:
    return actual.keys() == right.keys() and all(_is_near(actual[n], right[n]) for n in right)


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
