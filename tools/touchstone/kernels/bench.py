"""Runs a kernel on one trial, and judges what it does."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np

from touchstone.authoring.kernel_case import KernelCase
from touchstone.cases.case import Case
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.torch_calls import REPEATED, STATE, Made, gradient_of
from touchstone.cases.verdict import Verdict
from touchstone.check.evidence import Evidence, failed, verdict_of
from touchstone.explain import deadline
from touchstone.goldens import global_generators
from touchstone.kernels import example, runners, slices, tensors, variations
from touchstone.kernels.reference import Reference, values_of
from touchstone.kernels.runners import Runner
from touchstone.kernels.slices import Part
from touchstone.kernels.trials import Trial, Trials
from touchstone.numerics import judge
from touchstone.numerics.refusals import Refused
from touchstone.runtimes.process import RunFailed
from touchstone.verdicts import inconclusive
from touchstone.verdicts.outputs import Difference
from touchstone.verdicts.result import KernelCall, Result

_EQUAL_TERMS = 4


@dataclasses.dataclass(frozen=True)
class Judged:
    """A trial's result. `part` holds the right values that the kernel has missed, if any."""

    trial: Trial
    result: Result
    part: Part | None = None

    @property
    def is_declined(self) -> bool:
        """A kernel may raise on an input that the user did not give."""
        is_given = self.trial.variation in ({}, {variations.CALL: REPEATED})
        return self.result.verdict is Verdict.ERROR and not is_given

    @property
    def fails(self) -> bool:
        if self.result.verdict is Verdict.INCONCLUSIVE and self.trial.variation and self.part:
            # Our own input is unstable, but the reference has kept its results finite.
            pairs = ((y, self.part.answer.expected[name]) for name, y in self.part.actual.items())
            return any(inconclusive.is_lost(*map(np.asarray, pair)).any() for pair in pairs)
        return self.result.verdict is not Verdict.PASS and not self.is_declined

    def as_call(self) -> KernelCall:
        outcome = "declined" if self.is_declined else self.result.verdict
        wrong = (each.output for each in self.result.differences if each.output)
        judged = self.trial.made.results if self.part or outcome == Verdict.PASS else ()
        variation = variations.spelled(self.trial.variation)
        return KernelCall(variation, outcome, tuple(judged), tuple(wrong))


class Bench:
    """A kernel and its reference, on one input set.

    Attributes:
        notes: What any pass leaves unproved.
    """

    def __init__(
        self, case: KernelCase, trials: Trials, runner: Runner, notes: Sequence[Note]
    ) -> None:
        self.case, self.trials, self.runner, self.notes = case, trials, runner, tuple(notes)
        self._passed = Result(case.name, case.backend, Verdict.PASS, versions=runner.versions)

    def in_style(self, style: str, *, weights_too: bool = False) -> dict[str, str]:
        """The changes that give each tensor which can have them values of one style."""
        passed = variations.arguments(self.trials.given.call)
        keys = [f"{name}.values" for name, x in passed.items() if tensors.may_change(x, style)]
        has_weights = self.runner.traits.takes_weights and bool(self.runner.traits.places)
        return dict.fromkeys(keys + [variations.WEIGHTS] * (weights_too and has_weights), style)

    def in_layout(self, kind: str) -> dict[str, str]:
        """The same for a layout. To broadcast a tensor changes its values."""
        call = self.trials.given.call
        return {
            f"{name}.layout": kind
            for name, x in call.tensors.items()
            if not name.startswith(STATE) and tensors.layout(kind, x.shape)
            if kind != tensors.BROADCAST or (tensors.may_change(x) and name not in call.written)
        }

    def declines(self, trial: Trial) -> bool:
        try:
            self.runner.observe(trial.call)
        except RunFailed as failure:
            return failure.verdict is Verdict.ERROR
        return False

    def judge(self, trial: Trial, stage: str = "") -> Judged:
        """Raises Refused if the oracle has no answer."""
        deadline.check()
        try:
            return self.judge_made(trial, self.runner.observe(trial.call, stage))
        except RunFailed as failure:
            message = str(_placed(Difference(0, "", failure.message), trial))
            changes: dict[str, Any] = {"verdict": failure.verdict, "log": failure.log}
            return Judged(trial, dataclasses.replace(self._passed, message=message, **changes))

    def judge_made(self, trial: Trial, made: Made) -> Judged:
        if broken := [*self._broken_contract(trial, made)]:
            differences = [_placed(Difference(0, "", each), trial) for each in broken]
            return Judged(trial, failed(self._passed, Verdict.MISMATCH, differences, ()))
        with contextlib.suppress(Refused):
            if trial.cost.elements > slices.LARGE and _forms(made) == _forms(trial.made):
                reference, found = self.trials.reference, self.trials.dimensions
                if cut := slices.of(reference, trial, found):
                    return self._judge_parts(trial, cut.parts(made.results))
        return self._judge_parts(trial, iter([self.whole(trial, made)]))

    def whole(self, trial: Trial, made: Made) -> Part:
        answer = self.trials.reference.answer(trial.dense, list(trial.made.results))
        is_degenerate = tensors.BROADCAST in trial.variation.values()
        return Part(_for_equal_terms(answer) if is_degenerate else answer, values_of(made.results))

    def _judge_parts(self, trial: Trial, parts: Iterator[Part]) -> Judged:
        notes: dict[Note, None] = {}
        for part in parts:
            deadline.check()
            case = Case(self.case.name, {}, ({},), tuple(part.answer.expected), (part.answer,))
            result = verdict_of(Evidence(case, [part.actual]), self.case.backend)
            found = result.differences
            if result.verdict is Verdict.INCONCLUSIVE:
                found = [each for each in found if not _has_cancelled(each, part, trial)]
            if found:
                differences = [_placed(each, trial, part.where) for each in found]
                return Judged(trial, failed(self._passed, result.verdict, differences, ()), part)
            notes |= dict.fromkeys(result.notes)
        return Judged(trial, dataclasses.replace(self._passed, notes=tuple(notes)))

    def _broken_contract(self, trial: Trial, made: Made) -> Iterator[str]:
        """At some sizes a reference's reshape happens to be a view, which binds no kernel."""
        here, usually = {*trial.made.effects}, {*self.trials.given.made.effects}
        for effect in made.effects:
            if effect not in here | usually:
                yield f"the kernel {effect}, and the reference does not"
        for effect in sorted(here & usually - {*made.effects}):
            yield f"the reference {effect}, and the kernel does not"


