"""Turns the runs of a model into the error that each of its outputs is allowed."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.values import Tensor, Values, leaves
from touchstone.oracle.noise import edges, overflow, runs
from touchstone.oracle.noise.outcomes import Output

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
    """Measures how far from `expected`, the result of `run` in its declared types, is right.

    Args:
        other_ways: Further right results, where the model leaves something unspecified.
    """
    with np.errstate(all="ignore"):
        trial = _Trial(expected, run, on_noisy_run)
        if trial.golden.rounds:
            trial.add_noise_and_edges()
            trial.add_stepwise()
        for values in other_ways:
            trial.add(Output.add_outcome, dict(leaves(values)))
        return trial.answer()


class _Trial:
    """The runs of one model on one input set."""

    def __init__(
        self, expected: Values, run: runs.Run, on_noisy_run: Callable[[runs.NoisyRun], None] | None
    ) -> None:
        self.golden = runs.GoldenRun()
        self._expected, self._run, self._on_noisy_run = expected, run, on_noisy_run
        self._wide = dict(leaves(run(self.golden)))
        self._outputs = self._new_outputs()

    def add_noise_and_edges(self) -> None:
        spans = edges.Spans(self.golden)
        try:
            self._add_noise(spans)
        except Exception:  # Noise may have made a NaN, which a later node refuses.
            if not self._start_again_at_edges(spans):
                raise
        else:
            self._start_again_at_edges(spans)

    def add_stepwise(self) -> None:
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

    def add(self, add: Callable[[Output, Tensor], None], tensors: _Tensors) -> None:
        for output, tensor in self._paired(tensors):
            add(output, tensor)

    def answer(self) -> Answer:
        allowances = {label: output.allowance() for label, output in self._outputs.items()}
        weak = [
            f"output {label!r} is allowed far more than rounding noise, because of near ties"
            for label, output in self._outputs.items()
            if output.is_blunted(allowances[label])
        ]
        if casts := self.golden.overflowing_casts:
            pairs = self._paired(self._explore(overflow.unbounded_casts))
            if any(output.hides_overflow(tensor) for output, tensor in pairs):
                weak.append(f"{casts[0]} overflows, and the expected values come of that")
        notes = tuple(Note(NoteKind.WEAK_GOLDEN, detail) for detail in weak)
        return Answer(self._expected, allowances, notes)

    def _add_noise(self, watch: runs.Watch) -> None:
        for seed in range(NOISY_RUNS):
            noisy = runs.NoisyRun(self.golden, seed, watch)
            self.add(Output.add_noisy, dict(leaves(self._run(noisy))))
            if self._on_noisy_run:
                self._on_noisy_run(noisy)
            for reach in (runs.TIE_REACH, -runs.TIE_REACH) if seed < TIPPED_PAIRS else ():
                pushes, decisions = noisy.pushes.items(), self.golden.decisions
                if any(runs.tips_over(decisions[key], push, reach) for key, push in pushes):
                    self.add(Output.add_outcome, self._explore(runs.TippedRun(noisy.pushes, reach)))

    def _start_again_at_edges(self, spans: edges.Spans) -> bool:
        if not (spans.come_near() and (crossings := edges.Crossings(self.golden, self._run))):
            return False
        self._outputs = self._new_outputs()
        for extreme in crossings.extremes():
            self.add(Output.add_extreme, self._explore(extreme))
        self._add_noise(crossings.fold)
        return True

    def _explore(self, visitor: runs.Visitor) -> _Tensors:
        # Whatever stops the model on this path would stop a backend too: it gives no answer.
        with contextlib.suppress(Exception):
            return dict(leaves(self._run(visitor)))
        return {}

    def _is_new(self, tensors: _Tensors) -> bool:
        return any(output.is_new(tensor) for output, tensor in self._paired(tensors))

    def _paired(self, tensors: _Tensors) -> Iterator[tuple[Output, Tensor]]:
        for label, tensor in tensors.items():
            # A near tie can change a shape, which no allowance can express.
            if label in self._outputs and tensor.shape == self._outputs[label].expected.shape:
                yield self._outputs[label], tensor

    def _new_outputs(self) -> dict[str, Output]:
        return {label: Output(y, self._wide[label]) for label, y in leaves(self._expected)}
