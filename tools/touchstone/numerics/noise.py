"""Draws rounding noise. The noise is uniform, whose spread a few runs measure well."""

import functools
import math

import numpy as np

from touchstone.numerics.values import Tensor

# From this many elements on, a tensor is large: drawing its noise costs more than the calls do.
LARGE = 2**13
_PIECE = 2**15


def noise(rng: np.random.Generator, size: Tensor, like: Tensor, gain: float = 1) -> Tensor:
    """With a deviation of `gain * size / 2`."""
    draw = rng.random(like.shape) - 0.5
    if like.dtype.kind == "c":
        draw = draw + 1j * (rng.random(like.shape) - 0.5)
    return np.asarray(gain * math.sqrt(3) * draw * size)


def with_noise(rng: np.random.Generator, size: Tensor, values: Tensor, gain: float = 1) -> Tensor:
    """`values` plus `noise`. A large tensor takes its draws from random places in one stock."""
    if values.size < LARGE or values.dtype.kind == "c":
        return np.asarray(values + noise(rng, size, values, gain))
    sizes, exact = np.broadcast_to(size, values.shape).reshape(-1), values.reshape(-1)
    noisy, stock = np.empty(values.size), _stock(gain)
    for start in range(0, values.size, _PIECE):
        piece = slice(start, start + _PIECE)
        draws = stock[int(rng.random() * _PIECE) :][: len(noisy[piece])]
        np.multiply(sizes[piece], draws, out=noisy[piece])
        noisy[piece] += exact[piece]
    return noisy.reshape(values.shape)


@functools.cache
def _stock(gain: float) -> Tensor:
    half = noise(np.random.default_rng(0), np.ones(()), np.empty(_PIECE), gain)
    return np.random.default_rng(1).permutation(np.concatenate([half, -half]))  # With no bias.
