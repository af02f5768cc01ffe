"""Finds the sites: places where the two models hold the same tensor, under whatever name."""

import collections
import contextlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import canberra, cdist

from touchstone.conversions.pair import ModelPair
from touchstone.conversions.trace import ModelTrace, Sketch, at_sites
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Tensor, Values

# Two tensors are alike if their distance is under this share of what a shuffle gives.
_LIKENESS = 0.6
# A shuffle says little of fewer elements than this. They must be this near, relatively.
_FEW, _NEAR = 16, 0.005
_SAME_NAME = 0.5  # The factor on the distance between tensors of the same name.
_MOST_GAPS = 3  # After so many faults, the sites are not looked for again.


class MatchedSite(NamedTuple):
    """The names that one tensor has in the two models."""

    original: str
    converted: str


def match(
    original: ModelTrace,
    converted: ModelTrace,
    outputs: Mapping[str, str],
    guesses: Sequence[MatchedSite] = (),
) -> list[MatchedSite]:
    """The sites, in the original's order. The outputs, which are paired already, are among them.

    Args:
        guesses: Sites that count if nothing better is found for either tensor.
    """
    ours, theirs = candidates(original), candidates(converted)
    ours = {name: names for name, names in ours.items() if name not in original.levels}
    found = dict(outputs)
    by_size = collections.defaultdict[int, tuple[list[str], list[str]]](lambda: ([], []))
    sides = (original, ours, {*outputs}), (converted, theirs, {*outputs.values()})
    for side, (trace, names, paired) in enumerate(sides):
        for name in (name for name in names if name not in paired):
            by_size[math.prod(trace.sketches[name].shape)][side].append(name)

    agreed = 0
    for rows, columns in by_size.values():
        if rows and columns:
            named = np.array([[not ours[a].isdisjoint(theirs[b]) for b in columns] for a in rows])
            sketches = (
                [original.sketches[a] for a in rows],
                [converted.sketches[b] for b in columns],
            )
            for row, column in _nearest(*sketches, named):
                found[rows[row]] = columns[column]
                agreed += 1 if named[row, column] else -int(named[row].any())

    # After a bad fault no values agree. Names still do, unless they are alike only by chance.
    taken = set(found.values())
    spare = {alias: name for name in theirs.keys() - taken for alias in theirs[name]}
    for name in ours if agreed >= 0 else ():
        twin = next((spare[alias] for alias in sorted(ours[name]) if alias in spare), None)
        is_free = twin and name not in found and twin not in taken
        if twin and is_free and original.sketches[name].shape == converted.sketches[twin].shape:
            found[name] = twin
            taken.add(twin)

    found |= {a: b for a, b in guesses if a not in found and b not in taken}

    made = (MatchedSite(*pair) for pair in found.items() if pair[0] in original.graph.maker)
    return sorted(made, key=lambda site: original.graph.maker[site.original])


def candidates(trace: ModelTrace) -> dict[str, set[str]]:
    """Each tensor as later nodes get it, with the names that it had before it was converted."""
    graph, names = trace.graph, dict[str, set[str]]()
    for name in trace.sketches:
        node = graph.nodes[graph.maker[name]]
        if node.op_type == "Cast" and trace.dtypes.get(node.input[0]) == np.int32:
            continue  # The sum of a product of codes, which is yet to be scaled.
        names[name] = {name, name.removesuffix("_quantized")}
        if graph.traits(name).converts and len(graph.readers[node.input[0]]) == 1:
            names[name] |= names.pop(node.input[0], set())
    return names


def is_known(sketch: Sketch, original: ModelTrace) -> bool:
    """Whether the original has any tensor like the sketched one."""
    ours = [each for each in original.sketches.values() if each.sample.size == sketch.sample.size]
    return bool(ours) and any(_nearest(ours, [sketch], np.zeros((len(ours), 1), bool)))


