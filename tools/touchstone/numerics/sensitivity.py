"""Sensitivity: how large the values are that flow into each element of a result.

A kernel's error in an element can come only from those. So a huge value, such as a mask or a pixel
with no data, must not widen the allowance of the elements that it never reaches.
"""

import contextlib
from collections.abc import Sequence

import numpy as np

from touchstone.numerics.floats import finite, is_wide, precision
from touchstone.numerics.operation import Operation
from touchstone.numerics.values import Tensor

_NUDGE = 1e-5  # More than rounding, so that it also finds what rounding could bring in.
_PROBES = 4
# A resize's weights are polynomials that round too, as much as coordinates of this length do.
_WEIGHT_ROUNDINGS = 8


def of_operands(operation: Operation) -> list[Tensor]:
    """For each output, how far a relative change of the operands moves it, or its mean size."""
    return [
        np.where(np.isfinite(slope), slope, np.abs(finite(y)).sum() / max(y.size, 1))
        if is_wide(y)
        else np.zeros(())
        for y, slope in zip(operation.outputs, _by_nudging(operation), strict=True)
    ]


def of_coordinates(operation: Operation) -> Tensor:
    """For an interpolation. A coordinate rounds by its length, along the image's slope.

    It resizes its first operand, or samples it at the coordinates, in pixels, that a later one has.
    """
    image = np.abs(finite(operation.inputs[0]))
    side = max(image.shape[2:], default=1)
    if all(x.ndim < 2 for x in operation.inputs[1:]):
        leading = zip(image.shape[:2], operation.outputs[0].shape, strict=False)
        side = max([side, *(old for old, new in leading if old != new)])
        side += _WEIGHT_ROUNDINGS
        slope = side * _of_resize(operation) / 2
    else:
        (slope,) = _by_nudging(operation, coordinates=side / 2)
        slope = np.fmax(slope, side * _of_pixels(operation, image) / 2)
    limits = precision(operation.output_dtypes[0])
    moved = np.fmin(side * image.max(initial=0) / 2, 4 * slope)
    if limits.epsilon > limits.inner_epsilon:  # A kernel may store its weights in the narrow type.
        moved = moved + limits.epsilon / limits.inner_epsilon * _of_pixels(operation, image) / 2
    return np.asarray(moved)


def _by_nudging(operation: Operation, coordinates: float = 0) -> list[Tensor]:
    """For each output, how far it follows its operands when they are nudged by their own size.

    It is infinite where nothing can be learned so.

    Args:
        coordinates: The span of the operands after the first, if they say where to read it.
    """
    rng = np.random.default_rng(0)
    slopes: list[list[Tensor]] = []
    for _ in range(_PROBES if any(map(is_wide, operation.inputs)) else 0):
        nudges = [
            _NUDGE
            * rng.normal(size=x.shape)
            * (coordinates if coordinates and index else np.abs(finite(x)))
            if is_wide(x)
            else None
            for index, x in enumerate(operation.inputs)
        ]
        for sign in (1, -1) if coordinates else (1,):  # A pixel may lie on one side only.
            pairs = zip(operation.inputs, nudges, strict=True)
            inputs = [x if nudge is None else np.asarray(x + sign * nudge) for x, nudge in pairs]
            with contextlib.suppress(Exception):  # An operand lay on the edge of what is valid.
                slopes.append(_slopes(operation.outputs, operation.compute(inputs)))
    if not slopes:
        return [np.asarray(np.inf)] * len(operation.outputs)
    return [np.fmax.reduce(each) for each in zip(*slopes, strict=True)]


def _of_pixels(operation: Operation, sizes: Tensor) -> Tensor:
    """About the largest of `sizes`, one for each pixel, that each element reads at any weight."""
    unit = np.median(sizes[sizes > 0]) if sizes.any() else 1
    powers = _sampled(operation, np.minimum(sizes / unit, 1e70) ** 4)
    return np.asarray(unit * powers**0.25)


def _of_resize(operation: Operation) -> Tensor:
    """As `_of_pixels`, with the neighbours that rounding may bring in where it sits on a pixel."""
    image, result = np.abs(finite(operation.inputs[0])), operation.outputs[0]
    inflow = _of_pixels(operation, image)
    for axis, length in enumerate(image.shape):
        if length > 1 and (axis > 1 or length != result.shape[axis]):
            places = np.arange(length)
            # On stripes of 0 and 1, such an element gives one or the other.
            stripes = _sampled(operation, (places % 2).reshape(-1, *[1] * (image.ndim - axis - 1)))
            on_a_pixel = np.abs(stripes - np.rint(stripes)) < 0.01
            if on_a_pixel.any():
                beside = (image.take(places + step, axis, mode="clip") for step in (-1, 1))
                inflow = np.maximum(inflow, on_a_pixel * _of_pixels(operation, np.maximum(*beside)))
    return inflow


def _sampled(operation: Operation, pixels: Tensor) -> Tensor:
    image = operation.inputs[0]
    whole = np.broadcast_to(pixels, image.shape).astype(image.dtype)
    return np.abs(operation.with_input(0, whole).outputs[0])


def _slopes(before: Sequence[Tensor], after: Sequence[Tensor]) -> list[Tensor]:
    return [
        np.abs(b.reshape(a.shape) - a) / _NUDGE if is_wide(a) else np.zeros(())
        for a, b in zip(before, after, strict=True)
    ]
