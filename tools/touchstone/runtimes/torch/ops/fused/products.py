"""Matrix products and convolutions, with transposes and activations folded in."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.ops import activations, convolution, linalg
from touchstone.runtimes.torch.ops.fused.vendor import fused, plus
from touchstone.runtimes.torch.ops.sliding import AutoPad

# Each with the keywords that it takes, in the order of `activation_params`.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (torch.clamp, ("min", "max")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (F.hardswish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "Relu": (torch.relu, ()),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (torch.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (torch.tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}


def _activate(x: Tensor, name: str, values: list[float]) -> Tensor:
    if name not in _ACTIVATIONS or len(values) != len(_ACTIVATIONS[name][1]):
        raise Unsupported(f"activation {name!r} with {len(values)} parameters is not implemented")
    function, keywords = _ACTIVATIONS[name]
    return function(x, **dict(zip(keywords, values, strict=True)))


def _arranged(x: Tensor, swap_batch: int, swap_matrix: int) -> Tensor:
    if swap_batch:
        x = x.permute(*range(1, x.ndim - 1), 0, -1)
    return x.transpose(-1, -2) if swap_matrix and x.ndim > 1 else x


@fused("FusedMatMul")
@fused("TransposeMatMul")
def fused_mat_mul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    return _arranged(a, transBatchA, transA) @ _arranged(b, transBatchB, transB) * alpha


@fused("FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    y = linalg.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    values = (activation_alpha, activation_beta, activation_gamma)
    return _activate(y, activation, [value for value in values if value is not None])


@fused("FusedConv")
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    z: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: list[float] | None = None,
    auto_pad: AutoPad = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    window: dict[str, Any] = {"dilations": dilations, "pads": pads, "strides": strides}
    y = convolution.conv(
        x, w, bias, auto_pad=auto_pad, group=group, kernel_shape=kernel_shape, **window
    )
    return _activate(plus(y, z), activation, activation_params or [])


@fused("NhwcConv")
def nhwc_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    window: dict[str, Any] = {"dilations": dilations, "pads": pads, "strides": strides}
    x, w = x.movedim(-1, 1), w.movedim(-1, 1)
    y = convolution.conv(
        x, w, bias, auto_pad=auto_pad, group=group, kernel_shape=kernel_shape, **window
    )
    return y.movedim(1, -1)
