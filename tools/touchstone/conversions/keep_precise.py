"""Finds a few of the original's nodes to leave in float32.

They are chosen so that a threshold is met, or so that no value leaves a narrower type's range.
"""

import bisect
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from touchstone.cases import graphs, signature
from touchstone.cases.graphs import name_of
from touchstone.conversions import formats
from touchstone.conversions.losses import SiteLoss
from touchstone.conversions.node_anomalies import VANISHED
from touchstone.conversions.sites import MatchedSite
from touchstone.conversions.study import LossGroup, Study
from touchstone.numerics.floats import DType, finite, precision, round_to
from touchstone.numerics.values import Tensor, Value, is_float
from touchstone.oracle.graph.evaluator import Follower, Step
from touchstone.reduce import search

# The next conversion will round otherwise, so the error should be some way under its limit. Each
# aim is such a share of the limit, and the share of the nodes that it is worth.
_AIMS = ((0.8, 0.05), (0.92, 1), (1, 1))
# A set of more remedies than this is not worth the experiments to thin it out.
_MOST_THINNED = 12

# Leaving nodes out of the set may make the error's energy this many times that with all of them.
_GROWTH = 4


class _Remedy(NamedTuple):
    """Nodes to keep, and a guess at how much of the loss at the outputs then goes."""

    nodes: frozenset[int]
    gain: float


def for_thresholds(
    study: Study, groups: Sequence[LossGroup], shrinks: Mapping[str, float]
) -> list[str] | None:
    """The nodes to keep so that each output's error shrinks by its factor. None if none will do."""
    owners = _Owners(study)
    steps = _best_first([*owners.remedies(groups)])
    limits = study.observed * [shrinks.get(label, np.inf) for label in study.metric.labels]

    @functools.cache
    def errors(kept: frozenset[int]) -> Tensor:
        return study.effects([owners.losses_left(kept)])[0]

    def is_enough(headroom: float, some: Sequence[frozenset[int]]) -> bool:
        is_over = errors(frozenset().union(*some)) > headroom * limits
        return not is_over[study.metric.is_whole].any()

    nodes = study.pair.original.graph.nodes
    for headroom, most in _AIMS:
        if steps and (holds := functools.partial(is_enough, headroom))(steps):
            starts = [steps[:count] for count in range(1, len(steps) + 1)]
            enough = starts[bisect.bisect_left(starts, True, key=holds)]
            thinned = search.minimize(enough, holds) if len(enough) <= _MOST_THINNED else enough
            if len(kept := frozenset().union(*thinned)) <= most * len(nodes):
                return [name_of(nodes[index]) for index in sorted(kept)]
    return None


def as_argument(names: Sequence[str], study: Study) -> str:
    """The names as the keyword argument of the model's converter: a quantiser, or a float16 one."""
    if not study.pair.formats.has_codes:
        return f"node_block_list={list(names)}"
    # The dynamic quantiser makes a MatMul of each Gemm, before it looks at the names.
    nodes = list(graphs.all_nodes(study.pair.converted.model))
    nameless = (node for node in study.pair.original.graph.nodes if not node.name)
    gemms = {name_of(node) for node in nameless if node.op_type == "Gemm"}
    renamed = [
        f"{name}_MatMul"
        for name in names
        if name in gemms or any(node.name.startswith(f"{name}_MatMul") for node in nodes)
    ]
    return f"nodes_to_exclude={[*names, *renamed]}"


def naming_code(names: Sequence[str], study: Study) -> str | None:
    """A line of Python that gives the original's nodes these names, if any of them has none.

    Converters match the names of nodes, so they would pass over a nameless one without a word.
    """
    model = study.pair.original.model
    nameless = [n for n in graphs.all_nodes(model) if not n.name and name_of(n) in names]
    if not nameless:
        return None
    is_flat = all(name_of(node) in map(name_of, model.graph.node) for node in nameless)
    nodes = "model.graph.node" if is_flat else "OnnxModel(model).nodes()"
    return f"for node in {nodes}: node.name = node.name or next(filter(None, node.output))"


