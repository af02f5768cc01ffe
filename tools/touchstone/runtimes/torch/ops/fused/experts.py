"""A mixture of experts."""

import functools
from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.torch.ops.fused.vendor import fused

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functools.partial(F.gelu, approximate="tanh"),
    "identity": lambda x: x,
    "relu": F.relu,
    "silu": F.silu,
}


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
            hidden = _ACTIVATIONS[activation_type](first)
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
