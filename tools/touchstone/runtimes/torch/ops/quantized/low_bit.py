"""Weights that are stored in 2, 4 or 8 bits, and scaled block by block."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.adapters import rounded_once
from touchstone.runtimes.torch.ops.casts import numbers
from touchstone.runtimes.torch.ops.fused.feed_forward import moe
from touchstone.runtimes.torch.ops.fused.vendor import vendor_operator
from touchstone.runtimes.torch.tensors import AnyTensor, along, axis_of

Bits = Literal[2, 4, 8]


def _fields(x: Tensor, bits: int) -> Tensor:
    """Each byte of the last axis as several numbers, from its least significant end."""
    places = 2 ** torch.arange(0, 8, bits, dtype=torch.int16)
    return torch.flatten(x.short().unsqueeze(-1) // places % 2**bits, -2)


@vendor_operator("MatMulNBits")
@rounded_once
def mat_mul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    # This is only a lower bound, so float32 serves every level.
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
    bits: Bits = 4,
    block_size: int,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    if b.numel() == 0:
        return F.linear(a.new_zeros(a.shape), a.new_zeros(N, K), bias)
    scales = scales.reshape(N, -1)
    if zero_points is None:
        zero_points = torch.full_like(scales, 1 << bits - 1)
    elif not zero_points.is_floating_point():
        zero_points = _fields(zero_points.reshape(N, -1), bits)
    block = torch.arange(K) // block_size if g_idx is None else g_idx[:K].long()
    levels = _fields(b.reshape(N, -1), bits)[:, :K].float()
    return F.linear(a, (levels - zero_points.reshape(N, -1)[:, block]) * scales[:, block], bias)


def _fp4_levels() -> Tensor:
    """The FP4 values, scaled to at most 1: a sign, two bits of exponent and one of fraction."""
    powers = torch.tensor([0.0, 8, 4, 2]).repeat_interleave(2)
    sizes = powers * torch.tensor([1, 1.5]).repeat(4)
    sizes[1] = 0.0625
    return torch.cat([sizes, -sizes]) / 12


def _nf4_levels() -> Tensor:
    """The NF4 values, scaled to at most 1: normal quantiles, 7 below zero and 8 above."""
    below, above = (torch.linspace(0.9677083, 0.5, n + 1)[:-1].double() for n in (7, 8))
    ndtri = torch.special.ndtri
    levels = torch.cat([-ndtri(below), torch.zeros(1), ndtri(above).flip(0)]).float()
    return levels / levels.max()


@vendor_operator("MatMulBnb4")
@rounded_once
def mat_mul_bnb4(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Literal[0, 1],
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    codes = torch.stack([b >> 4, b & 15], -1).flatten()[: N * K].long()
    levels = _nf4_levels() if quant_type else _fp4_levels()
    w = (levels[codes] * absmax.flatten()[torch.arange(N * K) // block_size]).reshape(N, K)
    return a @ (w.T if transB else w)


@vendor_operator("GatherBlockQuantized", any_type=True)
def gather_block_quantized(
    data: AnyTensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: AnyTensor | None = None,
    *,
    bits: Bits = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    in_bytes = isinstance(data, Tensor) and data.dtype == torch.uint8

    def levels(x: AnyTensor) -> Tensor:
        return (_fields(numbers(x), bits) if in_bytes else numbers(x)).float()

    table = levels(data)
    length = table.shape[quantize_axis]
    block = torch.arange(length) // (block_size or length)
    if zero_points is not None:
        table = table - levels(zero_points).index_select(quantize_axis, block)
    elif in_bytes:
        table = table - (1 << bits - 1)
    table = table * scales.float().index_select(quantize_axis, block)

    axis = axis_of(gather_axis, table.ndim)
    size, wanted = table.shape[axis], indices.flatten().long()
    exists = along((wanted >= -size) & (wanted < size), axis, table.ndim)
    y = table.index_select(axis, wanted % size).where(exists, 0).to(scales.dtype)
    return y.reshape(table.shape[:axis] + indices.shape + table.shape[axis + 1 :])


@vendor_operator("QMoE")
@rounded_once
def q_moe(
    x: Tensor,
    router: Tensor,
    *rest: Any,
    accuracy_level: int = 0,
    activation_alpha: float = 1,
    activation_beta: float = 0,
    activation_type: Literal["gelu", "identity", "relu", "silu", "swiglu"] = "relu",
    block_size: int = 0,  # The scales' shape tells it too.
    expert_weight_bits: Bits = 4,
    k: int = 1,
    normalize_routing_weights: Literal[0, 1] = 0,
    quant_type: Literal["int"] = "int",
    swiglu_fusion: Literal[0, 1, 2] = 0,
    swiglu_limit: float = torch.inf,
    use_sparse_mixer: Literal[0] = 0,
    weights_prepacked: int = -1,
) -> Tensor:
    """`rest` has the weights, scales and bias of three layers, and then their zero points."""
    if weights_prepacked != 0:
        raise Unsupported("only the plain layout of weights_prepacked=0 is implemented")
    if any(each is not None for each in rest[12:]):
        raise Unsupported("router weights and global scales are not implemented")
    given: list[Any] = [*rest, *[None] * 12]
    layers: list[Any] = []
    for layer in range(3):
        (w, scales, bias), zero_points = given[3 * layer : 3 * layer + 3], given[9 + layer]
        if w is not None:
            w = _fields(w, expert_weight_bits)
            zero = torch.full_like(scales, 1 << expert_weight_bits - 1)
            if zero_points is not None:
                zero = _fields(zero_points, expert_weight_bits).narrow(-1, 0, scales.shape[-1])
            zero, scales = (each.reshape(*w.shape[:2], -1) for each in (zero, scales))
            block = torch.arange(w.shape[2]) * scales.shape[2] // w.shape[2]
            w = (w - zero[..., block]) * scales[..., block]
        layers += [w, bias]
    return moe(
        x,
        router,
        *layers,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activation_type=activation_type,
        k=k,
        normalize_routing_weights=normalize_routing_weights,
        swiglu_fusion=swiglu_fusion,
        swiglu_limit=swiglu_limit,
    )
