"""The shapes, types and values that generated tensors take. The plainest of each comes first."""

import functools

import numpy as np

from touchstone.hunt.graphs.graph import DType, Shape
from touchstone.hunt.knobs import InvalidChoices
from touchstone.numerics.values import Tensor

FLOATS = ("float32", "float64", "float16")
NUMBERS = (*FLOATS, "int32", "int64")
TYPES = (*NUMBERS, "uint8", "int8", "bool", "int16", "uint16", "uint32", "uint64", "bfloat16")
RANKS = (3, 2, 1, 4, 0, 5)
STYLES = ("plain", "ties", "large", "small", "positive", "negative")
SIZES = ("fixed", "first named", "all named", "unnamed")
ALTERATIONS = ("as it is", "a little more", "doubled", "negated", "one more")

# With equal sides, a changed axis or a swapped operand still makes a valid graph.
_SHAPES: tuple[Shape, ...] = (
    *((), (4,), (1,), (7,), (4, 4), (2, 3), (1, 5), (5, 1), (3, 17)),
    *((4, 4, 4), (2, 3, 5), (1, 4, 4), (4, 4, 1), (2, 1, 6), (2, 0, 3)),
    *((4, 4, 4, 4), (1, 2, 5, 7), (2, 3, 6, 5), (1, 16, 5, 5), (1, 4, 1, 6)),
    *((2, 2, 2, 2, 2), (1, 2, 3, 4, 5)),
)


@functools.cache
def shapes(ranks: tuple[int, ...]) -> list[Shape]:
    return [shape for rank in ranks for shape in _SHAPES if len(shape) == rank]


def broadcasting(shape: Shape) -> list[Shape]:
    """Shapes that broadcast with `shape`. The last two have a higher rank."""
    alone = [(size, *[1] * (len(shape) - axis - 1)) for axis, size in enumerate(shape[:-1])]
    last = (*[1] * (len(shape) - 1), *shape[-1:])
    return [(), (1,), shape, shape[1:], last, *alone, (1, *last), (2, *[1] * len(shape))]


def declared(shape: Shape, sizes: str) -> list[int | str | None]:
    if sizes == "unnamed":
        return [None] * len(shape)
    named = {"fixed": 0, "first named": 1}.get(sizes, len(shape))
    return [*(f"n{size}" for size in shape[:named]), *shape[named:]]


def draw(rng: np.random.Generator, shape: Shape, dtype: DType, style: str = "plain") -> Tensor:
    if min(shape, default=0) < 0:
        raise InvalidChoices("a size is not known")
    drawn = np.asarray(rng.uniform(-2, 2, shape))
    if dtype.kind == "b":
        return np.asarray(drawn > 0)
    if style == "ties":
        drawn = np.round(2 * drawn) / 2
    elif style in ("positive", "negative"):
        drawn = (np.abs(drawn) + 0.25) * (1 if style == "positive" else -1)
    drawn = drawn * {"large": 12, "small": 0.01}.get(style, 1)
    if dtype.kind in "iu":
        drawn = np.round(4 * (np.abs(drawn) if dtype.kind == "u" else drawn))
    return np.asarray(drawn).astype(dtype)


def altered(scalar: Tensor, how: str) -> Tensor:
    """A changed constant, which an optimiser must not mistake for `scalar`."""
    x = float(scalar)
    others = (x, 1.02 * x if x else 0.02, 2 * x, -x, x + 1)
    if how == ALTERATIONS[0] or abs(x) > 60:
        return scalar
    return np.asarray(others[ALTERATIONS.index(how)]).astype(scalar.dtype)
