"""Makes each planned trial, runs it, and says what became of it."""

import dataclasses
import itertools
import time
from collections.abc import Iterable, Iterator

from touchstone.explain.backend_runner import BackendRunner
from touchstone.hunt import screen
from touchstone.hunt.knobs import InvalidChoices, Knobs, Recipe
from touchstone.hunt.triage import FailedTrial, Triage
from touchstone.hunt.trials import NotExported, Source, Trial
from touchstone.numerics.refusals import Refused

_BATCH, _BATCH_SECONDS = 64, 1  # The most graphs to run at a time, and how long that should take.


@dataclasses.dataclass(frozen=True)
class Unjudged:
    """A trial that says nothing of the backend.

    Attributes:
        is_refused: Whether the oracle had no answer.
        is_declined: Whether it was run, and the backend lacks an operator or a type.
        not_exported: The operator, if torch does not export it.
    """

    why: str
    is_refused: bool = False
    is_declined: bool = False
    not_exported: str = ""

    @classmethod
    def of(cls, error: InvalidChoices | Refused) -> "Unjudged":
        operator = error.operator if isinstance(error, NotExported) else ""
        return cls(str(error), is_refused=isinstance(error, Refused), not_exported=operator)


@dataclasses.dataclass(frozen=True)
class Judged:
    """A trial that passed, unless it has a `failure`. One from another process has no `trial`."""

    recipe: Recipe
    name: str
    operators: tuple[str, ...]
    trial: Trial | None = None
    failure: FailedTrial | None = None


Attempt = Unjudged | Judged


def attempts(runner: BackendRunner, source: Source, planned: Iterable[Knobs]) -> Iterator[Attempt]:
    """One for each plan, in order. Graphs run in batches."""
    waiting, batch = iter(planned), 2
    triage = Triage(runner, source, lambda side_failure: None)
    while some := [*itertools.islice(waiting, batch if source.makes_graphs else 1)]:
        trials = [_make(source, choices) for choices in some]
        made = [trial for trial in trials if isinstance(trial, Trial)]
        started = time.monotonic()
        ran = iter(screen.run_batch(runner, made) if made[1:] else ())
        # A batch cannot be cut short, so a slow engine gets small ones.
        is_quick = time.monotonic() - started < _BATCH_SECONDS
        batch = min(2 * batch, _BATCH) if is_quick else max(batch // 2, 1)
        for trial in trials:
            yield _judge(triage, trial, next(ran, None)) if isinstance(trial, Trial) else trial


def _make(source: Source, choices: Knobs) -> Trial | Unjudged:
    try:
        return source.make(choices)
    except (InvalidChoices, Refused) as error:
        return Unjudged.of(error)


def _judge(triage: Triage, trial: Trial, ran: screen.Sessions | None) -> Attempt:
    try:
        result = screen.failure(triage.runner, trial, ran=ran)
        failure = FailedTrial.of(trial, result) if result else None
        if failure and triage.is_declined(failure):
            return Unjudged(failure.result.message, is_declined=True)
    except (InvalidChoices, Refused) as error:
        return Unjudged.of(error)
    return Judged(trial.recipe, trial.draft.name, trial.draft.operators, trial, failure)
