"""Turns the runs of a model into the error that each of its outputs is allowed."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from touchstone.numerics import edges, outcomes, runs
from touchstone.numerics.floats import Precision
from touchstone.numerics.judge import Allowance
from touchstone.numerics.outcomes import OutputNoise
from touchstone.numerics.runs import Results, Runner
from touchstone.numerics.values import Tensor, Values, describe, leaves

NOISY_RUNS = 16
# How many of the nodes that overflow are tried alone, to find the one that matters.
_SUSPECTS = 8

_Tensors = Mapping[str, Tensor]


@dataclasses.dataclass(frozen=True)
class Derived:
    """The right outputs for one input set.

    Attributes:
        allowances: By the labels of `values.leaves`.
        weaknesses: Sentences on outputs whose allowance proves little.
        is_large: Whether the noise was drawn as that of large tensors is.
    """

    expected: Values
    allowances: dict[str, Allowance]
    weaknesses: tuple[str, ...]
    is_large: bool


def derive(
    model: Runner,
    on_noisy_run: Callable[[runs.NoisyRun], None] | None = None,
    other_ways: Iterable[Values] = (),
    precision: Precision | None = None,
) -> Derived:
    """Finds a model's right values, and how far from them is right too.

    Args:
        other_ways: Further right results, where the model leaves something unspecified.
        precision: What the runs compute float32 in, if that is coarser.
    """
    with np.errstate(all="ignore"):
        derivation = _Derivation(model, on_noisy_run)
        for values in other_ways:
            derivation.add(OutputNoise.add_outcome, dict(leaves(values)))
        return derivation.result(precision)


def is_surely_right(model: Runner, actual: Values) -> bool:
    """Whether `actual` would pass, by as few of the noisy runs as it takes to show that.

    These are the very runs that `derive` makes, and a further one can only widen an allowance. So
    this lets nothing through that the allowance would fail. If it is unsure, it says False.
    """
    with np.errstate(all="ignore"):
        expected, wide, _ = model.start([])
        given, exact = dict(leaves(actual)), dict(leaves(wide))
        unsure = {label: OutputNoise(y, exact[label]) for label, y in leaves(expected)}
        if _forms(actual) != _forms(expected):
            return False
        for seed in range(NOISY_RUNS + 1):
            unsure = {
                k: x for k, x in unsure.items() if not x.is_surely_right(given[k], NOISY_RUNS)
            }
            if not unsure or seed == NOISY_RUNS or model.golden.is_heavy:
                break
            (noisy,) = model.explore([runs.NoisyRun(model.golden, seed)])
            for label, output in unsure.items():
                if label in noisy and noisy[label].shape == output.expected.shape:
                    output.add_noisy(noisy[label])
    return not unsure


def _forms(values: Values) -> list[dict[str, str]]:
    """The type and shape of each output, and of each tensor within."""
    return [{name: describe(y) for name, y in each} for each in (values.items(), leaves(values))]


class _Derivation:
    """The runs of one model on one input set."""

    def __init__(self, model: Runner, on_noisy_run: Callable[[runs.NoisyRun], None] | None) -> None:
        self._model, self._golden, self._on_noisy_run = model, model.golden, on_noisy_run
        self._spans = edges.Spans(self._golden)
        first = [
            runs.NoisyRun(self._golden, seed, self._spans) for seed in range(outcomes.FEW_RUNS)
        ]
        self._expected, wide, results = model.start(first)
        self._wide = dict(leaves(wide))
        self._outputs = self._new_outputs()
        if self._golden.rounds:
            self._add_noise_and_edges(first, results)
            is_plain = self._golden.stays_in_range and not any(noisy.pushes for noisy in first)
            if not (self._golden.is_heavy and is_plain):
                self._add_stepwise()

    def add(self, add: Callable[[OutputNoise, Tensor], None], tensors: _Tensors) -> None:
        for output, tensor in self._paired(tensors):
            add(output, tensor)

    def result(self, precision: Precision | None) -> Derived:
        allowances = {
            label: output.allowance(self._golden.ranks, precision)
            for label, output in self._outputs.items()
        }
        weak = [
            f"output {label!r} is allowed far more than rounding noise, because of near ties"
            for label, output in self._outputs.items()
            if output.is_widened_by_ties(allowances[label])
        ]
        if casts := self._golden.overflowing_casts:
            pairs = self._paired(self._explore(runs.unbounded_casts))
            if any(output.hides_overflow(tensor) for output, tensor in pairs):
                weak.append(f"{casts[0]} overflows, and the expected values come of that")
        return Derived(self._expected, allowances, tuple(weak), self._golden.is_large)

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
        return all(output.smooth() for output in self._outputs.values())

    def _add_noise(self, seed: int, watch: runs.Watch) -> None:
        golden = self._model.leader()
        noisy = [runs.NoisyRun(golden, each, watch) for each in range(seed, NOISY_RUNS)]
        self._add_noisy_runs(seed, noisy, self._model.follow(noisy, golden))

    def _add_noisy_runs(self, seed: int, noisy: Sequence[runs.NoisyRun], results: Results) -> bool:
        """Adds those runs, and any ties that they come near. Says whether there were such ties."""
        for run, result in zip(noisy, results, strict=True):
            self.add(OutputNoise.add_noisy, dict(leaves(result())))
            if self._on_noisy_run:
                self._on_noisy_run(run)
        decisions = self._golden.decisions
        tipped = [
            runs.TieFlipRun(run.pushes, reach)
            for run in noisy[: runs.TIE_FLIP_PAIRS - seed]
            for reach in (runs.TIE_REACH, -runs.TIE_REACH)
            if any(runs.tips_over(decisions[key], push, reach) for key, push in run.pushes.items())
        ]
        for tensors in self._model.explore(tipped):
            self.add(OutputNoise.add_outcome, tensors)
        return bool(tipped)

    def _start_again_at_edges(self) -> bool:
        if not (self._spans.come_near() and (crossings := edges.DomainEdges(self._model))):
            return False
        self._outputs = self._new_outputs()
        for tensors in self._model.explore([*crossings.extremes()]):
            self.add(OutputNoise.add_extreme, tensors)
        ordinary = edges.Spans(self._golden)
        self._add_noise(0, lambda key, operation: crossings.fold(key, ordinary(key, operation)))
        self.add(OutputNoise.add_on_edge, self._explore(crossings.on_edge(ordinary)))
        return True

    def _add_stepwise(self) -> None:
        unbounded = runs.UnboundedRun()
        self.add(OutputNoise.add_stepwise, self._explore(unbounded))
        if not unbounded.losses:
            return
        bounded = self._explore(runs.stepwise_run)
        if not self._is_new(bounded):
            return
        suspects = itertools.islice(unbounded.losses, _SUSPECTS)
        alone = (s for s in suspects if self._is_new(self._explore(runs.UnboundedRun({s}))))
        cause = unbounded.losses[next(alone, next(iter(unbounded.losses)))]
        self.add(lambda output, tensor: output.add_overflow(tensor, cause), bounded)

    def _explore(self, visitor: runs.Visitor) -> _Tensors:
        return self._model.explore([visitor])[0]

    def _is_new(self, tensors: _Tensors) -> bool:
        return any(output.is_new(tensor) for output, tensor in self._paired(tensors))

    def _paired(self, tensors: _Tensors) -> Iterator[tuple[OutputNoise, Tensor]]:
        for label, tensor in tensors.items():
            # A near tie can change a shape, which no allowance can express.
            if label in self._outputs and tensor.shape == self._outputs[label].expected.shape:
                yield self._outputs[label], tensor

    def _new_outputs(self) -> dict[str, OutputNoise]:
        return {label: OutputNoise(y, self._wide[label]) for label, y in leaves(self._expected)}
