"""Draws again where the first inputs leave part of a model untested."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx

from touchstone.cases.case import Case
from touchstone.cases.draws import Draw, Lengths, Mask
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.input_hints import Hints
from touchstone.cases.inputs import MAX_INPUT_SETS
from touchstone.check import weak_golden
from touchstone.goldens.input_space import FLOAT_RANGES, InputSpace, WithConstants, ordinary_range
from touchstone.numerics.blind_spots import WORK, BlindSpots
from touchstone.numerics.fault_runs import FaultRuns
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Values
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.verdicts import outputs

# In the first attempts all inputs share a range. In this many further ones, each has its own.
_MIXED = 12
# In every third attempt, the sizes that were chosen to be 1 grow to this.
_LARGER = 5

Oracle = Callable[[Sequence[Values]], Sequence[Answer]]

MOST_ADDED = 5
_FEWEST_TRIES = 3
# Candidates are taken in batches of this size, plainest first. Within one, the most promising wins.
_BATCH = 6


@dataclasses.dataclass(frozen=True)
class DrawAttempt:
    """One way to draw the inputs that a case leaves open."""

    number: int

    @classmethod
    def all(cls) -> Iterator["DrawAttempt"]:
        """Every way, the plainest first."""
        return map(cls, range(len(FLOAT_RANGES) + _MIXED))

    def draw(
        self, draft: Case, like: Values, hints: Mapping[str, Draw], constants: Collection[int] = ()
    ) -> Values:
        """`like`, with other values for the inputs that the draft leaves open.

        Args:
            constants: Integers that mean something to the model. Every second attempt uses them.
        """
        number, free = self.number, draft.freedom.inputs
        grown = free if number % 3 == 2 else {}
        space = InputSpace(like, lambda name, axis: "open" if axis in grown.get(name, ()) else None)
        shapes = space.shapes({"open": _LARGER})

        def how(name: str, rng: np.random.Generator) -> Draw:
            old, ranges = space.tensors[name], len(FLOAT_RANGES)
            if not (draw := hints.get(name)):
                draw = ordinary_range(number if number < ranges else int(rng.integers(ranges)), old)
            if number % 2 and old.dtype.kind in "iu" and not isinstance(draw, Mask | Lengths):
                return WithConstants(draw, constants)
            return draw

        seed = (draft.seed or 0, MAX_INPUT_SETS + number)
        return space.draw({name: shapes[name] for name in free}, seed, how)


def repaired(draft: Case, evaluator: Evaluator) -> Case:
    """Replaces each drawn input set that the model has no answer for. Raises Refused."""
    hints = Hints(evaluator.model).draws({})
    input_sets, notes = [], []
    for index, first in enumerate(draft.input_sets):
        others = (attempt.draw(draft, first, hints) for attempt in DrawAttempt.all())
        for values in itertools.chain([first], others):
            with contextlib.suppress(Refused):
                evaluator.run(values)
                break
        else:
            values = first
        input_sets.append(values)
        if values is not first:
            notes.append(_chosen(f"input set {index} was drawn again, as the first was not valid"))
    return dataclasses.replace(draft, input_sets=tuple(input_sets), notes=(*draft.notes, *notes))


def improved(golden: Case, graph: Evaluator, oracle: Oracle) -> tuple[Case, BlindSpots]:
    """Adds input sets that show a planted fault which the others miss. Raises Refused."""
    spots = weak_golden.of_graph(golden, graph, all_kinds=True)
    most_sets = len(golden.input_sets) + MOST_ADDED
    candidates = _candidates(golden, graph.model, spots)
    while spots.missed and (batch := list(itertools.islice(candidates, _BATCH))):
        while batch and len(golden.input_sets) < most_sets:
            promise = [len(spots.leads(view)) for _, view in batch]
            if not any(promise):
                break
            inputs, view = batch.pop(promise.index(max(promise)))
            golden, spots = _with_set(golden, spots, inputs, view, oracle)
    return golden, spots


def _with_set(
    golden: Case, spots: BlindSpots, inputs: Values, view: FaultRuns, oracle: Oracle
) -> tuple[Case, BlindSpots]:
    """Adds those inputs, or puts them in place of the others, if the case then shows more."""
    try:
        (answer,) = oracle([inputs])
    except Exception:  # A torch module may check what its export does not.
        return golden, spots
    allowances = outputs.applied(golden, answer).allowances
    shown = [fault for fault in spots.leads(view) if view.failures(view.effect(fault), allowances)]
    if not shown or _doubts(answer) > _doubts(golden.answers[0]):
        return golden, spots
    kept = len(golden.input_sets) if golden.freedom.more_sets else 0
    better = BlindSpots(spots.model, [*spots.sets[:kept], (view, allowances)])
    if not kept and len(better.nodes) >= len(spots.nodes):
        return golden, spots
    node = spots.model.sites[shown[0].place].label
    return dataclasses.replace(
        golden,
        input_sets=(*golden.input_sets[:kept], inputs),
        answers=(*golden.answers[:kept], answer),
        notes=(*golden.notes, _chosen(f"input set {kept} was drawn to test {node}")),
    ), better


def _candidates(
    golden: Case, model: onnx.ModelProto, spots: BlindSpots
) -> Iterator[tuple[Values, FaultRuns]]:
    """Valid input sets that bring no new overflow or NaN, on which backends may rightly differ."""
    first, like = spots.sets[0][0], golden.input_sets[0]
    hints = Hints(model)
    draws = hints.draws(first.shapes)
    # A set that is added need only show what the first ones miss.
    only = {fault.place for fault in spots.missed} if golden.freedom.more_sets else None
    look = functools.partial(FaultRuns, spots.model, all_kinds=True, only=only)
    tries = max(WORK // 10 // first.work, _FEWEST_TRIES if spots.nodes else 0)
    for attempt in itertools.islice(DrawAttempt.all(), tries):
        inputs = attempt.draw(golden, like, draws, first.constants)
        with contextlib.suppress(Refused):
            view = look(inputs, most_steps=50 * first.steps + 5000)
            if draws and (wider := hints.draws(view.shapes)) != draws:
                inputs = attempt.draw(golden, like, wider, first.constants)
                view = look(inputs, most_steps=2 * view.steps + 100)
            if view.out_of_range <= first.out_of_range:
                yield inputs, view


def _doubts(answer: Answer) -> tuple[bool, bool]:
    """Whether the answer is weak, and whether several near ties meet in one of its tensors."""
    others = [a.alternatives for a in answer.allowances.values() if a.alternatives is not None]
    return bool(answer.notes), any(len(layers) > 1 for layers in others)


def _chosen(detail: str) -> Note:
    return Note(NoteKind.CHOSEN_INPUT, detail)
