"""Keeps a backend from being blamed for rejecting an invalid model, or inputs that we drew."""

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.check import harness, subjects
from touchstone.numerics.refusals import Refused
from touchstone.runtimes.process import Process, RunFailed
from touchstone.verdicts.result import Refusal, Result


class BadDraw(Refusal):
    """The oracle finds fault with inputs that were drawn, and says what to give."""


class Invalid(Refusal):
    """By the spec, the model has no result on the inputs that it was given."""


def refusal_of(draft: Case, error: Refused) -> Refusal:
    if advice := subjects.advice_on_refusal(draft, error):
        return BadDraw(draft.name, f"{error.advice}\n{advice}")
    return (Invalid if subjects.is_undefined(error) else Refusal)(draft.name, error.advice)


def outcome(case: Case, refusal: Refusal, process: Process) -> Result | Refusal:
    """For a case with no golden: the backend's failure, if it is the backend's own.

    No oracle vouches for the inputs. So an error may be a right rejection of drawn ones. Where
    the oracle rejects the case too, an error is right, and drawn inputs excuse a crash or a hang.
    """
    result = harness.failure(case, process)
    if not result:
        return refusal
    if isinstance(refusal, BadDraw | Invalid) and result.verdict is Verdict.ERROR:
        return refusal
    if isinstance(refusal, BadDraw):
        is_ours = result.verdict in (Verdict.CRASH, Verdict.TIMEOUT)
        return refusal if is_ours and _needs_inputs(case, result, process) else result
    advice = subjects.advice_on_inputs(case)
    if advice and result.verdict is Verdict.ERROR and _needs_inputs(case, result, process):
        rejection = f"{result.backend} rejects the drawn inputs: {result.message.strip()}"
        return BadDraw(case.name, f"{refusal.reason}\n{rejection}\n{advice}")
    return result


def _needs_inputs(case: Case, result: Result, process: Process) -> bool:
    """Whether the failure goes away when the backend only loads the model."""
    try:
        process.run(case.models[process.backend.format], [], case.output_names)
    except RunFailed as error:
        return (error.verdict, error.message) != (result.verdict, result.message)
    return True
