"""Checks one case on one backend: adapt it, run it, probe the backend, and judge the evidence."""

import dataclasses
import time
from collections.abc import Callable, Sequence

from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError, NothingToCompare
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import foreign_folder, model_files
from touchstone.cases.verdict import Gap, Verdict
from touchstone.check import (
    generators,
    inner_tensors,
    lower_precision,
    own_noise,
    running,
    state,
    writes,
)
from touchstone.check.evidence import Evidence, failed, verdict_of
from touchstone.check.running import Run
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Values, is_identical
from touchstone.runtimes.process import Process, RunFailed
from touchstone.verdicts.result import Result

# Each looks further into a run, if the case or the backend calls for that.
_PROBES = (lower_precision.probe, inner_tensors.probe, generators.probe)
_RUN_LIFTED = (
    "`touchstone golden MODEL --out DIR` writes a model that takes its noise as inputs. "
    "Run that one, and give its outputs to `touchstone check DIR --actual`."
)


def check(case: Case, process: Process, gap: Gap | None = None) -> Result:
    """The result of a golden on a backend, given the backend's own known gap for it, if any."""
    return _attempt(case, process, gap, _judge_sessions)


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
    return verdict_of(_evidence(case, output_sets), name)


def _for_unseen_backend(case: Case) -> Case:
    if case.scratch:  # Whoever made the outputs ran the original model, on noise that is unknown.
        from touchstone.oracle.randomness import require_noiseless

        original = own_noise.as_written(case)
        try:
            require_noiseless(
                model_files.outline(original.models[Format.ONNX]), original.input_sets
            )
        except Refused as refusal:
            raise NothingToCompare(f"{case.name}: {refusal.advice}\n{_RUN_LIFTED}") from refusal
    return dataclasses.replace(case, notes=(*case.notes, generators.UNCHECKED))


def failure(case: Case, process: Process) -> Result | None:
    """For a case with no golden: the result if the backend fails to run it. There is no pass."""
    ran = Result(case.name, process.backend.name, Verdict.PASS)
    result = _attempt(case, process, None, lambda *_: ran)
    return None if result.verdict is Verdict.PASS else result


def _attempt(
    case: Case, process: Process, gap: Gap | None, judge: Callable[[Case, Process, Run], Result]
) -> Result:
    """Runs the case, and has `judge` go on from there. A run that fails is the verdict itself."""
    backend, started = process.backend, time.monotonic()
    gap = gap or case.gaps.get(backend.format)
    case = writes.asked_of(process, case)
    try:
        result = judge(case, process, running.run(case, process))
    except RunFailed as error:
        result = Result(
            case.name, backend.name, error.verdict, error.message, case.notes, log=error.log
        )
    if gap and gap.predicted and result.verdict is Verdict.PASS:
        note = Note(NoteKind.SURPRISE_PASS, f"it was predicted to fail, because {gap.reason}")
        result = dataclasses.replace(result, notes=(*result.notes, note))
    return dataclasses.replace(
        result,
        gap=gap,
        seconds=time.monotonic() - started,
        versions=process.versions,
        operators=case.operators,
        cpu=backend.cpu,
    )


def _judge_sessions(case: Case, process: Process, first: Run) -> Result:
    """Judges the backend's first session, and then a second one if that gives other outputs."""
    judged = _judge_run(case, process, first)
    if judged.verdict is not Verdict.PASS or not state.applies(case, process):
        return judged
    later = state.run_again(case, process)
    if all(map(is_identical, first.output_sets, later.output_sets)) and not later.overwritten:
        return judged
    again = _judge_run(case, process, later)
    if again.verdict is Verdict.PASS:
        return dataclasses.replace(again, notes=tuple(dict.fromkeys(judged.notes + again.notes)))
    differences = [
        dataclasses.replace(each, detail=f"{state.AFTER_ANOTHER_RUN}, {each.detail}")
        for each in again.differences
    ]
    return failed(again, again.verdict, differences, again.actual)


def _judge_run(case: Case, process: Process, ran: Run) -> Result:
    evidence = _evidence(case, ran.output_sets).adding(notes=ran.notes)
    for probe in _PROBES:
        evidence = probe(evidence, process)
    evidence = evidence.adding(state.overwritten_inputs(case, process, ran))
    return verdict_of(evidence, process.backend.name, process)


def _evidence(case: Case, output_sets: Sequence[Values]) -> Evidence:
    return Evidence(case, [foreign_folder.post_process(case, each) for each in output_sets])
