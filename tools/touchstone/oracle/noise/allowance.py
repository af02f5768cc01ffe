"""Turns the runs of a model into the error that each of its outputs is allowed."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.values import Tensor, Values, leaves
from touchstone.oracle.noise import edges, overflow, pooling, runs
from touchstone.oracle.noise.outcomes import Output
from touchstone.oracle.noise.runner import OneByOne, Results, Runner

NOISY_RUNS = 16
TIPPED_PAIRS = 8
# How many of the nodes that overflow are tried alone, to find the one that matters.
_SUSPECTS = 8

_Tensors = Mapping[str, Tensor]


def derive_answer(
    expected: Values,
    run: runs.Run,
    on_noisy_run: Callable[[runs.NoisyRun], None] | None = None,
    other_ways: Iterable[Values] = (),
) -> Answer:
    """As `measure`, for a model that runs only whole, and gives `expected` in its own types."""
    return measure(OneByOne(expected, run), on_noisy_run, other_ways)


def measure(
    model: Runner,
    on_noisy_run: Callable[[runs.NoisyRun], None] | None = None,
    other_ways: Iterable[Values] = (),
) -> Answer:
    """Finds a model's right values, and how far from them is right too.

    Args:
        other_ways: Further right results, where the model leaves something unspecified.
    """
    with np.errstate(all="ignore"):
        trial = _Trial(model, on_noisy_run)
        for values in other_ways:
            trial.add(Output.add_outcome, dict(leaves(values)))
        return trial.answer()


class _Trial:
    """The runs of one model on one input set."""

    def __init__(self, model: Runner, on_noisy_run: Callable[[runs.NoisyRun], None] | None) -> None:
        self._model, self._golden, self._on_noisy_run = model, model.golden, on_noisy_run
        self._spans = edges.Spans(self._golden)
        first = [runs.NoisyRun(self._golden, seed, self._spans) for seed in range(pooling.RUNS)]
        self._expected, wide, results = model.start(first)
        self._wide = dict(leaves(wide))
        self._outputs = self._new_outputs()
        if self._golden.rounds:
            self._add_noise_and_edges(first, results)
            is_plain = self._golden.is_tame and not any(noisy.pushes for noisy in first)
            if not (self._golden.is_heavy and is_plain):
                self._add_stepwise()

    def add(self, add: Callable[[Output, Tensor], None], tensors: _Tensors) -> None:
        for output, tensor in self._paired(tensors):
            add(output, tensor)

    def answer(self) -> Answer:
        allowances = {
            label: output.allowance(self._golden.ranks) for label, output in self._outputs.items()
        }
        weak = [
            f"output {label!r} is allowed far more than rounding noise, because of near ties"
            for label, output in self._outputs.items()
            if output.is_blunted(allowances[label])
        ]
        if casts := self._golden.overflowing_casts:
            pairs = self._paired(self._explore(overflow.unbounded_casts))
            if any(output.hides_overflow(tensor) for output, tensor in pairs):
                weak.append(f"{casts[0]} overflows, and the expected values come of that")
        notes = tuple(Note(NoteKind.WEAK_GOLDEN, detail) for detail in weak)
        return Answer(self._expected, allowances, notes, self._golden.is_large)

    def _add_noise_and_edges(self, first: Sequence[runs.NoisyRun], results: Results) -> None:
        try:
            has_ties = self._add_noisy_runs(0, first, results)
            if has_ties or not self._few_runs_will_do():
                self._add_noise(len(first), self._spans)
        except Exception:  # Noise may have made a NaN, which a later node refuses.
            if not self._start_again_at_edges():
                raise
        else:
            self._start_again_at_edges()

    def _few_runs_will_do(self) -> bool:
        if not self._golden.is_heavy or self._on_noisy_run or self._spans.come_near():
            return False
        return all(output.steady() for output in self._outputs.values())

    def _add_noise(self, seed: int, watch: runs.Watch) -> None:
        golden = self._model.leader()
        noisy = [runs.NoisyRun(golden, each, watch) for each in range(seed, NOISY_RUNS)]
        self._add_noisy_runs(seed, noisy, self._model.follow(noisy, golden))

    def _add_noisy_runs(self, seed: int, noisy: Sequence[runs.NoisyRun], results: Results) -> bool:
        """Whether they came near a tie."""
        for run, result in zip(noisy, results, strict=True):
            self.add(Output.add_noisy, dict(leaves(result())))
            if self._on_noisy_run:
                self._on_noisy_run(run)
        decisions = self._golden.decisions
        tipped = [
            runs.TippedRun(run.pushes, reach)
            for run in noisy[: TIPPED_PAIRS - seed]
            for reach in (runs.TIE_REACH, -runs.TIE_REACH)
            if any(runs.tips_over(decisions[key], push, reach) for key, push in run.pushes.items())
        ]
        for tensors in self._model.explore(tipped):
            self.add(Output.add_outcome, tensors)
        return bool(tipped)

    def _start_again_at_edges(self) -> bool:
        if not (self._spans.come_near() and (crossings := edges.Crossings(self._model))):
            return False
        self._outputs = self._new_outputs()
        for tensors in self._model.explore([*crossings.extremes()]):
            self.add(Output.add_extreme, tensors)
        ordinary = edges.Spans(self._golden)
        self._add_noise(0, lambda key, operation: crossings.fold(key, ordinary(key, operation)))
        self.add(Output.add_on_edge, self._explore(crossings.on_edge(ordinary)))
        return True

    def _add_stepwise(self) -> None:
        unbounded = overflow.UnboundedRun()
        self.add(Output.add_outcome, self._explore(unbounded))
        if not unbounded.losses:
            return
        bounded = self._explore(runs.stepwise_run)
        if not self._is_new(bounded):
            return
        suspects = itertools.islice(unbounded.losses, _SUSPECTS)
        alone = (s for s in suspects if self._is_new(self._explore(overflow.UnboundedRun({s}))))
        cause = unbounded.losses[next(alone, next(iter(unbounded.losses)))]
        self.add(lambda output, tensor: output.add_overflow(tensor, cause), bounded)

    def _explore(self, visitor: runs.Visitor) -> _Tensors:
        return self._model.explore([visitor])[0]

    def _is_new(self, tensors: _Tensors) -> bool:
        return any(output.is_new(tensor) for output, tensor in self._paired(tensors))

    def _paired(self, tensors: _Tensors) -> Iterator[tuple[Output, Tensor]]:
        for label, tensor in tensors.items():
            # A near tie can change a shape, which no allowance can express.
            if label in self._outputs and tensor.shape == self._outputs[label].expected.shape:
                yield self._outputs[label], tensor

    def _new_outputs(self) -> dict[str, Output]:
        return {label: Output(y, self._wide[label]) for label, y in leaves(self._expected)}
