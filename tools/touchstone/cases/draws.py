"""Ways to draw an input. They use numpy's generators, which give the same values on every CPU."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from touchstone.cases.errors import InputError
from touchstone.numerics.values import Tensor, is_inexact

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Draw:
    """Seeded values: floats in [-1, 1), integers from 0 to 19, or whatever the model needs.

    Integers of 8 or 16 bits are data and not counts, so they fill their type's whole range.

    Attributes:
        shape: Sizes, and names for dynamic ones. An ONNX model's own shape is the default.
        dtype: An ONNX model's own type is the default, and float32 for a torch module.
    """

    shape: Sequence[int | str] | None = None
    dtype: npt.DTypeLike | None = None

    def sample(self, rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
        if dtype.kind == "O":
            words = [f"word{number}" for number in rng.integers(20, size=math.prod(shape))]
            return np.array(words, dtype=object).reshape(shape)
        if dtype.kind == "c":
            parts = rng.uniform(-1, 1, (2, *shape))
            return np.asarray(parts[0] + 1j * parts[1]).astype(dtype)
        if is_inexact(dtype):
            return Uniform(-1, 1).sample(rng, shape, dtype)
        if dtype.kind in "iu" and dtype.itemsize <= 2:
            return Uniform(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).sample(rng, shape, dtype)
        return Uniform(0, 2 if dtype.kind in "bV" else 20).sample(rng, shape, dtype)


@dataclasses.dataclass(frozen=True)
class Uniform(Draw):
    """Floats or integers from `low` up to, but not including, `high`."""

    low: float = -1
    high: float = 1

    def sample(self, rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
        if not self.low < self.high:
            raise InputError(f"the range from {self.low} to {self.high} is empty")
        if is_inexact(dtype):
            return rng.uniform(self.low, self.high, shape).astype(dtype)
        wide = np.uint64 if dtype == np.uint64 else np.int64
        low, high = math.ceil(self.low), math.ceil(self.high)
        if np.array([low, high - 1]).astype(dtype).astype(wide).tolist() != [low, high - 1]:
            raise InputError(f"the range from {self.low} to {self.high} does not fit {dtype}")
        return np.asarray(rng.integers(low, high, shape, dtype=wide)).astype(dtype)


@dataclasses.dataclass(frozen=True)
class Normal(Draw):
    mean: float = 0
    std: float = 1

    def sample(self, rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
        return rng.normal(self.mean, self.std, shape).astype(dtype)


@dataclasses.dataclass(frozen=True)
class Mask(Draw):
    """Ones and then zeros as padding leaves them, along the last axis that is longer than 1.

    At least half are ones, and at least one is zero.
    """

    def sample(self, rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
        *rows, width = [size for size in shape if size != 1] or (1,)
        lengths = rng.integers((width + 1) // 2, width + 1, (*rows, 1))
        if width > 1 and (lengths == width).all():
            lengths.flat[:1] = width - 1
        mask: Tensor = np.arange(width) < lengths
        return mask.reshape(shape).astype(dtype)


@dataclasses.dataclass(frozen=True)
class AtLeast(Draw):
    """As any draw, but no less than `least`: a loop's turns, or its first condition."""

    least: int = 0

    def sample(self, rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
        return np.asarray(np.maximum(super().sample(rng, shape, dtype), self.least)).astype(dtype)


@dataclasses.dataclass(frozen=True)
class Lengths(Draw):
    """Numbers of tokens, from `least` to `most`.

    Attributes:
        rows: How many are lengths. Any after those are where each row starts, which is 0.
    """

    least: int = 1
    most: int = 1
    rows: int | None = None

    def sample(self, rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
        drawn = np.asarray(rng.integers(self.least, self.most + 1, shape)).astype(dtype)
        if self.rows:
            drawn.flat[self.rows :] = 0
        return drawn


@dataclasses.dataclass(frozen=True)
class Indices(Draw):
    """Valid indices.

    Attributes:
        ends: What all stay below; or, if there are several, each place along the last axis.
        distinct_along: An axis along which none may repeat, as a scatter demands.
        distinct_rows: The same, for indices that each take up the last axis.
    """

    ends: tuple[int, ...] = (1,)
    distinct_along: int | None = None
    distinct_rows: bool = False

    def sample(self, rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
        ends = self.ends if shape[-1:] == (len(self.ends),) else (min(self.ends),)
        ends = tuple(min(end, 2 ** (8 * dtype.itemsize - 1)) for end in ends)
        drawn = np.asarray(rng.integers(0, ends if len(ends) > 1 else ends[0], shape))
        if self.distinct_rows and drawn.ndim and drawn.size:
            rows, sizes = drawn.reshape(-1, shape[-1]), np.broadcast_to(ends, shape[-1]).tolist()
            if len(np.unique(rows, axis=0)) < len(rows) <= math.prod(sizes):
                places = rng.choice(math.prod(sizes), len(rows), replace=False)
                drawn = np.stack(np.unravel_index(places, sizes), axis=-1).reshape(shape)
        elif self.distinct_along is not None and -drawn.ndim <= self.distinct_along < drawn.ndim:
            for line in np.ndindex(
                (lines := np.moveaxis(drawn, self.distinct_along, -1)).shape[:-1]
            ):
                if len(np.unique(lines[line])) < lines.shape[-1] <= ends[0]:
                    lines[line] = rng.choice(ends[0], lines.shape[-1], replace=False)
        return drawn.astype(dtype)


# What sources can draw with, by the name under which a case folder stores each.
LAWS = {law.__name__: law for law in (Draw, Uniform, Normal, Mask)}
