"""Chooses, of a few rival seeds, the one that brings most that has not been tried.

It looks at plans alone, never at results, so a range of seeds gives the same trials everywhere.
"""

import dataclasses
import zlib
from collections.abc import Callable, Iterator, Sequence

from touchstone.hunt.knobs import Knobs

RIVALS = 4
SEEDS_PER_HUNT = 1 << 40

_SLOTS = 1 << 22  # A table of fixed size, so that a long hunt takes no more memory.
_OFTEN = 255


@dataclasses.dataclass(frozen=True)
class Plan:
    """A trial before it is made. `features` name what it would try."""

    choices: Knobs
    features: Sequence[str]


def steer(plan: Callable[[int], Plan], hunt_seed: int) -> Iterator[Plan]:
    """Plans without end. No two hunts share a seed."""
    tried = bytearray(_SLOTS)

    def slots(each: Plan) -> list[int]:
        return [zlib.crc32(feature.encode()) % _SLOTS for feature in each.features]

    def novelty(each: Plan) -> float:
        return sum(1 / (1 + tried[slot]) for slot in slots(each)) / max(len(each.features), 1)

    for seed in range(hunt_seed * SEEDS_PER_HUNT, (hunt_seed + 1) * SEEDS_PER_HUNT, RIVALS):
        best = max(map(plan, range(seed, seed + RIVALS)), key=novelty)
        for slot in slots(best):
            tried[slot] = min(tried[slot] + 1, _OFTEN)
        yield best
