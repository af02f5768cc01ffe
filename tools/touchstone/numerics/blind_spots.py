"""Measures which nodes could be grossly wrong with no output leaving its allowance.

A small graph is run once for each fault. A large one gets as many runs as a fixed amount of work
allows: first for the faults that hardly move their own node, and then for a sample of the rest.
"""

import random
from collections.abc import Mapping, Sequence

from touchstone.numerics import faults
from touchstone.numerics.fault_runs import FaultRuns, FaultyModel
from touchstone.numerics.faults import GROSS, Fault, FaultKind, Place
from touchstone.numerics.judge import Allowance
from touchstone.numerics.runs import HEAVY

WORK = 3 * 10**8
_FEWEST_RUNS = 4
_FAINT = 1e-4
# A fault that the model's own algebra undoes, as in a softmax's maximum, moves last bits at most.
_UNDONE = 1e-13
# A fault that fails this many elements did not do so by luck.
_MANY = 16
_NAMES_SHOWN = 6

Allowances = Mapping[str, Allowance]


def sample(model: FaultyModel) -> list[Fault]:
    """The faults to plant in a model that is so large that it gets only the fewest runs."""
    places = [place for place, site in model.sites.items() if site.varying]
    count = min(_FEWEST_RUNS, len(places)) if model.weights > HEAVY else 0
    return [Fault(place, FaultKind.MILD) for place in random.Random(0).sample(places, count)]


class BlindSpots:
    """The faults that none of some input sets shows.

    Attributes:
        missed: With each, how far it moved its own node at most.
    """

    def __init__(
        self, model: FaultyModel, sets: Sequence[tuple[FaultRuns, Allowances]], work: int = WORK
    ) -> None:
        self._sites, self._work = model.sites, work
        self.model, self.sets = model, sets
        self.missed: dict[Fault, float] = {}
        for place, site in self._sites.items():
            if site.is_optional or any(Fault(place, FaultKind.GROSS) in v.at_node for v, _ in sets):
                self.missed |= dict.fromkeys(faults.of_results(place), 0)
        for runs, _ in sets:
            for fault, moved in runs.at_node.items():
                self.missed[fault] = max(self.missed.get(fault, 0), moved)
        self._runs_left = max(work // max(1, *(runs.work for runs, _ in sets)), _FEWEST_RUNS)
        self._is_sample = False
        self._ran = {fault.place for runs, _ in sets for fault in runs.at_node}
        order = self._in_order()
        sets[0][0].run_ahead(self._first_runs(order))
        for fault in order:
            if self._is_settled(fault):
                del self.missed[fault]

    @property
    def nodes(self) -> list[Place]:
        """The nodes that could be grossly wrong with no output showing it."""
        blind = {fault.place for fault in self.missed if self._is_blind_spot(fault)}
        return [place for place in self._sites if place in blind]

    def leads(self, runs: FaultRuns) -> list[Fault]:
        """The missed faults that other inputs seem to show, before their allowances are known."""
        promising = [fault for fault in self.missed if runs.moves(fault) > GROSS]
        promising.sort(key=lambda fault: not self._is_blind_spot(fault))
        return [
            fault
            for fault in promising[: max(self._work // 10 // runs.work, 1)]
            if runs.effect(fault).distance > (_FAINT if self._is_blind_spot(fault) else GROSS)
        ]

    def weaknesses(self) -> list[str]:
        """Sentences that name the nodes which could be grossly wrong."""
        sets = f"input sets 0 to {len(self.sets) - 1}" if self.sets[1:] else "input set 0"
        sampled = ", among those sampled" * self._is_sample
        idle = [place for place in self.nodes if place not in self._ran]
        unseen = [place for place in self.nodes if place in self._ran]
        details = [f"on {sets}, these nodes never run: {self._names(idle)}"] * bool(idle)
        if unseen:
            what = f"could be grossly wrong and still pass{sampled}"
            details.append(f"on {sets}, these nodes {what}: {self._names(unseen)}")
        return details

    def _in_order(self) -> list[Fault]:
        """The faults to run, gross ones first; and first of all, those near an ignored operand."""
        faint = [fault for fault, moved in self.missed.items() if moved <= GROSS]
        ignored = {
            maker
            for fault in faint
            for index, maker in self._sites[fault.place].varying.items()
            if fault.kind is FaultKind.RESCALED_INPUTS
            or (fault.kind is FaultKind.MISREADS and index == fault.which)
        }
        order = list(self.missed)
        random.Random(0).shuffle(order)
        return sorted(
            order,
            key=lambda f: (
                not self._is_blind_spot(f),
                self.missed[f] > GROSS,
                f.place not in ignored,
                Fault(f.place, FaultKind.MILD) not in self.sets[0][0].ran_ahead,
            ),
        )

    def _first_runs(self, order: Sequence[Fault]) -> list[Fault]:
        """The faults that will be run on the first input set, if each of them shows."""
        runs = self.sets[0][0]
        due = (f for f in order if self._is_asked(f) and runs.moves(f))
        planned = dict.fromkeys(self._stand_in(fault, runs) or fault for fault in due)
        return list(planned)[: self._runs_left]

    def _is_asked(self, fault: Fault) -> bool:
        if fault.place in self._ran and not self._sites[fault.place].varying:
            return False  # In a branch that ran, this is only a constant.
        return self.sets[0][0].all_kinds or self._is_blind_spot(fault)

    def _is_blind_spot(self, fault: Fault) -> bool:
        site = self._sites[fault.place]
        if (
            fault.kind is FaultKind.RESCALED_INPUTS
        ):  # If this fault moves its own node, the blind spot is in a later node.
            return self.missed[fault] <= GROSS
        return fault.kind is FaultKind.GROSS or (fault.kind is FaultKind.MILD and site.is_last)

    def _is_settled(self, fault: Fault) -> bool:
        """Whether a fault shows, is harmless, was not asked about, or has no run left for it."""
        if not self._is_asked(fault) or self._is_plainly_seen(fault):
            return True
        for runs, allowances in self.sets:
            if not runs.moves(fault):
                continue
            if self._runs_left <= 0:
                self._is_sample |= self._is_blind_spot(fault)
                return True
            self._runs_left -= not runs.has_run(fault)
            effect = runs.effect(fault)
            if runs.failures(effect, allowances):
                return True
            if fault.kind is FaultKind.GROSS and 0 < effect.distance < _UNDONE:
                return True
        return False

    def _is_plainly_seen(self, fault: Fault) -> bool:
        """A fault in all of a result shows if a mild one fails many elements, which saves runs."""
        for runs, allowances in self.sets:
            if self._runs_left > 0 and (mild := self._stand_in(fault, runs)):
                self._runs_left -= not runs.has_run(mild)
                if runs.failures(runs.effect(mild), allowances) >= _MANY:
                    return True
        return False

    def _stand_in(self, fault: Fault, runs: FaultRuns) -> Fault | None:
        is_of_all = fault.kind in (FaultKind.GROSS, FaultKind.MILD, FaultKind.RESCALED_INPUTS) or (
            fault.kind is FaultKind.MISREADS and fault.which in self._sites[fault.place].varying
        )
        mild = Fault(fault.place, FaultKind.MILD)
        return mild if is_of_all and runs.moves(fault) > GROSS and runs.moves(mild) else None

    def _names(self, places: Sequence[Place]) -> str:
        labels = list(dict.fromkeys(self._sites[place].label for place in places))
        more = len(labels) - _NAMES_SHOWN
        return ", ".join(labels[:_NAMES_SHOWN]) + f" and {more} more" * (more > 0)
