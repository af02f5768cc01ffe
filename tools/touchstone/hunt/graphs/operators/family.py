"""An operator of a random graph: a function that applies it to a value, with valid arguments."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from touchstone.hunt.graphs import forms, tensors
from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import UNKNOWN, DType, Value
from touchstone.hunt.knobs import InvalidChoices

# Applies an operator to a value. It takes the operator's name, so one function can serve several.
Make: TypeAlias = Callable[[Builder, str, Value], Value]

NOT_SCALAR = (3, 2, 1, 4, 5)
MATRICES = (2, 3, 4)
IMAGES = (4, 3, 5)


@dataclasses.dataclass(frozen=True)
class RandomOperator:
    """An operator of random graphs. It takes the types of the first input of `types_of`."""

    name: str
    make: Make
    ranks: Sequence[int]
    types_of: str

    def __repr__(self) -> str:
        return self.name

    def fits(self, x: Value, opset: int) -> bool:
        is_sized = x.rank in self.ranks and UNKNOWN not in x.shape
        return is_sized and x.dtype in _types(self.types_of, opset)

    def new_input(self, g: Builder) -> Value:
        types = _types(self.types_of, g.opset)
        dtype = g.dtype if g.dtype in types else g.pick("type", *types)
        return g.input(ranks=self.ranks, dtype=dtype)

    def apply(self, g: Builder, x: Value) -> Value:
        if not self.fits(x, g.opset):
            raise InvalidChoices(f"{self.name} does not take {x}")
        with g.scope(self.name):
            return self.make(g, self.name, x)


class OperatorFamily(list[RandomOperator]):
    def add(
        self, *names: str, ranks: Sequence[int] = tensors.RANKS, types_of: str = ""
    ) -> Callable[[Make], Make]:
        def register(make: Make) -> Make:
            self.extend(RandomOperator(name, make, ranks, types_of or name) for name in names)
            return make

        return register


def require_elements(x: Value) -> None:
    if not x.size:
        raise InvalidChoices("the spec does not say what this operator makes of no elements")


@functools.cache
def _types(op_type: str, opset: int) -> list[DType]:
    return list(filter(forms.of(op_type, opset).takes, map(np.dtype, tensors.TYPES)))