def _nearest(
    ours: Sequence[Sketch], theirs: Sequence[Sketch], named: Tensor
) -> Iterator[tuple[int, int]]:
    """Pairs of which each is the other's nearest.

    Canberra's distance counts each element alike, so that no mask or outlier can decide it.
    """
    rows, columns = (
        np.nan_to_num([each.sample for each in side], posinf=1e300, neginf=-1e300)
        for side in (ours, theirs)
    )
    distances = cdist(rows, columns, "canberra")
    is_alike = distances < np.array([[_limit(row)] for row in rows])
    distances[named] *= _SAME_NAME
    best = np.minimum(distances.min(0, keepdims=True), distances.min(1, keepdims=True))

    def preference(pair: tuple[int, int]) -> tuple[bool, bool]:
        return not named[pair], ours[pair[0]].shape != theirs[pair[1]].shape

    free_rows, free_columns = set(range(len(ours))), set(range(len(theirs)))
    pairs = zip(*np.nonzero(is_alike & (distances <= best)), strict=True)
    for row, column in sorted(pairs, key=preference):
        if row in free_rows and column in free_columns:
            free_rows.remove(row)
            free_columns.remove(column)
            yield int(row), int(column)


def _limit(sample: Tensor) -> float:
    if sample.size < _FEW:
        return _NEAR * np.count_nonzero(sample != np.rint(sample))
    return _LIKENESS * float(canberra(sample, np.random.default_rng(0).permutation(sample)))


def all_sites(
    pair: ModelPair, inputs: Values, traces: tuple[ModelTrace, ModelTrace]
) -> list[MatchedSite]:
    """Finds the sites, also after a fault so bad that no later tensor is like the original's.

    The first layer of such a gap is taken to be the faulty one, and the original is given its
    result. If the two models agree again from there, the guess was right. `inputs` are the
    original's.
    """
    found, guesses = match(*traces, pair.outputs), list[MatchedSite]()
    while len(guesses) < _MOST_GAPS and (guess := _guess(traces, found)):
        guesses.append(guess)
        forced = _forced(pair, inputs, traces[1], [*found, guess])
        again = match(forced, traces[1], pair.outputs, guesses)
        if len(again) <= len(found) + 1:
            break
        found = again
    return found


def _guess(
    traces: tuple[ModelTrace, ModelTrace], found: Sequence[MatchedSite]
) -> MatchedSite | None:
    """A site after the first layer of the first stretch in which both models have several."""
    stops = [{site[side] for site in found} for side in (0, 1)]
    for site in found:
        ours, theirs = map(_after_first_layer, traces, site, stops)
        if ours and theirs:
            name, size = next(iter(ours.items()))
            return next((MatchedSite(name, twin) for twin in theirs if theirs[twin] == size), None)
    return None


def _after_first_layer(trace: ModelTrace, end: str, stops: Collection[str]) -> dict[str, int]:
    """The tensors that could be sites there, in order, with their sizes."""
    graph, stretch = trace.graph, trace.graph.stretch(end, stops)
    if len(layers := graph.layers(stretch)) < 2:
        return {}
    names = (name for name in candidates(trace) if graph.maker[name] in stretch)
    return {
        name: math.prod(trace.sketches[name].shape)
        for name in names
        if layers[0] in graph.behind(name, stops)
    }


def _forced(
    pair: ModelPair, inputs: Values, converted: ModelTrace, known: Sequence[MatchedSite]
) -> ModelTrace:
    """Runs the original with the converted model's values at the known sites.

    The trace has what the original computes at each site, before that is replaced.
    """
    trace, twins = ModelTrace(pair.original.graph), dict(known)

    def force(name: str, ours: Tensor) -> Tensor:
        return converted.in_place_of(twins[name], ours)

    with contextlib.suppress(Refused):
        pair.original.evaluator.run_wide(inputs, at_sites(twins, force, trace.hook))
    return trace
