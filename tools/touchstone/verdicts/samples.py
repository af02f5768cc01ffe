"""Compares many runs of a random model on its own noise with as many on noise that we drew.

If the backend is right, both samples follow one law, whatever that law is. Then it is all but
impossible that every run of one sample lies on the same side of every run of the other.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from touchstone.numerics import judge
from touchstone.numerics.values import Tensor, Value, describe, is_float, leaves

# Two samples of one law lie apart less than once in 10^12, even when their runs are paired.
RUNS = 44


def of_any_draws(own: Sequence[Value], lifted: Sequence[Value]) -> Iterator[str]:
    """What is wrong with one output, even if all of `own` came from the same draws."""
    kinds = {describe(value) for value in lifted}
    if len(kinds) == 1 and kinds.isdisjoint(map(describe, own)):
        yield f"it is {describe(own[0])}, not {describe(lifted[0])}"
    if all(map(_count_lost, own)) and not any(map(_count_lost, lifted)):
        yield f"{_count_lost(own[0])} of its elements are NaN or infinite"


def of_fresh_draws(own: Sequence[Value], lifted: Sequence[Value], error: float) -> Iterator[str]:
    """What is wrong with one output, if each run was due new draws.

    Args:
        error: How far rounding may move an element.
    """
    yield from _apart("its count of NaN and infinities", _count_lost, own, lifted)
    yield from _apart("its size", lambda value: _numbers(value).size, own, lifted)
    ours, theirs = ([_numbers(value) for value in each] for each in (lifted, own))
    if len({y.size for y in (*ours, *theirs)}) == 1:
        if min(_repeats(theirs)) > max(_repeats(ours)):
            yield f"{min(_repeats(theirs))} of {ours[0].size} elements repeat the previous run's"
        untouched = np.all([y == ours[0] for y in ours], axis=0)
        moved = np.all([np.abs(y - ours[0]) > error for y in theirs], axis=0)
        if count := np.count_nonzero(untouched & moved):
            yield f"{count} elements that no noise reaches have other values"


def of_moments(own: Sequence[Value], lifted: Sequence[Value], error: float) -> Iterator[str]:
    """The same, if `lifted` also used no noise twice."""
    yield from _apart("its mean", _mean, own, lifted, error)
    yield from _apart("its root mean square", _root_mean_square, own, lifted, error)
    name = "the share of its elements that repeat the row before"
    yield from _apart(name, _repeated_rows, own, lifted, judge.LOOSE)


def _apart(
    name: str,
    statistic: Callable[[Value], float],
    own: Sequence[Value],
    lifted: Sequence[Value],
    margin: float = 0,
) -> Iterator[str]:
    with np.errstate(all="ignore"):
        theirs, ours = (np.array([statistic(y) for y in each]) for each in (own, lifted))
    if theirs.min() > ours.max() + margin or theirs.max() < ours.min() - margin:
        yield f"{name} is about {np.median(theirs):.4g}, not {np.median(ours):.4g}"


def _numbers(value: Value) -> Tensor:
    """All the real numbers in a value, in a row."""
    real = (y for _, y in leaves({"": value}) if y.dtype.kind not in "Oc")
    return np.concatenate([np.zeros(0), *(y.astype(float).ravel() for y in real)])


def _count_lost(value: Value) -> int:
    floats = (y for _, y in leaves({"": value}) if is_float(y.dtype))
    return sum(int(np.count_nonzero(~np.isfinite(y))) for y in floats)


def _mean(value: Value) -> float:
    numbers = np.nan_to_num(_numbers(value), posinf=0, neginf=0)
    return float(numbers.sum() / max(numbers.size, 1))


def _root_mean_square(value: Value) -> float:
    sizes = judge.finite_sizes(_numbers(value))
    return float(np.linalg.norm(sizes) / np.sqrt(max(sizes.size, 1)))


def _repeated_rows(value: Value) -> float:
    tensors = (y for _, y in leaves({"": value}) if y.ndim and y[1:].size)
    return max((float(np.mean(y[1:] == y[:-1])) for y in tensors), default=0)


def _repeats(runs: Sequence[Tensor]) -> list[int]:
    """For each pair of runs, how many elements the second shares with the first."""
    return [int(np.count_nonzero(a == b)) for a, b in zip(runs[::2], runs[1::2], strict=True)]
