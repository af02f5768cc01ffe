"""Finds a few of the original's nodes to leave in float32, so that a threshold is met."""

import bisect
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from touchstone.cases import graphs, signature
from touchstone.cases.graphs import name_of
from touchstone.conversions.losses import Loss
from touchstone.conversions.ranking import Group
from touchstone.conversions.sites import Site
from touchstone.conversions.study import Study
from touchstone.numerics.values import Tensor
from touchstone.reduce import search

# The next conversion will round otherwise, so the error should be some way under its limit. Each
# aim is such a share of the limit, and the share of the nodes that it is worth.
_AIMS = ((0.8, 0.05), (0.92, 1), (1, 1))
# A set of more remedies than this is not worth the experiments to thin it out.
_MOST_THINNED = 12


class _Remedy(NamedTuple):
    """Nodes to keep, and a guess at how much of the loss at the outputs then goes."""

    nodes: frozenset[int]
    gain: float


def nodes_to_keep(
    study: Study, groups: Sequence[Group], shrinks: Mapping[str, float]
) -> list[str] | None:
    """Those without whose losses each output's error shrinks so much. None if there are none."""
    owners = _Owners(study)
    steps = _best_first([*owners.remedies(groups)])
    limits = study.observed * [shrinks.get(label, np.inf) for label in study.gauge.labels]

    @functools.cache
    def errors(kept: frozenset[int]) -> Tensor:
        return study.effects([owners.losses_left(kept)])[0]

    def is_enough(headroom: float, some: Sequence[frozenset[int]]) -> bool:
        is_over = errors(frozenset().union(*some)) > headroom * limits
        return not is_over[study.gauge.is_whole].any()

    nodes = study.pair.original.flow.nodes
    for headroom, most in _AIMS:
        if steps and (holds := functools.partial(is_enough, headroom))(steps):
            starts = [steps[:count] for count in range(1, len(steps) + 1)]
            enough = starts[bisect.bisect_left(starts, True, key=holds)]
            thinned = search.minimize(enough, holds) if len(enough) <= _MOST_THINNED else enough
            if len(kept := frozenset().union(*thinned)) <= most * len(nodes):
                return [name_of(nodes[index]) for index in sorted(kept)]
    return None


def as_argument(names: Sequence[str], study: Study) -> str:
    """As the keyword of the converter that made the model: a quantiser's, or a float16 one's."""
    if not study.pair.formats.has_codes:
        return f"node_block_list={list(names)}"
    # The dynamic quantiser makes a MatMul of each Gemm, before it looks at the names.
    nodes = list(graphs.all_nodes(study.pair.converted.model))
    nameless = (node for node in study.pair.original.flow.nodes if not node.name)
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
    """Each next one gains most for each node that it adds."""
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
        self._study, self._flow = study, study.pair.original.flow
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

    def remedies(self, groups: Sequence[Group]) -> Iterator[_Remedy]:
        for group in groups:
            for index in group.members:
                (makers, all_), harm = self._owners[index], group.loss / len(group.members)
                yield _Remedy(makers, harm * (1 - self._study.losses[index].storage_share))
                yield _Remedy(all_, harm)

    def losses_left(self, kept: frozenset[int]) -> Iterator[Loss]:
        for loss, (makers, all_) in zip(self._study.losses, self._owners, strict=True):
            if not (makers and makers <= kept):
                yield loss
            elif not (all_ and all_ <= kept):
                yield dataclasses.replace(loss, change=loss.storage_change)

    def _makers(self, loss: Loss) -> frozenset[int]:
        nodes = self._stretches[loss.site]
        return frozenset(self._flow.layers(nodes) or nodes)

    def _all(self, loss: Loss) -> frozenset[int]:
        """None, for an output that is narrow whatever is kept."""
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

    def _is_narrow(self, site: Site) -> bool:
        sketch = self._study.traces[1].sketches.get(site.converted)
        return bool(sketch and sketch.storage.is_narrow)

    def _is_real(self, index: int) -> bool:
        return not self._study.traces[0].sketches.keys().isdisjoint(self._flow.nodes[index].output)
