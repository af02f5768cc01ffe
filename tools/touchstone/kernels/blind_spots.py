"""Plants faults in a reference's forward pass, and draws values to show any that are hidden."""

from collections.abc import Collection

from touchstone.cases.case import Case
from touchstone.cases.golden import Answer, Note
from touchstone.check import weak_golden
from touchstone.goldens.input_space import FLOAT_RANGES
from touchstone.kernels import variations
from touchstone.kernels.reference import values_of
from touchstone.kernels.search import WORK, Search
from touchstone.kernels.trials import Trial
from touchstone.numerics.blind_spots import BlindSpots
from touchstone.numerics.fault_runs import FaultRuns
from touchstone.numerics.faults import Place

_PLANTING_WORK = 5_000_000
_MOST_ADDED = 2


def notes(search: Search, *, may_draw: bool) -> list[Note]:
    """What the base call, and any that this adds, leave unproved. Raises Refused and Failed."""
    reference, first = search.trials.reference, search.trials.make(search.base)
    if first.cost.elements > WORK:
        return []
    names = list(reference.forward(variations.forward_only(first.dense))[0])
    model = reference.with_faults(variations.forward_only(first.dense), names)

    def runs_of(trial: Trial, only: Collection[Place] | None = None) -> FaultRuns:
        inputs = values_of(variations.forward_only(trial.dense).tensors)
        return FaultRuns(model, inputs, all_kinds=may_draw, only=only)

    def answer_of(trial: Trial) -> Answer:
        whole = reference.answer(trial.dense, list(trial.made.results))
        return Answer({name: whole.expected[name] for name in names}, whole.allowances)

    answers = [answer_of(first)]
    spots = BlindSpots(model, [(runs_of(first), answers[0].allowances)], _PLANTING_WORK)
    for low, high in FLOAT_RANGES if may_draw else ():
        if not spots.missed or len(answers) > _MOST_ADDED:
            break
        changes = search.bench.in_style(f"{low}:{high}", weights_too=True)
        if not (trial := search.made(changes)):
            continue
        runs = runs_of(trial, {fault.place for fault in spots.missed})
        if spots.leads(runs) and search.takes(changes):
            answers.append(answer_of(trial))
            sets = [*spots.sets, (runs, answers[-1].allowances)]
            spots = BlindSpots(model, sets, _PLANTING_WORK)
    case = Case("", {}, ({},) * len(answers), tuple(names), tuple(answers))
    return list(weak_golden.added(case, spots).notes)
