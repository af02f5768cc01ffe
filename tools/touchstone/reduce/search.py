"""Finds a small subset that still has some property, by delta debugging."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def minimize(items: Sequence[T], holds: Callable[[tuple[T, ...]], bool]) -> tuple[T, ...]:
    """A subset, not empty, for which `holds` is true and from which no one item can be dropped.

    It takes for granted that `holds` is true of all the items. It prefers early items, asks about
    no subset twice, and goes on from each subset that holds: the last such one is the answer.
    """
    holds = functools.cache(holds)
    kept = tuple(items)
    while half := next(filter(holds, _halves(kept)), None):
        kept = half
    size = max(len(kept) // 4, 1)
    while True:
        before = kept
        for end in range(len(kept), 0, -size):
            rest = kept[: max(end - size, 0)] + kept[end:]
            if rest and holds(rest):
                kept = rest
        if size == 1 and kept == before:
            return kept
        size = max(size // 2, 1)


def _halves(items: tuple[T, ...]) -> list[tuple[T, ...]]:
    """The middle half keeps whole what the other two would cut, such as a fused pattern."""
    size = (len(items) + 1) // 2
    spare = len(items) - size
    return [items[start : start + size] for start in (0, spare // 2, spare)] if spare else []
