"""Pooling. torch's own kernels lack uneven padding and, for averages, dilation."""

import math
from typing import Literal

import torch
from torch import Tensor

from touchstone.runtimes.torch.adapters import limits, rounded_once
from touchstone.runtimes.torch.ops.convolution import AutoPad, plan_window
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import ints


def _spatial_axes(x: Tensor) -> list[int]:
    """Counted from the back, they are also the tap axes of the windows over `x`."""
    return list(range(2 - x.ndim, 0))


@operator("MaxPool", 1, 22)
def max_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad,
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    storage_order: Literal[0, 1] = 0,
    strides: list[int] | None = None,
    output_count: int,
) -> Tensor | tuple[Tensor, Tensor]:
    window = plan_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    least, _ = limits(x.dtype)
    windows = window.slide(window.pad(x, least), least)
    y = windows.amax(_spatial_axes(x))
    if output_count == 1:
        return y

    order = [0, 1, *(reversed(range(2, x.ndim)) if storage_order else range(2, x.ndim))]
    numbers = torch.arange(x.numel()).reshape(x.permute(order).shape).permute(order)
    numbers = window.slide(window.pad(numbers, -1), -1).flatten(x.ndim)
    taps = windows.flatten(x.ndim)
    # Padding may tie with the maximum, but is never its source.
    is_source = ((taps == y.unsqueeze(-1)) | taps.isnan()) & (numbers >= 0)
    return y, numbers.gather(-1, is_source.byte().argmax(-1, keepdim=True)).squeeze(-1)


@operator("AveragePool", 7, 22)
@rounded_once
def average_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad,
    ceil_mode: int = 0,
    count_include_pad: int,
    dilations: list[int] | None = None,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    window = plan_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    counted = window.pad(x.new_ones(x.shape[2:]), 1 if count_include_pad else 0)
    taps = _spatial_axes(x)
    return window.slide(window.pad(x)).sum(taps) / window.slide(counted).sum(taps)


@operator("LpPool", 2, 22)
@rounded_once
def lp_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad,
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    kernel_shape: list[int],
    p: int,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    window = plan_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return window.slide(window.pad(x.abs().pow(p))).sum(_spatial_axes(x)).pow(1 / p)


@operator("GlobalAveragePool", 1, 22)
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(_spatial_axes(x), keepdim=True) if x.ndim > 2 else x


@operator("GlobalMaxPool", 1, 22)
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(_spatial_axes(x), keepdim=True) if x.ndim > 2 else x


@operator("GlobalLpPool", 2, 22)
@rounded_once
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return x.abs().pow(p).sum(_spatial_axes(x), keepdim=True).pow(1 / p) if x.ndim > 2 else x.abs()


@operator("MaxUnpool", 9, 22)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    window = plan_window(x.shape[2:], kernel_shape, strides, None, pads)
    shape = list(x.shape)
    for i, span in enumerate(window.spans):
        padding = window.begins[i] + window.ends[i]
        shape[i + 2] = (shape[i + 2] - 1) * window.strides[i] + span - padding
    if output_shape is not None:
        shape = ints(output_shape)
    return x.new_zeros(math.prod(shape)).scatter(0, indices.reshape(-1), x.reshape(-1)).view(shape)
