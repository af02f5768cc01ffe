"""Explains failures that lie in how a backend's session behaves.

A session may draw wrong random numbers, keep state from one run for the next, or overwrite an
input.
"""

import dataclasses

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.check import generators, own_noise, state
from touchstone.explain import optimizer
from touchstone.explain.backend_runner import BackendRunner
from touchstone.explain.explanation import Culprit, Explanation
from touchstone.reduce.pieces import NodeLabel
from touchstone.verdicts.result import Result

# What the message of such a failure holds, and the evidence that it gives.
_SESSION_FAULTS = {
    state.AFTER_ANOTHER_RUN: (
        "The session keeps state from one run for the next: its first run is right, and a later "
        "one is not."
    ),
    "the backend overwrote": "The backend overwrites an input that the model does not write to.",
}


def session_faults(result: Result) -> list[str]:
    """A sentence for each fault in a result that the outputs of a first run do not show."""
    return [sentence for mark, sentence in _SESSION_FAULTS.items() if mark in result.message]


def examine_noise(
    case: Case, result: Result, runner: BackendRunner, found: Explanation
) -> tuple[Case, Result] | None:
    """For a model with random nodes, finds whether it fails even with its noise as inputs.

    Returns the form of the case to go on with, and its result. Returns None if the backend's own
    random numbers are wrong, which leaves nothing to cut.
    """
    if not case.original or result.verdict in (Verdict.PASS, Verdict.UNAVAILABLE):
        return case, result
    lifted = dataclasses.replace(case, original=None)
    if (alone := runner.check(lifted)).verdict is not Verdict.PASS:
        found.evidence.append("It fails with its noise lifted to inputs, so that form is examined.")
        return lifted, alone
    found.evidence.append("It passes with its noise lifted to inputs, but not with its own.")
    if result.verdict is not Verdict.MISMATCH:
        return own_noise.as_written(case), result
    if isinstance(first := result.differences[0], generators.WrongDraws):
        found.node = NodeLabel(first.op_type, first.name)
    if (off := optimizer.off(runner)) and optimizer.cured_by(runner, case, off):
        found.blame(Culprit.OPTIMIZER, "It passes with the optimiser off.")
        optimizer.find_passes(runner, case, found)
    else:
        found.blame(Culprit.KERNEL, f"{first}.")
    found.evidence.append("There is no repro, since no expected values could show that.")
    return None
