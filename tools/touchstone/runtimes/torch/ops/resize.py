"""Resizing, one axis at a time. F.interpolate covers few of the ways that ONNX allows."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.adapters import limits, on_bits, widen
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import along, axis_of, ints

Transformation = Literal[
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
]
NearestMode = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
AspectPolicy = Literal["stretch", "not_larger", "not_smaller"]

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: (x - 0.5).ceil(),
    "round_prefer_ceil": lambda x: (x + 0.5).floor(),
    "floor": torch.floor,
    "ceil": torch.ceil,
}


@dataclasses.dataclass(frozen=True)
class _Axis:
    length: int
    resized: int
    # The scale is a fraction, so that a position exactly between two pixels comes out exact.
    numerator: float
    denominator: float

    def sources(self, transformation: Transformation, start: float, end: float) -> Tensor:
        """Where each output element lies in the input."""
        x = torch.arange(self.resized, dtype=torch.float64)
        unrounded = self.length * self.numerator / self.denominator
        last = self.length - 1
        centres = (x + 0.5) * self.denominator / self.numerator
        match transformation:
            case "asymmetric":
                return x * self.denominator / self.numerator
            case "tf_half_pixel_for_nn":
                return centres
            case "half_pixel":
                return centres - 0.5
            case "half_pixel_symmetric":
                return self.length / 2 * (1 - self.resized / unrounded) + centres - 0.5
            case "pytorch_half_pixel":
                return centres - 0.5 if self.resized > 1 else x
            case "align_corners":
                return x * last / (self.resized - 1) if self.resized > 1 else x
            case "tf_crop_and_resize" if self.resized > 1:
                return start * last + x * (end - start) * last / (self.resized - 1)
            case "tf_crop_and_resize":
                return x + 0.5 * (start + end) * last


def _plan(
    lengths: list[int], scales: Tensor | None, sizes: Tensor | None, policy: AspectPolicy
) -> list[_Axis]:
    if sizes is None or sizes.numel() == 0:
        if scales is None:
            raise ValueError("neither scales nor sizes is given")
        pairs = zip(lengths, scales.tolist(), strict=True)
        return [_Axis(n, math.floor(n * scale), scale, 1) for n, scale in pairs]
    ratios = list(zip(ints(sizes), lengths, strict=True))
    if policy == "stretch":
        return [_Axis(n, size, size or 1, n or 1) for size, n in ratios]
    size, length = (min if policy == "not_larger" else max)(ratios, key=lambda r: r[0] / r[1])
    return [_Axis(n, math.floor(n * size / length + 0.5), size, length) for n in lengths]


def _linear(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (distance - 2).square()
    return torch.where(distance < 1, near, torch.where(distance < 2, far, 0))


def _interpolate(
    x: Tensor,
    axis: int,
    sources: Tensor,
    cubic_coeff: float | None,
    stretch: float,
    exclude_outside: int,
) -> Tensor:
    """Filters along one axis: linearly, or cubically given a coefficient."""
    reach = math.ceil((1 if cubic_coeff is None else 2) * stretch)
    taps = sources.floor().long() + torch.arange(1 - reach, reach + 1).unsqueeze(1)
    distance = (taps - sources).abs() / stretch
    weights = _linear(distance) if cubic_coeff is None else _cubic(distance, cubic_coeff)
    inside = taps.clamp(0, x.shape[axis] - 1)
    if exclude_outside:
        weights = weights * (inside == taps)
    weights = (weights / weights.sum(0)).to(x.dtype)
    y = x.new_zeros(())
    for index, row in zip(inside, weights, strict=True):
        weight = along(row, axis, x.ndim)
        # A tap of no weight must not bring in its infinity or NaN.
        y = y + torch.where(weight == 0, 0, x.index_select(axis, index) * weight)
    return y


@operator("Resize", 11, 19)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: Transformation,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: AspectPolicy = "stretch",
    mode: Literal["nearest", "linear", "cubic"],
    nearest_mode: NearestMode,
) -> Tensor:
    axes = [axis_of(axis, x.ndim) for axis in axes or range(x.ndim)]
    plans = _plan([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = [[0.0, 1.0]] * len(axes)
    if crops and roi is not None and roi.numel():
        regions = roi.reshape(2, -1).T.tolist()
        if (sizes is None or not sizes.numel()) and any(end - start != 1 for start, end in regions):
            # The spec's text shrinks the output by the region; its shape inference does not.
            raise Unsupported("tf_crop_and_resize with scales has no one output shape")

    if x.is_complex() and mode != "nearest":
        raise Unsupported(f"mode={mode!r} is not implemented for {x.dtype}")
    y = x if mode == "nearest" else widen(x) if x.is_floating_point() else x.double()
    outside = torch.tensor(False)
    for axis, plan, (start, end) in zip(axes, plans, regions, strict=True):
        if plan.resized == 0:
            y = y.narrow(axis, 0, 0)
            continue
        sources = plan.sources(coordinate_transformation_mode, start, end)
        if sources.equal(torch.arange(plan.length, dtype=torch.float64)):
            continue
        outside = outside | along((sources < 0) | (sources > plan.length - 1), axis, x.ndim)
        if mode == "nearest":
            index = _ROUNDINGS[nearest_mode](sources).long().clamp(0, plan.length - 1)
            y = on_bits(torch.index_select)(y, axis, index)
        else:
            stretch = max(plan.denominator / plan.numerator, 1) if antialias else 1
            coefficient = cubic_coeff_a if mode == "cubic" else None
            y = _interpolate(y, axis, sources, coefficient, stretch, exclude_outside)
    if crops:
        y = torch.where(outside, torch.tensor(extrapolation_value).to(y.dtype), y)
    if y.dtype != x.dtype and not x.is_floating_point():
        y = y.round().clamp(*limits(x.dtype))
    return y.to(x.dtype)


@operator("Upsample", 7, 10)
@operator("Resize", 10, 10)
def resize_10(
    x: Tensor, scales: Tensor | list[float], *, mode: Literal["nearest", "linear"]
) -> Tensor:
    """The text gives no rounding. ONNX's cases round down to enlarge, and up to shrink."""
    scales = torch.as_tensor(scales, dtype=torch.float32)
    step = functools.partial(resize, coordinate_transformation_mode="asymmetric", mode=mode)
    if mode == "linear":
        return step(x, scales=scales, nearest_mode="floor")
    shrunk = step(x, scales=scales.clamp(max=1), nearest_mode="ceil")
    return step(shrunk, scales=scales.clamp(min=1), nearest_mode="floor")
