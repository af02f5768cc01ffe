"""Tests of an output's whole error, which see a small fault that many elements share.

Each element's error is counted in units of its own noise. A test takes a statistic of those errors,
over the output or over each channel, and holds it to a limit that `whole_limits` has derived.
"""

import dataclasses
import enum
import math
from collections.abc import Iterator

import numpy as np

from touchstone.numerics.values import Tensor

_FEWEST_IN_CHANNEL = 16


class Statistic(enum.IntEnum):
    GAIN = 0  # The part of the error that follows the right value.
    BIAS = 1  # Its mean.
    SIZE = 2  # Its root mean square.
    SCATTER = 3  # The size of what a gain and an offset leave unexplained.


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
        expected: The right values, and `errors` the signed distances from them.
        is_all_there_is: Whether it is a gain that accounts for nearly all of the output's error.
    """

    statistic: Statistic
    limit: float
    where: Tensor
    weights: Tensor
    message: str
    expected: Tensor
    errors: Tensor
    is_all_there_is: bool = False


def groupings(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The axes that each test sums over: all of them, all but one, and those of a row."""
    axes = tuple(axis for axis, length in enumerate(shape) if length > 1)
    channels = [axes[:i] + axes[i + 1 :] for i in range(len(axes))]
    rows = [axes[i:] for i in range(2, len(axes))]
    parts = (x for x in (*channels, *rows) if math.prod(shape[a] for a in x) >= _FEWEST_IN_CHANNEL)
    return [axes, *parts]


def breaches(actual: Tensor, expected: Tensor, limits: Limits) -> Iterator[Breach]:
    """Of tensors in float64. The most telling comes first."""
    sample = Sample(expected, limits.spread.astype(np.float64))
    errors = np.where(sample.counted, actual - expected, 0)
    z = sample.scaled(errors)
    if np.abs(z).max() <= limits.table.min():
        return
    for index, (axes, row) in enumerate(zip(groupings(z.shape), limits.table, strict=True)):
        groups = Groups(sample, axes, is_whole=not index)
        found = groups.statistics(z)
        over = [each for each in Statistic if np.abs(found[each]).max() > row[each]]
        for statistic in over:
            worst = int(np.abs(found[statistic]).argmax())
            value, size = found[statistic, worst], found[Statistic.SIZE, worst]
            if abs(value) > size / 2 or Statistic.SIZE not in over:  # Or else it is a side effect.
                breach = groups.breach(statistic, worst, value, row[statistic], errors)
                is_all = statistic is Statistic.GAIN and not index and abs(value) > 0.95 * size
                yield dataclasses.replace(breach, is_all_there_is=is_all)


class Sample:
    """The right values of an output, in units of their noise."""

    def __init__(self, expected: Tensor, spread: Tensor) -> None:
        self.counted, self.spread = np.isfinite(spread), spread
        self.expected = np.where(self.counted, expected, 0)
        self.values = self.expected / spread
        self.ones = spread.min() / spread

    def scaled(self, errors: Tensor) -> Tensor:
        z = errors / self.spread
        return np.asarray(z if np.isfinite(z).all() else np.nan_to_num(z, posinf=0, neginf=0))


class Groups:
    """An output's elements, grouped by their indices along all but `axes`.

    Attributes:
        fewest: How many elements count in the smallest group.
        evenness: The largest gain that errors of 1 can have: below 1 if a few values dominate.
    """

    def __init__(self, sample: Sample, axes: tuple[int, ...], *, is_whole: bool) -> None:
        self._sample, self.is_whole = sample, is_whole
        self._all = list(range(sample.counted.ndim))
        self._kept = [axis for axis in self._all if axis not in axes]
        self._axes, self.counted = axes, sample.counted
        counts = sample.counted.sum(axes).ravel()
        # A group of too few elements has statistics of 0.
        self._count = np.where(counts >= (1 if is_whole else _FEWEST_IN_CHANNEL), counts, np.inf)
        self.fewest = self._count.min()
        self._values = self._unit(sample.values)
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
        return Breach(statistic, limit, where, weights, message, sample.expected, errors)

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
