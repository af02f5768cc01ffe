"""Layer and group norms, with the sums before them."""

from typing import Literal

import torch
import torch.nn.functional as F
from onnx import TensorProto
from torch import Tensor

from touchstone.runtimes.torch.adapters import widen
from touchstone.runtimes.torch.ops import normalization
from touchstone.runtimes.torch.ops.fused.vendor import plus, vendor_operator
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import axis_of, torch_dtype


@operator("LayerNormalization", 1, 16)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, inverse_deviation = normalization.layer_normalization(
        widen(x), scale, bias, axis=axis, epsilon=epsilon, stash_type=stash_type
    )
    return y.to(scale.dtype), mean, inverse_deviation


def _inverse_rms(x: Tensor, axis: int, epsilon: float) -> Tensor:
    axes = list(range(axis_of(axis, x.ndim), x.ndim))
    return (x.square().mean(axes, keepdim=True) + epsilon).rsqrt()


@operator("SimplifiedLayerNormalization", 1, 29)
def simplified_layer_normalization(
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> tuple[Tensor, Tensor]:
    inverse = _inverse_rms(widen(x), axis, epsilon)
    return (x * inverse * scale).to(scale.dtype), inverse.to(torch_dtype(stash_type))


@vendor_operator("SkipLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = plus(widen(x) + skip, bias).reshape(x.shape)
    y, mean, inverse = torch.native_layer_norm(total, x.shape[-1:], None, None, epsilon)
    return plus(y * gamma, beta).to(x.dtype), mean.float(), inverse.float(), total.to(x.dtype)


@vendor_operator("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = plus(widen(x) + skip, bias).reshape(x.shape)
    inverse = _inverse_rms(total, -1, epsilon)
    y = (total * inverse * gamma).to(x.dtype)
    return y, torch.zeros(inverse.shape), inverse.float(), total.to(x.dtype)


@vendor_operator("EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    del mask_index_type  # A hint for shape inference.
    if position_ids is None:
        position_ids = torch.arange(ids.shape[1])
    total = widen(F.embedding(ids, word_table)) + F.embedding(position_ids, position_table)
    if segment_ids is not None and segment_table is not None:
        total = total + F.embedding(segment_ids, segment_table)
    y = F.layer_norm(total, gamma.shape, widen(gamma), widen(beta), epsilon)
    words = torch.zeros(len(ids)) if mask is None else mask.count_nonzero(1)
    return y.to(word_table.dtype), words.int(), total.to(word_table.dtype)


@vendor_operator("GroupNorm")
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: Literal[0, 1],
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    image = widen(x.permute(0, 3, 1, 2) if channels_last else x).contiguous()
    y = normalization.group_normalization(image, gamma, beta, epsilon=epsilon, num_groups=groups)
    y = (F.silu(y) if activation else y).to(x.dtype)
    return y.permute(0, 2, 3, 1) if channels_last else y


@vendor_operator("SkipGroupNorm")
def skip_group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    activation: Literal[0, 1],
    groups: int,
    channels_last: Literal[1] = 1,
    epsilon: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    del channels_last
    total = plus(widen(x) + (skip if skip.ndim == 4 else skip.view(len(x), 1, 1, -1)), bias)
    y = group_norm(total, gamma, beta, activation=activation, groups=groups, epsilon=epsilon)
    return y.to(x.dtype), total.to(x.dtype)
