"""Linear quantization, and the operators that compute on quantized tensors."""

import functools

import torch
from onnx import TensorProto
from torch import Tensor

from touchstone.runtimes.torch.adapters import widen
from touchstone.runtimes.torch.ops.casts import NARROW_INTEGER_RANGES, cast, numbers
from touchstone.runtimes.torch.ops.convolution import AutoPad, conv
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import AnyTensor, along, elem_type_of, torch_dtype, type_name


def _spread(parameter: AnyTensor, shape: torch.Size, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, given per tensor, per axis or per block, ready to broadcast."""
    values = numbers(parameter)
    if values.numel() == 1:
        return values.reshape(())
    if block_size:
        return values.repeat_interleave(block_size, axis).narrow(axis, 0, shape[axis])
    return along(values, axis, len(shape))


def _saturate(x: Tensor, elem_type: int) -> AnyTensor:
    if elem_type in NARROW_INTEGER_RANGES:
        low, high = NARROW_INTEGER_RANGES[elem_type]
    else:
        info = torch.iinfo(torch_dtype(elem_type))
        low, high = info.min, info.max
    return cast(x.clamp(low, high), to=elem_type)


@operator("QuantizeLinear", 24, 28, any_type=True)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: AnyTensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    before_24: bool = False,
) -> AnyTensor:
    to = output_dtype or (TensorProto.UINT8 if zero_point is None else elem_type_of(zero_point))
    scale = _spread(scale, x.shape, axis, block_size)
    dtype = torch_dtype(precision) if precision else scale.dtype
    dtype = dtype if dtype.is_floating_point else torch.float64
    y = widen(x.to(dtype) / scale.to(dtype))
    is_integer = "int" in type_name(to)
    y = y.round() if is_integer else y
    if zero_point is not None:
        y = y + _spread(zero_point, x.shape, axis, block_size).to(y.dtype)
    if is_integer:
        return _saturate(y, to)
    return cast(y, to=to, saturate=saturate, before_24=before_24)


# Before opset 24, QuantizeLinear treats infinities as the Cast of its opset does.
operator("QuantizeLinear", 10, 23, any_type=True)(
    functools.partial(quantize_linear, before_24=True)
)


@operator("DequantizeLinear", 10, 28, any_type=True)
def dequantize_linear(
    x: AnyTensor,
    scale: Tensor,
    zero_point: AnyTensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> AnyTensor:
    y = numbers(x).float()
    if zero_point is not None:
        y = y - _spread(zero_point, x.shape, axis, block_size).float()
    y = y * _spread(scale, x.shape, axis, block_size).float()
    return cast(y, to=output_dtype or elem_type_of(scale))


@operator("DynamicQuantizeLinear", 11, 11)
def dynamic_quantize_linear(x: Tensor) -> tuple[AnyTensor, Tensor, AnyTensor]:
    low, high = torch.cat([x.reshape(-1), x.new_zeros(1)]).aminmax()
    scale = torch.where(high == low, 1, (high - low) / 255)
    zero_point = _saturate((-low / scale).round(), TensorProto.UINT8)
    return quantize_linear(x, scale, zero_point), scale, zero_point


def _centred(x: Tensor, zero_point: Tensor | None, axis: int) -> Tensor:
    """`x` less its zero point, in float64, where sums of 8-bit products are exact and fast."""
    return x.double() if zero_point is None else x.double() - _per_line(zero_point, axis, x.ndim)


def _per_line(parameter: Tensor, axis: int, rank: int) -> Tensor:
    """A parameter per row, column or channel. Only a vector needs to be told its axis."""
    parameter = parameter.double()
    if parameter.numel() == 1:
        return parameter.reshape(())
    return along(parameter, axis, rank) if parameter.ndim == 1 else parameter


def _requantize(x: Tensor, scale: Tensor, zero_point: Tensor) -> AnyTensor:
    y = x / scale.double().reshape(())
    offset = zero_point.double().reshape(())
    if zero_point.is_floating_point():
        return cast(y + offset, to=elem_type_of(zero_point))
    return _saturate(y.round() + offset, elem_type_of(zero_point))


@operator("MatMulInteger", 10, 10)
def mat_mul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    return (_centred(a, a_zero_point, -2) @ _centred(b, b_zero_point, -1)).long().int()


@operator("QLinearMatMul", 10, 21)
def q_linear_mat_mul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> AnyTensor:
    a = _centred(a, a_zero_point, -2) * _per_line(a_scale, -2, a.ndim)
    b = _centred(b, b_zero_point, -1) * _per_line(b_scale, -1, b.ndim)
    return _requantize(a @ b, y_scale, y_zero_point)


@operator("ConvInteger", 10, 10)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    dilations: list[int] | None = None,
    group: int,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    y = conv(
        _centred(x, x_zero_point, 1),
        _centred(w, w_zero_point, 0),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return y.long().int()


@operator("QLinearConv", 10, 10)
def q_linear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    dilations: list[int] | None = None,
    group: int,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> AnyTensor:
    y = conv(
        _centred(x, x_zero_point, 1),
        _centred(w, w_zero_point, 0),
        None if bias is None else bias.double(),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    y = y * _per_line(x_scale, 1, y.ndim) * _per_line(w_scale, 1, y.ndim)
    return _requantize(y, y_scale, y_zero_point)
