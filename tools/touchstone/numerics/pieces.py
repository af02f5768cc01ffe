"""Works through a large tensor a piece at a time.

An elementwise formula makes a temporary for each of its steps. Those of a piece stay in the CPU's
cache, while each whole one would be fresh memory, which costs more than the arithmetic does.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from touchstone.numerics.values import Tensor

# Gives the same part of any tensor that broadcasts to the whole one's shape.
Piece: TypeAlias = Callable[[Tensor], Tensor]

_ELEMENTS = 2**15


def of(shape: tuple[int, ...]) -> Iterator[Piece]:
    if math.prod(shape) <= _ELEMENTS:
        return iter([np.asarray])
    return (functools.partial(_part, shape, place) for place in _places(shape))


def joined(shape: tuple[int, ...], formula: Callable[[Piece], Tensor]) -> Tensor:
    """The real tensor of that shape whose every piece is what `formula` gives."""
    if math.prod(shape) <= _ELEMENTS:
        return formula(np.asarray)
    whole = np.empty(shape)
    for place in _places(shape):
        whole[place] = formula(functools.partial(_part, shape, place))
    return whole


def _places(shape: tuple[int, ...]) -> Iterator[tuple[int | slice, ...]]:
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= _ELEMENTS)
    step = _ELEMENTS // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(shape[:axis]):
        yield from ((*outer, slice(start, start + step)) for start in range(0, shape[axis], step))


def _part(shape: tuple[int, ...], place: tuple[int | slice, ...], x: Tensor) -> Tensor:
    return np.broadcast_to(x, shape)[place] if np.ndim(x) else x
