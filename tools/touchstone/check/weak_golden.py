"""Says what a pass of a golden could not see: outputs that prove little, and blind spots."""

import contextlib
import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.numerics.blind_spots import Allowances, BlindSpots, sample
from touchstone.numerics.fault_runs import FaultRuns, FaultyModel
from touchstone.numerics.judge import LOOSE, Allowance
from touchstone.numerics.refusals import Refused
from touchstone.numerics.runs import HEAVY
from touchstone.numerics.values import Tensor, is_inexact, leaves
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.fault_sites import FaultyGraph
from touchstone.verdicts import outputs


def weak_outputs(
    answers: Sequence[Answer], fixed: Collection[str] = (), *, alone: bool = False
) -> list[Note]:
    """A note for each output that says next to nothing in every input set.

    Args:
        fixed: The names of outputs to leave out.
        alone: Whether the outputs are all that is known, there being no graph to measure.
    """
    found: dict[str, list[str | None]] = {}
    for answer in answers:
        for label, tensor in leaves({n: y for n, y in answer.expected.items() if n not in fixed}):
            allowance = answer.allowances.get(label, Allowance()).without_overflow()
            with np.errstate(all="ignore"):
                weakness = _weakness(tensor, allowance) if tensor.size > (not alone) else None
                weakness = weakness or (_emptiness(tensor) if alone else None)
            found.setdefault(label, []).append(weakness)
    sets = "input set 0" if len(answers) == 1 else "input set 0, and no better in the others"
    return [
        Note(NoteKind.WEAK_GOLDEN, f"output {label!r} {each[0]} in {sets}")
        for label, each in found.items()
        if all(each)
    ]


def _emptiness(tensor: Tensor) -> str | None:
    if not tensor.size:
        return "is empty"
    is_lost = is_inexact(tensor.dtype) and not np.isfinite(tensor.astype(complex)).any()
    return "has nothing finite" if is_lost else None


def _weakness(tensor: Tensor, allowance: Allowance) -> str | None:
    inexact = is_inexact(tensor.dtype)
    values = (
        tensor.astype(np.complex128 if tensor.dtype.kind == "c" else float) if inexact else tensor
    )
    if inexact and np.isnan(values).all():
        return "is all NaN"
    if tensor.size > 1 and (values == values.flat[0]).all():
        return f"is constant ({tensor.flat[0]!s})"
    if allowance.alternatives is not None:
        others = allowance.alternatives.astype(values.dtype)
        undecided = ((others != values) & (values == values)).any(axis=0).mean()
        if undecided > 0.5:
            return f"has more than one right value in {undecided:.0%} of its elements"
    if inexact and allowance.error is not None:
        error = np.broadcast_to(allowance.error, values.shape).astype(float)
        if allowance.whole:
            error = np.minimum(error, allowance.whole.typical_error)
        return _looseness(values, error)
    return None


def _looseness(values: Tensor, error: Tensor) -> str | None:
    finite = np.isfinite(values)
    if not finite.any():
        return None
    # Zeros that must be exact, as after a ReLU, say nothing about the values around them.
    telling = finite & (values != 0) if values[finite].any() else finite
    typical_error, magnitude = np.median(error[telling]), np.abs(values[telling]).mean()
    if typical_error > LOOSE * magnitude > 0:
        return f"may be off by {typical_error:.2g} where its values are about {magnitude:.2g}"
    if (
        finite.all()
        and values.size > 1
        and values.dtype.kind == "f"
        and (values - error).max() <= (values + error).min()
    ):
        return "varies by less than its allowed error"
    return None


def added(case: Case, spots: BlindSpots | None) -> Case:
    """The case with its weak notes, under the allowances that will really apply.

    Args:
        spots: None if it has no model that the oracle can run.
    """
    applied = [outputs.applied(dataclasses.replace(case, dropout=None), a) for a in case.answers]
    notes = [note for answer in case.answers for note in answer.notes]
    if spots:
        notes += weak_outputs(applied, spots.model.fixed_outputs)
        notes += (Note(NoteKind.WEAK_GOLDEN, each) for each in spots.weaknesses())
    else:
        notes += weak_outputs(applied, alone=True)
    return dataclasses.replace(case, notes=tuple(dict.fromkeys([*case.notes, *notes])))


def measured(case: Case) -> Case:
    """The case with new weak notes in place of any that it has."""
    spots = None
    if Format.ONNX in case.models:
        with contextlib.suppress(Refused):
            spots = of_graph(case, Evaluator(model_files.outline(case.models[Format.ONNX])))
    others = tuple(note for note in case.notes if note.kind is not NoteKind.WEAK_GOLDEN)
    return added(dataclasses.replace(case, notes=others), spots)


def of_graph(case: Case, graph: Evaluator, *, all_kinds: bool = False) -> BlindSpots:
    return measure(case, FaultyGraph(graph, case.input_sets[0]), all_kinds=all_kinds)


def measure(case: Case, model: FaultyModel, *, all_kinds: bool = False) -> BlindSpots:
    """Raises Refused, also if the model is an export that gives other outputs than the case."""
    sets: list[tuple[FaultRuns, Allowances]] = []
    for inputs, answer in zip(case.input_sets, case.answers, strict=True):
        runs = FaultRuns(model, inputs, all_kinds=all_kinds, sample=() if sets else sample(model))
        ours, theirs = ({k: y.shape for k, y in leaves(v)} for v in (answer.expected, runs.outputs))
        if ours != theirs:
            raise Refused("the graph's outputs are not the case's")
        sets.append((runs, outputs.applied(case, answer).allowances))
        # Each further set of a large model costs seconds, and can only take blind spots away.
        may_stop = len(sets) == 1 < len(case.input_sets) and runs.work > HEAVY and not all_kinds
        if may_stop and not (spots := BlindSpots(model, sets)).nodes:
            return spots
    return BlindSpots(model, sets)
