"""One model on one input set, and the ways to run many visitors over it."""

import abc
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from touchstone.numerics.runs import GoldenRun, Run, Visitor
from touchstone.numerics.values import Tensor, Values, leaves

# Each gives one run's wide outputs, or raises what stopped it. The run may wait for that call.
Results: TypeAlias = Sequence[Callable[[], Values]]


class Runner(abc.ABC):
    """What a front end gives the derivation. `golden` is the exact run, which others follow."""

    def __init__(self) -> None:
        self.golden = GoldenRun()

    @abc.abstractmethod
    def start(self, visitors: Sequence[Visitor]) -> tuple[Values, Values, Results]:
        """Runs `golden`, for the outputs in their own types and wide; and `visitors` behind it."""

    @abc.abstractmethod
    def follow(self, visitors: Sequence[Visitor], golden: GoldenRun | None = None) -> Results:
        """After `start`. Visitors that need a golden run have one from `leader`."""

    def leader(self) -> GoldenRun:
        return self.golden if self.golden.is_whole else GoldenRun()

    def explore(
        self, visitors: Sequence[Visitor], golden: GoldenRun | None = None
    ) -> list[dict[str, Tensor]]:
        """Each run's tensors. What stops a run would stop a backend too, so it gives none."""
        found: list[dict[str, Tensor]] = [{} for _ in visitors]
        for tensors, result in zip(found, self.follow(visitors, golden), strict=True):
            with contextlib.suppress(Exception):
                tensors.update(leaves(result()))
        return found


class OneByOne(Runner):
    """For a model that only runs whole, and gives `expected` in its own types."""

    def __init__(self, expected: Values, run: Run) -> None:
        super().__init__()
        self._expected, self._run = expected, run

    def start(self, visitors: Sequence[Visitor]) -> tuple[Values, Values, Results]:
        return self._expected, self._run(self.golden), self.follow(visitors)

    def follow(self, visitors: Sequence[Visitor], golden: GoldenRun | None = None) -> Results:
        return [functools.partial(self._run, visitor) for visitor in visitors]
