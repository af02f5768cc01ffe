"""Lets a few noisy runs do the work of many, on an output whose elements are alike.

A few runs now and then find far too little noise in one element, which would be a false alarm. But
in a large output the noise mostly follows the row, the column and the neighbours, and they show
how much is too little. Where it does not follow them, more runs are needed.
"""

import math

import numpy as np

from touchstone.cases.values import Tensor

RUNS = 5

# The logarithm of an estimate from that many runs has a variance of 0.12 by chance alone.
_ALIKE_VARIANCE = 0.2
# Up to here the elements are alike enough, as after a rotary embedding, if each gets more room.
_MOST_VARIANCE, _ROOM = 0.5, 1.5
_FEWEST_ELEMENTS = 128
# Each row's typical noise rests on at least this many elements, from the rows beside it if need be.
_SAMPLES = 16
_LEAST_SHARE = 0.85
# So an element that little flows into stays sharp, whatever its neighbours.
_MOST_RAISED = 8


def steadied(noise: Tensor) -> Tensor | None:
    """`noise` with its lowest estimates raised, or None if its elements are not alike."""
    if not noise.any():
        return noise
    # A cache that is copied has no noise. Scattered elements with none may sit at a Relu's edge.
    axes = range(noise.ndim)
    block = np.ix_(*(noise.any(axis=tuple(a for a in axes if a != axis)) for axis in axes))
    part = noise[block]
    if part.size < _FEWEST_ELEMENTS or not part.all():
        return None
    residue = np.log(part)
    for axis in axes:
        residue -= _typical(residue, axis)
    if not (variance := np.mean(residue**2)) <= _MOST_VARIANCE:
        return None
    raised = noise.copy()
    raised[block] = part * np.clip(_LEAST_SHARE * np.exp(-residue), 1, _MOST_RAISED)
    return raised if variance <= _ALIKE_VARIANCE else _ROOM * raised


def _typical(values: Tensor, axis: int) -> Tensor:
    """The mean at each place along an axis."""
    means = values.mean(axis=tuple(a for a in range(values.ndim) if a != axis), keepdims=True)
    window = np.ones(min(math.ceil(_SAMPLES * means.size / values.size), means.size))
    sums, counts = (np.convolve(x, window, "same") for x in (means.ravel(), np.ones(means.size)))
    return np.reshape(sums / counts, means.shape)
