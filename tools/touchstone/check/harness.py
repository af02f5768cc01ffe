"""Runs a case on a backend and gives the verdict."""

import dataclasses
import functools
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError, NoAnswer, NothingToCompare
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import foreign_folder, model_files
from touchstone.cases.rewriting import Rewrite
from touchstone.cases.values import Values
from touchstone.cases.verdict import Gap, Verdict
from touchstone.check import (
    caveats,
    generators,
    lower_precision,
    older_version,
    replay,
    rewritten,
    stages,
    writes,
)
from touchstone.check.rewritten import Run
from touchstone.runtimes.process import PartialRun, Process, RunFailed
from touchstone.verdicts import outputs
from touchstone.verdicts.outputs import Difference
from touchstone.verdicts.result import Result

_DIFFERENCES_SHOWN = 5
_REASON_LENGTH = 200
_OWN_NOISE_UNSEEN = Note(NoteKind.RANDOM_MODEL, "the engine's own generators were not checked")
_RUN_LIFTED = (
    "`touchstone golden MODEL --out DIR` writes a model that takes its noise as inputs. "
    "Run that one, and give its outputs to `touchstone check DIR --actual`."
)


def check(case: Case, process: Process, gap: Gap | None = None) -> Result:
    """The result of a golden on a backend, given the backend's own known gap for it, if any."""
    return _attempt(case, process, gap, functools.partial(_judge_run, process))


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

        original = generators.as_written(case)
        try:
            require_noiseless(
                model_files.outline(original.models[Format.ONNX]), original.input_sets
            )
        except NoAnswer as refusal:
            raise NothingToCompare(f"{case.name}: {refusal.advice}\n{_RUN_LIFTED}") from refusal
    return dataclasses.replace(case, notes=(*case.notes, _OWN_NOISE_UNSEEN))


def failure(case: Case, process: Process) -> Result | None:
    """For a case with no golden: the result if the backend fails to run it. There is no pass."""
    result = _attempt(case, process, None, lambda case, output_sets, result: result)
    return None if result.verdict is Verdict.PASS else result


def _attempt(
    case: Case,
    process: Process,
    gap: Gap | None,
    judge: Callable[[Case, list[Values], Result], Result],
) -> Result:
    backend = process.backend
    gap = gap or case.gaps.get(backend.format)
    case = writes.asked_of(process, case)
    result = Result(case.name, backend.name, Verdict.PASS, notes=case.notes, gap=gap)
    started = time.monotonic()
    try:
        output_sets, notes = run(case, process)
        result = judge(case, output_sets, dataclasses.replace(result, notes=case.notes + notes))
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


def run(case: Case, process: Process) -> Run:
    """Runs a case in the form that the backend needs. Raises RunFailed."""
    process.wait_until_ready()  # `unavailable` comes before any other verdict.
    kind = process.backend.format
    if kind not in case.models:
        why = case.export_failures.get(kind, "it was not written in that form")
        raise RunFailed(Verdict.UNSUPPORTED, f"the case has no {kind.file_name}: {why}")
    if _is_converted(case):
        return _run_wanted(case, process, ())
    described = process.description
    try:
        return _run_wanted(case, process, described.rewrites)
    except RunFailed as failure:
        again = functools.partial(_run_wanted, process=process, wanted=described.rewrites)
        for fallback in _fallbacks(failure, process):
            if ran := rewritten.run(case, fallback, again):
                return _because(failure, ran)
        raise


def as_run(case: Case, process: Process, folder: Path) -> Case:
    """A case of one input set; or, if the backend needs a fallback, what it runs in its place."""
    if process.description.fallbacks and len(case.input_sets) == 1 and not case.is_from_torch:
        try:
            _run_wanted(case, process, process.description.rewrites)
        except RunFailed as failure:
            parts = (part for each in _fallbacks(failure, process) for part in each(case, folder))
            return next((part.case for part in parts), case)
    return case


def _fallbacks(failure: RunFailed, process: Process) -> Iterator[Rewrite]:
    """They never come first: whatever an engine computes of the case as it is must be judged."""
    if failure.verdict in (Verdict.UNSUPPORTED, Verdict.ERROR):
        yield from map(rewritten.load, process.description.fallbacks)


def _because(failure: RunFailed, ran: Run) -> Run:
    """The run of a fallback, whose note comes to say why it was needed."""
    why = f"; as written, the verdict is {textwrap.shorten(str(failure), _REASON_LENGTH)}"
    first = [dataclasses.replace(note, detail=note.detail + why) for note in ran.notes[:1]]
    return Run(ran.output_sets, (*first, *ran.notes[1:]))


def _is_converted(case: Case) -> bool:
    return any(note.kind is NoteKind.CONVERTED for note in case.notes)


def _run_wanted(case: Case, process: Process, wanted: Sequence[str]) -> Run:
    """`wanted` names rewrites, which are imported only now, so that no other test needs them."""
    if wanted:
        rest = functools.partial(_run_wanted, process=process, wanted=wanted[1:])
        return rewritten.run(case, rewritten.load(wanted[0]), rest) or rest(case)
    plainly = functools.partial(_run_as_it_is, process=process)
    try:
        return plainly(case)
    except RunFailed as error:
        if process.backend.format is Format.ONNX and error.accepts:
            older = functools.partial(older_version.rewrite, error.accepts)
            if ran := rewritten.run(case, older, plainly):
                return ran
        raise


def _run_as_it_is(case: Case, process: Process) -> Run:
    model, input_sets = case.models[process.backend.format], case.input_sets
    if case.is_from_torch and process.backend.format is Format.ONNX:  # Exports drop unused inputs.
        used = {info.name for info in model_files.outline(model).graph.input}
        input_sets = tuple({n: x for n, x in each.items() if n in used} for each in input_sets)
    output_sets = process.run(model, input_sets, case.output_names)
    if process.backend.format is Format.PT2:
        output_sets[:] = [writes.only_asked(case, each) for each in output_sets]
    if isinstance(output_sets, PartialRun):
        return Run(output_sets, (Note(NoteKind.PARTLY_RUN, output_sets.detail),))
    return Run(output_sets)


def _judge_run(process: Process, case: Case, output_sets: list[Values], result: Result) -> Result:
    output_sets = [foreign_folder.post_process(case, values) for values in output_sets]
    run_other, was_built = functools.partial(run, process=process), _is_converted(case)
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
        draws, notes = ([], [_OWN_NOISE_UNSEEN]) if was_built else generators.check(case, run_other)
        case = dataclasses.replace(case, notes=(*case.notes, *notes))
    return _judge(case, output_sets, result, [*illegal, *inner, *draws], process)


def _judge(
    case: Case,
    output_sets: list[Values],
    result: Result,
    illegal: Sequence[Difference] = (),
    process: Process | None = None,
) -> Result:
    notes = (*case.notes, *outputs.fallback_notes(case, result.backend))
    differences = [*illegal, *outputs.compare(case, output_sets, result.backend)]
    if not differences:
        notes += tuple(caveats.of_pass(case, output_sets, result.backend, process))
        return dataclasses.replace(result, notes=notes)
    lines = [str(difference) for difference in differences[:_DIFFERENCES_SHOWN]]
    if hidden := differences[_DIFFERENCES_SHOWN:]:
        lines.append(f"and {len(hidden)} more")
    return dataclasses.replace(
        result,
        verdict=Verdict.MISMATCH,
        message="\n".join(lines),
        notes=notes,
        differences=differences,
        actual=output_sets,
    )
