"""Varies an input set: the sizes of its dimensions, and the kind of values in each tensor.

Three searches use this. `sizes` looks for sizes that a model takes, `redraw` for values that test
more of the model, and a hunt for inputs on which a backend fails. A golden's lock depends on the
order in which numbers are drawn here.
"""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from touchstone.cases import inputs
from touchstone.cases.draws import Draw, Indices, Shape, Uniform
from touchstone.cases.signature import evaluate_formula
from touchstone.numerics.values import Tensor, Values, is_float

Sizes = Mapping[str, int]
# Chooses how to draw the input of that name, perhaps with that input's own generator.
DrawChooser: TypeAlias = Callable[[str, np.random.Generator], Draw]


class InputSpace:
    """The input sets that differ from a given one only in their sizes and values.

    Args:
        name_of: Given an input and an axis, the name of that dimension, or None if it is fixed.

    Attributes:
        tensors: The given inputs that are tensors. No others are varied.
        dimensions: For each of those, the name or the fixed size of each axis.
        sizes: The given size of each named dimension.
    """

    def __init__(self, given: Values, name_of: Callable[[str, int], str | None]) -> None:
        self._given = given
        self.tensors = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
        self.dimensions: dict[str, list[int | str]] = {
            name: [name_of(name, axis) or size for axis, size in enumerate(x.shape)]
            for name, x in self.tensors.items()
        }
        self.sizes = {
            dimension: size
            for name, x in self.tensors.items()
            for dimension, size in zip(self.dimensions[name], x.shape, strict=True)
            if isinstance(dimension, str)
        }

    def shapes(self, sizes: Sizes) -> dict[str, Shape]:
        """Each tensor's shape at those sizes. A dimension that is a formula follows from them."""

        def size(dimension: int | str) -> int:
            if isinstance(dimension, int):
                return dimension
            computed = evaluate_formula(dimension, self.sizes, size)
            return sizes.get(dimension, computed or self.sizes[dimension])

        return {name: tuple(map(size, each)) for name, each in self.dimensions.items()}

    def oversized(self, shapes: Mapping[str, Shape], growth: int, elements: int) -> list[str]:
        """The inputs that exceed both `growth` times their given size and that many elements."""
        return [
            name
            for name, shape in shapes.items()
            if math.prod(shape) > max(growth * self.tensors[name].size, elements)
        ]

    def draw(self, shapes: Mapping[str, Shape], seed: Sequence[int], how: DrawChooser) -> Values:
        """The given set, with each input in `shapes` drawn again in that shape."""
        values = dict(self._given)
        for name, shape in shapes.items():
            rng = inputs.stream(seed, name)
            values[name] = np.asarray(how(name, rng).sample(rng, shape, self.tensors[name].dtype))
        return values


# Ordinary values, for goldens. The plainest range comes first.
FLOAT_RANGES = (
    *((-1, 1), (0.05, 1), (-4, 4), (-0.1, 0.1), (0.5, 4), (-2, 2)),
    *((-1, 0), (-16, 16), (-0.01, 0.01), (-0.4, 0.4), (-8, 8), (-64, 64)),
)
_INTEGER_RANGES = ((0, 10), (1, 5), (0, 3), (-128, 256), (0, 2), (1, 3), (0, 20))
# An integer input with no more elements than this may be a shape or a count, so it stays small.
_FEW = 8


def ordinary_range(index: int, like: Tensor) -> Draw:
    """One of `FLOAT_RANGES`, or its counterpart for the type of `like`."""
    if is_float(like.dtype) and like.itemsize > 1:
        return Uniform(*FLOAT_RANGES[index])
    if like.dtype.kind not in "iu":
        return Draw()
    low, high = _INTEGER_RANGES[index % len(_INTEGER_RANGES)]
    limits = np.iinfo(like.dtype)
    if like.size <= _FEW:
        return Uniform(max(low, 0), min(high, 20))
    return Uniform(max(low, limits.min), min(high, limits.max + 1))


@dataclasses.dataclass(frozen=True)
class WithConstants(Draw):
    """Integers of which some are constants of the model, such as its padding token."""

    plain: Draw
    constants: Collection[int]

    def sample(self, rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
        drawn = np.asarray(self.plain.sample(rng, shape, dtype))
        end = min(self.plain.ends) if isinstance(self.plain, Indices) else 128
        if fitting := sorted(value for value in self.constants if 0 <= value < end):
            chosen = rng.random(drawn.shape) < (1 / 4 if drawn.size > _FEW else 1 / 2)
            np.copyto(drawn, rng.choice(fitting, drawn.shape), "unsafe", chosen)
        return drawn


# Unusual values, for hunts. A style is given a generator, and values from -1 to 1 to transform.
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
    "tiny": _scaled(1e-25),  # Its square vanishes in float32.
}
_LARGE: Mapping[str, _Style] = {
    "tens": _scaled(20),
    "hundreds": _scaled(200),
    "large": _scaled(1e4),
    "very large": _scaled(1e8),  # A product of four, as in attention, still fits float32.
    "huge": _scaled(1e25),  # Its square does not.
    "outliers": lambda rng, unit: unit * np.where(rng.random(unit.shape) < 0.1, 1e4, 1),
    "far from zero": lambda rng, unit: unit + 100,
}
_MODEST_WHOLE = ("zeros", "some zeros", "negative", "positive", "signs", "all alike")
_EXTREMES, _INEXACT = "extremes", "beyond floats"
_WHOLE_SCALE = 10
LAST_INDEX = "the last index"


def styles_for(dtype: np.dtype[np.generic], *, may_be_large: bool) -> list[str]:
    if is_float(dtype):
        return [*_MODEST, *(_LARGE if may_be_large else ())]
    if dtype.kind in "iu":
        return [*_MODEST_WHOLE, *["hundreds", "large", _EXTREMES, _INEXACT] * may_be_large]
    return ["zeros", "some zeros", "positive"] if dtype.kind == "b" else []


@dataclasses.dataclass(frozen=True)
class Styled(Draw):
    """Values in one of the styles.

    Attributes:
        plain: How the input is drawn if `style` is None.
        style: One of `styles_for`; or, for indices, `LAST_INDEX`.
        bounds: The range that the values must stay in. Its ends are the extremes of integers.
    """

    plain: Draw
    style: str | None
    bounds: tuple[float, float] | None

    def sample(self, rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
        drawn = np.asarray(self.plain.sample(rng, shape, dtype))
        if self.style == LAST_INDEX and isinstance(self.plain, Indices):
            return np.full_like(drawn, min(*self.plain.ends, np.iinfo(dtype).max) - 1)
        if self.style not in (None, LAST_INDEX):
            drawn = _in_style(str(self.style), rng, drawn, self.bounds)
        return _within(drawn, *self.bounds) if self.bounds and is_float(dtype) else drawn


def _in_style(
    style: str, rng: np.random.Generator, like: Tensor, bounds: tuple[float, float] | None
) -> Tensor:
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


def _within(floats: Tensor, low: float, high: float) -> Tensor:
    """Clips to the values of that type from `low` up to, but not including, `high`."""
    first, last = np.array([low, high]).astype(floats.dtype)
    least = first if float(first) >= low else np.nextafter(first, last)
    most = last if float(last) < high else np.nextafter(last, first)
    return np.asarray(np.clip(floats, least, most)).astype(floats.dtype)


def _integers(
    style: str, rng: np.random.Generator, like: Tensor, bounds: tuple[float, float] | None
) -> Tensor:
    """This computes in Python's own integers, since a float would round the extremes."""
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
