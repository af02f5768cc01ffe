"""Which graph a seed stands for."""

import functools
import itertools
import random

from touchstone.hunt import knobs
from touchstone.hunt.graphs import growing, tensors
from touchstone.hunt.graphs.patterns.family import OPSETS
from touchstone.hunt.graphs.patterns.table import PATTERNS
from touchstone.hunt.knobs import Knobs, Recipe
from touchstone.hunt.steering import RIVALS, Plan

EVEN_ODDS = (knobs.DATA, growing.FOLLOWED)  # These knobs make no near miss.

_RANDOM_ONE_IN = 4
_TURNS = (1, 2, 2, 2, 3, 3, 3, 4, 5)
_RARE_WEIGHT = 0.25
_PATTERN_WEIGHTS = list(itertools.accumulate(each.weight for each in PATTERNS.values()))
# Engines lack most kernels for the later types, and one missing kernel wastes a graph.
_TYPE_WEIGHTS = (24, 4, 4, 3, 3, *[0.5] * (len(tensors.TYPES) - 5))


def plan(seed: int) -> Plan:
    """Rival seeds are of one kind, so that steering leaves each kind its share."""
    chance = random.Random(seed)
    is_random = seed // RIVALS % _RANDOM_ONE_IN == 0
    return (_random if is_random else _near_miss)(chance)


def _random(chance: random.Random) -> Plan:
    steps = growing.STEPS[: chance.randint(2, len(growing.STEPS))]
    turned = {step: chance.randrange(1, len(growing.STEP_OPTIONS)) for step in steps}
    operators = list(turned.values())
    turned[growing.OPSET] = opset = chance.randrange(len(OPSETS))
    turned[growing.TYPE] = dtype = chance.choices(range(len(tensors.TYPES)), _TYPE_WEIGHTS)[0]
    features = [f"{first} before {second}" for first, second in itertools.pairwise(operators)]
    features += [f"{each} {what}" for each in operators for what in (f"in {opset}", f"on {dtype}")]
    settled = {*growing.STEPS, *turned}
    return Plan(Knobs(Recipe(growing.RANDOM, turned), chance, settled), features)


def _near_miss(chance: random.Random) -> Plan:
    (name,) = chance.choices(list(PATTERNS), cum_weights=_PATTERN_WEIGHTS)
    sizes, weights = _knobs_of(name)
    picked = chance.choices(list(sizes), cum_weights=weights, k=chance.choice(_TURNS))
    turned = {knob: chance.randrange(1, sizes[knob]) for knob in picked}
    singles = sorted(f"{name} {knob} {index}" for knob, index in turned.items())
    features = [*singles, *map(" ".join, itertools.combinations(singles, 2))]
    return Plan(Knobs(Recipe(name, turned), chance, sizes), features)


@functools.cache
def _knobs_of(pattern: str) -> tuple[dict[str, int], list[float]]:
    """Those of the pattern as it is written: how many options each has, and how often to turn it.

    Others, which appear only once one of these is turned, are left to chance.
    """
    growing.build(dry := Knobs(Recipe(pattern)))
    sizes = {knob: size for knob, size in dry.met.items() if size > 1 and knob not in EVEN_ODDS}
    weights = (
        (size - 1) ** 0.7 * (_RARE_WEIGHT if k in dry.rare else 1) for k, size in sizes.items()
    )
    return sizes, list(itertools.accumulate(weights))
