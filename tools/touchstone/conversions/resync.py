"""Finds the sites again after a fault so bad that no later tensor is like the original's.

The first layer of the gap is taken to be the faulty one, and the original is given its result.
From there the two models agree again, which shows that the guess was right.
"""

import contextlib
import math
from collections.abc import Collection, Sequence

from touchstone.conversions import sites
from touchstone.conversions.pair import Pair
from touchstone.conversions.sites import Site
from touchstone.conversions.trace import Trace, at_sites
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Tensor, Values

_MOST_GAPS = 3


def all_sites(pair: Pair, inputs: Values, traces: tuple[Trace, Trace]) -> list[Site]:
    """`inputs` are the original's."""
    found, guesses = sites.match(*traces, pair.outputs), list[Site]()
    while len(guesses) < _MOST_GAPS and (guess := _guess(traces, found)):
        guesses.append(guess)
        forced = _forced(pair, inputs, traces[1], [*found, guess])
        again = sites.match(forced, traces[1], pair.outputs, guesses)
        if len(again) <= len(found) + 1:
            break
        found = again
    return found


def _guess(traces: tuple[Trace, Trace], found: Sequence[Site]) -> Site | None:
    """At the first layer of the first stretch in which both models have several."""
    stops = [{site[side] for site in found} for side in (0, 1)]
    for site in found:
        ours, theirs = map(_after_first_layer, traces, site, stops)
        if ours and theirs:
            name, size = next(iter(ours.items()))
            return next((Site(name, twin) for twin in theirs if theirs[twin] == size), None)
    return None


def _after_first_layer(trace: Trace, end: str, stops: Collection[str]) -> dict[str, int]:
    """The tensors that could be sites there, in order, with their sizes."""
    flow, stretch = trace.flow, trace.flow.stretch(end, stops)
    if len(layers := flow.layers(stretch)) < 2:
        return {}
    names = (name for name in sites.candidates(trace) if flow.maker[name] in stretch)
    return {
        name: math.prod(trace.sketches[name].shape)
        for name in names
        if layers[0] in flow.behind(name, stops)
    }


def _forced(pair: Pair, inputs: Values, converted: Trace, known: Sequence[Site]) -> Trace:
    """It records what the original computes, before that is replaced."""
    trace, twins = Trace(pair.original.flow), dict(known)

    def force(name: str, ours: Tensor) -> Tensor:
        return converted.in_place_of(twins[name], ours)

    with contextlib.suppress(Refused):
        pair.original.evaluator.run_wide(inputs, at_sites(twins, force, trace.hook))
    return trace
