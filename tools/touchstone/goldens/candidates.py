"""Other ways to draw the inputs that a case leaves open, the plainest first."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from touchstone.cases.case import Case
from touchstone.cases.draws import Draw, Lengths, Mask
from touchstone.cases.inputs import MAX_INPUT_SETS
from touchstone.goldens.input_space import FLOAT_RANGES, InputSpace, WithConstants, ordinary_range
from touchstone.numerics.values import Values

# In the first attempts all inputs share a range. In this many further ones, each has its own.
_MIXED = 12
# In every third attempt, the sizes that were chosen to be 1 grow to this.
_LARGER = 5


@dataclasses.dataclass(frozen=True)
class Recipe:
    """One way to draw the inputs that a case leaves open."""

    number: int

    @classmethod
    def all(cls) -> Iterator["Recipe"]:
        """Every way, the plainest first."""
        return map(cls, range(len(FLOAT_RANGES) + _MIXED))

    def draw(
        self, draft: Case, like: Values, hints: Mapping[str, Draw], constants: Collection[int] = ()
    ) -> Values:
        """`like`, with other values for the inputs that the draft leaves open.

        Args:
            constants: Integers that mean something to the model. Every second attempt uses them.
        """
        number, free = self.number, draft.freedom.inputs
        grown = free if number % 3 == 2 else {}
        space = InputSpace(like, lambda name, axis: "open" if axis in grown.get(name, ()) else None)
        shapes = space.shapes({"open": _LARGER})

        def how(name: str, rng: np.random.Generator) -> Draw:
            old, ranges = space.tensors[name], len(FLOAT_RANGES)
            if not (draw := hints.get(name)):
                draw = ordinary_range(number if number < ranges else int(rng.integers(ranges)), old)
            if number % 2 and old.dtype.kind in "iu" and not isinstance(draw, Mask | Lengths):
                return WithConstants(draw, constants)
            return draw

        seed = (draft.seed or 0, MAX_INPUT_SETS + number)
        return space.draw({name: shapes[name] for name in free}, seed, how)
