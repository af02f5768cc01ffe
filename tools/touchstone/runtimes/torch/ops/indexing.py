"""Operators that read or write elements by index, or find indices."""

import math
from typing import Literal

import torch
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.adapters import (
    WIDE_UNSIGNED,
    from_sort_key,
    on_bits,
    sort_key,
    widen,
)
from touchstone.runtimes.torch.ops.elementwise import where
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import AnyTensor, Emulated, along, axis_of

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


def _from_front(indices: Tensor, length: int) -> Tensor:
    indices = indices.long()
    if ((indices < -length) | (indices >= length)).any():
        raise ValueError(f"an index is out of range for an axis of length {length}")
    return torch.where(indices < 0, indices + length, indices)


@operator("Gather", 1, 13, any_type=True)
@on_bits
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = axis_of(axis, x.ndim)
    picked = x.index_select(axis, _from_front(indices, x.shape[axis]).reshape(-1))
    return picked.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@operator("GatherElements", 11, 13, any_type=True)
@on_bits
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return x.gather(axis, _from_front(indices, x.shape[axis]))


@operator("GatherND", 11, 29, any_type=True)
@on_bits
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = [along(torch.arange(x.shape[i]), i, indices.ndim - 1) for i in range(batch_dims)]
    return x[(*batches, *indices.long().unbind(-1))]


def _scatter(
    x: AnyTensor, axis: int, index: Tensor, updates: AnyTensor, reduction: Reduction
) -> AnyTensor:
    if reduction == "none":
        return on_bits(torch.scatter)(x, axis, index, updates)  # type: ignore[arg-type]
    if isinstance(x, Emulated) or isinstance(updates, Emulated):
        raise Unsupported(f"reduction={reduction!r} is not implemented for strings")
    if reduction in ("max", "min"):
        key = sort_key(x).scatter_reduce(axis, index, sort_key(updates), f"a{reduction}")
        return from_sort_key(key, x.dtype)
    if reduction == "mean" and not x.is_floating_point():
        return _scatter_integer_mean(x, axis, index, updates)
    # A mean is finite even where the sum of its terms overflows.
    wide = x.double() if reduction == "mean" else x.long() if x.dtype in WIDE_UNSIGNED else widen(x)
    name = {"add": "sum", "mul": "prod", "mean": "mean"}[reduction]
    return wide.scatter_reduce(axis, index, updates.to(wide.dtype), name).to(x.dtype)


def _scatter_integer_mean(x: Tensor, axis: int, index: Tensor, updates: Tensor) -> Tensor:
    """Sums quotients and remainders apart, since the plain sum could overflow."""
    data, terms = sort_key(x).long(), sort_key(updates).long()
    counts = torch.ones_like(data).scatter_add(axis, index, torch.ones_like(terms))
    divisors = counts.gather(axis, index)
    quotients = (data // counts).scatter_add(axis, index, terms // divisors)
    remainders = (data % counts).scatter_add(axis, index, terms % divisors)
    return from_sort_key((quotients + remainders // counts).to(sort_key(x).dtype), x.dtype)


@operator("Scatter", 9, 11, any_type=True)
@operator("ScatterElements", 11, 29, any_type=True)
def scatter_elements(
    x: AnyTensor, indices: Tensor, updates: AnyTensor, *, axis: int, reduction: Reduction = "none"
) -> AnyTensor:
    return _scatter(x, axis, _from_front(indices, x.shape[axis]), updates, reduction)


def _reshape(x: AnyTensor, shape: tuple[int, ...]) -> AnyTensor:
    if isinstance(x, Emulated):
        return Emulated(x.carrier.reshape(shape), x.elem_type)
    return x.reshape(shape)


@operator("ScatterND", 11, 29, any_type=True)
def scatter_nd(
    x: AnyTensor, indices: Tensor, updates: AnyTensor, *, reduction: Reduction = "none"
) -> AnyTensor:
    # With the indexed axes flattened into one, each update is a row of a matrix.
    depth = indices.shape[-1]
    rows = torch.zeros(indices.shape[:-1], dtype=torch.int64)
    for length, index in zip(x.shape[:depth], indices.unbind(-1), strict=True):
        rows = rows * length + _from_front(index, length)
    width = math.prod(x.shape[depth:])
    matrix = _reshape(x, (math.prod(x.shape[:depth]), width))
    index = rows.reshape(-1, 1).expand(-1, width)
    return _reshape(_scatter(matrix, 0, index, _reshape(updates, index.shape), reduction), x.shape)


@operator("TensorScatter", 24, 24, any_type=True)
@on_bits
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Tensor:
    index = along(torch.arange(update.shape[axis]), axis, cache.ndim)
    if write_indices is not None:
        index = index + along(write_indices, 0, cache.ndim)
    if mode == "circular":
        index = index % cache.shape[axis]
    return cache.scatter(axis, index.expand(update.shape), update)


@operator("Compress", 9, 28, any_type=True)
@on_bits
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    index = condition.nonzero().reshape(-1)
    return x.reshape(-1)[index] if axis is None else x.index_select(axis, index)


@operator("ReverseSequence", 10, 28, any_type=True)
@on_bits
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    time = along(torch.arange(x.shape[time_axis]), time_axis, x.ndim)
    lengths = along(lengths, batch_axis, x.ndim)
    index = torch.where(time < lengths, lengths - 1 - time, time)
    return x.gather(time_axis, index.expand(x.shape))


@operator("OneHot", 11, 28, any_type=True)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    indices = indices.long()
    return one_hot_9(
        torch.where(indices < 0, indices + int(depth), indices), depth, values, axis=axis
    )


@operator("OneHot", 9, 9, any_type=True)
def one_hot_9(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    """A negative index is out of range here; only later versions count it from the back."""
    classes = along(torch.arange(int(depth)), axis, indices.ndim + 1)
    off, on = (gather(values, torch.tensor(i), axis=0) for i in range(2))
    return where(indices.long().unsqueeze(axis) == classes, on, off)


@operator("NonZero", 9, 13, any_type=True)
def non_zero(x: AnyTensor) -> Tensor:
    return ((x.carrier if isinstance(x, Emulated) else x) != 0).nonzero().T


@operator("TopK", 1, 24)
def top_k(
    x: Tensor, k: Tensor | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    del sorted  # Any order will do when it is 0.
    # torch.topk does not promise the lower index among equal values.
    order = sort_key(x).argsort(dim=axis, descending=bool(largest), stable=True)
    indices = order.narrow(axis, 0, int(k))
    return gather_elements(x, indices, axis=axis), indices


@operator("Unique", 11, 28)
def unique(
    x: Tensor, *, axis: int | None = None, sorted: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if axis is None:
        x, axis = x.reshape(-1), 0
    if x.numel() == 0 and x.ndim > 1:
        raise Unsupported("torch cannot compare the slices of an empty tensor")
    # Ranks stand in for the elements, which keeps NaN, equal to nothing, out of the comparisons.
    key = sort_key(x)
    _, ranks = torch.unique(
        torch.where(key.isnan(), torch.zeros_like(key), key), return_inverse=True
    )
    ranks = torch.where(key.isnan(), x.numel(), ranks)
    _, inverse, counts = torch.unique(ranks, dim=axis, return_inverse=True, return_counts=True)
    positions = torch.arange(len(inverse))
    first = torch.full_like(counts, len(inverse)).scatter_reduce(0, inverse, positions, "amin")
    if not sorted:
        first, order = first.sort()
        inverse, counts = order.argsort()[inverse], counts[order]
    return gather(x, first, axis=axis), first, inverse, counts
