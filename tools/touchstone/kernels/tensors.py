"""Gives one tensor another size, other values or another layout, and keeps its character."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from touchstone.cases.torch_calls import Layout
from touchstone.numerics.values import Tensor

BROADCAST, SIGNED = "broadcast", "signed"
LAYOUTS = ("transposed", "sliced", "offset", BROADCAST)

_SAMPLE = 4096
# Exp overflows float32 at 89, and a square overflows float16 at 256.
_LARGE, _SMALL = 100, 1e-3
# In units of a tensor's usual size. In 16 bits, a larger one would leave few different values.
_OFFSET, _NARROW_OFFSET = 100, 12
_FAR = 200  # Exp gives 0 below -104.
_MASKING = 1e4


def drawn(rng: np.random.Generator, like: torch.Tensor) -> torch.Tensor:
    """Normal values."""
    parts = rng.standard_normal((*like.shape, 1 + like.is_complex()), np.float32)
    values = torch.from_numpy(parts)
    return (torch.view_as_complex(values) if like.is_complex() else values[..., 0]).to(like.dtype)


def stretched(x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Each element is the nearest of `x`, which keeps a mask's pattern and a sequence's order."""
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if old != new:
            x = x.index_select(axis, torch.arange(new) * old // new)
    return x


def resized(x: torch.Tensor, shape: Sequence[int], rng: np.random.Generator) -> torch.Tensor:
    """New floats are drawn as those of `x` are distributed, unless those follow a pattern."""
    if x.shape == tuple(shape):
        return x
    if not x.is_floating_point() or not x.numel() or _has_pattern(x):
        return stretched(x, shape)
    sample = np.sort(_sample(x))
    places = rng.uniform(0, len(sample) - 1, shape)
    values = torch.as_tensor(np.interp(places, np.arange(len(sample)), sample)).to(x.dtype)
    return values.sort().values if _is_sorted(x) else values


def in_range(
    old: torch.Tensor, new: torch.Tensor, sizes: Sequence[tuple[int, int]], rng: np.random.Generator
) -> torch.Tensor:
    """Integers that may be indices or lengths, kept within every axis that they were within.

    Args:
        sizes: Of every axis of the call, before and after.
    """
    if (
        old.dtype not in (torch.int32, torch.int64)
        or not new.numel()
        or (top := int(old.max())) < 2
    ):
        return new
    if old.ndim == 1 and torch.equal(old.sort().values, torch.arange(len(old), dtype=old.dtype)):
        order = np.arange(len(new)) if _is_sorted(old) else rng.permutation(len(new))
        return new if len(old) == len(new) else torch.from_numpy(order).to(old.dtype)
    if not (bounds := [pair for pair in sizes if pair[0] >= top]):
        return new
    before, after = map(min, zip(*bounds, strict=True))
    scaled = -(-new.long() * after // before) if top == before else new.long() * after // before
    return torch.where(new < 0, new, scaled.to(new.dtype))  # As a target that is to be ignored is.


def may_change(x: torch.Tensor, style: object = "") -> bool:
    """Whether it holds numbers to compute with, and is no mask. `SIGNED` also moves integers."""
    if not (x.is_floating_point() or x.is_complex()):
        return style == SIGNED and x.numel() > 1
    if x.is_complex() or x.element_size() == 1 or not x.numel():
        return False
    values = np.unique(_sample(x))
    is_mask = values.min() < -_MASKING and values.max() == 0
    return bool(np.isfinite(values).all() and not is_mask and values.tolist() != [0, 1])


def styled(x: torch.Tensor, style: str, rng: np.random.Generator) -> torch.Tensor:
    """`style` is one of `STYLES`, or a range such as `-4:4`."""
    if not x.is_floating_point():
        return other(x)
    if style in STYLES:
        limit = torch.finfo(x.dtype).max
        return STYLES[style](x.double(), x.dtype, rng).clamp(-limit, limit).to(x.dtype)
    low, high = map(float, style.split(":"))
    return torch.as_tensor(rng.uniform(low, high, x.shape)).to(x.dtype)


def other(x: torch.Tensor) -> torch.Tensor:
    """Values that are as valid as those of `x`, since they keep its signs, rows and order."""
    is_square_mask = x.dtype == torch.bool and x.ndim == 2 and len(x) == x.shape[1]
    moved = x if _is_sorted(x) or is_square_mask or not x.ndim else x.roll(1, 0)
    return 0.75 * moved if x.is_floating_point() else moved


def _signed(x: torch.Tensor, _: torch.dtype, rng: np.random.Generator) -> torch.Tensor:
    """Other values of much the same size, with both signs, even for weights that are all 1."""
    if x.numel() > 1 and x.min() == x.max():
        return x + drawn(rng, x) * (_usual(x) if x.any() else 1)
    x = other(x)
    has_one_sign = x.numel() > 1 and x.min() * x.max() >= 0
    return (x - x.mean()) * (_usual(x) / x.std()) if has_one_sign else x


def _offset(direction: int) -> "_Style":
    """In 16 bits the values grow too, or they would not get far from 0."""

    def style(x: torch.Tensor, dtype: torch.dtype, _: np.random.Generator) -> torch.Tensor:
        ratio = _OFFSET if dtype.itemsize > 2 else _NARROW_OFFSET
        return (x / _usual(x) + direction * ratio) * max(_FAR / ratio, _usual(x))

    return style


def _masked(share: float, factor: float, *, by_row: bool = False) -> "_Style":
    def style(x: torch.Tensor, _: torch.dtype, rng: np.random.Generator) -> torch.Tensor:
        shape = (*x.shape[:-1], 1)[: x.ndim] if by_row else x.shape
        return torch.where(torch.as_tensor(rng.random(shape) < share), x * factor, x)

    return style


_Style = Callable[[torch.Tensor, torch.dtype, np.random.Generator], torch.Tensor]
STYLES: Mapping[str, _Style] = {
    SIGNED: _signed,
    "small": lambda x, *_: x * _SMALL / max(_usual(x), 1),
    "large": lambda x, *_: x * _LARGE / min(_usual(x), 1),
    "lowered": _offset(-1),
    "raised": _offset(1),
    "outliers": _masked(0.02, _LARGE),
    "some_zeros": _masked(0.5, 0),
    "zero_rows": _masked(0.5, 0, by_row=True),
}


def layout(kind: str, shape: Sequence[int], axes: int = 1) -> Layout | None:
    """One of `LAYOUTS`, if a tensor of that shape can have it.

    Args:
        axes: How many of the first axes are broadcast.
    """
    long = [axis for axis, size in enumerate(shape) if size > 1]
    if kind == "offset":
        return in_order(shape), 1
    if not long or 0 in shape or (kind == "transposed" and len(long) < 2):
        return None
    if kind == "transposed":
        return in_order(shape, range(len(shape))[::-1]), 0
    if kind == "sliced":  # A part of each row; or every other element, if there is only one row.
        wider = [2 * size + 1 if axis == long[-1] else size for axis, size in enumerate(shape)]
        return (in_order(wider) if long[1:] else tuple(2 * n for n in in_order(shape))), 0
    kept = [1 if axis in long[:axes] else size for axis, size in enumerate(shape)]
    return tuple(0 if a in long[:axes] else n for a, n in enumerate(in_order(kept))), 0


def in_order(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides with no gaps, for axes that go from the outermost to the innermost in `order`."""
    axes = list(order or range(len(shape)))
    inner = ([shape[each] for each in axes[axes.index(axis) + 1 :]] for axis in range(len(shape)))
    return tuple(map(math.prod, inner))


def _usual(x: torch.Tensor) -> float:
    return float(x.square().mean().sqrt()) or 1


def _sample(x: torch.Tensor) -> Tensor:
    places = np.random.default_rng(0).integers(x.numel(), size=_SAMPLE)
    return (
        (x.reshape(-1) if x.numel() <= _SAMPLE else x.take(torch.from_numpy(places)))
        .double()
        .numpy()
    )


def _is_sorted(x: torch.Tensor) -> bool:
    return x.ndim == 1 and len(x) > 4 and bool((x[:-1] <= x[1:]).all())


def _has_pattern(x: torch.Tensor) -> bool:
    """As a mask has, or a triangle, or a rotary table with each column twice."""
    values, counts = np.unique(_sample(x), return_counts=True)
    rows = x[(0,) * (x.ndim - 2)][:8].double() if x.ndim > 1 else None
    has_twins = (
        rows is not None and len(rows) > 1 and 2 * np.unique(rows, axis=1).shape[1] <= x.shape[-1]
    )
    is_common = counts.max() > max(counts.sum() / 4, 1)
    return bool(not np.isfinite(values).all() or is_common or has_twins)
