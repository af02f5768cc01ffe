"""A pattern: a few nodes that optimisers look for. With its knobs turned, it is a near miss."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeAlias

from touchstone.hunt.graphs import tensors
from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value

Make: TypeAlias = Callable[[Builder], Value | Sequence[Value]]

OPSETS = (17, 8, 9, 10, 11, 12, 13, 14, 16, 18, 19, 20, 21, 22, 23, 24)


@dataclasses.dataclass(frozen=True)
class Pattern:
    """A few nodes that optimisers look for. `weight` is how often the pattern is tried."""

    make: Make
    types: Sequence[str]
    opsets: Sequence[int]
    weight: float


class PatternFamily(dict[str, Pattern]):
    def add(
        self,
        types: Sequence[str] = tensors.FLOATS,
        opset: int = OPSETS[0],
        since: int = 0,
        weight: float = 1,
    ) -> Callable[[Make], Make]:
        def register(make: Make) -> Make:
            opsets = [opset, *(other for other in OPSETS if since <= other != opset)]
            self[make.__name__] = Pattern(make, types, opsets, weight)
            return make

        return register
