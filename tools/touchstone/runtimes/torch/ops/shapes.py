"""Operators that rearrange a tensor without looking at its elements."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.torch.adapters import on_bits
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import AnyTensor, Ints, Value, axis_of, ints


@operator("Identity", 1, 25, any_type=True)
def identity(x: Value) -> Value:
    return x


@operator("Shape", 1, 25, any_type=True)
def shape_of(x: AnyTensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64)


@operator("Size", 1, 25, any_type=True)
def size_of(x: AnyTensor) -> Tensor:
    return torch.tensor(x.shape.numel())


@operator("Reshape", 5, 25, any_type=True)
@on_bits
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(ints(shape))])


@operator("Flatten", 1, 25, any_type=True)
@on_bits
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze", 1, 25, any_type=True)
@on_bits
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    if axes is None:
        return x.squeeze()
    if any(x.shape[axis] != 1 for axis in ints(axes)):
        raise ValueError(f"axes {ints(axes)} of shape {list(x.shape)} are not all of length 1")
    return x.squeeze(ints(axes))


@operator("Unsqueeze", 1, 25, any_type=True)
@on_bits
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    rank = x.ndim + len(ints(axes))
    for axis in sorted(axis_of(axis, rank) for axis in ints(axes)):
        x = x.unsqueeze(axis)
    return x


@operator("Transpose", 1, 25, any_type=True)
@on_bits
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.permute(list(reversed(range(x.ndim))) if perm is None else perm)


@operator("Expand", 8, 13, any_type=True)
@on_bits
def expand(x: Tensor, shape: Tensor) -> Tensor:
    # torch.broadcast_shapes would import sympy.
    lengths = [1] * (x.ndim - len(shape)) + ints(shape)
    own = [1] * (len(shape) - x.ndim) + list(x.shape)
    return x.expand([n if wanted == 1 else wanted for n, wanted in zip(own, lengths, strict=True)])


@operator("Tile", 6, 13, any_type=True)
@on_bits
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return x.repeat(ints(repeats))


@operator("Concat", 4, 13, any_type=True)
@on_bits
def concat(*inputs: Tensor, axis: int) -> Tensor:
    return torch.cat(inputs, axis)


@operator("Split", 2, 18, any_type=True)
@on_bits
def split_tensor(
    x: Tensor,
    split: Ints | None = None,
    *,
    axis: int,
    num_outputs: int | None = None,
    output_count: int,
) -> tuple[Tensor, ...]:
    if split is None:
        parts = num_outputs or output_count
        size = math.ceil(x.shape[axis] / parts)
        return x.tensor_split([size * i for i in range(1, parts)], axis)
    return tuple(x.split_with_sizes(ints(split), axis))


@operator("Slice", 1, 13, any_type=True)
@on_bits
def slice_tensor(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    count = len(ints(starts))
    axes = range(count) if axes is None else axes
    steps = [1] * count if steps is None else steps
    for start, end, axis, step in zip(*map(ints, (starts, ends, axes, steps)), strict=True):
        axis = axis_of(axis, x.ndim)
        length = x.shape[axis]
        if step < 0:
            # torch only steps forwards. Unlike Python, ONNX clamps an early start to index 0.
            x, start, end, step = x.flip(axis), -1 - max(start, -length), -1 - end, -step
        start, end, _ = slice(start, end).indices(length)
        x = x[(slice(None),) * axis + (slice(start, end, min(step, length + 1)),)]
    return x


def pad_constant(x: Tensor, begins: list[int], ends: list[int], value: float = 0) -> Tensor:
    """Pads the last axes of `x`, or crops them where a pad is negative."""
    pads = [pad for pair in reversed(list(zip(begins, ends, strict=True))) for pad in pair]
    return F.pad(x, pads, value=value) if any(pads) else x


@operator("Pad", 2, 25, any_type=True)
@on_bits
def pad(
    x: Tensor,
    pads: Ints,
    value: Tensor | float | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Tensor:
    axes = range(x.ndim) if axes is None else ints(axes)
    pads = ints(pads)
    fill = torch.as_tensor(0 if value is None else value, dtype=x.dtype)
    for axis, begin, end in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if mode == "constant":
            x = _pad_with(x, axis, begin, end, fill)
        elif begin or end:
            x = _pad_from_within(x, axis, begin, end, mode)
    return x


def _pad_with(x: Tensor, axis: int, begin: int, end: int, fill: Tensor) -> Tensor:
    # F.pad takes its value as a float, which cannot hold every int64.
    def border(length: int) -> Tensor:
        shape = list(x.shape)
        shape[axis] = max(length, 0)
        return fill.reshape(()).expand(shape)

    padded = torch.cat([border(begin), x, border(end)], axis) if begin > 0 or end > 0 else x
    return padded.narrow(axis, max(-begin, 0), x.shape[axis] + begin + end)


def _pad_from_within(x: Tensor, axis: int, begin: int, end: int, mode: str) -> Tensor:
    length = x.shape[axis] + min(begin, 0) + min(end, 0)
    x = x.narrow(axis, max(-begin, 0), length)
    index = torch.arange(-max(begin, 0), length + max(end, 0))
    if mode == "wrap":
        index = index % length
    elif mode == "reflect" and length > 1:
        period = 2 * (length - 1)
        index = torch.minimum(index % period, -index % period)
    else:
        index = index.clamp(0, length - 1)
    return x.index_select(axis, index)


@operator("DepthToSpace", 1, 28, any_type=True)
@on_bits
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    if mode == "DCR":
        x = torch.unflatten(x, 1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


@operator("SpaceToDepth", 1, 28, any_type=True)
@on_bits
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    x = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    return x.permute((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)).flatten(1, 3)


@operator("Trilu", 14, 14, any_type=True)
@on_bits
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    diagonal = 0 if k is None else int(k)
    return x.triu(diagonal) if upper else x.tril(diagonal)
