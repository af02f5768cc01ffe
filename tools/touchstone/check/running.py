"""Runs a case on a backend: as it is written, or else in a form that somebody has asked for."""

import dataclasses
import functools
import pkgutil
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.cases.rewriting import Rewrite, Unfit
from touchstone.cases.verdict import Verdict
from touchstone.check import constant_inputs, older_version, writes
from touchstone.numerics.values import Values
from touchstone.runtimes.process import Outputs, Process, RunFailed

_REASON_LENGTH = 200


class Run(NamedTuple):
    """A backend's outputs for every input set, and notes on how they came.

    Attributes:
        overwritten: The inputs that the engine changed, as the set's index and the input's name.
    """

    output_sets: list[Values]
    notes: tuple[Note, ...] = ()
    overwritten: Sequence[tuple[int, str]] = ()


# Runs a model's file on input sets and gives the named outputs, as `Process.run` does.
Session = Callable[[Path, Sequence[Values], Sequence[str]], Outputs]
_Attempt = Callable[[Case], Run]


class _Fallback(NamedTuple):
    """A rewrite to try after a failure. Unless it was asked for, it only goes into the message."""

    rewrite: Rewrite
    is_asked_for: bool


def run(case: Case, process: Process, session: Session | None = None) -> Run:
    """The outputs for each input set. `session` takes the place of `process.run`.

    Raises:
        RunFailed: The backend gave none.
    """
    process.wait_until_ready()  # `unavailable` comes before any other verdict.
    kind = process.backend.format
    if kind not in case.models:
        why = case.export_failures.get(kind, "it was not written in that form")
        raise RunFailed(Verdict.UNSUPPORTED, f"the case has no {kind.file_name}: {why}")
    attempt = _with_rewrites(case, process, session or process.run)
    for find in (_older_version, _other_forms):
        attempt = functools.partial(_or_else, attempt, functools.partial(find, process))
    return attempt(case)


def run_rewritten(case: Case, rewrite: Rewrite, then: Callable[[Case], Run]) -> Run | None:
    """What `then` gives for the rewritten case, if the rewrite applies. Raises RunFailed."""
    output_sets: list[Values] = []
    notes: list[Note] = []
    overwritten: list[tuple[int, str]] = []
    with tempfile.TemporaryDirectory(prefix="touchstone-") as folder:
        try:
            for part in rewrite(case, Path(folder)):
                ran = then(part.case)
                overwritten += [(len(output_sets) + i, name) for i, name in ran.overwritten]
                output_sets += map(part.restore, ran.output_sets)
                notes += (*part.notes, *ran.notes)
        except Unfit as error:
            raise RunFailed(Verdict.UNSUPPORTED, str(error)) from error
    if len(output_sets) not in (0, len(case.input_sets)):
        count = len(case.input_sets)
        raise InputError(f"a rewrite made {len(output_sets)} input sets of the case's {count}")
    return Run(output_sets, tuple(dict.fromkeys(notes)), overwritten) if output_sets else None


def repeat(case: Case, process: Process, runs: int) -> tuple[list[Values], bool]:
    """The outputs of so many runs of a case's first input set. Raises RunFailed.

    Returns:
        Those, and whether one session gave them all. A rewrite may make a model for each set.
    """
    sessions = 0

    def session(model: Path, input_sets: Sequence[Values], output_names: Sequence[str]) -> Outputs:
        nonlocal sessions
        outputs = process.run(model, input_sets, output_names)
        sessions += 1
        return outputs

    again = dataclasses.replace(
        case, input_sets=case.input_sets[:1] * runs, answers=case.answers[:1] * runs
    )
    with process.allowing(runs):
        return run(again, process, session).output_sets, sessions == 1


def as_run(case: Case, process: Process, folder: Path) -> Case:
    """A case of one input set; or, if the backend needs a fallback, what it runs in its place."""
    described = process.description
    has_fallbacks = described.fallbacks or described.needs_constants
    if has_fallbacks and len(case.input_sets) == 1 and not case.is_from_torch:
        try:
            _with_rewrites(case, process, process.run)(case)
        except RunFailed as failure:
            asked = (each for each in _other_forms(process, case, failure) if each.is_asked_for)
            parts = (part for each in asked for part in each.rewrite(case, folder))
            return next((part.case for part in parts), case)
    return case


