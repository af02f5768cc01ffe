"""The limits of number types, and the way between them and the wide types of exact runs.

A wide value holds every float as float64 and every complex number as complex128. Other elements
keep their declared type, so that integers wrap as they do on a backend.
"""

import dataclasses
import enum
import functools
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from touchstone.numerics.values import Tensor, Value, as_map, columns, is_float

DType: TypeAlias = np.dtype[Any]


def limits(dtype: DType) -> Any:
    """`finfo` or `iinfo`, for the types of numpy and of ml_dtypes."""
    info: Any = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    return info(dtype)


@functools.cache
def wide_dtype(dtype: DType) -> DType:
    if is_float(dtype):
        return np.dtype(np.float64)
    if dtype.kind == "c":
        return np.dtype(np.complex128)
    return np.dtype(object) if dtype.kind in "US" else dtype


def widen(value: Value) -> Value:
    if value is None:
        return None
    if isinstance(value, list):
        return [widen(item) for item in value]
    if isinstance(value, dict):
        return {
            key: x if isinstance(x, str | np.integer) else np.float64(x) for key, x in value.items()
        }
    tensor = np.asarray(value)
    with np.errstate(invalid="ignore"):  # Raised by signalling NaNs.
        return tensor.astype(wide_dtype(tensor.dtype), copy=False)


def narrow(value: Value, dtype: DType) -> Value:
    """Rounds a wide value to its declared type."""
    if value is None:
        return None
    if isinstance(value, list):
        return [narrow(item, dtype) for item in value]
    if isinstance(value, dict):
        keys, values = columns(value)
        return as_map(keys, round_to(values, dtype))
    return round_to(value, dtype)


def round_to(tensor: Tensor, dtype: DType) -> Tensor:
    """A new tensor of `dtype`. Floats go to the nearest value, and ties to the even one."""
    with np.errstate(all="ignore"):
        if tensor.dtype == np.float64 and is_float(dtype) and dtype.type.__module__ != "numpy":
            tensor = _round_to_odd_float32(tensor)
        return np.asarray(tensor).astype(dtype, order="C")


def _round_to_odd_float32(tensor: Tensor) -> Tensor:
    """ml_dtypes converts by way of float32. An odd last bit keeps that from making a false tie."""
    near = np.asarray(tensor, np.float32)
    toward = np.where(tensor > near, np.inf, -np.inf).astype(np.float32)
    inexact_and_even = (near != tensor) & np.isfinite(near) & (near.view(np.uint32) % 2 == 0)
    return np.where(inexact_and_even, np.nextafter(near, toward), near)


def is_wide(tensor: Tensor) -> bool:
    return tensor.dtype.char in "dD"


def finite(values: Tensor) -> Tensor:
    """`values` with 0 in place of infinities and NaN. The result may share their memory."""
    is_finite = np.isfinite(values)
    return np.asarray(values) if is_finite.all() else np.where(is_finite, values, 0)


def largest_size(values: Tensor) -> float:
    """The greatest absolute value, or NaN if there is one. It makes no copy of real values."""
    reals = np.abs(values) if values.dtype.kind == "c" else values
    return float(np.maximum(reals.max(initial=0), -reals.min(initial=0)))


@dataclasses.dataclass(frozen=True)
class FloatLimits:
    """The limits of a float type, as Python floats so that arithmetic on them stays in float64."""

    epsilon: float
    smallest: float
    smallest_normal: float
    largest: float

    @property
    def inner_epsilon(self) -> float:
        """Kernels accumulate in float32 at least, however narrow their result."""
        return min(self.epsilon, 2.0**-23)

    def ulp(self, values: Tensor) -> Tensor:
        """The distance between neighbouring numbers of this type, at each of `values`."""
        _, exponent = np.frexp(np.maximum(np.abs(values), self.smallest_normal))
        spacing: Tensor = np.ldexp(self.epsilon, exponent - 1)
        return spacing


@functools.cache
def precision(dtype: DType) -> FloatLimits:
    info = ml_dtypes.finfo(dtype)
    limits = (info.eps, info.smallest_subnormal, info.smallest_normal, info.max)
    return FloatLimits(*map(float, limits))


def fits(values: Tensor, dtype: DType) -> Tensor:
    """The elements that `dtype` holds exactly. For float64, they must fit float32."""
    narrow = {"d": np.dtype(np.float32), "D": np.dtype(np.complex64)}.get(dtype.char, dtype)
    return np.asarray(values.astype(narrow).astype(values.dtype) == values)


def is_power_of_two(values: Tensor) -> bool:
    """Whether each of `values` is one, or its negative, or 0: a factor that rounds nothing."""
    fractions = np.frexp(np.abs(values))[0]
    return bool(((fractions == 0) | (fractions == 0.5)).all())


class Precision(enum.StrEnum):
    """What a backend may compute a float32 model in, finest first."""

    TF32 = "tf32"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"

    @property
    def dtype(self) -> DType:
        """The type that has its digits."""
        return np.dtype(ml_dtypes.bfloat16 if self is Precision.BFLOAT16 else np.float16)

    def ulp(self, values: Tensor) -> Tensor:
        """TF32 has float32's range."""
        digits = precision(self.dtype)
        limits = precision(np.dtype(np.float32)) if self is Precision.TF32 else digits
        return dataclasses.replace(limits, epsilon=digits.epsilon).ulp(values)
