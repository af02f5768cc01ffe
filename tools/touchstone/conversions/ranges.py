"""Finds the nodes to leave in float32 so that no value leaves a narrower type's range."""

import functools
from collections.abc import Collection

import numpy as np

from touchstone.cases import graphs
from touchstone.cases.graphs import name_of
from touchstone.conversions import formats
from touchstone.conversions.mishaps import VANISHED
from touchstone.conversions.study import Study
from touchstone.numerics.floats import DType, finite, precision, round_to
from touchstone.numerics.values import Value, is_float
from touchstone.oracle.graph.evaluator import Follower, Step
from touchstone.reduce import search

# Leaving nodes out of the set may make the error's energy this many times that with all of them.
_GROWTH = 4


def nodes_to_keep(study: Study, dtype: DType) -> list[str] | None:
    """Nodes that hold values beyond a float type's range. None if no such set is a cure."""
    survey = _Survey(dtype)
    study.pair.original.evaluator.run_wide(study.own_inputs, survey)

    @functools.cache
    def loss(kept: tuple[frozenset[str], ...]) -> float:
        narrowed = functools.partial(survey.narrowed, frozenset().union(*kept))
        return study.gauge.loss(study.follow([Follower(narrowed)])[0])

    groups = survey.groups()
    if not groups or loss(groups) * _GROWTH > study.gauge.loss(study.observed):
        return None
    kept = search.minimize(groups, lambda some: loss(some) <= _GROWTH * loss(groups))
    names = map(name_of, graphs.all_nodes(study.pair.original.model))
    return [name for name in dict.fromkeys(names) if any(name in group for group in kept)]


class _Survey:
    """A hook that finds the original's tensors that do not fit a type, and the nodes at each."""

    def __init__(self, dtype: DType) -> None:
        self._dtype, self._limits = dtype, precision(dtype)
        self._seen: set[str] = set()
        self._nodes: dict[str, set[str]] = {}

    def __call__(self, step: Step) -> list[Value]:
        sides = (step.node.input, step.inputs), (step.node.output, step.outputs)
        for names, values in sides if _is_a_node(step) else ():
            for name, x in zip(names, values, strict=True):
                is_new = name not in self._seen or step.depth  # A loop's body runs many times.
                if name in self._nodes or (is_new and self._is_beyond(x)):
                    self._nodes.setdefault(name, set()).add(name_of(step.node))
                self._seen.add(name)
        return formats.as_declared(step)

    def groups(self) -> tuple[frozenset[str], ...]:
        """Such a tensor needs its maker and its readers kept, so these go together."""
        groups: list[frozenset[str]] = []
        for nodes in self._nodes.values():
            touching = [group for group in groups if group & nodes]
            groups = [g for g in groups if g not in touching] + [frozenset(nodes).union(*touching)]
        return tuple(groups)

    def narrowed(self, kept: Collection[str], step: Step) -> list[Value]:
        """A hook that computes every node but those `kept` in the narrow type."""
        if not _is_a_node(step) or name_of(step.node) in kept:
            return formats.as_declared(step)
        outputs = step.outputs
        if not self._nodes.keys().isdisjoint(step.node.input):
            outputs = step.compute([self._rounded(x) for x in step.inputs])
        return [self._rounded(y) for y in outputs]

    def _is_beyond(self, x: Value) -> bool:
        if not (isinstance(x, np.ndarray) and is_float(x.dtype) and x.size):
            return False
        sizes = np.abs(finite(x))
        small = np.count_nonzero((sizes > 0) & (sizes < self._limits.smallest_normal))
        return bool(sizes.max() > self._limits.largest or small > VANISHED * x.size)

    def _rounded(self, x: Value) -> Value:
        return round_to(x, self._dtype) if isinstance(x, np.ndarray) and is_float(x.dtype) else x


def _is_a_node(step: Step) -> bool:
    """And not a step inside a fused node, or a function, which no converter can single out."""
    return len(step.place) < 2 or isinstance(step.place[-2], str)
