"""A trial is one model with one input set. A source makes trials from recipes."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from touchstone.cases.case import Case
from touchstone.explain.explanation import Explanation
from touchstone.hunt.knobs import InvalidChoices, Knobs, Plan, Recipe
from touchstone.hunt.outcome import Cause
from touchstone.numerics.values import Values
from touchstone.oracle.graph.evaluator import Evaluator


@dataclasses.dataclass(frozen=True)
class Trial:
    """A case that the oracle can answer.

    Attributes:
        traits: What sets it apart from the plainest of its kind, in words that recur.
        names: Gives the names of its nodes and tensors, which messages may hold.
        estimate: The right outputs, with no allowance.
        validate: Raises InvalidChoices if the model fails a check too slow for every trial.
        complete: Gives the golden, at the cost of many runs. Raises Refused or InvalidChoices.
        evaluator: The oracle for its ONNX model, with which `screen` may pass it without a golden.
            A trial that has none always gets the whole check.
    """

    recipe: Recipe
    traits: frozenset[str]
    draft: Case
    names: Callable[[], Collection[str]]
    estimate: Values
    complete: Callable[[], Case]
    validate: Callable[[], None] = lambda: None
    evaluator: Evaluator | None = None


class NotExported(InvalidChoices):
    """torch does not export `operator` with these arguments, which is a limit and no finding."""

    def __init__(self, operator: str, why: str) -> None:
        first_line = why.partition("\n")[0]
        super().__init__(f"{operator} does not export: {first_line}")
        self.operator = operator


class Source(Protocol):
    """Where trials come from.

    Attributes:
        noun: What to call a trial.
        makes_graphs: Whether its trials are small ONNX graphs, which are quick to make and to run.
        cases: The names of the user's own cases, each of which should get a trial.
    """

    noun: str
    makes_graphs: bool
    cases: Sequence[str]

    def plan(self, seed: int) -> Plan: ...

    def make(self, choices: Knobs) -> Trial:
        """Raises InvalidChoices or Refused."""

    def blame(self, found: Explanation, cause: Cause) -> str:
        """What an explanation adds to a cause. See `Cause.blame`."""

    def are_alike(self, one: Cause, other: Cause) -> bool: ...
