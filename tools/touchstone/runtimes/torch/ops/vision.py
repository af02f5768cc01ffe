"""Sampling an image between its pixels, and picking boxes."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.adapters import rounded_once
from touchstone.runtimes.torch.ops.convolution import plan_window
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import along, ints

Padding = Literal["zeros", "border", "reflection"]


@operator("AffineGrid", 20, 20)
@rounded_once  # torch has no 16-bit kernel for a side of 1.
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    if 0 in ints(size):
        raise Unsupported("torch cannot make an empty grid")
    return F.affine_grid(theta, ints(size), bool(align_corners))


@operator("GridSample", 16, 16)
def grid_sample_16(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int,
    mode: Literal["bilinear", "nearest", "bicubic"],
    padding_mode: Padding,
) -> Tensor:
    if x.ndim == 3:  # A line is an image of one row, whose middle is at 0.
        image, points = x.unsqueeze(2), F.pad(grid, [0, 1]).unsqueeze(1)
        return grid_sample_16(
            image, points, align_corners=align_corners, mode=mode, padding_mode=padding_mode
        ).squeeze(2)
    if x.ndim not in (4, 5) or (x.ndim == 5 and mode == "bicubic"):
        raise Unsupported(f"{mode} sampling of {x.ndim - 2} spatial axes is not implemented")
    # torch's kernel takes one type of float for both.
    dtype = torch.promote_types(x.dtype, grid.dtype) if x.is_floating_point() else torch.double
    y = F.grid_sample(x.to(dtype), grid.to(dtype), mode, padding_mode, bool(align_corners))
    return y.to(x.dtype)


@operator("GridSample", 20, 22)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int,
    mode: Literal["linear", "nearest", "cubic"],
    padding_mode: Padding,
) -> Tensor:
    return grid_sample_16(
        x,
        grid,
        align_corners=align_corners,
        mode="bilinear" if mode == "linear" else "bicubic" if mode == "cubic" else mode,
        padding_mode=padding_mode,
    )


def _corners(x: Tensor, positions: Sequence[Tensor]) -> Tensor:
    """The terms of a linear interpolation, one per corner, with zeros outside the image.

    `x` is [N, C, *image], and there is one [N, points] tensor of positions per image axis. The
    result is [corners, N, C, points].
    """
    terms = []
    for corner in itertools.product((0, 1), repeat=len(positions)):
        index, weight = torch.tensor(0), x.new_ones(())
        for position, side, length in zip(positions, corner, x.shape[2:], strict=True):
            pixel = position.floor() + side
            weight = weight * (1 - (position - pixel).abs()) * ((pixel >= 0) & (pixel < length))
            index = index * length + pixel.long().clamp(0, length - 1)
        values = x.flatten(2).gather(2, index.unsqueeze(1).expand(-1, x.shape[1], -1))
        terms.append(values * weight.unsqueeze(1))
    return torch.stack(terms)


@operator("DeformConv", 19, 22)
@rounded_once
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: list[int] | None = None,
    group: int,
    kernel_shape: list[int] | None = None,
    offset_group: int,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    kernel, output, rank = kernel_shape or w.shape[2:], offset.shape[2:], x.ndim - 2
    window = plan_window(x.shape[2:], kernel, strides, dilations, pads)
    # Each group of channels that shares offsets is sampled as an image of its own.
    images = torch.unflatten(x, 1, (offset_group, -1)).flatten(0, 1)
    shifts = offset.reshape(len(images), *kernel, rank, *output).unbind(1 + rank)
    positions = []
    for i, shift in enumerate(shifts):
        taps = along(torch.arange(kernel[i]) * window.dilations[i], i, 2 * rank)
        starts = along(torch.arange(output[i]) * window.strides[i], rank + i, 2 * rank)
        positions.append((starts + taps - window.begins[i] + shift).flatten(1))
    samples = _corners(images, positions).sum(0)
    if mask is not None:
        samples = samples * mask.reshape(len(images), 1, samples.shape[2])
    columns = samples.reshape(len(x), group, w[0].numel(), output.numel())
    y = (w.reshape(group, -1, w[0].numel()) @ columns).reshape(len(x), len(w), *output)
    return y if bias is None else y + along(bias, 1, y.ndim)


@operator("RoiAlign", 10, 22)
@rounded_once
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Tensor:
    shifted = coordinate_transformation_mode == "half_pixel"

    def sample_points(start: Tensor, end: Tensor, bins: int) -> Tensor:
        """Along one axis, as [bins, points in a bin]."""
        bin_size = (end - start if shifted else (end - start).clamp(min=1)) / bins
        count = sampling_ratio or max(math.ceil(bin_size), 0)
        steps = (torch.arange(bins * count, dtype=x.dtype) + 0.5) / count
        return (start + steps * bin_size).reshape(bins, count)

    y = x.new_zeros(len(rois), x.shape[1], output_height, output_width)
    height, width = x.shape[2:]
    boxes = rois * spatial_scale - (0.5 if shifted else 0)
    for i, (left, top, right, bottom) in enumerate(boxes):
        rows = sample_points(top, bottom, output_height)[:, None, :, None]
        columns = sample_points(left, right, output_width)[None, :, None, :]
        # A point up to one pixel outside the image takes the edge's value.
        near = (rows >= -1) & (rows <= height) & (columns >= -1) & (columns <= width)
        if near.numel() == 0 or x.numel() == 0:
            continue
        points = (rows.clamp(0, height - 1), columns.clamp(0, width - 1))
        image = x[batch_indices[i]].unsqueeze(0)
        terms = _corners(image, [p.expand(near.shape).reshape(1, -1) for p in points])
        terms = (terms.reshape(4, -1, *near.shape) * near).flatten(-2)
        y[i] = terms.sum(0).mean(-1) if mode == "avg" else terms.amax((0, -1))
    return y


@operator("NonMaxSuppression", 10, 11)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: Literal[0, 1],
) -> Tensor:
    limit = 0 if max_output_boxes_per_class is None else int(max_output_boxes_per_class)
    max_overlap = 0.0 if iou_threshold is None else float(iou_threshold)
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = torch.minimum(first, second), torch.maximum(first, second)

    selected = []
    for batch, label in itertools.product(*map(range, scores.shape[:2])):
        low, high = lows[batch], highs[batch]
        areas = (high - low).prod(-1)
        ranked, candidates = scores[batch, label].sort(descending=True, stable=True)
        if score_threshold is not None:
            candidates = candidates[ranked > score_threshold]
        for _ in range(limit):
            if len(candidates) == 0:
                break
            best, rest = int(candidates[0]), candidates[1:]
            selected.append([batch, label, best])
            sides = high[rest].minimum(high[best]) - low[rest].maximum(low[best])
            shared = sides.clamp(min=0).prod(-1)
            candidates = rest[~(shared / (areas[rest] + areas[best] - shared) > max_overlap)]
    return torch.tensor(selected, dtype=torch.int64).reshape(-1, 3)
