"""Finds a few of the original's nodes to leave in float32, and tries that they are enough."""

import bisect
import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.cases.signature import Port
from touchstone.cases.values import Tensor, Value, is_float
from touchstone.conversions import formats
from touchstone.conversions.flow import name_of
from touchstone.conversions.losses import Loss
from touchstone.conversions.ranking import Group
from touchstone.conversions.study import Study
from touchstone.oracle.graph.evaluator import Follower, Step
from touchstone.oracle.graph.types import DType, round_to
from touchstone.oracle.noise.rounding import finite, precision
from touchstone.reduce import search

# The next conversion will round otherwise, so the error should be this far under its limit.
_HEADROOM = 0.9
# Leaving nodes out of the set may make the error this many times that with all of them.
_GROWTH = 2
_VANISHED = 0.1


def against_range(study: Study, dtype: DType) -> list[str] | None:
    """Nodes that hold values beyond a float type's range. None if no such set is a cure."""
    survey = _Survey(dtype)
    study.pair.original.evaluator.run_wide(study.own_inputs, survey)

    @functools.cache
    def loss(kept: tuple[frozenset[str], ...]) -> float:
        narrowed = functools.partial(survey.narrowed, frozenset().union(*kept))
        return study.gauge.loss(study.follow([Follower(narrowed)])[0])

    groups = survey.groups()
    if not groups or loss(groups) * _GROWTH**2 > study.gauge.loss(study.observed):
        return None
    kept = search.minimize(groups, lambda some: loss(some) <= _GROWTH**2 * loss(groups))
    names = map(name_of, graphs.all_nodes(study.pair.original.model))
    return [name for name in dict.fromkeys(names) if any(name in group for group in kept)]


class _Survey:
    """A hook that finds the original's tensors that do not fit a type, and the nodes at each."""

    def __init__(self, dtype: DType) -> None:
        self._dtype, self._limits = dtype, precision(dtype)
        self._fits: dict[str, bool] = {}
        self._nodes: dict[str, set[str]] = {}

    def __call__(self, step: Step) -> list[Value]:
        sides = (step.node.input, step.inputs), (step.node.output, step.outputs)
        for names, values in sides if _is_a_node(step) else ():
            for name, x in zip(names, values, strict=True):
                if not self._fits.get(name, True) or (
                    (name not in self._fits or step.depth) and self._is_beyond(x)
                ):
                    self._fits[name] = False
                    self._nodes.setdefault(name, set()).add(name_of(step.node))
                self._fits.setdefault(name, True)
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
        if not all(self._fits.get(name, True) for name in step.node.input):
            outputs = step.compute([self._rounded(x) for x in step.inputs])
        return [self._rounded(y) for y in outputs]

    def _is_beyond(self, x: Value) -> bool:
        if not (isinstance(x, np.ndarray) and is_float(x.dtype) and x.size):
            return False
        sizes = np.abs(finite(x))
        small = np.count_nonzero((sizes > 0) & (sizes < self._limits.smallest_normal))
        return bool(sizes.max() > self._limits.largest or small > _VANISHED * x.size)

    def _rounded(self, x: Value) -> Value:
        return round_to(x, self._dtype) if isinstance(x, np.ndarray) and is_float(x.dtype) else x


def _is_a_node(step: Step) -> bool:
    """And not a step inside a fused node, or a function, which no converter can single out."""
    return len(step.place) < 2 or isinstance(step.place[-2], str)


def against_loss(
    study: Study, groups: Sequence[Group], shrinks: Mapping[str, float]
) -> list[str] | None:
    """Nodes without whose losses each output's error shrinks so much. None if there are none."""
    owners = _Owners(study)
    harms = {i: group.loss / len(group.members) for group in groups for i in group.members}
    sets = [frozenset[int]()]
    while left := [i for i in harms if owners.needed[i] and not owners.needed[i] <= sets[-1]]:
        best = max(left, key=lambda i: harms[i] / len(owners.needed[i] - sets[-1]))
        sets.append(sets[-1] | owners.needed[best])
    limits = study.observed * [shrinks.get(label, np.inf) for label in study.gauge.labels]

    @functools.cache
    def errors(kept: frozenset[int]) -> Tensor:
        return study.effects([owners.left(kept)])[0]

    for headroom in (_HEADROOM, 1):

        def is_enough(kept: frozenset[int], headroom: float = headroom) -> bool:
            return not (errors(kept) > headroom * limits)[study.gauge.is_whole].any()

        if is_enough(sets[-1]):
            kept = sets[bisect.bisect_left(sets, True, key=is_enough)]
            return [name_of(study.pair.original.flow.nodes[index]) for index in sorted(kept)]
    return None


class _Owners:
    """For each loss, the original's nodes that must all be kept for it to go."""

    def __init__(self, study: Study) -> None:
        self._losses, self._flow = study.losses, study.pair.original.flow
        self._sketches = study.traces
        self._stops = {site.original for site in study.sites}
        self._lossy = {loss.site.original for loss in self._losses if loss.change}
        outputs = study.pair.converted.model.graph.output
        self._boundary = {
            info.name for info in outputs if info.name in study.traces[1].levels or _is_narrow(info)
        }
        self.needed = [self._of(loss) for loss in self._losses]

    def left(self, kept: frozenset[int]) -> list[Loss]:
        pairs = zip(self._losses, self.needed, strict=True)
        return [loss for loss, needed in pairs if not (needed and needed <= kept)]

    def _of(self, loss: Loss) -> frozenset[int]:
        if not loss.change or loss.site.converted in self._boundary:
            return frozenset()
        nodes = set(filter(self._is_real, self._flow.behind(loss.site.original, self._stops)))
        sketch = self._sketches[1].sketches.get(loss.site.converted)
        # A narrow tensor is rounded for its readers' sake too; or for theirs, if they only move it.
        waiting = [loss.site.original] if sketch and sketch.storage.is_narrow else []
        while waiting:
            for index in filter(self._is_real, set(self._flow.readers[waiting.pop()]) - nodes):
                nodes.add(index)
                made = self._flow.nodes[index].output
                waiting += [name for name in made if name in self._stops - self._lossy]
        return frozenset(nodes)

    def _is_real(self, index: int) -> bool:
        return any(name in self._sketches[0].sketches for name in self._flow.nodes[index].output)


def _is_narrow(info: onnx.ValueInfoProto) -> bool:
    dtype = Port.of(info).dtype
    return dtype is not None and is_float(dtype) and dtype.itemsize < 4


def as_argument(names: Sequence[str], study: Study) -> str:
    """As the keyword of the converter that made the model: a quantiser's, or a float16 one's."""
    nodes = list(graphs.all_nodes(study.pair.converted.model))
    if not study.pair.formats.has_codes:
        return f"node_block_list={list(names)}"
    # The dynamic quantiser makes a MatMul of each Gemm, before it looks at the names.
    renamed = [f"{name}_MatMul" for name in names]
    renamed = [new for new in renamed if any(node.name.startswith(new) for node in nodes)]
    return f"nodes_to_exclude={[*names, *renamed]}"
