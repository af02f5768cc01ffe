"""Tests of an output's whole error, which see a small fault that many elements share.

Each element's error is counted in units of its own noise. A statistic of those errors, over the
output or over a channel, may go only so far beyond what the same statistic did in the noisy runs.
That allows for errors that go together, as in a row that shares one sum.
"""

import dataclasses
import enum
import math
from collections.abc import Iterator, Sequence

import numpy as np

from touchstone.numerics.floats import DType, precision
from touchstone.numerics.values import Tensor

FEWEST_ELEMENTS = 8
_FEWEST_IN_CHANNEL = 16
_DEVIATIONS = 6
# No element's noise counts as less than this many last places, which is that of one operator.
LEAST_NOISE = 0.7
# What remains once gain and bias are fitted tells only of an error that is far too large.
_SCATTER_MARGIN, _FEWEST_FOR_SCATTER = 8, 1024
_LAST_OPERATOR, _CHANNEL_ROOM = 1.15, 1.4
# A value that makes up more of an output than this, such as a background's, counts only once.
_COMMON = 0.01
# Below this, hardware may flush a result to zero.
_SMALLEST_SPREAD = 2**-120


class Statistic(enum.IntEnum):
    GAIN = 0  # The part of the error that follows the right value.
    BIAS = 1  # Its mean.
    SIZE = 2  # Its root mean square.
    SCATTER = 3  # The size of what a gain and an offset leave unexplained.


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
        return cls(0.6, 3.5, 0.15) if limits.epsilon > limits.inner_epsilon else LEANING


LEANING = Margins(3, _DEVIATIONS, 3)


@dataclasses.dataclass(frozen=True)
class Limits:
    """What a golden stores for these tests.

    Attributes:
        spread: Each element's noise. It is infinite for an element that the tests leave out.
        table: The limit on each `Statistic`, in a row for each of `groupings`.
    """

    spread: Tensor
    table: Tensor

    @property
    def typical_error(self) -> Tensor:
        """The most that each element can be off if all are."""
        return np.asarray(self.spread * self.table[0, Statistic.SIZE])


@dataclasses.dataclass(frozen=True)
class Breach:
    """A statistic that is over its limit.

    Attributes:
        where: The elements that it was taken over.
        weights: The sum of `weights * error` is over `limit`, as it is for no error that passes.
        is_all_there_is: Whether it is a gain that accounts for nearly all of the output's error.
    """

    statistic: Statistic
    limit: float
    where: Tensor
    weights: Tensor
    message: str
    is_all_there_is: bool = False


