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

# A channel's error may be this many times its noise, plus this many times the noise's spread.
_MARGIN, _PER_SPREAD = 4, 20
# To count, the error must also be these shares of the channel's size and of the median channel's.
_OF_ITSELF, _OF_USUAL = 0.05, 1e-3
# This share of a channel's elements must be wrong, since a few may be clipped or lie at a tie.
_WIDESPREAD = 0.25
# To move every code by a step makes this many times the error of rounding.
_FULL_PERTURBATION = math.sqrt(12)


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
        """The channels that are still unexplained after one more draw that moved every code."""
        sizes = _sizes(noise.reshape(self.shape), self.axis)[self.indices] / _FULL_PERTURBATION
        noises = np.vstack([self.noises, sizes])
        most = _MARGIN * np.sqrt(np.square(noises).mean(0)) + _PER_SPREAD * noises.std(0)
        left = self.errors > most
        return Channels(
            self.shape, self.axis, self.indices[left], self.errors[left], noises[:, left]
        )

    def mask(self) -> Tensor:
        """Which of the tensor's flat elements are in these channels."""
        mask = np.zeros(self.shape, bool)
        np.moveaxis(mask, self.axis, 0)[self.indices] = True
        return mask.ravel()

    def __str__(self) -> str:
        more = f" and {len(self.indices) - 1} more" * (len(self.indices) > 1)
        return f"channel {self.indices[0]}{more} of axis {self.axis}"


def suspects(values: Tensor, errors: Tensor, noises: Sequence[Tensor]) -> Iterator[Channels]:
    """Along each axis, the channels whose errors are far over the noise.

    `values` and `errors` are absolute values.
    """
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
    """Whether many of a channel's elements are wrong.

    Those that are zero in both models do not count, since half may be so after a Relu.
    """
    own, wrong = (np.moveaxis(x, axis, 0)[index, ...] for x in (values, errors))
    sizes = wrong[(own > 0) | (wrong > 0)]
    return bool(np.mean(sizes > np.sqrt(np.mean(sizes**2)) / 2) >= _WIDESPREAD)


def _sizes(tensor: Tensor, axis: int) -> Tensor:
    others = tuple(each for each in range(tensor.ndim) if each != axis)
    return np.asarray(np.sqrt(np.square(tensor, dtype=np.float64).sum(others)))
