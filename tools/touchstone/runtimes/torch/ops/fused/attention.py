"""Attention and MultiHeadAttention, on torch's own fused kernel."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.ops.fused.vendor import fused, plus, refuse


def by_head(x: Tensor, heads: int) -> Tensor:
    return torch.unflatten(x, 2, (heads, -1)).transpose(1, 2)


def by_token(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _is_padding(mask: Tensor, batch: int, keys: int) -> Tensor:
    if mask.ndim == 2:
        return mask[:, None, None] == 0
    if mask.ndim == 3:
        return mask[:, None] == 0
    if mask.ndim != 1 or len(mask) > 2 * batch:
        raise Unsupported(f"a mask of shape {list(mask.shape)} is not implemented")
    padding = torch.arange(keys) >= mask[:batch, None]
    if len(mask) > batch:
        padding |= torch.arange(keys) < mask[batch:, None]
    return padding[:, None, None]


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    causal: int,
    scale: float,
    fill: float,
) -> Tensor:
    queries, keys = q.shape[2], k.shape[2]
    offsets = q.new_zeros(queries, keys)
    if mask is not None:
        offsets = torch.where(_is_padding(mask, len(q), keys), fill, offsets)
    if causal:
        later = torch.ones(queries, keys, dtype=torch.bool).triu(keys - queries + 1)
        offsets = offsets.masked_fill(later, torch.finfo(q.dtype).min)
    y = F.scaled_dot_product_attention(q, k, v, plus(offsets, bias), scale=scale or None)
    return by_token(y)


def attend_projected(
    qkv: Tensor,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: Literal[0, 1] = 0,
    scale: float = 0,
    mask_filter_value: float = -10000,
    qkv_hidden_sizes: list[int] | None = None,
) -> tuple[Tensor, ...]:
    """Attention after its projection and bias: the output, and the present state if it has one."""
    pieces = qkv.split_with_sizes(qkv_hidden_sizes, 2) if qkv_hidden_sizes else qkv.chunk(3, 2)
    q, k, v = (by_head(piece, num_heads) for piece in pieces)
    if past is not None:
        k, v = torch.cat([past, torch.stack([k, v])], 3)
    if mask_index is not None and mask_index.shape[1:] == (1,) and k.shape[2] > 1:
        mask_index = None  # Exporters write one column where a model has no mask.
    y = _attend(
        q,
        k,
        v,
        mask_index,
        attention_bias,
        causal=unidirectional,
        scale=scale,
        fill=mask_filter_value,
    )
    return (y, torch.stack([k, v])) if k.shape == v.shape else (y,)


@fused("Attention")
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: Literal[0, 1] = 0,
    scale: float = 0,
    mask_filter_value: float = -10000,
    qkv_hidden_sizes: list[int] | None = None,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> tuple[Tensor, ...]:
    del do_rotary, past_present_share_buffer
    refuse(past_sequence_length=past_sequence_length)
    return attend_projected(
        F.linear(x, weights.T, bias),
        mask_index,
        past,
        attention_bias,
        num_heads=num_heads,
        unidirectional=unidirectional,
        scale=scale,
        mask_filter_value=mask_filter_value,
        qkv_hidden_sizes=qkv_hidden_sizes,
    )


@fused("MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: Literal[0, 1] = 0,
    scale: float = 0,
    mask_filter_value: float = -10000,
    output_count: int,
) -> tuple[Tensor, ...]:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is None:
        query, key, value = (x.flatten(2) for x in query.unbind(3))
    elif value is None:
        key, value = (x.flatten(2) for x in key.unbind(3))
    elif key.ndim == 4:
        key, value = by_token(key), by_token(value)
    given = [query, key, value]
    if bias is not None:
        biases = bias.split_with_sizes([x.shape[2] for x in given])
        given = [x + each for x, each in zip(given, biases, strict=True)]
    q, k, v = (by_head(x, num_heads) for x in given)
    if past_key is not None and past_value is not None:
        k, v = torch.cat([past_key, k], 2), torch.cat([past_value, v], 2)
    y = _attend(
        q,
        k,
        v,
        key_padding_mask,
        attention_bias,
        causal=unidirectional,
        scale=scale,
        fill=mask_filter_value,
    )
    if output_count < 4:
        return y, k, v
    return y, k, v, q @ k.mT * (scale or q.shape[3] ** -0.5)
