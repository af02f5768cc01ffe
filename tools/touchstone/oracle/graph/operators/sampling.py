"""Operators that read an image at coordinates given by another input."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.checks import choose, integers, one_of, truncate
from touchstone.oracle.graph.operators.family import IN_STEPS, Family, NodeCall
from touchstone.oracle.graph.operators.resize import cubic_weight, linear_weight
from touchstone.oracle.graph.operators.windows import spatial_axes

OPERATORS = Family()


@OPERATORS.define("AffineGrid", Rounding.GENERAL, vector_inputs="size")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Any:
    lengths = integers(size)[2:]
    require(not align_corners or min(lengths) > 1, "one pixel cannot lie in both corners")
    ticks = [(2 * np.arange(n) + 1 - n) / (n - 1 if align_corners else n) for n in lengths]
    points = np.stack([*np.meshgrid(*ticks, indexing="ij")[::-1], np.ones(lengths)], -1)
    return np.einsum("nij,...j->n...i", theta, points)


@OPERATORS.define("GridSample", IN_STEPS)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int,
    mode: str,
    padding_mode: str,
    call: NodeCall,
    step: Steps,
) -> Tensor:
    prefix = "bi" if call.version < 20 else ""
    modes = {"nearest": "nearest", f"{prefix}linear": "linear", f"{prefix}cubic": "cubic"}
    mode = choose("mode", mode, modes)
    one_of("padding_mode", padding_mode, ["zeros", "border", "reflection"])
    require(x.dtype.kind in "fiu", f"it cannot interpolate {x.dtype}")
    coordinates = []
    for length, unit in zip(x.shape[2:], np.moveaxis(grid, -1, 0)[::-1], strict=True):
        at = (unit + 1) / 2 * (length - 1) if align_corners else ((unit + 1) * length - 1) / 2
        coordinates.append(at)
    y = step(
        Rounding.INTERPOLATION,
        lambda x, *coordinates: _sample(x, coordinates, mode, padding_mode, align_corners),
        x,
        *coordinates,
    )
    return y if x.dtype.kind == "f" else truncate(y, x.dtype)


def _sample(
    x: Tensor, coordinates: Sequence[Tensor], mode: str, padding: str, align_corners: int = 0
) -> Tensor:
    """Reads x[n, c] at `coordinates[axis][n, ...]`, which count in pixels."""
    taps_by_axis = []
    for length, at in zip(x.shape[2:], coordinates, strict=True):
        require((np.abs(at) < 2**62).all(), "a coordinate is NaN or infinite")
        if mode == "nearest":
            taps = [(np.rint(at), np.ones(at.shape))]
        else:
            weigh, offsets = (
                (linear_weight, (0, 1)) if mode == "linear" else (cubic_weight, range(-1, 3))
            )
            taps = [(np.floor(at) + k, weigh(np.floor(at) + k - at)) for k in offsets]
        taps_by_axis.append([_pad(*tap, length, padding, align_corners) for tap in taps])

    shape = coordinates[0].shape
    batch = np.arange(len(x)).reshape(-1, *[1] * (len(shape) - 1))
    pixels = np.moveaxis(x, 1, -1)
    y = np.zeros((*shape, x.shape[1]))
    for corner in itertools.product(*taps_by_axis):
        indices, weights = zip(*corner, strict=True)
        weight = np.prod(weights, 0)[..., None]
        y += np.where(weight == 0, 0, weight * pixels[batch, *indices])
    return np.moveaxis(y, -1, 1)


def _pad(
    index: Tensor, weight: Tensor, length: int, padding: str, align_corners: int
) -> tuple[Tensor, Tensor]:
    """Applies the padding mode: moves an index into the image, or sets its weight to zero."""
    index = index.astype(np.int64)
    if padding == "zeros":
        weight = weight * ((index >= 0) & (index < length))
    elif padding == "reflection":
        # The mirror stands on the outer pixels' centres, or on their outer edges.
        period = max(2 * length - 2, 1) if align_corners else 2 * length
        index = index % period
        index = np.minimum(index, period - index - (0 if align_corners else 1))
    return np.clip(index, 0, length - 1), weight


@OPERATORS.define("DeformConv", Rounding.INTERPOLATION, vector_inputs="B")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Sequence[int] = (),
    **geometry: Any,
) -> Tensor:
    require_defined(
        tuple(kernel_shape) in ((), w.shape[2:]), "kernel_shape is not the weights' shape"
    )
    positions = [axis.positions() for axis in spatial_axes(x, w.shape[2:], **geometry)]
    rank, kernel, output = len(positions), w.shape[2:], [len(p) for p in positions]
    images = len(x) * offset_group  # Each offset group is sampled as an image of its own.
    offsets = offsets.reshape(images, *kernel, rank, *output)
    coordinates = []
    for i, position in enumerate(positions):
        shape = [1] * 2 * rank
        shape[i], shape[rank + i] = position.T.shape
        coordinates.append(position.T.reshape(shape) + offsets.take(i, 1 + rank))
    samples = _sample(x.reshape(images, -1, *x.shape[2:]), coordinates, "linear", "zeros")
    if mask is not None:
        samples = samples * mask.reshape(images, 1, *kernel, *output)
    columns = samples.reshape(len(x), group, -1, math.prod(output))
    y: Tensor = (w.reshape(group, len(w) // group, -1) @ columns).reshape(len(x), len(w), *output)
    return y if bias is None else y + bias.reshape(len(w), *[1] * rank)


@OPERATORS.define("RoiAlign", Rounding.INTERPOLATION)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    require(mode == "avg", "in mode max, the spec pools samples but ONNX's own case pools corners")
    require_defined((batch_indices >= 0).all(), "a batch index is negative")
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)

    def pooling(start: float, end: float, bins: int, length: int) -> Tensor:
        """The share of each pixel of one axis in each bin."""
        extent = end - start if shift else max(end - start, 1)
        count = sampling_ratio if sampling_ratio > 0 else max(math.ceil(extent / bins), 0)
        at = start + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count) * extent / bins
        weights = linear_weight(np.clip(at, 0, length - 1)[..., None] - np.arange(length))
        inside = (at >= -1) & (at <= length)
        return np.asarray((weights * inside[..., None]).sum(1) / max(count, 1))

    require(np.isfinite(x).all(), "the image holds NaN or an infinity")
    y = np.zeros((len(rois), x.shape[1], output_height, output_width))
    for i, (left, top, right, bottom) in enumerate(rois * spatial_scale - shift):
        rows = pooling(top, bottom, output_height, x.shape[2])
        columns = pooling(left, right, output_width, x.shape[3])
        y[i] = rows @ x[batch_indices[i]] @ columns.T
    return y


@OPERATORS.define("NonMaxSuppression", Rounding.EXACT, ranks=True)
def non_max_suppression(
    boxes: Tensor, scores: Tensor, *limits: Tensor | None, center_point_box: int
) -> Tensor:
    require(not (np.isnan(boxes).any() or np.isnan(scores).any()), "a box or a score is NaN")
    return reference.run(
        "NonMaxSuppression", 11, boxes, scores, *limits, center_point_box=center_point_box
    )
