"""The Gelu family, and other small fusions with a bias."""

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.torch.ops.fused.vendor import fused, plus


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
