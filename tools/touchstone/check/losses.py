"""Names the switch that cures a mismatch, where an engine gives up precision on purpose.

The verdict stays: the model did not ask for the loss, and a default session has it.
"""

import dataclasses
import pickle
from collections.abc import Sequence

from touchstone.cases.case import Case
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.verdict import Verdict
from touchstone.check import harness, running
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.description import Loss
from touchstone.runtimes.process import Process, RunFailed
from touchstone.verdicts.result import Result


def with_cure(result: Result, case: Case, process: Process) -> Result:
    """An unexpected mismatch gets a note for each of the fewest switches with which it passes."""
    if result.verdict is not Verdict.MISMATCH or result.expected:
        return result
    optimizer, backend = process.description.optimizer, process.backend
    if not optimizer or not optimizer.losses:
        return result

    def outputs(losses: Sequence[Loss]) -> bytes | None:
        process.backend = _without(losses, backend)
        try:
            return pickle.dumps(running.run(case, process).output_sets)
        except RunFailed:
            return None

    def passes(losses: Sequence[Loss]) -> bool:
        process.backend = _without(losses, backend)
        return bool(losses) and harness.check(case, process).verdict is Verdict.PASS

    try:
        plain = outputs([])  # To judge a run can cost many more, so most switches are only run.
        needed = [loss for loss in optimizer.losses if outputs([loss]) not in (plain, None)]
        if not passes(needed):
            return result
        for loss in list(needed):
            if passes(rest := [other for other in needed if other is not loss]):
                needed = rest
    finally:
        process.backend = backend
    cure = "It passes with" if len(needed) == 1 else "One of the switches that it needs to pass is"
    details = (f"{loss.reason} {cure} {optimizer.spell(loss.switch)}" for loss in needed)
    notes = (Note(NoteKind.LOWER_PRECISION, detail) for detail in details)
    return dataclasses.replace(result, notes=(*result.notes, *notes))


def _without(losses: Sequence[Loss], backend: Backend) -> Backend:
    options = dict(backend.options)
    for loss in losses:
        options |= loss.beside(options)
    return dataclasses.replace(backend, options=options)
