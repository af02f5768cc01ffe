"""Gives a trial the verdict of `check`, and skips that check where the trial would surely pass.

A whole check needs the trial's golden, which costs many runs of the oracle. Most trials are shown
to be right by two or three.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.check import state
from touchstone.explain.backend_runner import BackendRunner, Options
from touchstone.hunt.trials import Trial
from touchstone.numerics.derivation import is_surely_right
from touchstone.numerics.values import Values, is_identical
from touchstone.oracle.answer import GraphRunner, precision_notes
from touchstone.runtimes.process import Outputs, RunFailed
from touchstone.verdicts.result import Result


class Sessions(NamedTuple):
    """What the backend gave in the two sessions that `check` would open. None is not yet run.

    Attributes:
        first: For the trial's inputs alone.
        second: For other values and then the trial's inputs. See `check.state`.
    """

    first: list[Values] | RunFailed | None = None
    second: list[Values] | RunFailed | None = None


def run_batch(runner: BackendRunner, trials: Sequence[Trial]) -> list[Sessions]:
    """Runs the trials together, which is quicker than taking turns with the backend."""
    firsts = runner.run_all([trial.draft for trial in trials])
    hopeful = [i for i, x in enumerate(firsts) if _is_clean(x) and _may_skip_check(trials[i])]
    drafts = [_after_other_values(trials[index].draft) for index in hopeful]
    seconds = dict(zip(hopeful, runner.run_all(drafts) if drafts else (), strict=True))
    return [Sessions(first, seconds.get(index)) for index, first in enumerate(firsts)]


def failure(
    runner: BackendRunner, trial: Trial, options: Options | None = None, ran: Sessions | None = None
) -> Result | None:
    """The result of `check`, unless that is a pass. Raises Refused or InvalidChoices.

    Args:
        ran: What `run_batch` gave for this trial, if it was in a batch.
    """
    if trial.evaluator:
        first, second = ran or Sessions()
        first = first or _run(runner, trial.draft, options)
        if isinstance(first, RunFailed):
            if first.verdict is not Verdict.UNSUPPORTED:
                trial.validate()  # The backend may be right to reject the model.
            return Result(trial.draft.name, runner.backend.name, first.verdict, first.message)
        if not options and _surely_passes(runner, trial, Sessions(first, second)):
            return None
    result = runner.judge(trial.complete(), options)
    return None if result.verdict is Verdict.PASS else result


def _run(runner: BackendRunner, draft: Case, options: Options | None) -> list[Values] | RunFailed:
    try:
        return runner.run(draft, options)
    except RunFailed as error:
        return error


def _surely_passes(runner: BackendRunner, trial: Trial, ran: Sessions) -> bool:
    """Whether both sessions give the same right outputs, and leave their inputs as they were."""
    first, second = ran
    if not (_is_clean(first) and _may_skip_check(trial)):
        return False
    assert trial.evaluator
    if not is_surely_right(GraphRunner(trial.evaluator, trial.draft.input_sets[0]), first[0]):
        return False
    second = second or runner.run_all([_after_other_values(trial.draft)])[0]
    return _is_clean(second) and is_identical(first[0], second[-1])


def _is_clean(ran: object) -> TypeGuard[Outputs]:
    """Whether a run is known to have changed no input. That is not known of a rewritten model."""
    return isinstance(ran, Outputs) and not ran.overwritten


def _may_skip_check(trial: Trial) -> bool:
    """False if a node asks for less precision, as `check` then goes by the inner tensors."""
    has_sequence = any(isinstance(x, list) for x in trial.draft.input_sets[0].values())
    return bool(trial.evaluator and not has_sequence and not precision_notes(trial.evaluator.model))


def _after_other_values(draft: Case) -> Case:
    (inputs,) = draft.input_sets
    tensors = {name: x for name, x in inputs.items() if isinstance(x, np.ndarray) and x.size}
    others = {name: state.other_values(x) for name, x in tensors.items()}
    return dataclasses.replace(draft, input_sets=({**inputs, **others}, inputs))
