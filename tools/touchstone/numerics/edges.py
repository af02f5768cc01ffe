"""Finds where rounding can carry an operand to the edge of its operator's domain, or over it.

The root of a distance that should be 0 may be NaN on one backend and small on another, and both are
right. The operand's reach is measured with magnified noise, not extrapolated, so that whatever
keeps it inside, such as a Max with 0, still does.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from touchstone.numerics import runs
from touchstone.numerics.operation import Domain, Operation
from touchstone.numerics.runs import Key, Runner
from touchstone.numerics.values import Tensor

_PAIRS = 8
# A value counts as on an edge if only float64's rounding, this share of its noise, keeps it off.
_ON_EDGE = 1e-6


@dataclasses.dataclass
class _Span:
    """How far each element of one operand has been seen to go."""

    domain: Domain
    edge: Tensor
    lowest: Tensor
    highest: Tensor

    def nears_edge(self, margin: float) -> Tensor:
        slack = margin * (self.highest - self.lowest)
        reaches = (self.lowest - slack <= self.edge) & (self.edge <= self.highest + slack)
        return np.asarray(reaches & (slack > 0) & np.isfinite(slack))

    @property
    def at_edge(self) -> Tensor:
        """With a margin, since smooth noise never hits a point that rounding easily does."""
        return self.nears_edge(1 / 8)


class Spans:
    """Watches noisy runs, and keeps how far they move the operands that have a domain."""

    def __init__(self, golden: runs.GoldenRun) -> None:
        self._golden = golden
        self._lock = threading.Lock()
        self.spans: dict[Key, _Span] = {}

    def __call__(self, key: Key, operation: Operation) -> Operation:
        exact, x = self._golden.edge_operands.get(key), runs.edge_operand(operation)
        if operation.domain and exact is not None and x is not None and exact.shape == x.shape:
            with self._lock:
                if key not in self.spans:
                    edge = operation.domain.nearest_edge(exact)
                    self.spans[key] = _Span(operation.domain, edge, exact, exact)
                span = self.spans[key]
                span.lowest, span.highest = np.fmin(span.lowest, x), np.fmax(span.highest, x)
        return operation

    def come_near(self) -> bool:
        """Whether ordinary noise came near enough to an edge for a closer look."""
        return any(span.nears_edge(2 * runs.TIE_REACH).any() for span in self.spans.values())


class DomainEdges:
    """The elements that rounding can carry to an edge."""

    def __init__(self, model: Runner) -> None:
        seen, golden = Spans(model.golden), model.leader()
        magnified = [
            runs.NoisyRun(golden, seed, seen, gain=gain)
            for seed in range(_PAIRS)
            for gain in (runs.TIE_REACH, -runs.TIE_REACH)
        ]
        model.explore(magnified, golden)
        self._spans = {key: span for key, span in seen.spans.items() if span.at_edge.any()}

    def __bool__(self) -> bool:
        return bool(self._spans)

    def fold(self, key: Key, operation: Operation) -> Operation:
        """Mirrors operands back into their domain, so that a noisy run has finite results."""

        def mirrored(span: _Span, x: Tensor) -> Tensor:
            outside = (x < span.domain.low) | (x > span.domain.high)
            return x if span.domain.is_pole else np.where(outside, 2 * span.edge - x, x)

        return self.moved(key, operation, mirrored)

    def extremes(self) -> Iterator[runs.Visitor]:
        """Runs that put those elements on the edge, from either side, and at each end of a span."""
        places: list[_Place] = [
            lambda span, x: span.edge,
            lambda span, x: -span.edge if span.domain.is_pole else span.edge,
            lambda span, x: span.lowest,
            lambda span, x: span.highest,
        ]
        return (_ChangedRun(functools.partial(self.moved, place=each)) for each in places)

    def on_edge(self, ordinary: Spans) -> runs.Visitor:
        """A run that makes NaN of each operand whose right value is the edge itself.

        Args:
            ordinary: Has watched noise that keeps to each operator's range. Only what that noise
                carries outside counts, which a saturated Tanh never is.
        """

        def visit(key: Key, operation: Operation) -> Operation:
            span, x = ordinary.spans.get(key), runs.edge_operand(operation)
            if span is None or x is None or x.shape != span.edge.shape or span.domain.is_pole:
                return operation
            leaves = (span.lowest < span.domain.low) | (span.highest > span.domain.high)
            is_on = np.abs(x - span.edge) <= _ON_EDGE * (span.highest - span.lowest)
            return operation.with_input(span.domain.operand, np.where(leaves & is_on, np.nan, x))

        return _ChangedRun(visit)

    def moved(self, key: Key, operation: Operation, place: "_Place") -> Operation:
        span, x = self._spans.get(key), runs.edge_operand(operation)
        if span is None or x is None or x.shape != span.edge.shape:
            return operation
        moved = np.where(span.at_edge & np.isfinite(x), place(span, x), x)
        return operation.with_input(span.domain.operand, moved)


_Place = Callable[[_Span, Tensor], Tensor]


class _ChangedRun(runs.KeyedRun):
    """Has no noise, and goes on from each operation as `change` leaves it."""

    def __init__(self, change: runs.Watch) -> None:
        super().__init__()
        self._change = change

    def visit(self, key: Key, operation: Operation) -> Sequence[Tensor]:
        return self._change(key, operation).outputs
