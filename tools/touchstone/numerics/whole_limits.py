"""Derives the limits for the tests of `whole_error`.

A statistic may go only so far beyond what the same statistic did in the noisy runs. That allows for
errors that go together, as in a row that shares one sum.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from touchstone.numerics.floats import DType, precision
from touchstone.numerics.values import Tensor
from touchstone.numerics.whole_error import Groups, Limits, Sample, Statistic, groupings

FEWEST_ELEMENTS = 8
# No element's noise counts as less than this many last places, which is that of one operator.
LEAST_NOISE = 0.7

_DEVIATIONS = 6
# Factors on the size of: the last operator's noise; a channel's limit; and a real run's statistic.
_LAST_OPERATOR, _CHANNEL_ROOM, _OUTCOME_ROOM = 1.15, 1.4, 1.5
# Scatter tells only of an error that is far too large, in an output with many elements.
_SCATTER_MARGIN, _FEWEST_FOR_SCATTER = 8, 1024
# A value that makes up more of an output than this, such as a background's, counts only once.
_COMMON = 0.01
# Below this, hardware may flush a result to zero.
_SMALLEST_SPREAD = 2**-120


@dataclasses.dataclass(frozen=True)
class Margins:
    """How far beyond the noise a correct kernel may go.

    Attributes:
        size: A factor on the size of the noise.
        deviations: How many of their own deviations the gain and the bias are allowed.
        lean: The gain or the bias that needs no explaining, in units of the noise.
    """

    size: float
    deviations: float
    lean: float

    @classmethod
    def of(cls, dtype: DType) -> "Margins":
        """In a narrow type the error is that of rounding to nearest, under half of the noise.

        In a wider one it is the algorithm's, which may be larger and may lean one way.
        """
        limits = precision(dtype)
        return (
            cls(0.6, 3.5, 0.15) if limits.epsilon > limits.inner_epsilon else cls(3, _DEVIATIONS, 3)
        )


def derive(
    exact: Tensor,
    expected: Tensor,
    spread: Tensor,
    ulp: Tensor,
    noisy: Sequence[Tensor],
    others: Sequence[Tensor],
    margins: Margins,
) -> Limits | None:
    """The limits, or None if too few elements have noise.

    Args:
        exact: The right values before they were rounded to `expected`.
        spread: Each element's noise, which is at least `LEAST_NOISE` times its `ulp`.
        noisy: For each noisy run, its errors from `expected`.
        others: The same for further right outcomes.
    """
    counted = np.isfinite(spread) & (spread > _SMALLEST_SPREAD) & np.isfinite(expected)
    if np.count_nonzero(counted) < FEWEST_ELEMENTS:
        return None
    # Equal values are rounded alike, though their noise is not. So each takes its first twin's.
    places = np.flatnonzero(counted)
    _, first, which, counts = np.unique_all(np.abs(exact.flat[places]))
    twins = np.arange(exact.size).reshape(exact.shape)
    twins.flat[places] = places[first][which]
    is_common = counts[which] > max(_COMMON * len(places), 1)
    counted.flat[places[is_common & (twins.flat[places] != places)]] = False
    spread = np.where(counted, spread, np.inf)
    sample = Sample(expected, spread)
    runs = [(sample.scaled(each).ravel()[twins] * counted).astype(each.dtype) for each in noisy]
    outcomes = [sample.scaled(errors) for errors in others]
    table: list[Tensor] = []
    for axes in groupings(exact.shape):
        group = Groups(sample, axes, is_whole=not table)
        limits = _limits(
            np.stack([group.statistics(z.astype(float)) for z in runs]), group, ulp, margins
        )
        for z in outcomes:
            limits = np.maximum(limits, _OUTCOME_ROOM * np.abs(group.statistics(z)).max(1))
        table.append(limits)
    return Limits(spread, np.array(table))


def _limits(seen: Tensor, groups: Groups, ulp: Tensor, margins: Margins) -> Tensor:
    """`seen` has an axis each for the noisy runs, the statistics and the groups."""
    mean = seen.mean(0)
    usual = np.abs(mean).max(1)
    swings = np.abs(seen - mean) * math.sqrt(len(seen) / max(len(seen) - 1, 1))
    # Groups pool their runs. The largest swing stands for any group that varies more than most.
    deviation = np.maximum(np.sqrt(np.mean(swings**2, (0, 2))), swings.max((0, 2)) / 3)
    reach = _DEVIATIONS * deviation

    # A channel may have a constant of its own, whose rounding is as large as one step's noise.
    lean = margins.lean if groups.is_whole else max(margins.lean, 1)
    one_flip = 1 / (LEAST_NOISE * groups.fewest)  # Any element may be a last place off.
    limits: Tensor = one_flip + usual + margins.deviations * deviation
    limits[Statistic.GAIN] += lean * groups.evenness
    limits[Statistic.BIAS] += lean

    # The last operator may round a few times more, by the size of its result or of its terms.
    last = groups.size_of(LEAST_NOISE * np.maximum(ulp, np.median(ulp[groups.counted])))
    size = math.hypot(margins.size * max(1, usual[Statistic.SIZE]), _LAST_OPERATOR * last)
    size = max(size, max(margins.size, 1) * reach[Statistic.SIZE])
    limits[Statistic.SIZE] = size if groups.is_whole else _CHANNEL_ROOM * size

    scatter = _SCATTER_MARGIN * ((usual + reach)[Statistic.SCATTER] + groups.size_of(ulp))
    limits[Statistic.SCATTER] = max(scatter, lean * (ulp.size < _FEWEST_FOR_SCATTER))
    return limits


def surely_passing(noise: Tensor, ulp: Tensor, margins: Margins) -> Tensor:
    """Errors so small that no limit can fail them. No statistic exceeds its largest element."""
    error = margins.lean * np.maximum(noise, LEAST_NOISE * ulp)
    return np.asarray(
        error
        if ulp.size < _FEWEST_FOR_SCATTER
        else np.minimum(error, _SCATTER_MARGIN * LEAST_NOISE * ulp)
    )
