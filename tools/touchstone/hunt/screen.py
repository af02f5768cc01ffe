"""Judges a trial at the least cost. Most need one run of the oracle, and no allowance."""

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias

from touchstone.cases.case import Format
from touchstone.cases.verdict import Verdict
from touchstone.explain import glance
from touchstone.explain.lab import Lab, Options
from touchstone.hunt.trials import Trial
from touchstone.numerics.values import Values
from touchstone.runtimes.process import RunFailed
from touchstone.verdicts import outputs
from touchstone.verdicts.result import Result

Ran: TypeAlias = list[Values] | RunFailed

# An allowance is right but for rare inputs, which thousands of trials would be sure to find.
_CLEAR = 4


def failure(
    lab: Lab, trial: Trial, options: Options | None = None, ran: Ran | None = None
) -> Result | None:
    """What `check` would say, if that is a clear failure. Raises Refused or Invalid.

    Args:
        ran: What came of running it, if that is done already.
    """
    if lab.backend.format is Format.PT2:  # What a program writes is known only from its golden.
        case = lab.asked(trial.complete())
        estimate = case.answers[0].expected
        trial = dataclasses.replace(trial, draft=case, estimate=estimate, complete=lambda: case)
    try:
        ran = ran or lab.run(trial.draft, options)
    except RunFailed as error:
        ran = error
    if isinstance(ran, RunFailed):
        if ran.verdict is not Verdict.UNSUPPORTED:
            trial.validate()  # The backend may be right to reject it.
        return Result(trial.draft.name, lab.backend.name, ran.verdict, ran.message)
    if glance.are_near(ran[0], trial.estimate):
        return None
    if not is_clear(outputs.compare(trial.complete(), ran, lab.backend.name)):
        return None
    result = lab.check(trial.complete(), options)
    return None if result.verdict is Verdict.PASS else result


def is_clear(differences: Sequence[outputs.Difference]) -> bool:
    return any(not x.errors or x.errors.excess.max() >= _CLEAR for x in differences)
