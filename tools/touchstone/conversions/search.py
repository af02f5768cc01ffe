"""Draws further inputs, and picks those on which the two models are furthest apart.

A golden's inputs are drawn for the original's nodes. They may never reach a bound, a branch or a
token that only the converted model treats apart.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from touchstone.cases import traits
from touchstone.cases.case import Case
from touchstone.cases.input_hints import Hints
from touchstone.conversions.fidelity import ErrorMetric
from touchstone.conversions.pair import ModelPair
from touchstone.goldens.redraw import DrawAttempt
from touchstone.numerics.blind_spots import WORK
from touchstone.numerics.fault_runs import FaultRuns
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Values, is_float
from touchstone.oracle.graph.fault_sites import FaultyGraph

# A set is worth judging if its error is this many times the first set's, and over this least error.
_FURTHER, _LEAST = 4, 1e-9
_FEWEST_TRIES, _MOST_PICKED = 3, 3
# The widest draw is also tried at this many times its size.
_BEYOND = 16


class Search:
    """Tries drawn inputs. Both models run exactly, so that no rounding decides the choice."""

    def __init__(self, pair: ModelPair, draft: Case, first: Values) -> None:
        """`draft` says what may be drawn, in place of the inputs `first`. Raises Refused."""
        self._pair, self._draft, self._first = pair, draft, first
        self._subjects = (
            FaultyGraph(pair.original.evaluator, pair.original.taken(first)),
            FaultyGraph(pair.converted.evaluator, pair.feed(first)),
        )
        self._views = self._view(0, first), self._view(1, first)
        self._hints = Hints(pair.original.model).draws(self._views[0].shapes)
        self._limit = max(_FURTHER * self._distance(*self._views), _LEAST)

    def furthest(self) -> list[Values]:
        """A few input sets on which the models are much further apart than on the first."""
        tries = max(WORK // 10 // max(self._views[0].work, 1), _FEWEST_TRIES)
        distances: dict[DrawAttempt, float] = {}
        for recipe in self._recipes:
            if len(distances) < tries and (far := self._try(self._draw(recipe))) is not None:
                distances[recipe] = far
        far_ones = [recipe for recipe, far in distances.items() if far > self._limit]
        far_ones.sort(key=lambda recipe: -distances[recipe])
        return [self._draw(recipe) for recipe in far_ones[:_MOST_PICKED]]

    def beyond(self) -> Iterator[Values]:
        """Inputs larger than any that are drawn, if the models are far apart on those."""
        inputs = self._draw(self._recipes[0])
        if peak := self._peak(inputs):
            inputs |= {name: np.asarray(inputs[name]) * _BEYOND for name in self._floats}
        if peak and (self._try(inputs) or 0) > self._limit:
            yield inputs

    @functools.cached_property
    def _floats(self) -> list[str]:
        drawn = {name: np.asarray(self._first[name]) for name in self._draft.freedom.inputs}
        floats = (name for name, x in drawn.items() if is_float(x.dtype) and x.itemsize > 1)
        return [name for name in floats if name not in self._hints]

    @functools.cached_property
    def _recipes(self) -> list[DrawAttempt]:
        """The ways to draw, widest first, since a large model gets only a few tries."""
        return sorted(DrawAttempt.all(), key=lambda recipe: -self._peak(self._draw(recipe)))

    def _peak(self, inputs: Values) -> float:
        floats = (np.asarray(inputs[name]) for name in self._floats)
        return max((float(np.abs(x).max(initial=0)) for x in floats), default=0)

    def _draw(self, recipe: DrawAttempt) -> Values:
        """Draws at the sizes of the first set, which both models are known to take."""
        names = dict.fromkeys(self._draft.freedom.inputs, ())
        freedom = dataclasses.replace(self._draft.freedom, inputs=names)
        constants = self._views[0].constants | self._views[1].constants
        draft = dataclasses.replace(self._draft, freedom=freedom)
        return recipe.draw(draft, self._first, self._hints, constants)

    def _try(self, inputs: Values) -> float | None:
        """The models' distance. None if the original has no result, or a new NaN or overflow."""
        with contextlib.suppress(Refused):
            ours = self._view(0, inputs, self._views[0])
            if ours.out_of_range <= self._views[0].out_of_range:
                try:
                    return self._distance(ours, self._view(1, inputs, self._views[1]))
                except Refused:
                    return np.inf
        return None

    def _view(self, side: int, inputs: Values, like: FaultRuns | None = None) -> FaultRuns:
        fed = self._pair.feed(inputs) if side else inputs
        most_steps = 50 * like.steps + 5000 if like else np.inf  # A drawn count may be endless.
        return FaultRuns(self._subjects[side], fed, all_kinds=False, only=(), most_steps=most_steps)

    def _distance(self, ours: FaultRuns, theirs: FaultRuns) -> float:
        metric = ErrorMetric(ours.outputs)
        actual = {name: theirs.outputs[twin] for name, twin in self._pair.outputs.items()}
        return float(metric.relative(metric.errors(actual)).max(initial=0))


def is_calibrated(pair: ModelPair) -> bool:
    """Whether the converted model has fixed ranges, which hold only for inputs like its own."""
    graph = pair.converted.graph
    operators = {node.op_type for index, node in enumerate(graph.nodes) if graph.varies(index)}
    static = map(traits.of, operators - {"DynamicQuantizeLinear"})
    return any(each.quantises and each.has_scales for each in static)