def is_converted(case: Case) -> bool:
    """Whether a build step has already put the case in the form that its backend needs."""
    return any(note.kind is NoteKind.CONVERTED for note in case.notes)


def may_adapt(case: Case, process: Process) -> bool:
    """Whether the case or the backend accepts a run at an older opset, or on constant inputs."""
    return case.adapt or process.description.adapt


def _with_rewrites(case: Case, process: Process, session: Session) -> _Attempt:
    """Runs a case through the rewrites that the backend always wants, the first outermost."""
    attempt: _Attempt = functools.partial(_run_as_it_is, process.backend.format, session)
    for path in () if is_converted(case) else reversed(process.description.rewrites):
        attempt = functools.partial(_through, _load_rewrite(path), attempt)
    return attempt


def _load_rewrite(path: str) -> Rewrite:
    """The rewrite that a backend's description names as `package.module:name`."""
    try:
        rewrite: Rewrite = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the backend's rewrite {path!r}: {error}") from error
    if not callable(rewrite):
        raise InputError(f"the backend's rewrite {path!r} is not a function")
    return rewrite


def _through(rewrite: Rewrite, attempt: _Attempt, case: Case) -> Run:
    return run_rewritten(case, rewrite, attempt) or attempt(case)


def _run_as_it_is(kind: Format, session: Session, case: Case) -> Run:
    model, input_sets = case.models[kind], case.input_sets
    if case.is_from_torch and kind is Format.ONNX:  # Exports drop unused inputs.
        used = {info.name for info in model_files.outline(model).graph.input}
        input_sets = tuple({n: x for n, x in each.items() if n in used} for each in input_sets)
    outputs = session(model, input_sets, case.output_names)
    if kind is Format.PT2:
        outputs[:] = [writes.only_asked(case, each) for each in outputs]
    notes = (Note(NoteKind.PARTLY_RUN, outputs.partly_run),) if outputs.partly_run else ()
    return Run(outputs, notes, outputs.overwritten)


def _or_else(
    attempt: _Attempt, fallbacks: Callable[[Case, RunFailed], Iterator[_Fallback]], case: Case
) -> Run:
    """A fallback never comes first: whatever an engine computes of the case must be judged."""
    try:
        return attempt(case)
    except RunFailed as failure:
        for rewrite, is_asked_for in fallbacks(case, failure):
            try:
                ran = run_rewritten(case, rewrite, attempt)
            except RunFailed:
                if is_asked_for:
                    raise
                continue
            if ran and is_asked_for:
                return _with_reason(ran, failure)
            if ran:
                changes = "; ".join(note.detail for note in ran.notes[:1])
                message = f"{failure.message}\nA changed model would run: {changes}"
                raise RunFailed(Verdict.UNSUPPORTED, message, failure.log) from failure
        raise


def _older_version(process: Process, case: Case, failure: RunFailed) -> Iterator[_Fallback]:
    if failure.accepts and process.backend.format is Format.ONNX:
        rewrite = functools.partial(older_version.rewrite, failure.accepts)
        yield _Fallback(rewrite, may_adapt(case, process))


def _other_forms(process: Process, case: Case, failure: RunFailed) -> Iterator[_Fallback]:
    if failure.verdict in (Verdict.UNSUPPORTED, Verdict.ERROR) and not is_converted(case):
        for path in process.description.fallbacks:
            yield _Fallback(_load_rewrite(path), True)
        if process.description.needs_constants:
            yield _Fallback(constant_inputs.rewrite, may_adapt(case, process))


def _with_reason(ran: Run, failure: RunFailed) -> Run:
    """The run of a fallback, whose note comes to say why the fallback was needed."""
    why = f"; as written, the verdict is {textwrap.shorten(str(failure), _REASON_LENGTH)}"
    first = [dataclasses.replace(note, detail=note.detail + why) for note in ran.notes[:1]]
    return ran._replace(notes=(*first, *ran.notes[1:]))
