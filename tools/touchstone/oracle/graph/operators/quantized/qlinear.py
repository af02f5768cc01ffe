"""The QLinear operators, and the steps between integers and the reals that they stand for.

Each operator dequantises its inputs, computes as a standard operator, and quantises again.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy  # It loads `special`, which is slow, on first use.

from touchstone.numerics.floats import DType
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require_defined
from touchstone.numerics.steps import UNSEEN, Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import activations, quantization, windows
from touchstone.oracle.graph.operators.checks import axes_of
from touchstone.oracle.graph.operators.family import (
    IN_STEPS,
    Family,
    NodeCall,
    TypeRule,
    like_input,
)

_HALF_EPSILON = 2.0**-24

OPERATORS = Family(domain="com.microsoft", types=like_input(0))


def like_input_or(index: int, otherwise: type) -> TypeRule:
    """For an output that has the type of an optional zero point."""

    def rule(inputs: Sequence[DType | None], _: Mapping[str, Any]) -> list[DType | None]:
        given = inputs[index] if index < len(inputs) else None
        return [np.dtype(otherwise) if given is None else given]

    return rule


def per_tensor(parameter: Tensor | None) -> Tensor:
    """A scale or zero point that serves a whole tensor."""
    if parameter is None:
        return np.zeros(())
    require_defined(parameter.size == 1, f"{parameter.size} scales or zero points stand for one")
    return parameter.astype(np.float64).reshape(())


def require_bytes(x: Tensor, zero_point: Tensor | None) -> None:
    require_defined(x.dtype in (np.int8, np.uint8), f"it takes integers of 8 bits, not {x.dtype}")
    if zero_point is not None:
        require_defined(
            zero_point.dtype == x.dtype, f"a zero point is {zero_point.dtype}, not {x.dtype}"
        )


def dequantise(x: Tensor, scale: Tensor, zero_point: Tensor | None, step: Steps) -> Tensor:
    require_bytes(x, zero_point)
    real: Tensor = step(
        Rounding.ARITHMETIC, np.multiply, x - per_tensor(zero_point), per_tensor(scale)
    )
    return real


def requantise(
    real: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    dtype: DType,
    step: Steps,
    terms: Tensor | float = 0,
) -> Tensor:
    """Quantises a result, in steps that let even an exact tie fall either way.

    Kernels fold the scales and zero points together in float32, which can move a tie.

    Args:
        terms: The size of what a kernel may add up on the way, if that is more than `real`.
    """
    steps, offset = real / per_tensor(scale), per_tensor(zero_point)
    deviation = _HALF_EPSILON * (
        2 * np.abs(steps) + np.abs(offset) + terms / np.abs(per_tensor(scale))
    )
    shifted = step(Rounding.STATED, lambda y, _: y, steps + offset, deviation)
    y: Tensor = step(Rounding.STEP, lambda y: quantization.saturated(np.rint(y), dtype), shifted)
    return y


def quantise_dynamically(x: Tensor, step: Steps) -> tuple[Tensor, Tensor, Tensor]:
    """The integers, scale and zero point that DynamicQuantizeLinear gives."""

    def quantise(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        integers, scale, zero_point = quantization.dynamic_quantize_linear(x)
        return integers, scale.astype(np.float64), zero_point

    integers, scale, zero_point = step(Rounding.DYNAMIC_QUANTISER, quantise, x)
    return integers, scale, zero_point


@OPERATORS.define("QuantizeLinear", Rounding.QUANTISER, types=like_input_or(2, np.uint8))
def quantize_linear(
    x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1, call: NodeCall
) -> Tensor:
    return quantization.quantize_linear(x, scale, zero_point, axis=axis, call=call)


@OPERATORS.define("DequantizeLinear", Rounding.ARITHMETIC, types=like_input(1))
def dequantize_linear(
    x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1
) -> Any:
    return quantization.dequantize_linear(x, scale, zero_point, axis=axis)


@OPERATORS.define("QLinearConv", Rounding.QUANTISER, types=like_input(7))
def qlinear_conv(
    x: Tensor,
    *others: Any,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    geometry = {
        "dilations": dilations,
        "kernel_shape": kernel_shape,
        "pads": pads,
        "strides": strides,
    }
    given: dict[str, Any] = {name: value for name, value in geometry.items() if value is not None}

    def convolve(x: Tensor) -> Tensor:
        return quantization.qlinear_conv(x, *others, auto_pad=auto_pad, group=group, **given)

    return _in_layout(convolve, x, channels_last)


def _binary(
    function: np.ufunc,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    step: Steps,
) -> Tensor:
    operands = (a, a_scale, a_zero_point), (b, b_scale, b_zero_point)
    y = step(Rounding.ARITHMETIC, function, *(dequantise(*each, step) for each in operands))
    terms: Any = 0
    if function is np.add:  # A kernel may scale the integers and their zero points apart.
        terms = sum(
            (abs(x * 1.0) + abs(per_tensor(z))) * abs(per_tensor(s)) for x, s, z in operands
        )
    return requantise(y, scale, zero_point, a.dtype, step, terms)


OPERATORS.add("QLinearAdd", IN_STEPS, functools.partial(_binary, np.add))
OPERATORS.add("QLinearMul", IN_STEPS, functools.partial(_binary, np.multiply))


@OPERATORS.define("QLinearSigmoid", IN_STEPS)
def qlinear_sigmoid(*inputs: Any, step: Steps) -> Tensor:
    return _unary(Rounding.OFFSET, scipy.special.expit, step, *inputs)


@OPERATORS.define("QLinearLeakyRelu", IN_STEPS)
def qlinear_leaky_relu(*inputs: Any, alpha: float = float(np.float32(0.01)), step: Steps) -> Tensor:
    return _unary(Rounding.ARITHMETIC, lambda x: np.where(x < 0, alpha * x, x), step, *inputs)


@OPERATORS.define("QLinearSoftmax", IN_STEPS)
def qlinear_softmax(*inputs: Any, opset: int, axis: int = -1, step: Steps) -> Tensor:
    softmax = functools.partial(
        activations.softmax, axis=axis, call=NodeCall(opset, [], []), step=UNSEEN
    )
    return _unary(Rounding.GENERAL, softmax, step, *inputs)


@OPERATORS.define("QLinearAveragePool", IN_STEPS)
def qlinear_average_pool(
    *inputs: Any,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    step: Steps,
) -> Tensor:
    pool = functools.partial(
        windows.average_pool,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _unary(Rounding.SUM, lambda x: _in_layout(pool, x, channels_last), step, *inputs)


@OPERATORS.define("QLinearGlobalAveragePool", IN_STEPS)
def qlinear_global_average_pool(
    x: Tensor, *others: Any, channels_last: int = 0, step: Steps
) -> Tensor:
    require_defined(x.ndim > 2, "its input has no spatial axis")
    axes = range(1, x.ndim - 1) if channels_last else range(2, x.ndim)
    return qlinear_reduce_mean(x, *others, axes=axes, keepdims=1, step=step)


@OPERATORS.define("QLinearReduceMean", IN_STEPS)
def qlinear_reduce_mean(
    x: Tensor, *others: Any, axes: Sequence[int], keepdims: int, step: Steps
) -> Tensor:
    mean = functools.partial(np.mean, axis=axes_of(axes, x.ndim) or None, keepdims=bool(keepdims))
    return _unary(Rounding.SUM, mean, step, x, *others)


@OPERATORS.define("QLinearConcat", IN_STEPS, types=like_input(1))
def qlinear_concat(
    scale: Tensor, zero_point: Tensor, *inputs: Any, axis: int, step: Steps
) -> Tensor:
    triples = zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    y = np.concatenate([dequantise(*each, step) for each in triples], axis)
    return requantise(y, scale, zero_point, zero_point.dtype, step)


@OPERATORS.define("QLinearWhere", IN_STEPS, types=like_input(1))
def qlinear_where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    *,
    step: Steps,
) -> Tensor:
    choices = dequantise(x, x_scale, x_zero_point, step), dequantise(y, y_scale, y_zero_point, step)
    return requantise(np.where(condition, *choices), scale, zero_point, x.dtype, step)


def _unary(
    rounding: Rounding,
    function: Callable[[Tensor], Any],
    step: Steps,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    scale: Tensor,
    zero_point: Tensor | None = None,
) -> Tensor:
    y = step(rounding, function, dequantise(x, x_scale, x_zero_point, step))
    return requantise(y, scale, zero_point, x.dtype, step)


def _in_layout(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    """Applies a function that takes and gives channels first."""
    return np.moveaxis(function(np.moveaxis(x, -1, 1)), 1, -1) if channels_last else function(x)