def groupings(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The axes that each test sums over: all of them, all but one, and those of a row."""
    axes = tuple(axis for axis, length in enumerate(shape) if length > 1)
    channels = [axes[:i] + axes[i + 1 :] for i in range(len(axes))]
    rows = [axes[i:] for i in range(2, len(axes))]
    parts = (x for x in (*channels, *rows) if math.prod(shape[a] for a in x) >= _FEWEST_IN_CHANNEL)
    return [axes, *parts]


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
    _, first, which, counts = np.unique(np.abs(exact.flat[places]), True, True, True)
    twins = np.arange(exact.size).reshape(exact.shape)
    twins.flat[places] = places[first][which]
    is_common = counts[which] > max(_COMMON * len(places), 1)
    counted.flat[places[is_common & (twins.flat[places] != places)]] = False
    spread = np.where(counted, spread, np.inf)
    sample = _Sample(expected, spread)
    runs = [sample.scaled(errors).ravel()[twins] * counted for errors in noisy]
    outcomes = [sample.scaled(errors) for errors in others]
    table: list[Tensor] = []
    for axes in groupings(exact.shape):
        group = _Groups(sample, axes, is_whole=not table)
        limits = _limits(np.stack([group.statistics(z) for z in runs]), group, ulp, margins)
        for z in outcomes:
            limits = np.maximum(limits, 1.5 * np.abs(group.statistics(z)).max(1))
        table.append(limits)
    return Limits(spread, np.array(table))


def _limits(seen: Tensor, groups: "_Groups", ulp: Tensor, margins: Margins) -> Tensor:
    """`seen` has the noisy runs' statistics, on axes for the runs, the statistics and the groups."""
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


def breaches(actual: Tensor, expected: Tensor, limits: Limits) -> Iterator[Breach]:
    """Of tensors in float64. The most telling comes first."""
    sample = _Sample(expected, limits.spread.astype(np.float64))
    errors = np.where(sample.counted, actual - expected, 0)
    z = sample.scaled(errors)
    if np.abs(z).max() <= limits.table.min():
        return
    for index, (axes, row) in enumerate(zip(groupings(z.shape), limits.table, strict=True)):
        groups = _Groups(sample, axes, is_whole=not index)
        found = groups.statistics(z)
        over = [each for each in Statistic if np.abs(found[each]).max() > row[each]]
        for statistic in over:
            worst = int(np.abs(found[statistic]).argmax())
            value, size = found[statistic, worst], found[Statistic.SIZE, worst]
            if abs(value) > size / 2 or Statistic.SIZE not in over:  # Or else it is a side effect.
                breach = groups.breach(statistic, worst, value, row[statistic], errors)
                is_all = statistic is Statistic.GAIN and not index and abs(value) > 0.95 * size
                yield dataclasses.replace(breach, is_all_there_is=is_all)


class _Sample:
    """The right values of an output, in units of their noise."""

    def __init__(self, expected: Tensor, spread: Tensor) -> None:
        self.counted, self.spread = np.isfinite(spread), spread
        self.expected = np.where(self.counted, expected, 0)
        self.values = self.expected / spread
        self.ones = spread.min() / spread

    def scaled(self, errors: Tensor) -> Tensor:
        z = errors / self.spread
        return np.asarray(z if np.isfinite(z).all() else np.nan_to_num(z, posinf=0, neginf=0))


class _Groups:
    """An output's elements, grouped by their indices along all but `axes`."""

    def __init__(self, sample: _Sample, axes: tuple[int, ...], *, is_whole: bool) -> None:
        self._sample, self.is_whole = sample, is_whole
        self._all = list(range(sample.counted.ndim))
        self._kept = [axis for axis in self._all if axis not in axes]
        self._axes, self.counted = axes, sample.counted
        counts = sample.counted.sum(axes).ravel()
        # A group of too few elements has statistics of 0.
        self._count = np.where(counts >= (1 if is_whole else _FEWEST_IN_CHANNEL), counts, np.inf)
        self.fewest = self._count.min()
        self._values = self._unit(sample.values)
        # The gain of errors of 1, which is less than 1 if some values tell more than others.
        self.evenness = (np.abs(self._values).sum(axes).ravel() / np.sqrt(self._count)).max()
        along = self._dot(sample.ones, self._values).reshape(self._shape)
        across = sample.ones - along * self._values
        self._offsets = self._unit(np.where(np.abs(across) > 1e-6 * sample.ones, across, 0))

    def statistics(self, z: Tensor) -> Tensor:
        """A row for each `Statistic`, and a column for each group."""
        gain, offset, squares = (self._dot(z, x) for x in (self._values, self._offsets, z))
        bias = z.sum(self._axes).ravel() / np.sqrt(self._count)
        scatter = np.sqrt(np.maximum(squares - gain**2 - offset**2, 0))
        return np.asarray(np.stack([gain, bias, np.sqrt(squares), scatter]) / np.sqrt(self._count))

    def size_of(self, errors: Tensor) -> float:
        """The largest `SIZE` of any group, for errors that are at most the noise."""
        z = np.minimum(self._sample.scaled(errors), 1)
        return float(np.sqrt(self._dot(z, z) / self._count).max())

    def breach(
        self, statistic: Statistic, group: int, value: float, limit: float, errors: Tensor
    ) -> Breach:
        sample, count = self._sample, self._count[group]
        where = (np.arange(self._count.size) == group).reshape(self._shape) & sample.counted
        index = np.unravel_index(group, self._shape)
        place = ", ".join(":" if a in self._axes else str(index[a]) for a in self._all)
        subject = "every element" if self.is_whole else f"every element of [{place}]"
        weights = where / sample.spread / math.sqrt(count)
        if statistic is Statistic.GAIN:
            share = value / np.sum(weights * self._values * sample.expected)
            weights = weights * self._values * np.sign(value)
            how = f"{subject} is {_percent(abs(share))} too {'large' if value > 0 else 'small'}"
            bound = _percent(limit * share / value)
        elif statistic is Statistic.BIAS:
            weights = weights * np.sign(value) / math.sqrt(count)
            mean = abs(errors[where].mean())
            how = f"{subject} is too {'high' if value > 0 else 'low'}, by {mean:.2g}"
            bound = f"{mean * limit / abs(value):.2g}"
        else:
            rest = sample.scaled(errors) * where
            for fitted in (self._values, self._offsets) if statistic is Statistic.SCATTER else ():
                rest = rest - np.sum(rest * fitted) * fitted * where
            weights = weights * rest / np.linalg.norm(rest)
            typical = float(np.linalg.norm(rest[where] * sample.spread[where])) / math.sqrt(count)
            how, bound = f"{subject} is off by {typical:.2g}", f"{typical * limit / value:.2g}"
        message = f"{how} on average (rounding explains {bound})"
        return Breach(statistic, limit, where, weights, message)

    @property
    def _shape(self) -> list[int]:
        return [1 if a in self._axes else n for a, n in enumerate(self._sample.counted.shape)]

    def _dot(self, x: Tensor, y: Tensor) -> Tensor:
        return np.ravel(np.einsum(x, self._all, y, self._all, self._kept))

    def _unit(self, x: Tensor) -> Tensor:
        length = np.sqrt(self._dot(x, x)).reshape(self._shape)
        return np.asarray(x / np.where(length > 0, length, 1))


def _percent(share: float) -> str:
    """To two digits."""
    return f"{100 * share:.{max(0, 1 - math.floor(math.log10(100 * share) + 0.01))}f}%"
