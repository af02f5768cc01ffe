"""Runs a case on a backend and gives the verdict."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence

from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError, NoAnswer, NothingToCompare
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import foreign_folder, model_files
from touchstone.cases.values import Values
from touchstone.cases.verdict import Gap, Verdict
from touchstone.check import (
    caveats,
    generators,
    lower_precision,
    own_noise,
    replay,
    running,
    second_run,
    stages,
    state,
    writes,
)
from touchstone.check.rewritten import Run
from touchstone.runtimes.process import Process, RunFailed
from touchstone.verdicts import inconclusive, outputs
from touchstone.verdicts.outputs import Difference
from touchstone.verdicts.result import Result

_DIFFERENCES_SHOWN = 5
_OWN_NOISE_UNSEEN = Note(NoteKind.RANDOM_MODEL, "the engine's own generators were not checked")
_RUN_LIFTED = (
    "`touchstone golden MODEL --out DIR` writes a model that takes its noise as inputs. "
    "Run that one, and give its outputs to `touchstone check DIR --actual`."
)


def check(case: Case, process: Process, gap: Gap | None = None) -> Result:
    """The result of a golden on a backend, given the backend's own known gap for it, if any."""
    return _attempt(case, process, gap, functools.partial(_judge_sessions, process))


def check_outputs(case: Case, output_sets: Sequence[Values], name: str) -> Result:
    """The result of outputs that came from elsewhere, with `name` in place of a backend's.

    No known gap applies, since there is no telling which of the case's models gave them.
    """
    if not case.answers:
        raise InputError(f"{case.name} has no expected values to compare the outputs with")
    if len(output_sets) != len(case.answers):
        raise InputError(
            f"{case.name} needs a set of outputs for each input set: "
            f"{len(case.answers)}, not {len(output_sets)}"
        )
    if case.original:
        case = _for_unseen_backend(case)
    result = Result(case.name, name, Verdict.PASS, operators=case.operators)
    return _judge(case, [foreign_folder.post_process(case, each) for each in output_sets], result)


def _for_unseen_backend(case: Case) -> Case:
    if case.scratch:  # It was lifted just now, so the outputs are of noise that nobody knows.
        from touchstone.oracle.randomness import require_noiseless

        original = own_noise.as_written(case)
        try:
            require_noiseless(
                model_files.outline(original.models[Format.ONNX]), original.input_sets
            )
        except NoAnswer as refusal:
            raise NothingToCompare(f"{case.name}: {refusal.advice}\n{_RUN_LIFTED}") from refusal
    return dataclasses.replace(case, notes=(*case.notes, _OWN_NOISE_UNSEEN))


def failure(case: Case, process: Process) -> Result | None:
    """For a case with no golden: the result if the backend fails to run it. There is no pass."""
    result = _attempt(case, process, None, lambda case, ran, result: result)
    return None if result.verdict is Verdict.PASS else result


def _attempt(
    case: Case,
    process: Process,
    gap: Gap | None,
    judge: Callable[[Case, Run, Result], Result],
) -> Result:
    backend = process.backend
    gap = gap or case.gaps.get(backend.format)
    case = writes.asked_of(process, case)
    result = Result(case.name, backend.name, Verdict.PASS, notes=case.notes, gap=gap)
    started = time.monotonic()
    try:
        ran = running.run(case, process)
        result = judge(case, ran, dataclasses.replace(result, notes=case.notes + ran.notes))
    except RunFailed as error:
        result = dataclasses.replace(
            result, verdict=error.verdict, message=error.message, log=error.log
        )
    if gap and gap.predicted and result.verdict is Verdict.PASS:
        note = Note(NoteKind.SURPRISE_PASS, f"it was predicted to fail, because {gap.reason}")
        result = dataclasses.replace(result, notes=(*result.notes, note))
    seconds = time.monotonic() - started
    return dataclasses.replace(
        result, seconds=seconds, versions=process.versions, operators=case.operators
    )


def _judge_sessions(process: Process, case: Case, first: Run, result: Result) -> Result:
    """Judges the backend's first session, and then a second one if that gives other outputs."""
    judged = _judge_run(process, case, first, result)
    if judged.verdict is not Verdict.PASS or not state.applies(case):
        return judged
    later = state.run_again(case, process)
    if all(map(second_run.is_same, first.output_sets, later.output_sets)) and not later.overwritten:
        return judged
    again = _judge_run(process, case, later, result)
    if again.verdict is Verdict.PASS:
        return dataclasses.replace(again, notes=tuple(dict.fromkeys(judged.notes + again.notes)))
    differences = [
        dataclasses.replace(each, detail=f"{state.AFTER_ANOTHER_RUN}, {each.detail}")
        for each in again.differences
    ]
    return _failed(again, again.verdict, differences, again.actual)


def _judge_run(process: Process, case: Case, ran: Run, result: Result) -> Result:
    output_sets = [foreign_folder.post_process(case, values) for values in ran.output_sets]
    run_other = functools.partial(running.run, process=process)
    was_built = running.is_converted(case)
    noted = dataclasses.replace(case, notes=result.notes)
    illegal: list[Difference] = []
    inner: list[Difference] = []
    if precision := process.description.precision_under(process.backend.options):
        case = lower_precision.declared(noted, precision, process.backend)
    else:  # Both hold inner tensors to the model's own types.
        case, illegal = replay.follow(noted, output_sets, process.backend, run_other)
        case, inner = stages.follow(case, output_sets, process.backend, run_other)
    draws: list[Difference] = []
    if case.original:
        # What a build step has converted, it has converted in the lifted form only.
        draws, notes = ([], [_OWN_NOISE_UNSEEN]) if was_built else generators.check(case, process)
        case = dataclasses.replace(case, notes=(*case.notes, *notes))
    elif case.dropout and not outputs.compare(case, output_sets, process.backend.name):
        draws = list(generators.stale_masks(case, process))
    overwritten = [
        Difference(index, "", f"the backend overwrote its input {name!r}")
        for index, name in ran.overwritten
    ]
    return _judge(case, output_sets, result, [*illegal, *inner, *draws, *overwritten], process)


def _judge(
    case: Case,
    output_sets: list[Values],
    result: Result,
    illegal: Sequence[Difference] = (),
    process: Process | None = None,
) -> Result:
    notes = (*case.notes, *outputs.fallback_notes(case, result.backend))
    result = dataclasses.replace(result, notes=notes)
    if differences := [*illegal, *outputs.compare(case, output_sets, result.backend)]:
        return _failed(result, Verdict.MISMATCH, differences, output_sets)
    if differences := inconclusive.find(case, output_sets, result.backend):
        return _failed(result, Verdict.INCONCLUSIVE, differences, output_sets)
    notes += tuple(caveats.of_pass(case, output_sets, result.backend, process))
    return dataclasses.replace(result, notes=notes)


def _failed(
    result: Result, verdict: Verdict, differences: Sequence[Difference], actual: Sequence[Values]
) -> Result:
    lines = [str(difference) for difference in differences[:_DIFFERENCES_SHOWN]]
    if hidden := differences[_DIFFERENCES_SHOWN:]:
        lines.append(f"and {len(hidden)} more")
    return dataclasses.replace(
        result, verdict=verdict, message="\n".join(lines), differences=differences, actual=actual
    )
