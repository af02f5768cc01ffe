"""Ways to draw a table, or a map, whose columns the model has said something about."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from touchstone.cases.draws import Draw, Shape
from touchstone.numerics.values import Map, Tensor, is_float

# The shares of a column's values that are beside a threshold, on one, and unknown or missing.
_BESIDE, _ON, _ODD = 0.2, 0.1, 0.06

# The place of the one column of an input whose width is not fixed.
EVERY = -1


@dataclasses.dataclass
class Column:
    """What a model makes of one column of an input, in that input's own units.

    Attributes:
        thresholds: What it is compared with.
        beside: Values just on either side of those.
        exact: Those thresholds that it reaches with no rounding on the way.
        typical: Values that it had in training.
        plausible: The same, at a guess.
        is_closed: Whether the model fails on anything but `categories`.
        gaps: Values that mean that it is missing.
        takes_nan: Whether NaN leaves the model's outputs numbers.
    """

    thresholds: list[float] = dataclasses.field(default_factory=list)
    beside: list[float] = dataclasses.field(default_factory=list)
    exact: list[float] = dataclasses.field(default_factory=list)
    typical: list[float] = dataclasses.field(default_factory=list)
    plausible: list[float] = dataclasses.field(default_factory=list)
    categories: list[Any] = dataclasses.field(default_factory=list)
    is_closed: bool = False
    gaps: list[Any] = dataclasses.field(default_factory=list)
    takes_nan: bool = True

    def sample(self, rng: np.random.Generator, count: int, dtype: np.dtype[Any]) -> Tensor:
        drawn = Draw().sample(rng, (count,), dtype)

        def put(share: float, choices: Sequence[Any] | Tensor) -> None:
            if len(choices):
                picks = np.array(choices, drawn.dtype)[rng.integers(len(choices), size=count)]
                np.copyto(drawn, picks, where=rng.random(count) < share)

        if dtype.kind != "O" and (marks := self.thresholds or self.typical or self.plausible):
            # Between two equal thresholds there is only a tie.
            ordered = np.unique(marks) if self.thresholds else np.sort(marks)
            drawn = _among(ordered, rng, count, beyond=bool(self.thresholds))
            put(_BESIDE, self.beside)
            put(_ON, self.exact)
        # Some encoders list strings and integers, and go either way.
        categories = [key for key in self.categories if isinstance(key, str) == (dtype.kind == "O")]
        put(1 if self.is_closed else 1 - _ODD, categories)
        allows_nan = self.takes_nan and is_float(dtype)
        put(_ODD, [gap for gap in self.gaps if allows_nan or gap == gap])
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            drawn = (np.rint(drawn) if drawn.dtype.kind == "f" else drawn).clip(
                limits.min, limits.max
            )
        return drawn.astype(dtype)


@dataclasses.dataclass(frozen=True)
class Table(Draw):
    """`columns` are by their place along the last axis. Any others get a plain draw."""

    columns: Mapping[int, Column] = dataclasses.field(default_factory=dict)

    def sample(self, rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
        if self.columns.keys() == {EVERY}:
            return self.columns[EVERY].sample(rng, math.prod(shape), dtype).reshape(shape)
        drawn = super().sample(rng, shape, dtype)
        for place, column in sorted(self.columns.items()):
            if shape and 0 <= place < shape[-1]:
                drawn[..., place] = column.sample(rng, drawn[..., place].size, dtype).reshape(
                    shape[:-1]
                )
        return drawn


@dataclasses.dataclass(frozen=True)
class Entries(Draw):
    """A map with most of `keys`, whose values are a row of `table`."""

    keys: Sequence[int | str] = ()
    table: Table = Table()

    def sample_map(self, rng: np.random.Generator, dtype: np.dtype[Any]) -> Map:
        values = self.table.sample(rng, (len(self.keys),), dtype)
        kept = np.sort(rng.permutation(len(values))[: len(values) - len(values) // 4])
        return {self.keys[place]: values[place] for place in kept}


def _among(marks: Tensor, rng: np.random.Generator, count: int, *, beyond: bool) -> Tensor:
    """Draws equally often between each two neighbouring marks, so most where marks are dense."""
    if beyond or marks[0] == marks[-1]:
        margin = np.ptp(marks) / 4 or abs(marks[0]) / 2 or 1
        extra = max(len(marks) // 8, 1)  # Every tree has a leaf beyond its last threshold.
        outside = np.linspace(0, margin, extra + 1)[1:]
        marks = np.concatenate([marks[0] - outside[::-1], marks, marks[-1] + outside])
    return np.asarray(np.interp(rng.uniform(0, len(marks) - 1, count), range(len(marks)), marks))
