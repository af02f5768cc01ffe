"""A trial is one model with one input set. A source makes trials from recipes."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from touchstone.cases.case import Case
from touchstone.cases.values import Values
from touchstone.hunt.knobs import Knobs, Recipe
from touchstone.hunt.steering import Plan


@dataclasses.dataclass(frozen=True)
class Trial:
    """A case that the oracle can answer.

    Attributes:
        traits: What sets it apart from the plainest of its kind, in words that recur.
        names: Of its nodes and tensors, which messages may hold.
        estimate: The right outputs, with no allowance.
        validate: Raises Invalid unless the model passes a check that is too slow for every trial.
        complete: Gives the golden, at the cost of many runs. Raises Refused or Invalid.
    """

    recipe: Recipe
    traits: frozenset[str]
    draft: Case
    names: Callable[[], Collection[str]]
    estimate: Values
    complete: Callable[[], Case]
    validate: Callable[[], None] = lambda: None


class Source(Protocol):
    """Where trials come from.

    Attributes:
        noun: What to call a trial.
        has_fixed_models: Whether a node's name means the same node in all trials of a subject.
        batch: How many trials to make and run at a time.
        cases: The user's own, each of which should get a trial.
    """

    noun: str
    has_fixed_models: bool
    batch: int
    cases: Sequence[str]

    def plan(self, seed: int) -> Plan: ...

    def make(self, choices: Knobs) -> Trial:
        """Raises Invalid or Refused."""
