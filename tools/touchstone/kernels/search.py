"""Tries a kernel on variations, and stops at the first that it fails."""

import contextlib
import math
from collections.abc import Iterator

from touchstone.kernels import variations
from touchstone.kernels.bench import Bench, Judged
from touchstone.kernels.trials import Trial
from touchstone.kernels.variations import CALL, Variation
from touchstone.numerics.refusals import Refused
from touchstone.verdicts.result import KernelCall

# A variation's forward pass may take this much work, unless the call cannot be so small.
WORK = 1_500_000


class Failed(Exception):
    def __init__(self, judged: Judged) -> None:
        self.judged = judged


class Search:
    """Its methods raise Failed.

    Attributes:
        base: Sizes that make a large call small. Every variation starts from them.
        declined: What the kernel has raised, with the variation.
        calls: What became of each variation that was judged.
        smallest: For each dimension, the least size above 1 that the kernel has taken.
    """

    def __init__(self, bench: Bench) -> None:
        self.bench, self.trials = bench, bench.trials
        self.base: Variation = {}
        self.declined: list[str] = []
        self.calls: list[KernelCall] = []
        self.smallest: dict[str, int] = {}
        self._most_work = max(WORK, 2 * self.trials.given.cost.work)
        self._taken = {"": True}

    def shrink(self) -> None:
        """Halves the first dimensions first, since a kernel is likelier to have fixed its last."""
        for dimension in self.trials.dimensions:
            size, work = dimension.size, self.trials.make(self.base).cost.elements
            if work <= WORK / 4:
                break
            while work > WORK / 4 and size >= 4 * dimension.step:
                size, work = size // 2, work // 2
            trial = self.made({dimension.key: dimension.nearest(size)})
            if trial and not self.bench.declines(trial):
                self.base = trial.variation
        self._most_work = max(WORK, 2 * self.trials.make(self.base).cost.work)
        self.takes({})

    def tries(self, changes: Variation) -> None:
        """Tries as many of the changes as the reference takes; and each alone, if need be."""
        if not self.made(changes):
            taken: dict[str, int | str] = {}
            for change in singly(changes):
                taken |= change if self.made(taken | change) else {}
            changes = taken
        try:
            if self.takes(changes):
                return
        except Failed:  # A part of them may fail too, and tell more.
            self.takes({key: value for key, value in changes.items() if key != CALL})
            for change in singly(changes):
                self.takes(change)
            raise
        for change in singly(changes):
            self.takes(change)

    def takes(self, changes: Variation) -> bool:
        """Whether the kernel passes there. It is False if it, or the reference, declines."""
        variation = self._on_base(changes)
        if (key := variations.spelled(variation)) not in self._taken:
            self._taken[key] = False
            with contextlib.suppress(Refused):
                self._taken[key] = self.passes(self.trials.make(variation, self._most_work))
        return self._taken[key]

    def passes(self, trial: Trial) -> bool:
        """Raises Refused if the oracle has no answer."""
        judged = self.bench.judge(trial)
        self.calls.append(judged.as_call())
        if judged.fails:
            raise Failed(judged)
        if judged.is_declined:
            self.declined.append(judged.result.message)
            return False
        for key, size in variations.sizes_in(trial.variation).items():
            if 1 < size < self.smallest.get(key, math.inf):
                self.smallest[key] = size
        return True

    def made(self, changes: Variation) -> Trial | None:
        with contextlib.suppress(Refused):
            return self.trials.make(self._on_base(changes), self._most_work)
        return None

    def _on_base(self, changes: Variation) -> Variation:
        return self.trials.without_given_sizes({**self.base, **changes})


def singly(changes: Variation) -> Iterator[dict[str, int | str]]:
    return ({key: value} for key, value in changes.items())
