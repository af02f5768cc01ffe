"""Casts, which really round: first to the input's declared type, then to the target."""

import re

import ml_dtypes
import numpy as np

from touchstone.numerics.floats import DType, limits, round_to
from touchstone.numerics.operation import Rounding, cast_rounding
from touchstone.numerics.refusals import require
from touchstone.numerics.values import Tensor, is_float
from touchstone.oracle.graph.operators.checks import choose, truncate
from touchstone.oracle.graph.operators.family import EvaluatedNode, Family, NodeCall

OPERATORS = Family()

_INTEGER = re.compile(r"[+-]?[0-9]+")
_FLOAT = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf)|nan", re.IGNORECASE)


def _cast_rounding(evaluated: EvaluatedNode) -> Rounding:
    return cast_rounding(evaluated.input_dtypes[0], evaluated.output_dtypes[0])


@OPERATORS.define("Cast", _cast_rounding)
@OPERATORS.define("CastLike", _cast_rounding)
def cast(
    x: Tensor,
    like: Tensor | None = None,
    *,
    to: int = 0,
    saturate: int = 1,
    round_mode: str = "up",
    call: NodeCall,
) -> Tensor:
    del like, to  # Type inference has already read the target type from these.
    source, target = call.input_dtype(0), call.output_dtype
    if source.kind == "O":
        if target.kind == "O":
            return x
        x = _parse(x, target)
    elif is_float(source):
        x = _rounded_within_range(x, source) if is_float(target) else as_declared(x, source)
    elif source.kind not in "biu":
        x = x.astype(np.int8)  # The integers of under a byte convert to little else.

    if target.kind == "O":
        require(x.dtype.kind in "iu", f"the spec does not say how to spell a {source}")
        return x.astype(str).astype(object)
    if target.kind == "b":
        return np.asarray(x != 0)
    if not is_float(target):
        return truncate(x, target) if x.dtype.kind == "f" else x.astype(target)
    if target == ml_dtypes.float8_e8m0fnu:
        return _to_power_of_two(x.astype(np.float64), saturate, round_mode)
    return to_float(x, target, saturate, call.version)


def _rounded_within_range(x: Tensor, dtype: DType) -> Tensor:
    """Rounds to `dtype`, but keeps values that would overflow or underflow.

    A backend that computes in a wider type may pass such a value on from an earlier node.
    """
    rounded = as_declared(x, dtype)
    is_lost = (np.isfinite(x) & ~np.isfinite(rounded)) | ((rounded == 0) & (x != 0))
    return np.where(is_lost, x, rounded)


@OPERATORS.define("BitCast", Rounding.PASSIVE)
def bit_cast(x: Tensor, *, to: int, call: NodeCall) -> Tensor:
    del to
    require(x.dtype.kind != "f" or not np.isnan(x).any(), "the oracle does not keep a NaN's bits")
    return round_to(x, call.input_dtype(0)).view(call.output_dtype)


def as_declared(x: Tensor, dtype: DType) -> Tensor:
    """The value that a backend would hold, in float64."""
    return round_to(x, dtype).astype(np.float64)


def to_float(x: Tensor, dtype: DType, saturate: int, version: int) -> Tensor:
    if dtype.itemsize > 1:
        return round_to(x, dtype)
    x = x.astype(np.float64)
    if not dtype.name.startswith("float8"):
        require(not np.isnan(x).any(), f"{dtype} has no NaN")
    elif saturate:
        if dtype.name.endswith("fnuz") and version < 24:
            x = np.where(np.isinf(x), np.nan, x)
        largest = float(limits(dtype).max)
        x = np.asarray(np.clip(x, -largest, largest))
    return round_to(x, dtype)


def _to_power_of_two(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    require(not (np.signbit(x) & ~np.isnan(x)).any(), "float8e8m0 has no negative values")
    bounded = np.clip(x, 2.0**-127, 2.0**127)
    fraction, exponent = np.frexp(bounded)  # The fraction lies in [0.5, 1).
    up = choose(
        "round_mode", round_mode, {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}
    )
    kept = ~np.isnan(x) if saturate else bounded == x
    return np.where(kept, np.ldexp(0.5, exponent + up), np.nan)


def _parse(strings: Tensor, target: DType) -> Tensor:
    pattern = _FLOAT if is_float(target) else _INTEGER
    for text in strings.flat:
        require(pattern.fullmatch(text), f"casting {text!r} to {target} is undefined")
    if is_float(target):
        return strings.astype(np.float64)
    numbers = [int(text) for text in strings.flat]
    return np.array(numbers, target).reshape(strings.shape)
