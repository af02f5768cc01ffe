"""Sensitivity: how large the values are that flow into each element of a result.

A kernel's error in an element can come only from those. So a huge value, such as a mask or a pixel
with no data, must not widen the allowance of the elements that it never reaches.
"""

import contextlib
from collections.abc import Sequence

import numpy as np

from touchstone.numerics.floats import finite, is_wide
from touchstone.numerics.operation import Operation
from touchstone.numerics.values import Tensor

_NUDGE = 1e-5  # More than rounding, so that it also finds what rounding could bring in.
_PROBES = 4
# Values within this factor of each other are of one size.
_BAND = 16


def by_nudging(operation: Operation, coordinates: float = 0) -> list[Tensor]:
    """For each output, how far it follows its operands when they are nudged by their own size.

    It is infinite where nothing can be learned so.

    Args:
        coordinates: The span of the operands after the first, if they say where to read it.
    """
    rng = np.random.default_rng(0)
    slopes: list[list[Tensor]] = []
    for _ in range(_PROBES if any(map(is_wide, operation.inputs)) else 0):
        nudges = [
            _NUDGE * rng.normal(size=x.shape) * (np.abs(finite(x)) + coordinates * (index > 0))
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


def of_lone_pixels(operation: Operation) -> Tensor:
    """For a norm of one pixel a channel, which may be its own mean, so that no nudge moves it.

    A kernel that scales the pixel and the mean apart rounds both. Twins that differ show how much.
    """
    x = operation.inputs[0]
    twins = x.reshape(*x.shape[:2], 1) * np.array([1 + _NUDGE, 1 - _NUDGE])
    apart = np.abs(np.diff(operation.with_input(0, twins).outputs[0])) / _NUDGE
    return np.asarray(apart.reshape(x.shape) + np.abs(operation.outputs[0]))


def of_pixels(operation: Operation, sizes: Tensor) -> Tensor:
    """About the largest of `sizes`, one for each pixel, that each element reads at any weight."""
    unit = np.median(sizes[sizes > 0]) if sizes.any() else 1
    powers = _sampled(operation, np.minimum(sizes / unit, 1e70) ** 4)
    return np.asarray(unit * powers**0.25)


def of_resize(operation: Operation) -> Tensor:
    """As `of_pixels`, with the neighbours that rounding may bring in where it sits on a pixel."""
    image, result = np.abs(finite(operation.inputs[0])), operation.outputs[0]
    inflow = of_pixels(operation, image)
    for axis, length in enumerate(image.shape):
        if length > 1 and (axis > 1 or length != result.shape[axis]):
            places = np.arange(length)
            # On stripes of 0 and 1, such an element gives one or the other.
            stripes = _sampled(operation, (places % 2).reshape(-1, *[1] * (image.ndim - axis - 1)))
            on_a_pixel = np.abs(stripes - np.rint(stripes)) < 0.01
            if on_a_pixel.any():
                beside = (image.take(places + step, axis, mode="clip") for step in (-1, 1))
                inflow = np.maximum(inflow, on_a_pixel * of_pixels(operation, np.maximum(*beside)))
    return inflow


def of_states(operation: Operation, first: int) -> list[Tensor]:
    """For each output, the largest value that reaches it from operand `first` on, or else 1."""
    states = {
        i: np.abs(finite(x)) for i, x in enumerate(operation.inputs) if i >= first and is_wide(x)
    }
    sizes = np.concatenate([np.ones(1), *map(np.ravel, states.values())])
    low = sizes[sizes <= _BAND].max()
    inflows = [np.asarray(low)] * len(operation.outputs)
    while (larger := sizes[sizes > low]).size:
        # NaN marks all that a band of values reaches.
        inputs = [
            np.where(states[i] > low, np.nan, x) if i in states else x
            for i, x in enumerate(operation.inputs)
        ]
        low = larger[larger <= _BAND * larger.min()].max()
        reached = map(np.isnan, operation.compute(inputs))
        inflows = [np.where(mask, low, size) for mask, size in zip(reached, inflows, strict=True)]
    return inflows


def _sampled(operation: Operation, pixels: Tensor) -> Tensor:
    image = operation.inputs[0]
    whole = np.broadcast_to(pixels, image.shape).astype(image.dtype)
    return np.abs(operation.with_input(0, whole).outputs[0])


def _slopes(before: Sequence[Tensor], after: Sequence[Tensor]) -> list[Tensor]:
    return [
        np.abs(b.reshape(a.shape) - a) / _NUDGE if is_wide(a) else np.zeros(())
        for a, b in zip(before, after, strict=True)
    ]
