"""Resize in all its versions, and Upsample. Each axis is resampled in turn."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.casts import as_declared
from touchstone.oracle.graph.operators.checks import axes_of, choose, integers, one_of
from touchstone.oracle.graph.operators.family import EvaluatedNode, Family

OPERATORS = Family()

_NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def linear_weight(distance: Tensor) -> Tensor:
    return np.asarray(np.maximum(1 - np.abs(distance), 0))


def cubic_weight(distance: Tensor, a: float = -0.75) -> Tensor:
    """Keys' cubic convolution kernel."""
    d = np.abs(distance)
    near, far = (d - 1) * ((a + 2) * d * d - d - 1), a * (d - 1) * (d - 2) ** 2
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


@dataclasses.dataclass(frozen=True)
class _Axis:
    """One axis of `length` elements that becomes `resized`.

    `scale` is a fraction, so that a position halfway between two pixels comes out exact.
    """

    length: int
    resized: int
    scale: Fraction
    start: float
    end: float

    def sources(self, transformation: str) -> Tensor:
        """Where each output element lies in the input."""
        index, last = np.arange(self.resized, dtype=np.float64), self.length - 1
        centres = (index + 0.5) * self.scale.denominator / self.scale.numerator
        corners = index * last / max(self.resized - 1, 1)
        margin = (self.length - self.resized / self.scale) / 2
        crop = corners if self.resized > 1 else index + last / 2
        sources: Tensor = choose(
            "coordinate_transformation_mode",
            transformation,
            {
                "half_pixel": centres - 0.5,
                "half_pixel_symmetric": centres - 0.5 + float(margin),
                "pytorch_half_pixel": centres - 0.5 if self.resized > 1 else index,
                "tf_half_pixel_for_nn": centres,
                "align_corners": corners,
                "asymmetric": index * self.scale.denominator / self.scale.numerator,
                "tf_crop_and_resize": self.start * last + crop * (self.end - self.start),
            },
        )
        return sources


def _rounding(evaluated: EvaluatedNode) -> Rounding:
    is_nearest = evaluated.attribute("mode", "nearest") == "nearest"
    return Rounding.EXACT if is_nearest else Rounding.INTERPOLATION


@OPERATORS.define("Resize", _rounding, since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str = "floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    one_of("mode", mode, ["nearest", "linear", "cubic"])
    require(mode == "nearest" or x.dtype.kind == "f", "the spec does not say how to round integers")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    chosen = axes_of(axes, x.ndim) or tuple(range(x.ndim))
    lengths = [x.shape[axis] for axis in chosen]
    plan = _plan(lengths, roi if crops else None, scales, sizes, keep_aspect_ratio_policy)

    outside = np.zeros([1] * x.ndim, bool)
    for index, axis in zip(chosen, plan, strict=True):
        at = axis.sources(coordinate_transformation_mode)
        if np.array_equal(at, np.arange(axis.length)):
            continue
        require(
            axis.scale != 1 or crops or (mode == "nearest" and nearest_mode.endswith("floor")),
            "the spec's formula would shift an axis that is not resized",
        )
        along = [-1 if i == index else 1 for i in range(x.ndim)]
        # Backends place pixels in float32, where 3 / float32(0.6) is 5 and not just short of it.
        placed = as_declared(at + 0.5, np.dtype(np.float32)) - 0.5
        if crops:
            outside = outside | ((placed < 0) | (placed > axis.length - 1)).reshape(along)
        if mode == "nearest":
            nearest = choose("nearest_mode", nearest_mode, _NEAREST)(placed)
            x = x.take(nearest.astype(np.int64), index, mode="clip")
            continue
        cubic = functools.partial(cubic_weight, a=cubic_coeff_a)
        weigh, radius = (linear_weight, 1) if mode == "linear" else (cubic, 2)
        stretch = max(1, float(1 / axis.scale)) if antialias else 1
        reach = math.ceil(radius * stretch)
        taps = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
        weights = weigh((taps - at) / stretch)
        if exclude_outside:
            weights = weights * ((taps >= 0) & (taps < axis.length))
        x = _blend(x, index, taps, (weights / weights.sum(0)).reshape(len(taps), *along))
    return np.where(outside, np.array(extrapolation_value, x.dtype), x) if outside.any() else x


@OPERATORS.define("Resize", _rounding, since=10)
@OPERATORS.define("Upsample", _rounding)
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str) -> Tensor:
    """These versions name no coordinates. ONNX's version converter reads them as asymmetric."""
    one_of("mode", mode, ["nearest", "linear"])
    factors = np.asarray(scales)
    require(
        mode == "linear" or ((factors >= 1) | (1 / factors % 1 == 0)).all(),
        "before opset 11, the spec does not say which pixel is nearest when shrinking",
    )
    return resize(x, scales=factors, mode=mode, coordinate_transformation_mode="asymmetric")


def _plan(
    lengths: Sequence[int],
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    policy: str,
) -> list[_Axis]:
    starts, ends = ([0] * len(lengths), [1] * len(lengths)) if roi is None else roi.reshape(2, -1)
    if sizes is not None and sizes.size:
        require_defined(scales is None or not scales.size, "it has both scales and sizes")
        one_of("keep_aspect_ratio_policy", policy, ["stretch", "not_larger", "not_smaller"])
        ratios = [Fraction(*pair) for pair in zip(integers(sizes), lengths, strict=True)]
        if policy != "stretch":
            ratios = [min(ratios) if policy == "not_larger" else max(ratios)] * len(ratios)
        resized = [math.floor(r * n + Fraction(1, 2)) for r, n in zip(ratios, lengths, strict=True)]
    else:
        require(scales is not None and (scales > 0).all(), "it needs sizes, or positive scales")
        factors = np.asarray(scales, np.float32)
        ratios = [Fraction(float(factor)) for factor in factors]
        resized = [math.floor(r * n) for r, n in zip(ratios, lengths, strict=True)]
        require(
            resized == np.floor(factors * np.array(lengths, np.float32)).tolist(),
            "the output's size depends on how length * scale is rounded",
        )
        require(
            all(
                new != old or 1 in (r, old)
                for new, old, r in zip(resized, lengths, ratios, strict=True)
            ),
            "a scale that leaves the length as it is may be read as 1",
        )
        require(
            np.array_equal(np.subtract(ends, starts), np.ones(len(lengths))),
            "with scales and a region, the spec's text and its shape inference disagree",
        )
    return [_Axis(*row) for row in zip(lengths, resized, ratios, starts, ends, strict=True)]


def _blend(x: Tensor, axis: int, taps: Tensor, weights: Tensor) -> Any:
    # A pixel of no weight adds nothing, even if it is infinite.
    return sum(
        np.where(weight == 0, 0, weight * x.take(tap, axis, mode="clip"))
        for tap, weight in zip(taps, weights, strict=True)
    )
