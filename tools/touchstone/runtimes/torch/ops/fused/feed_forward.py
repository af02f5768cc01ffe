"""The fused forms of feed-forward layers: activations, products, convolutions and MoE."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.ops import activations, convolution, linalg
from touchstone.runtimes.torch.ops.convolution import AutoPad
from touchstone.runtimes.torch.ops.fused.vendor import fused, plus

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

_EXPERT_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functools.partial(F.gelu, approximate="tanh"),
    "identity": lambda x: x,
    "relu": F.relu,
    "silu": F.silu,
}


@fused("Gelu")
def gelu(x: Tensor) -> Tensor:
    return F.gelu(x)


@fused("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


@fused("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.gelu(plus(x, bias), approximate="tanh")


@fused("GemmFastGelu")
def gemm_fast_gelu(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(x @ weights, bias)


@fused("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * torch.sigmoid(alpha * x)


@fused("BiasSplitGelu")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    left, right = (x + bias).chunk(2, -1)
    return left * F.gelu(right)


@fused("BiasAdd")
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip


@fused("BiasSoftmax")
def bias_softmax(x: Tensor, bias: Tensor, *, is_inner_broadcast: int, axis: int = 1) -> Tensor:
    rows = x.reshape(-1, x.shape[axis:].numel())
    bias = bias.reshape(-1, rows.shape[1])
    copies = len(rows) // len(bias)
    bias = bias.repeat_interleave(copies, 0) if is_inner_broadcast else bias.repeat(copies, 1)
    return (rows + bias).softmax(1).reshape(x.shape)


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


@fused("MoE")
def moe(
    x: Tensor,
    router: Tensor,
    w1: Tensor,
    b1: Tensor | None,
    w2: Tensor,
    b2: Tensor | None = None,
    w3: Tensor | None = None,
    b3: Tensor | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: Literal[0, 1] = 0,
    activation_type: Literal["gelu", "identity", "relu", "silu", "swiglu"] = "relu",
    activation_alpha: float = 1,
    activation_beta: float = 0,
    swiglu_fusion: Literal[0, 1, 2] = 0,
    swiglu_limit: float = torch.inf,
    swiglu_limit_after_activation: Literal[0] = 0,
    use_sparse_mixer: Literal[0] = 0,
) -> Tensor:
    del swiglu_limit_after_activation, use_sparse_mixer

    def run_expert(index: int, tokens: Tensor) -> Tensor:
        def linear(x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
            return F.linear(x, weights[index], None if bias is None else bias[index])

        first = linear(tokens, w1, b1)
        if activation_type != "swiglu":
            hidden = _EXPERT_ACTIVATIONS[activation_type](first)
            return linear(hidden if w3 is None else hidden * linear(tokens, w3, b3), w2, b2)
        if w3 is not None:
            gate, up = first, linear(tokens, w3, b3)
        elif swiglu_fusion == 2:
            gate, up = first.chunk(2, 1)
        else:
            gate, up = torch.unflatten(first, 1, (-1, 2)).unbind(2)
        gate, up = gate.clamp(max=swiglu_limit), up.clamp(-swiglu_limit, swiglu_limit)
        return linear(gate * (activation_alpha * gate).sigmoid() * (up + activation_beta), w2, b2)

    weights, experts = (
        each[:, :k] for each in router.softmax(1).sort(descending=True, stable=True)
    )
    if normalize_routing_weights:
        weights = weights / weights.sum(1, keepdim=True)
    tokens = x.flatten(0, -2)
    y = torch.zeros_like(tokens)
    for index in sorted(set(experts.flatten().tolist())):
        rows, ranks = torch.where(experts == index)
        y[rows] += weights[rows, ranks, None] * run_expert(index, tokens[rows])
    return y.reshape(x.shape)