def _best_first(remedies: Sequence[_Remedy]) -> list[frozenset[int]]:
    """Orders the remedies so that each next one gains most for each node that it adds."""
    steps, kept = [], frozenset[int]()
    while left := [remedy for remedy in remedies if not remedy.nodes <= kept]:
        steps.append(max(left, key=lambda each: each.gain / len(each.nodes - kept)).nodes)
        kept |= steps[-1]
    return steps


class _Owners:
    """For each loss, the original's nodes that it comes from.

    To keep those that make a tensor ends the rounding of their weights. The tensor itself is
    rounded for the sake of its narrow readers too, so they must be kept as well for that to end.
    """

    def __init__(self, study: Study) -> None:
        self._study, self._flow = study, study.pair.original.graph
        stops = {site.original for site in study.sites}
        self._stretches = {
            site: [*filter(self._is_real, self._flow.stretch(site.original, stops))]
            for site in study.sites
        }
        narrow = filter(self._is_narrow, study.sites)
        self._narrow_nodes = {index for site in narrow for index in self._stretches[site]}
        self._lossless = {loss.site.original for loss in study.losses if not loss.change}
        ports = signature.outputs(study.pair.converted.model)
        self._narrow_outputs = {
            p.name for p in ports if p.dtype is not None and p.dtype.itemsize < 4
        }
        self._owners = [(self._makers(loss), self._all(loss)) for loss in study.losses]

    def remedies(self, groups: Sequence[LossGroup]) -> Iterator[_Remedy]:
        for group in groups:
            for index in group.members:
                (makers, all_), harm = self._owners[index], group.loss / len(group.members)
                yield _Remedy(makers, harm * (1 - self._study.losses[index].storage_share))
                yield _Remedy(all_, harm)

    def losses_left(self, kept: frozenset[int]) -> Iterator[SiteLoss]:
        for loss, (makers, all_) in zip(self._study.losses, self._owners, strict=True):
            if not (makers and makers <= kept):
                yield loss
            elif not (all_ and all_ <= kept):
                yield dataclasses.replace(loss, change=loss.storage_change)

    def _makers(self, loss: SiteLoss) -> frozenset[int]:
        nodes = self._stretches[loss.site]
        return frozenset(self._flow.layers(nodes) or nodes)

    def _all(self, loss: SiteLoss) -> frozenset[int]:
        """The nodes to keep so that a loss ends wholly. Empty for an output declared narrow."""
        if loss.site.converted in self._narrow_outputs:
            return frozenset()
        nodes = set(self._stretches[loss.site])
        if self._is_narrow(loss.site):
            for name in self._flow.dependents([loss.site.original], self._is_only_moved):
                nodes |= self._narrow_nodes.intersection(self._flow.readers[name])
        return frozenset(nodes)

    def _is_only_moved(self, name: str) -> bool:
        """Whether a narrow node makes the tensor with no loss. It would round wider values."""
        return name in self._lossless and self._flow.maker[name] in self._narrow_nodes

    def _is_narrow(self, site: MatchedSite) -> bool:
        sketch = self._study.traces[1].sketches.get(site.converted)
        return bool(sketch and sketch.storage.is_narrow)

    def _is_real(self, index: int) -> bool:
        return not self._study.traces[0].sketches.keys().isdisjoint(self._flow.nodes[index].output)


def for_range(study: Study, dtype: DType) -> list[str] | None:
    """Nodes that hold values beyond a float type's range. None if keeping them is no cure."""
    survey = _RangeSurvey(dtype)
    study.pair.original.evaluator.run_wide(study.own_inputs, survey)

    @functools.cache
    def loss(kept: tuple[frozenset[str], ...]) -> float:
        narrowed = functools.partial(survey.narrowed, frozenset().union(*kept))
        return study.metric.loss(study.follow([Follower(narrowed)])[0])

    groups = survey.groups()
    if not groups or loss(groups) * _GROWTH > study.metric.loss(study.observed):
        return None
    kept = search.minimize(groups, lambda some: loss(some) <= _GROWTH * loss(groups))
    names = map(name_of, graphs.all_nodes(study.pair.original.model))
    return [name for name in dict.fromkeys(names) if any(name in group for group in kept)]


class _RangeSurvey:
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
        """The sets of nodes that must be kept together: each such tensor's maker and readers."""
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
    """Whether a converter can single out a step: it is not inside a fused node or a function."""
    return len(step.place) < 2 or isinstance(step.place[-2], str)
