"""The second check of an ill-conditioned model: stage by stage, on the backend's own tensors.

The backend also gives the tensors at which the model magnifies rounding. Each is judged, and the
oracle goes on from it. As with a quantiser's replay, asking for them may change what the backend
does. So unless its outputs stay the same to the bit, this can fail a case but never vouch for it.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from touchstone.cases import rewriting
from touchstone.cases.case import Case, Format
from touchstone.cases.errors import NoAnswer
from touchstone.cases.golden import LOOSE, Allowance, Answer, Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.cases.rewriting import Rewritten
from touchstone.cases.values import Tensor, Values, is_float, leaves
from touchstone.check import hidden_weights, rewritten, second_run
from touchstone.check.rewritten import Run
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.process import RunFailed
from touchstone.verdicts import inconclusive, outputs, tensors
from touchstone.verdicts.outputs import Difference

# An output is blunt if most of it may be off by so many last places, or grossly.
_LAST_PLACES = 2048


def follow(
    case: Case, output_sets: Sequence[Values], backend: Backend, run: Callable[[Case], Run]
) -> tuple[Case, list[Difference]]:
    """The case with sharper answers and notes, where those count; and the faults of inner stages.

    Args:
        output_sets: What the backend gave for the case as it is.
        run: Runs another case on the same backend.
    """
    if not _applies(case, backend):
        return case, []
    hidden = []
    if hidden_weights.ROUNDINGS.intersection(case.operators):
        hidden = hidden_weights.rounded_tensors(model_files.outline(case.models[Format.ONNX]).graph)
    if not (hidden or any(map(_is_in_doubt, case.answers, output_sets))):
        return case, []
    failed = {each.input_set for each in outputs.compare(case, output_sets, backend.name)}
    if all(_may_be_a_tie(case.answers[index], output_sets[index]) for index in failed):
        with contextlib.suppress(NoAnswer, RunFailed):  # Of another model: no verdict on the case.
            return _follow(case, output_sets, hidden, backend.name, run)
    return case, []


def _follow(
    case: Case,
    output_sets: Sequence[Values],
    hidden: Sequence[str],
    backend: str,
    run: Callable[[Case], Run],
) -> tuple[Case, list[Difference]]:
    from touchstone.oracle import stages  # Most tests are spared importing the oracle.
    from touchstone.oracle.replay import gives

    model = model_files.outline(case.models[Format.ONNX])
    cuts = stages.find_cuts(model, case.input_sets, hidden)
    if not (cuts and (second := rewritten.run(case, functools.partial(_expose, cuts), run))):
        return case, []
    # A backend may compute float16 in float32, and so go on from more digits than it shows.
    wide = tuple(name for name, dtype in cuts.items() if dtype.itemsize >= 4)
    for followed in dict.fromkeys([tuple(cuts), wide]):
        staged = stages.staged(model, cuts, followed)
        whole = _golden_of(staged, case, followed, second.output_sets)
        if not (differences := outputs.compare(whole, second.output_sets, backend)):
            break
    if not (followed or differences):  # No stage began afresh, so the golden is as sharp.
        return case, []
    names = f"{next(iter(cuts))!r}" + f" and {len(cuts) - 1} more" * (len(cuts) > 1)
    note = Note(NoteKind.REPLAYED, f"in stages, from this backend's own values of {names}")
    is_same_run = all(map(second_run.is_same, output_sets, second.output_sets))
    if not (
        is_same_run and all(map(functools.partial(gives, model), case.input_sets, case.answers))
    ):
        faults = [_as_inner(each, model) for each in differences]
        return dataclasses.replace(case, notes=(*case.notes, *[note] * bool(faults))), faults
    if not differences and _hides_a_gross_error(case, whole, followed, second.output_sets, backend):
        return case, []
    own = tuple(map(_only, whole.answers, case.answers))
    labels = {label for answer in own for label, _ in leaves(answer.expected)} | {
        *case.output_names
    }
    inner = [_as_inner(each, model) for each in differences if each.output not in labels]
    return dataclasses.replace(case, answers=own, notes=(*_weighed(whole, staged), note)), inner


def _hides_a_gross_error(
    case: Case, whole: Case, followed: Sequence[str], shown: Sequence[Values], backend: str
) -> bool:
    """Whether the outputs are far from the golden, and so is a tensor that a stage went on from.

    A Sigmoid may give many times its value and still be within its absolute error. The Log of that
    is then right for its stage, and yet proves nothing.
    """
    own = [{name: values[name] for name in case.output_names} for values in shown]
    if outputs.compare(case, own, backend) or not inconclusive.find(case, own, backend):
        return False
    inner = (each for each in outputs.pairs(whole, shown, backend) if each.label in followed)
    return any(
        tensors.measure(
            x.actual, x.expected, Allowance(LOOSE * tensors.finite_sizes(x.expected))
        ).wrong.any()
        for x in inner
    )


def _golden_of(
    staged: onnx.ModelProto, case: Case, followed: Sequence[str], output_sets: Sequence[Values]
) -> Case:
    from touchstone.oracle import stages
    from touchstone.oracle.answer import onnx_answer

    input_sets = tuple(
        {**inputs, **{stages.given(name): shown.get(name) for name in followed}}
        for inputs, shown in zip(case.input_sets, output_sets, strict=True)
    )
    answers = tuple(onnx_answer(staged, input_sets))
    return dataclasses.replace(case, input_sets=input_sets, answers=answers)


def _applies(case: Case, backend: Backend) -> bool:
    """Quantised models have a replay of their own."""
    return (
        second_run.may_replay(case, backend)
        and not any("Quantize" in name or "QLinear" in name for name in case.operators)
        and not any(note.kind is NoteKind.REPLAYED for note in case.notes)
    )


def _is_in_doubt(answer: Answer, actual: Values) -> bool:
    """Whether the golden is blunt, or has another shape, as a near tie could have given it."""
    given = dict(leaves(actual))
    return any(
        given.get(label, y).shape != y.shape or _is_blunt(y, answer.allowances.get(label))
        for label, y in leaves(answer.expected)
    )


def _may_be_a_tie(answer: Answer, actual: Values) -> bool:
    """A golden cannot hold every way in which ties may fall. Any other failure of it stands.

    So does a lost number: each stage could be right in the Log of a Sigmoid that has reached 0.
    """
    given = dict(leaves(actual))
    pairs = [(given.get(label, y), y) for label, y in leaves(answer.expected)]
    if any(ours.shape != y.shape for ours, y in pairs):
        return True
    floats = ((ours, y) for ours, y in pairs if is_float(ours.dtype) and is_float(y.dtype))
    if any((np.isfinite(y) & ~np.isfinite(ours)).any() for ours, y in floats):
        return False
    return any(each.alternatives is not None for each in answer.allowances.values())


def _is_blunt(expected: Tensor, allowance: Allowance | None) -> bool:
    if not (allowance and expected.size and is_float(expected.dtype)):
        return False
    values, others = expected.astype(float), allowance.without_overflow().alternatives
    if others is not None and (others.astype(float) != values).any(0).mean() > 0.5:
        return True
    known = np.isfinite(values)
    if allowance.error is None or not known.any():
        return False
    share = min(_LAST_PLACES * float(ml_dtypes.finfo(expected.dtype).eps), LOOSE)
    return bool(np.median(allowance.error[known]) > share * np.abs(values[known]).mean() > 0)


def _expose(cuts: Mapping[str, np.dtype[Any]], case: Case, folder: Path) -> Iterator[Rewritten]:
    from touchstone.oracle import stages

    model = stages.exposed(model_files.load_graph(case.models[Format.ONNX]), cuts)
    names = tuple(info.name for info in model.graph.output)
    exposed = rewriting.with_graph(case, model, folder)
    yield Rewritten(case, dataclasses.replace(exposed, output_names=names))


def _weighed(whole: Case, staged: onnx.ModelProto) -> tuple[Note, ...]:
    """Its notes, with what the stages cannot see in place of what the golden could not."""
    from touchstone.check import weak_golden
    from touchstone.oracle.graph.evaluator import Evaluator

    others = tuple(note for note in whole.notes if note.kind is not NoteKind.WEAK_GOLDEN)
    if others == whole.notes:
        return others
    spots = weak_golden.measure(whole, Evaluator(staged))
    return weak_golden.added(dataclasses.replace(whole, notes=others), spots).notes


def _only(answer: Answer, like: Answer) -> Answer:
    return Answer({name: answer.expected[name] for name in like.expected}, answer.allowances)


def _as_inner(difference: Difference, model: onnx.ModelProto) -> Difference:
    """It names no output, since it is not of the run whose outputs a report will show."""
    from touchstone.oracle import stages

    subject = f"{difference.output!r}, from {stages.source(model, difference.output)}"
    detail = f"in the replay, {subject}: {difference.detail}"
    return Difference(difference.input_set, "", detail)
