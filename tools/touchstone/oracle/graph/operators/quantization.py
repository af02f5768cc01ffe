"""ONNX's quantisation operators, which round where the spec does.

Products of integers are computed in float64, where they are exact.
"""

from typing import Any

import numpy as np

from touchstone.numerics.floats import DType, limits
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require
from touchstone.numerics.values import Tensor, is_float
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.casts import as_declared, to_float
from touchstone.oracle.graph.operators.checks import axis_of
from touchstone.oracle.graph.operators.family import Family, NodeCall
from touchstone.oracle.graph.protos import dtype_of

OPERATORS = Family()

_FLOAT32 = np.dtype(np.float32)
_SCALES_AND_ZERO_POINTS = "x_scale x_zero_point w_scale w_zero_point y_scale y_zero_point"


@OPERATORS.define("QuantizeLinear", Rounding.QUANTISER)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    call: NodeCall,
) -> Tensor:
    del output_dtype
    division = dtype_of(precision) if precision else call.input_dtype(1)
    # Opset 23 is the first to name the division's precision. A scale that is an integer or a
    # one-byte float cannot be meant as that precision.
    if call.version < 23 or not is_float(division) or division.itemsize == 1:
        division = _FLOAT32
    x = as_declared(as_declared(x, call.input_dtype(0)), division)
    scale = as_declared(as_declared(scale, call.input_dtype(1)), division)
    steps = as_declared(x / spread(scale, x, axis, block_size), division)
    offset = spread(zero_point, x, axis, block_size)
    if is_float(call.output_dtype):
        shifted = np.where(offset == 0, steps, steps + offset)  # Keeps the sign of zero.
        return to_float(shifted, call.output_dtype, saturate, call.version)
    return saturated(np.rint(steps) + offset, call.output_dtype)


@OPERATORS.define("DequantizeLinear", Rounding.ARITHMETIC)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    del output_dtype
    steps = x.astype(np.float64) - spread(zero_point, x, axis, block_size)
    return steps * spread(scale, x, axis, block_size)


@OPERATORS.define("DynamicQuantizeLinear", Rounding.DYNAMIC_QUANTISER)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x = x.astype(np.float32)
    require(np.isfinite(x).all(), "quantising NaN or an infinity is undefined")
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / 255 if high > low else np.float32(1)
    uint8 = np.dtype(np.uint8)
    zero_point = saturated(np.rint(-low / scale), uint8)
    return saturated(np.rint(x / scale) + zero_point, uint8), np.asarray(scale), zero_point


@OPERATORS.define("MatMulInteger", Rounding.PASSIVE)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    return accumulator(centred(a, per_row(a_zero_point)) @ centred(b, b_zero_point))


@OPERATORS.define("QLinearMatMul", Rounding.QUANTISER)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    call: NodeCall,
) -> Tensor:
    product = centred(a, per_row(a_zero_point)) @ centred(b, b_zero_point)
    steps = product * (per_row(a_scale) * b_scale / y_scale.item())
    if is_float(call.output_dtype):
        return to_float(steps + y_zero_point.item(), call.output_dtype, 1, call.version)
    return saturated(np.rint(steps) + y_zero_point.item(), call.output_dtype)


@OPERATORS.define("ConvInteger", Rounding.PASSIVE, scalar_inputs=_SCALES_AND_ZERO_POINTS)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    x = centred(x, None if x_zero_point is None else x_zero_point.reshape(()))
    w = centred(w, spread(w_zero_point, w, axis=0))
    return accumulator(reference.run("Conv", 11, x, w, **attributes))


@OPERATORS.define("QLinearConv", Rounding.QUANTISER, scalar_inputs=_SCALES_AND_ZERO_POINTS)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    total = conv_integer(x, w, x_zero_point, w_zero_point, **attributes)
    scale = x_scale.item() * spread(w_scale, total, axis=1) / y_scale.item()
    steps = (total + spread(bias, total, axis=1)) * scale
    return saturated(np.rint(steps) + y_zero_point.item(), y_zero_point.dtype)


def spread(parameter: Tensor | None, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point, whether per tensor, axis or block, in a shape that broadcasts to x."""
    if parameter is None:
        return np.zeros(())
    parameter = parameter.astype(np.float64)
    if parameter.size == 1:
        return parameter.reshape(())
    axis = axis_of(axis, x.ndim)
    if block_size:
        return parameter.take(np.arange(x.shape[axis]) // block_size, axis).reshape(x.shape)
    return parameter.reshape(x.shape[axis], *[1] * (x.ndim - 1 - axis))


def per_row(parameter: Any) -> Any:
    is_vector = parameter is not None and parameter.ndim == 1 and parameter.size > 1
    return parameter[:, None] if is_vector else parameter


def centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    centred = x.astype(np.float64)
    if zero_point is not None and zero_point.any():
        centred -= zero_point
    return centred


def accumulator(total: Tensor) -> Tensor:
    require((np.abs(total) < 2**31).all(), "the sum overflows int32, with a result left open")
    return total.astype(np.int32)


def saturated(steps: Tensor, dtype: DType) -> Tensor:
    require(not np.isnan(steps).any(), "quantising NaN to an integer is undefined")
    return np.asarray(np.clip(steps, limits(dtype).min, limits(dtype).max)).astype(dtype)
