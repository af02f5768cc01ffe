"""What must hold of a generator's draws or a dropout's mask, whichever they are.

Each bound is an inequality that holds for any number of draws, and no approximation.
"""

import math
from collections.abc import Iterator

import ml_dtypes
import numpy as np

from touchstone.cases.case import Dropout
from touchstone.numerics.values import Tensor

# How often a right generator may fail any one test.
FALSE_ALARM_CHANCE = 1e-12
_LOG = math.log(2 / FALSE_ALARM_CHANCE)
# Fewer than one normal draw in 10^20 lies beyond this many deviations.
_FARTHEST = 9.5
_PLACES = np.linspace(-4, 4, 81)

# How often a right backend may draw a rate outside the bounds.
_DROPOUT_ALARM_CHANCE = 1e-9


def of_normal(draws: Tensor, mean: float, scale: float) -> Iterator[str]:
    reach = _FARTHEST * abs(scale)
    yield from _of_range(draws, mean - reach, mean + reach)
    yield from _of_law(draws, mean, abs(scale), is_normal=True)


def of_uniform(draws: Tensor, low: float, high: float) -> Iterator[str]:
    yield from _of_range(draws, *sorted((low, high)))
    yield from _of_law(draws, (low + high) / 2, abs(high - low) / math.sqrt(12), is_normal=False)


def of_share(hits: Tensor, chance: float, what: str) -> Iterator[str]:
    """`hits` are independent, and each should be true with that chance."""
    if hits.size and abs((share := hits.mean()) - chance) > (margin := _margin(hits.size)):
        yield f"{share:.1%} of {hits.size} {what}, not {chance:.1%} give or take {margin:.1%}"


def of_rare_event(hits: Tensor, chance: float, what: str) -> Iterator[str]:
    """For a chance so small that `of_share` would not miss the event."""
    if not hits.any() and hits.size * chance > _LOG:
        yield f"none of {hits.size} draws {what}, though each has a chance of {chance:.2g}"


def of_classes(draws: Tensor, chances: Tensor) -> Iterator[str]:
    """`draws` are numbers of classes, each of which should come with its chance."""
    if draws.size:
        shares = np.bincount(draws.ravel(), minlength=chances.size).cumsum() / draws.size
        due = chances.cumsum()
        if abs(shares - due)[at := np.argmax(abs(shares - due))] > _margin(draws.size):
            yield f"{shares[at]:.1%} of them are classes up to {at}, not {due[at]:.1%}"


def move_together(these: Tensor, those: Tensor) -> bool:
    """Whether two rows of events are related. Each is 1 or 0, less its chance."""
    count = min(these.size, those.size)
    products = these.ravel()[:count] * those.ravel()[:count]
    # The second half of the margin is for chances that were themselves measured.
    return count > 0 and bool(abs(products.mean()) > 2 * _margin(count))


def _margin(count: int) -> float:
    """Hoeffding's bound on a share, and that of Dvoretzky, Kiefer and Wolfowitz on a whole law."""
    return math.sqrt(_LOG / (2 * count))


def _of_range(draws: Tensor, low: float, high: float) -> Iterator[str]:
    slack, values = _step(draws, max(abs(low), abs(high))), draws.astype(float)
    outside = values[~((low - slack <= values) & (values <= high + slack))]
    if outside.size:
        some = f"{outside.size} of {draws.size} draws, such as {outside[0]:g},"
        yield f"{some} lie outside {low:g} to {high:g}"


def _of_law(draws: Tensor, mean: float, deviation: float, *, is_normal: bool) -> Iterator[str]:
    count = draws.size
    if not (count and deviation):
        return
    z = np.sort((draws.astype(float).ravel() - mean) / deviation)
    slack = _step(draws, abs(mean) + 2 * deviation) / deviation
    if abs(z.mean()) > (margin := 2 * _margin(count) + slack):  # Both laws are sub-Gaussian.
        measured = mean + deviation * z.mean()
        yield f"their mean is {measured:.4g}, not {mean:.4g} give or take {margin * deviation:.2g}"
    # Laurent and Massart's bound on a sum of squares, which is wider than a uniform's needs.
    squares = 2 * math.sqrt(_LOG / count) + 2 * _LOG / count
    spread = math.sqrt(np.mean(z * z))
    if max(spread - slack, 0) ** 2 > 1 + squares or (spread + slack) ** 2 < 1 - squares:
        yield f"their deviation is {spread * deviation:.4g}, not {deviation:.4g}"

    def due(at: float) -> float:
        return math.erfc(-at / 2**0.5) / 2 if is_normal else min(max(at / 12**0.5 + 0.5, 0), 1)

    for at, share in zip(_PLACES, np.searchsorted(z, _PLACES) / count, strict=True):
        if not due(at - slack) - _margin(count) <= share <= due(at + slack) + _margin(count):
            yield f"{share:.1%} of them are below {mean + at * deviation:.4g}, not {due(at):.1%}"
    # The chance that any stretch of this much probability gets no draw is under the same bound.
    widest = (_LOG + math.log(count + 1)) / count
    edges = np.concatenate([[-math.inf], z, [math.inf]])
    starts, ends = edges[:-1] + slack, edges[1:] - slack
    for at in np.flatnonzero(ends - starts > widest):  # Neither law has a density above 1.
        if due(ends[at]) - due(starts[at]) > widest:
            low, high = mean + deviation * edges[at : at + 2]
            yield f"none of {count} draws lies between {low:.4g} and {high:.4g}"


def _step(draws: Tensor, size: float) -> float:
    """How far rounding to their type may move draws of that size."""
    limits = ml_dtypes.finfo(draws.dtype)
    return max(float(limits.eps), 2**-23) * size + float(limits.smallest_subnormal)


def is_same_mask(one: Tensor, other: Tensor, expected: Tensor, dropout: Dropout) -> bool:
    """Whether two runs drop the same elements, of so many that chance cannot explain it."""
    count = np.count_nonzero((expected != 0).any(axis=dropout.shared_axes))
    chance = (dropout.rate**2 + (1 - dropout.rate) ** 2) ** count
    return bool(chance < _DROPOUT_ALARM_CHANCE and np.array_equal(one == 0, other == 0))


def fault_in_mask(actual: Tensor, expected: Tensor, dropout: Dropout) -> str | None:
    """What is wrong with the choice of zeros in `actual`, if anything."""
    telling = expected != 0
    dropped = ((actual == 0) & telling).any(axis=dropout.shared_axes)
    kept = ((actual != 0) & telling).any(axis=dropout.shared_axes)
    if split := np.count_nonzero(dropped & kept):
        return f"{split} groups along axes {list(dropout.shared_axes)} are only partly dropped"
    count = np.count_nonzero(dropped | kept)
    if not count:
        return None
    rate = np.count_nonzero(dropped) / count
    margin = math.sqrt(math.log(2 / _DROPOUT_ALARM_CHANCE) / (2 * count))  # Hoeffding's bound.
    if abs(rate - dropout.rate) > margin:
        return (
            f"{rate:.1%} of {count} are dropped, not {dropout.rate:.1%} give or take {margin:.1%}"
        )
    return None
