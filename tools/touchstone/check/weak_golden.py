"""Says what a pass of a golden could not see."""

import contextlib
import dataclasses

from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.numerics.blind_spots import Allowances, BlindSpots, sample
from touchstone.numerics.fault_runs import FaultRuns, FaultyModel
from touchstone.numerics.refusals import Refused
from touchstone.numerics.runs import HEAVY
from touchstone.numerics.values import leaves
from touchstone.oracle import weakness
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.fault_sites import FaultyGraph
from touchstone.verdicts import outputs


def added(case: Case, spots: BlindSpots | None) -> Case:
    """The case with its weak notes, under the allowances that will really apply.

    Args:
        spots: None if it has no model that the oracle can run.
    """
    applied = [outputs.applied(dataclasses.replace(case, dropout=None), a) for a in case.answers]
    notes = [note for answer in case.answers for note in answer.notes]
    if spots:
        notes += weakness.of_outputs(applied, spots.model.fixed_outputs)
        notes += (Note(NoteKind.WEAK_GOLDEN, each) for each in spots.weaknesses())
    else:
        notes += weakness.of_outputs(applied, alone=True)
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
