"""torch's backward operators, as the steps that they stand for.

As in `fused`, the expected values come from torch's own kernels. Each function here gives results
whose noise is that of its steps.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

from touchstone.numerics.operation import Rounding
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor

_Axes = tuple[int, ...]


def _sum(x: Tensor, axes: _Axes, step: Steps) -> Any:
    return step(Rounding.SUM, lambda x: x.sum(axes, keepdims=True), x)


def _softmax(step: Steps, _: Any, gradient: Tensor, y: Tensor, dim: int, *types: Any) -> Any:
    products = step.multiply(gradient, y)
    return step.add(products, -step.multiply(y, _sum(products, (dim,)[: y.ndim], step)))


def _log_softmax(step: Steps, _: Any, gradient: Tensor, y: Tensor, dim: int, *types: Any) -> Any:
    chances = step(Rounding.FUNCTION, np.exp, y)
    return step.add(gradient, -step.multiply(chances, _sum(gradient, (dim,)[: y.ndim], step)))


def _tanh(step: Steps, _: Any, gradient: Tensor, y: Tensor) -> Any:
    return step.multiply(gradient, step.add(-step.multiply(y, y), 1))


def _sigmoid(step: Steps, _: Any, gradient: Tensor, y: Tensor) -> Any:
    return step.multiply(gradient, step.multiply(y, step.add(-y, 1)))


def _glu(step: Steps, _: Any, gradient: Tensor, x: Tensor, dim: int) -> Any:
    value, gate = np.split(x, 2, dim)
    gate = step(Rounding.OFFSET, scipy.special.expit, gate)
    of_gate = _sigmoid(step, None, step.multiply(gradient, value), gate)
    return np.concatenate([step.multiply(gradient, gate), of_gate], dim)


def _activation(step: Steps, again: Callable[..., Any], gradient: Tensor, *rest: Any) -> Any:
    """For an activation whose slope comes from a gate, such as a sigmoid or an error function.

    The gate passes through values near 1, and its error is multiplied by the input.
    """
    tensors = [x for x in rest if isinstance(x, np.ndarray)]
    slope, size = again([np.ones_like(gradient), *tensors]), np.abs(tensors[0])
    size = size * scipy.special.expit(16 - size)  # Further out, the gate is exactly 0 or 1.
    error = step.error_of(1 + size, is_inner=True) + step.error_of(np.minimum(size, 1) / 2)
    return step.multiply(gradient, step.store(slope + error))


def _normalised(
    step: Steps,
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse: Tensor,
    weight: Any,
    axes: _Axes,
) -> tuple[Tensor, Tensor]:
    """The gradient of a norm's input, and the terms of the gradient of its weight."""
    count = math.prod(x.shape[axis] for axis in axes)
    # A kernel may scale x and the mean apart.
    unit = step.multiply(step.add(x + step.error_of(x, is_inner=True), -mean), inverse)
    scaled = gradient if weight is None else step.multiply(gradient, weight)
    along = step.multiply(unit, _sum(step.multiply(scaled, unit), axes, step) / count)
    rest = step.add(step.add(scaled, -_sum(scaled, axes, step) / count), -along)
    return step.multiply(rest, inverse), step.multiply(gradient, unit)


def _layer_norm(step: Steps, _: Any, gradient: Tensor, x: Tensor, *rest: Any) -> Any:
    shape, mean, inverse, weight, _, wanted = rest
    rows, axes = tuple(range(x.ndim - len(shape))), tuple(range(-len(shape), 0))
    of_x, terms = _normalised(step, gradient, x, mean, inverse, weight, axes)
    return _only(wanted, of_x, _sum(terms, rows, step), _sum(gradient, rows, step))


def _group_norm(step: Steps, _: Any, gradient: Tensor, x: Tensor, *rest: Any) -> Any:
    mean, inverse, weight, rows, channels, pixels, groups, wanted = rest
    gradient, x = (each.reshape(rows, groups, channels // groups, pixels) for each in (gradient, x))
    mean, inverse = (each.reshape(rows, groups, 1, 1) for each in (mean, inverse))
    weight = None if weight is None else weight.reshape(groups, -1, 1)
    of_x, terms = _normalised(step, gradient, x, mean, inverse, weight, (2, 3))
    return _only(wanted, of_x, _sum(terms, (0, 3), step), _sum(gradient, (0, 3), step))


def _batch_norm(step: Steps, _: Any, gradient: Tensor, x: Tensor, *rest: Any) -> Any:
    *tensors, is_training, epsilon, wanted = rest
    shape, axes = (-1,) + (1,) * (x.ndim - 2), (0, *range(2, x.ndim))
    given: list[Any] = [None if each is None else each.reshape(shape) for each in tensors]
    weight, running_mean, variance, mean, inverse = given
    if not is_training:
        mean, inverse = running_mean, step(Rounding.FUNCTION, lambda x: x**-0.5, variance + epsilon)
    of_x, terms = _normalised(step, gradient, x, mean, inverse, weight, axes)
    if not is_training:
        of_x = step.multiply(gradient, inverse if weight is None else inverse * weight)
    return _only(wanted, of_x, _sum(terms, axes, step), _sum(gradient, axes, step))


def _convolution(step: Steps, again: Callable[..., Any], gradient: Tensor, *rest: Any) -> Any:
    x, weight, *_, wanted = rest

    def one(index: int, *operands: Tensor) -> Any:
        return again(operands, output_mask=[each == index for each in range(3)])

    found = (
        lambda: step(Rounding.PRODUCT, lambda g, w: one(0, g, x, w), gradient, weight),
        lambda: step(Rounding.PRODUCT, lambda g, x: one(1, g, x, weight), gradient, x),
        lambda: _sum(gradient, (0, *range(2, gradient.ndim)), step),
    )
    return tuple(find() for find in _only(wanted, *found))


def _only(wanted: Sequence[bool], *results: Any) -> tuple[Any, ...]:
    return tuple(y for y, is_wanted in zip(results, wanted, strict=True) if is_wanted)


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "_softmax_backward_data": _softmax,
    "_log_softmax_backward_data": _log_softmax,
    "glu_backward": _glu,
    "tanh_backward": _tanh,
    "sigmoid_backward": _sigmoid,
    **{
        f"{name}_backward": _activation
        for name in ("elu", "gelu", "hardswish", "log_sigmoid", "mish", "silu", "softplus")
    },
    "native_layer_norm_backward": _layer_norm,
    "native_group_norm_backward": _group_norm,
    "native_batch_norm_backward": _batch_norm,
    "convolution_backward": _convolution,
}