def _forms(made: Made) -> dict[str, object]:
    return {name: (y.shape, y.dtype) for name, y in made.results.items()}


def _has_cancelled(difference: Difference, part: Part, trial: Trial) -> bool:
    """Whether it is a gradient that is all rounding, as that of a bias before a norm is.

    Such a gradient has no size of its own, so the largest of the others is the measure.
    """
    names = {*map(gradient_of, trial.call.differentiated)}
    if difference.output not in names or not difference.errors:
        return False
    sizes = (judge.finite_sizes(np.asarray(part.answer.expected.get(name, 0))) for name in names)
    return bool(
        difference.errors.distance.max() <= judge.LOOSE * max(x.max(initial=0) for x in sizes)
    )


def _for_equal_terms(answer: Answer) -> Answer:
    """A broadcast tensor's equal values all round one way, which the noisy runs do not imitate."""
    allowances = {
        name: dataclasses.replace(each, error=each.error * _EQUAL_TERMS, whole=None)
        for name, each in answer.allowances.items()
        if each.error is not None
    }
    return dataclasses.replace(answer, allowances=answer.allowances | allowances)


def _placed(difference: Difference, trial: Trial, where: str = "") -> Difference:
    variation = f"with {variations.spelled(trial.variation)}" * bool(trial.variation)
    place = ", ".join(filter(None, [difference.output and difference.output + where, variation]))
    return dataclasses.replace(difference, place=place)


def benches(case: KernelCase, timeout: float) -> Generator[Bench, None, None]:
    """One for each input set. Raises RunFailed if the kernel does not load, and Refused."""
    reference = Reference(case.reference)
    for inputs in example.input_sets(case.reference, case.inputs):
        call = example.call_of(case.reference, inputs, case.gradients)
        with (
            global_generators.IsolatedGenerators().block(),
            runners.started(case, call, timeout) as runner,
        ):
            state = (name for name in call.tensors if name.startswith(STATE))
            absent = [name for name in state if name not in runner.traits.places]
            unjudged = [name for name in absent if name in call.differentiated]
            kept = tuple(name for name in call.differentiated if name not in absent)
            if case.gradients:  # Every float input is asked for, and some have no gradient.
                kept = tuple(name for name in kept if reference.has_gradient(call, name))
            trials = Trials(reference, dataclasses.replace(call, differentiated=kept), case.seed)
            trials.may_change_values = variations.VALUES in variations.asked_for(case.vary)[0]
            detail = f"the kernel has no {', '.join(unjudged)}, so those gradients are unchecked"
            yield Bench(case, trials, runner, [Note(NoteKind.WEAK_GOLDEN, detail)] * bool(unjudged))
