"""Kinds of input values that plain draws never give."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import ml_dtypes
import numpy as np

from touchstone.numerics.values import Tensor, is_float

# Given a generator, and values from -1 to 1 in the shape that is wanted.
_Style: TypeAlias = Callable[[np.random.Generator, Tensor], Tensor]


def _scaled(factor: float) -> _Style:
    return lambda rng, unit: unit * factor


def _among(*values: float) -> _Style:
    return lambda rng, unit: np.asarray(rng.choice(values, unit.shape))


_MODEST: Mapping[str, _Style] = {
    "zeros": _scaled(0),
    "some zeros": lambda rng, unit: unit * (rng.random(unit.shape) < 0.5),
    "zero rows": lambda rng, unit: unit * (rng.random((*unit.shape[:-1], 1)[: unit.ndim]) < 0.5),
    "negative": lambda rng, unit: -np.abs(unit),
    "positive": lambda rng, unit: np.abs(unit),
    "signs": _among(-1, 0, 1),
    "ties": lambda rng, unit: np.round(unit * 5) / 2,
    "all alike": lambda rng, unit: np.full(unit.shape, rng.uniform(-2, 2)),
    "small": _scaled(1e-3),
    "very small": _scaled(1e-12),
}
_LARGE: Mapping[str, _Style] = {
    "tens": _scaled(20),
    "hundreds": _scaled(200),
    "large": _scaled(1e4),
    "very large": _scaled(1e8),  # A product of four, as in attention, still fits float32.
    "outliers": lambda rng, unit: unit * np.where(rng.random(unit.shape) < 0.1, 1e4, 1),
    "far from zero": lambda rng, unit: unit + 100,
}
_MODEST_WHOLE = ("zeros", "some zeros", "negative", "positive", "signs", "all alike")
_EXTREMES, _INEXACT = "extremes", "beyond floats"
_WHOLE_SCALE = 10


def names(dtype: np.dtype[np.generic], *, may_be_large: bool) -> list[str]:
    if is_float(dtype):
        return [*_MODEST, *(_LARGE if may_be_large else ())]
    if dtype.kind in "iu":
        return [*_MODEST_WHOLE, *["hundreds", "large", _EXTREMES, _INEXACT] * may_be_large]
    return ["zeros", "some zeros", "positive"] if dtype.kind == "b" else []


def draw(
    style: str,
    rng: np.random.Generator,
    like: Tensor,
    bounds: tuple[float, float] | None = None,
) -> Tensor:
    """In the shape and type of `like`. The extremes of integers are those of `bounds`, if given."""
    dtype = like.dtype
    if dtype.kind in "iu":
        return _integers(style, rng, like, bounds)
    drawn = np.asarray(
        {**_MODEST, **_LARGE}[style](rng, np.asarray(rng.uniform(-1, 1, like.shape)))
    )
    if dtype.kind == "b":
        return np.asarray(drawn != 0)
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.asarray(np.clip(drawn, -largest, largest)).astype(dtype)


def within(floats: Tensor, low: float, high: float) -> Tensor:
    """From `low` up to but not including `high`, even once those are rounded to its type."""
    first, last = np.array([low, high]).astype(floats.dtype)
    least = first if float(first) >= low else np.nextafter(first, last)
    most = last if float(last) < high else np.nextafter(last, first)
    return np.asarray(np.clip(floats, least, most)).astype(floats.dtype)


def _integers(
    style: str, rng: np.random.Generator, like: Tensor, bounds: tuple[float, float] | None
) -> Tensor:
    """In Python's own integers, since a float would round the extremes."""
    limits = np.iinfo(like.dtype)
    low, high = limits.min, limits.max
    if bounds:
        low, high = max(low, int(np.ceil(bounds[0]))), min(high, int(np.ceil(bounds[1])) - 1)
    if style in (_EXTREMES, _INEXACT):
        odd = [sign * (2**bits + 1) for bits in (11, 24, 31, 53) for sign in (1, -1)]
        options = [low, high, low + 1, high - 1, 0, 1, -1] if style == _EXTREMES else odd
        drawn = [options[index] for index in rng.integers(len(options), size=like.size)]
    else:
        scale = _WHOLE_SCALE if style in _MODEST and style != "signs" else 1
        unit = np.asarray(rng.uniform(-1, 1, like.shape))
        drawn = [round(x) for x in np.ravel(scale * {**_MODEST, **_LARGE}[style](rng, unit))]
    return np.array([min(max(x, low), high) for x in drawn], like.dtype).reshape(like.shape)
