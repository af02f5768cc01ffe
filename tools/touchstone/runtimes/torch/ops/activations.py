"""Activation functions."""

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.torch.adapters import rounded_once
from touchstone.runtimes.torch.ops.shapes import flatten
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import axis_of


@operator("Relu", 6, 14)
def relu(x: Tensor) -> Tensor:
    return x.relu()


@operator("LeakyRelu", 6, 16)
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return F.leaky_relu(x, alpha)


@operator("PRelu", 7, 16)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return torch.where(x < 0, x * slope, x) if x.dtype.is_signed else x


@operator("ThresholdedRelu", 10, 22)
@rounded_once
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return torch.where(x > alpha, x, 0)


@operator("Elu", 6, 22)
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return F.elu(x, alpha)


@operator("Celu", 12, 28)
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return F.celu(x, alpha)


@operator("Selu", 6, 22)
@rounded_once
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return gamma * F.elu(x, alpha)


@operator("Gelu", 20, 20)
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"]) -> Tensor:
    return F.gelu(x, approximate=approximate)


@operator("GeGLU", 29, 29)
@rounded_once
def geglu(a: Tensor, b: Tensor, *, approximate: Literal["none", "tanh"]) -> Tensor:
    return gelu(a, approximate=approximate) * b


@operator("Sigmoid", 6, 13)
def sigmoid(x: Tensor) -> Tensor:
    return x.sigmoid()


@operator("HardSigmoid", 6, 22)
@rounded_once
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (alpha * x + beta).clamp(0, 1)


@operator("HardSwish", 14, 22)
def hard_swish(x: Tensor) -> Tensor:
    return F.hardswish(x)


@operator("Swish", 24, 24)
@rounded_once
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return x * torch.sigmoid(alpha * x)


@operator("Mish", 18, 22)
def mish(x: Tensor) -> Tensor:
    return F.mish(x)


@operator("Softplus", 1, 22)
def softplus(x: Tensor) -> Tensor:
    return F.softplus(x, threshold=40)  # At torch's 20, float64 can still tell it from x.


@operator("Softsign", 1, 22)
@rounded_once
def softsign(x: Tensor) -> Tensor:
    return x / (1 + x.abs())


@operator("Shrink", 9, 9)
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    wide = x.double()
    shrunk = torch.where(wide < -lambd, wide + bias, torch.where(wide > lambd, wide - bias, 0))
    return shrunk.to(x.dtype)


@operator("Softmax", 13, 13)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return x.softmax(axis)


@operator("LogSoftmax", 13, 13)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    return x.log_softmax(axis)


@operator("Hardmax", 13, 13)
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    if x.numel() == 0:
        return x
    return torch.zeros_like(x).scatter(axis, x.argmax(axis, keepdim=True), 1)


def _flattening(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Before opset 13, these operators take all the axes from `axis` on as one."""

    def flattened(x: Tensor, *, axis: int) -> Tensor:
        return function(flatten(x, axis=axis_of(axis, x.ndim)), axis=1).reshape(x.shape)

    return flattened


operator("Softmax", 1, 11)(_flattening(softmax))
operator("LogSoftmax", 1, 11)(_flattening(log_softmax))
operator("Hardmax", 1, 11)(_flattening(hardmax))
