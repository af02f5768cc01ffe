"""The QLinear family: a float operator between a DequantizeLinear and a QuantizeLinear."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.torch.ops import pooling, quantization
from touchstone.runtimes.torch.ops.convolution import AutoPad
from touchstone.runtimes.torch.ops.fused.vendor import vendor_operator
from touchstone.runtimes.torch.tensors import AnyTensor, elem_type_of


@vendor_operator("QuantizeLinear", any_type=True)
def quantize(
    x: Tensor, scale: Tensor, zero_point: AnyTensor | None = None, *, axis: int = 1
) -> AnyTensor:
    return quantization.quantize_linear(x.float(), scale.float(), zero_point, axis=axis)


@vendor_operator("DequantizeLinear", any_type=True)
def dequantize(
    x: AnyTensor, scale: Tensor, zero_point: AnyTensor | None = None, *, axis: int = 1
) -> Tensor:
    y = quantization.dequantize_linear(x, scale, zero_point, axis=axis)
    assert isinstance(y, Tensor)
    return y


def _like(x: Tensor, y: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> AnyTensor:
    """`y` quantised to the integer type of `x`."""
    return quantization.quantize_linear(y, scale, zero_point, output_dtype=elem_type_of(x))


def _through(function: Callable[[Tensor], Tensor], inputs: tuple[Any, ...]) -> AnyTensor:
    return _like(inputs[0], function(dequantize(*inputs[:3])), *inputs[3:])


@vendor_operator("QLinearAdd")
def add(*inputs: Any) -> AnyTensor:
    return _like(inputs[0], dequantize(*inputs[:3]) + dequantize(*inputs[3:6]), *inputs[6:])


@vendor_operator("QLinearMul")
def mul(*inputs: Any) -> AnyTensor:
    return _like(inputs[0], dequantize(*inputs[:3]) * dequantize(*inputs[3:6]), *inputs[6:])


@vendor_operator("QLinearWhere")
def where(condition: Tensor, *inputs: Any) -> AnyTensor:
    y = torch.where(condition, dequantize(*inputs[:3]), dequantize(*inputs[3:6]))
    return _like(inputs[0], y, *inputs[6:])


@vendor_operator("QLinearConcat")
def concat(scale: Tensor, zero_point: Tensor, *inputs: Any, axis: int) -> AnyTensor:
    pieces = [dequantize(*inputs[i : i + 3]) for i in range(0, len(inputs), 3)]
    return quantize(torch.cat(pieces, axis), scale, zero_point)


@vendor_operator("QLinearSigmoid")
def sigmoid(*inputs: Any) -> AnyTensor:
    return _through(torch.sigmoid, inputs)


@vendor_operator("QLinearLeakyRelu")
def leaky_relu(*inputs: Any, alpha: float = 0.01) -> AnyTensor:
    return _through(lambda x: F.leaky_relu(x, alpha), inputs)


@vendor_operator("QLinearSoftmax")
def softmax(*inputs: Any, axis: int = -1, opset: int) -> AnyTensor:
    if opset < 13:
        return _through(lambda x: x.flatten(axis).softmax(-1).view_as(x), inputs)
    return _through(lambda x: x.softmax(axis), inputs)


@vendor_operator("QLinearReduceMean")
def reduce_mean(*inputs: Any, axes: list[int], keepdims: int) -> AnyTensor:
    return _through(lambda x: x.mean(axes, keepdim=bool(keepdims)), inputs)


def _on_image(function: Callable[[Tensor], Any], channels_last: int) -> Callable[[Tensor], Any]:
    return (lambda x: function(x.movedim(-1, 1)).movedim(1, -1)) if channels_last else function


@vendor_operator("QLinearGlobalAveragePool")
def global_average_pool(*inputs: Any, channels_last: int = 0) -> AnyTensor:
    return _through(_on_image(pooling.global_average_pool, channels_last), inputs)


@vendor_operator("QLinearAveragePool")
def average_pool(
    *inputs: Any,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> AnyTensor:
    def pool(x: Tensor) -> Tensor:
        return pooling.average_pool(
            x,
            auto_pad=auto_pad,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            kernel_shape=kernel_shape,
            pads=pads,
            strides=strides,
        )

    return _through(_on_image(pool, channels_last), inputs)


@vendor_operator("QLinearConv")
def conv(
    x: Tensor,
    *others: Any,
    auto_pad: AutoPad = "NOTSET",
    channels_last: int = 0,
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Any:
    def convolve(x: Tensor) -> AnyTensor:
        return quantization.q_linear_conv(
            x,
            *others,
            auto_pad=auto_pad,
            dilations=dilations,
            group=group,
            kernel_shape=kernel_shape,
            pads=pads,
            strides=strides,
        )

    return _on_image(convolve, channels_last)(x)
