"""RotaryEmbedding and GroupQueryAttention, which goes through its batch row by row."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.ops.fused.attention import by_head, by_token
from touchstone.runtimes.torch.ops.fused.vendor import fused, refuse


def _rotate(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Rotates by a complex product. The last two axes of `x` are tokens and a head's width."""
    turns = torch.complex(F.embedding(positions, cos), F.embedding(positions, sin)).unsqueeze(-3)
    head, tail = x.tensor_split([2 * cos.shape[1]], -1)
    axis = -1 if interleaved else -2
    pairs = torch.unflatten(head, -1, (-1, 2) if interleaved else (2, -1))
    turned = torch.complex(*pairs.unbind(axis)) * turns
    return torch.cat([torch.stack([turned.real, turned.imag], axis).flatten(-2), tail], -1)


@fused("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: Literal[0, 1] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] = 1,
    is_packed_batching: Literal[0] = 0,
) -> Tensor:
    del scale, is_packed_batching
    heads = x if x.ndim == 4 else by_head(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    if 2 * cos.shape[1] != (rotary_embedding_dim or heads.shape[3]):
        raise Unsupported("caches of another width than is rotated are not implemented")
    if position_ids.ndim < 2:
        position_ids = torch.arange(heads.shape[2]) + position_ids
    y = _rotate(heads, position_ids, cos, sin, interleaved)
    return y if x.ndim == 4 else by_token(y)


def _weights(scores: Tensor, causal: int, window: int, sinks: Tensor | None) -> Tensor:
    """The attention weights for one row of the batch, whose queries are its last keys."""
    heads, queries, keys = scores.shape
    seen = torch.ones(queries, keys, dtype=torch.bool)
    if causal:
        seen = seen.tril(keys - queries)
    if window > 0:
        seen = seen.triu(keys - queries - window + 1)
    scores = scores.masked_fill(~seen, -torch.inf)
    if sinks is None:
        return scores.softmax(2)
    return torch.cat([sinks.view(-1, 1, 1).expand(heads, queries, 1), scores], 2).softmax(2)[
        ..., 1:
    ]


@fused("GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: Literal[0, 1] = 1,
    local_window_size: int = -1,
    do_rotary: Literal[0, 1] = 0,
    rotary_interleaved: Literal[0, 1] = 0,
    smooth_softmax: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: Literal[0] = 0,
    sliding_window_cache: Literal[0] = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    v_quant_type: Literal["NONE"] = "NONE",
) -> tuple[Tensor, Tensor, Tensor]:
    del qk_output, sliding_window_cache, k_quant_type, v_quant_type
    refuse(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    if softcap < 0:
        raise Unsupported("a negative softcap is not implemented")
    if key is not None and value is not None:
        if key.shape[1] != query.shape[1]:
            raise Unsupported("other numbers of keys and queries are not implemented")
        query = torch.cat([query, key, value], 2)
    counts = [num_heads, kv_num_heads, kv_num_heads]
    q, k, v = by_head(query, sum(counts)).split_with_sizes(counts, 1)
    batch, _, tokens, width = q.shape
    if q_norm_weight is not None:
        q = F.rms_norm(q, [width], q_norm_weight, qk_norm_epsilon)
        k = F.rms_norm(k, [width], k_norm_weight, qk_norm_epsilon)
    if head_sink is None and smooth_softmax == 1:
        head_sink = q.new_zeros(num_heads)

    longest = int(total_sequence_length)
    room = longest if past_key is None else max(longest, past_key.shape[2])
    y, (keys, values) = torch.zeros_like(q), q.new_zeros(2, batch, kv_num_heads, room, width)
    for row, last in enumerate(seqlens_k.flatten().tolist()):
        end = last + 1
        new = min(tokens, end)
        start = end - new
        queries, new_keys = q[row, :, :new], k[row, :, :new]
        if do_rotary:
            assert cos is not None and sin is not None, "do_rotary needs both caches"
            positions = torch.arange(start, end)
            if position_ids is not None:
                is_first = tokens == longest
                positions = positions + position_ids[0, 0] if is_first else position_ids[row, :new]
            queries = _rotate(queries, positions, cos, sin, rotary_interleaved)
            new_keys = _rotate(new_keys, positions, cos, sin, rotary_interleaved)
        if start:
            assert past_key is not None and past_value is not None, "seqlens_k needs a past"
            keys[row, :, :start] = past_key[row, :, :start]
            values[row, :, :start] = past_value[row, :, :start]
        keys[row, :, start:end], values[row, :, start:end] = new_keys, v[row, :, :new]

        shared = torch.arange(num_heads) // (num_heads // kv_num_heads)
        scores = queries @ keys[row, shared, :end].mT * (scale or width**-0.5)
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)
        if attention_bias is not None:
            scores = scores + attention_bias[row % len(attention_bias), :, :new, :end]
        weights = _weights(scores, causal, local_window_size, head_sink)
        y[row, :, :new] = weights @ values[row, shared, :end]
    return by_token(y), keys, values
