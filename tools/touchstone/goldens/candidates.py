"""Other ways to draw the inputs that a case leaves open, the plainest first."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from touchstone.cases import inputs
from touchstone.cases.case import Case
from touchstone.cases.draws import Draw, Indices, Lengths, Mask, Uniform
from touchstone.numerics.values import Tensor, Values, is_float

_FLOAT_RANGES = (
    *((-1, 1), (0.05, 1), (-4, 4), (-0.1, 0.1), (0.5, 4), (-2, 2)),
    *((-1, 0), (-16, 16), (-0.01, 0.01), (-0.4, 0.4), (-8, 8), (-64, 64)),
)
_INTEGER_RANGES = ((0, 10), (1, 5), (0, 3), (-128, 256), (0, 2), (1, 3), (0, 20))
_MIXED = 12
_LARGER = 5
# An integer input with no more elements may be a shape or a count, which must stay small.
_FEW = 8


@dataclasses.dataclass(frozen=True)
class Recipe:
    """One way to draw. After the plain ones, each input takes a range of its own."""

    number: int

    @classmethod
    def all(cls) -> Iterator["Recipe"]:
        return map(cls, range(len(_FLOAT_RANGES) + _MIXED))

    @property
    def is_larger(self) -> bool:
        """Whether the sizes that were chosen to be 1 grow."""
        return self.number % 3 == 2

    def draw(
        self, draft: Case, like: Values, hints: Mapping[str, Draw], constants: Collection[int] = ()
    ) -> Values:
        """Another input set.

        Args:
            constants: Integers that mean something to the model, such as a padding token.
        """
        values = dict(like)
        for name, open_axes in draft.freedom.inputs.items():
            old = like[name]
            assert isinstance(old, np.ndarray)
            rng = inputs.stream((draft.seed or 0, inputs.MAX_INPUT_SETS + self.number), name)
            grown = open_axes if self.is_larger else ()
            shape = tuple(_LARGER if i in grown else size for i, size in enumerate(old.shape))
            draw = hints.get(name) or self._range(old, rng)
            values[name] = drawn = np.asarray(draw.sample(rng, shape, old.dtype))
            if self.number % 2 and old.dtype.kind in "iu" and not isinstance(draw, Mask | Lengths):
                _plant(drawn, constants, min(draw.ends) if isinstance(draw, Indices) else 128, rng)
        return values

    def _range(self, like: Tensor, rng: np.random.Generator) -> Draw:
        number = self.number if self.number < len(_FLOAT_RANGES) else rng.integers(_MIXED)
        if is_float(like.dtype) and like.itemsize > 1:
            return Uniform(*_FLOAT_RANGES[number])
        if like.dtype.kind not in "iu":
            return Draw()
        low, high = _INTEGER_RANGES[number % len(_INTEGER_RANGES)]
        limits = np.iinfo(like.dtype)
        if like.size <= _FEW:
            return Uniform(max(low, 0), min(high, 20))
        return Uniform(max(low, limits.min), min(high, limits.max + 1))


def _plant(drawn: Tensor, constants: Collection[int], end: int, rng: np.random.Generator) -> None:
    if fitting := sorted(value for value in constants if 0 <= value < end):
        chosen = rng.random(drawn.shape) < (1 / 4 if drawn.size > _FEW else 1 / 2)
        np.copyto(drawn, rng.choice(fitting, drawn.shape), "unsafe", chosen)
