"""Finds single channels that are far off, which the noise of a whole tensor would hide.

A channel is one index along any axis. It may come of so few weights that an ordinary draw of the
noise moves none of them, so a suspect is tried again with draws that move every one.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from touchstone.numerics.floats import finite
from touchstone.numerics.values import Tensor

# A channel's error may be this many times its noise; and more, the less certain that size is.
_MARGIN, _PER_SPREAD = 4, 20
# It must also be these shares of the channel's own size, and of the usual channel's.
_OF_ITSELF, _OF_USUAL = 0.05, 1e-3
# And be in this share of its elements: a few may have been clipped, or tipped at a tie.
_WIDESPREAD = 0.25
# To move every code by a step makes this many times the error of rounding.
_FULL_SHAKE = math.sqrt(12)


@dataclasses.dataclass(frozen=True)
class Channels:
    """Some indices along one axis of a tensor.

    Attributes:
        errors: The size of the error in each.
        noises: The size of the noise in each, with a row for each draw that moved every code.
    """

    shape: tuple[int, ...]
    axis: int
    indices: Tensor
    errors: Tensor
    noises: Tensor

    def tried(self, noise: Tensor) -> "Channels":
        """Those that are still unexplained after one more draw that moved every code."""
        sizes = _sizes(noise.reshape(self.shape), self.axis)[self.indices] / _FULL_SHAKE
        noises = np.vstack([self.noises, sizes])
        most = _MARGIN * np.sqrt(np.square(noises).mean(0)) + _PER_SPREAD * noises.std(0)
        left = self.errors > most
        return Channels(
            self.shape, self.axis, self.indices[left], self.errors[left], noises[:, left]
        )

    def mask(self) -> Tensor:
        """Which of the tensor's flat elements are in them."""
        mask = np.zeros(self.shape, bool)
        np.moveaxis(mask, self.axis, 0)[self.indices] = True
        return mask.ravel()

    def __str__(self) -> str:
        more = f" and {len(self.indices) - 1} more" * (len(self.indices) > 1)
        return f"channel {self.indices[0]}{more} of axis {self.axis}"


def suspects(values: Tensor, errors: Tensor, noises: Sequence[Tensor]) -> Iterator[Channels]:
    """Along each axis, those whose errors are far over the noise. It takes absolute values."""
    values, errors = finite(values), finite(errors).reshape(values.shape)
    for axis in (axis for axis, length in enumerate(values.shape) if length > 1):
        signals, wrong = _sizes(values, axis), _sizes(errors, axis)
        is_far = wrong > np.maximum(_OF_ITSELF * signals, _OF_USUAL * np.median(signals))
        if not is_far.any():
            continue
        drawn = [np.square(_sizes(each.reshape(values.shape), axis)) for each in noises]
        noise = np.sqrt(sum(drawn) / max(len(drawn), 1))
        indices = np.flatnonzero(is_far & (wrong > _MARGIN * noise))
        if 2 * indices.size > len(signals):  # That is for the test of the whole tensor.
            continue
        spread = [
            index for index in indices.tolist() if _is_widespread(values, errors, axis, index)
        ]
        if (indices := np.array(spread, int)).size:
            yield Channels(values.shape, axis, indices, wrong[indices], np.zeros((0, indices.size)))


def _is_widespread(values: Tensor, errors: Tensor, axis: int, index: int) -> bool:
    """Among the elements that are not zero in both models, as half may be after a Relu."""
    own, wrong = (np.moveaxis(x, axis, 0)[index, ...] for x in (values, errors))
    sizes = wrong[(own > 0) | (wrong > 0)]
    return bool(np.mean(sizes > np.sqrt(np.mean(sizes**2)) / 2) >= _WIDESPREAD)


def _sizes(tensor: Tensor, axis: int) -> Tensor:
    others = tuple(each for each in range(tensor.ndim) if each != axis)
    return np.asarray(np.sqrt(np.square(tensor, dtype=np.float64).sum(others)))
