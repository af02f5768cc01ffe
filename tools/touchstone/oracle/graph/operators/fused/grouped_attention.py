"""A decoder's RotaryEmbedding, and GroupQueryAttention, whose cache has a length for each row."""

import dataclasses
from typing import Any

import numpy as np

from touchstone.numerics import steps
from touchstone.numerics.floats import finite
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import one_of
from touchstone.oracle.graph.operators.family import IN_STEPS, Flag, NodeCall
from touchstone.oracle.graph.operators.fused import attention, norms, parts

OPERATORS = parts.family()


_NORM_EPSILON = float(np.float32(1e-6))


@OPERATORS.define("RotaryEmbedding", IN_STEPS)
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
    step: Steps,
) -> Tensor:
    parts.require_unused(is_packed_batching=is_packed_batching)
    require(scale == 1, "the spec does not say what its scale multiplies")
    require_defined(num_heads or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    turned = 2 * cos.shape[1]
    by_head = (
        x if x.ndim == 4 else attention.split_heads(x, num_heads or x.shape[-1] // max(turned, 1))
    )
    batch, _, tokens, width = by_head.shape
    require(
        turned == (rotary_embedding_dim or width),
        f"its caches turn {turned} elements of a head, not {rotary_embedding_dim or width}",
    )
    parts.require_shape("position_ids", position_ids, (batch, tokens), (1,), ())
    if position_ids.ndim < 2:
        position_ids = position_ids.reshape(1, 1) + np.arange(tokens)
    y = _rotate(by_head, position_ids, cos, sin, interleaved, step)
    return y if x.ndim == 4 else attention.join_heads(y)


def _rotate(
    x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: int, step: Steps
) -> Tensor:
    """Rotates as many pairs of each head as the caches are wide, and leaves the rest."""
    parts.require_shape("sin_cache", sin, cos.shape)
    pairs = cos.shape[1]
    require_defined(2 * pairs <= x.shape[3], "its caches are wider than half a head")
    if interleaved:
        real, imaginary = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    else:
        real, imaginary = slice(pairs), slice(pairs, 2 * pairs)
    cos, sin = (parts.look_up(cache, positions)[:, None] for cache in (cos, sin))
    a, b = x[..., real], x[..., imaginary]
    straight = step.multiply(np.stack([a, b]), cos)
    across = step.multiply(np.stack([-b, a]), sin)
    y = x.copy()
    y[..., real], y[..., imaginary] = parts.add(straight, across, step)
    return y


@dataclasses.dataclass(frozen=True)
class _Lengths:
    """For each row of the batch, how many tokens it had in the cache, and how many it adds."""

    past: Tensor
    new: Tensor

    @property
    def total(self) -> Tensor:
        return np.asarray(self.past + self.new)

    def positions(self, tokens: int) -> Tensor:
        """Padding takes the position of the last token before it."""
        places = self.past[:, None] + np.arange(tokens)
        return np.asarray(np.minimum(places, self.total[:, None] - 1))


@OPERATORS.define("GroupQueryAttention", IN_STEPS)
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
    causal: Flag = 1,
    local_window_size: int = -1,
    do_rotary: Flag = 0,
    rotary_interleaved: Flag = 0,
    smooth_softmax: int = -1,
    qk_norm_epsilon: float = _NORM_EPSILON,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    call: NodeCall,
    step: Steps,
) -> tuple[Tensor, ...]:
    parts.require_unused(
        k_scale=k_scale,
        v_scale=v_scale,
        query_seqlens=query_seqlens,
        qk_output=qk_output or call.wants(3),
        sliding_window_cache=sliding_window_cache,
    )
    require(softcap >= 0, "its softcap is negative, which the formula applies and kernels ignore")
    one_of("k_quant_type", k_quant_type, ["NONE"])
    one_of("v_quant_type", v_quant_type, ["NONE"])
    require(local_window_size == -1 or (causal and local_window_size > 0), "its window is empty")
    q, k, v = _unpack(query, key, value, num_heads, kv_num_heads)
    batch, _, tokens, _ = q.shape
    longest = total_sequence_length.item()
    lengths = _lengths(seqlens_k.reshape(batch), tokens, longest)
    positions = lengths.positions(tokens)

    require_defined(
        (q_norm_weight is None) == (k_norm_weight is None), "a norm's weight is missing"
    )
    if q_norm_weight is not None and k_norm_weight is not None:
        norm = norms.Norm(qk_norm_epsilon, step, centred=False)
        q, k = norm.of_rows(q, q_norm_weight)[0], norm.of_rows(k, k_norm_weight)[0]
    if do_rotary:
        require_defined(cos is not None and sin is not None, "do_rotary needs both caches")
        assert cos is not None and sin is not None
        places = positions
        if position_ids is not None and tokens == longest:  # A first prompt reads only its start.
            places = position_ids.flat[0] + positions
        elif position_ids is not None:
            places = position_ids.reshape(batch, tokens)
        q, k = (_rotate(x, places, cos, sin, rotary_interleaved, step) for x in (q, k))

    require_defined((past_key is None) == (past_value is None), "half of the past is missing")
    keys, values = _cache(past_key, k, lengths, longest), _cache(past_value, v, lengths, longest)
    used = lengths.total.max(initial=0)
    scores = attention.attention_scores(q, keys[:, :, :used], scale, step)
    if softcap:
        scores = steps.soft_cap(scores, softcap, step)
    if attention_bias is not None:
        scores = parts.add(scores, attention_bias[..., :used], step)
    parts.require_shape("head_sink", head_sink, (num_heads,))
    sinks = np.zeros(num_heads) if head_sink is None and smooth_softmax == 1 else head_sink
    last = positions if causal else lengths.total[:, None] - 1
    y = attention.weighted_values(
        scores, values[:, :, :used], _mask(last, used, local_window_size), step, sinks
    )

    is_padding = np.arange(tokens)[:, None] >= lengths.new[:, None, None]
    is_spare = np.arange(keys.shape[2])[:, None] >= lengths.total[:, None, None, None]
    return (
        _unspecified(y, is_padding, [v, past_value], step),
        _unspecified(keys, is_spare, [k, past_key], step),
        _unspecified(values, is_spare, [v, past_value], step),
    )


def _unpack(
    query: Tensor, key: Tensor | None, value: Tensor | None, count: int, shared: int
) -> list[Tensor]:
    require_defined(shared > 0 and count % shared == 0, "kv_num_heads does not divide num_heads")
    if key is None or value is None:
        require_defined(key is value, "keys and values go together")
        return np.split(
            attention.split_heads(query, count + 2 * shared), [count, count + shared], 1
        )
    require(
        key.shape[:2] == query.shape[:2], "other numbers of keys and queries are not implemented"
    )
    parts.require_shape("value", value, key.shape)
    return [
        attention.split_heads(query, count),
        attention.split_heads(key, shared),
        attention.split_heads(value, shared),
    ]


def _lengths(seqlens_k: Tensor, tokens: int, longest: int) -> _Lengths:
    total = seqlens_k.astype(np.int64) + 1
    require_defined(
        ((total > 0) & (total <= longest)).all() and tokens <= longest,
        f"seqlens_k and {tokens} new tokens do not fit a total_sequence_length of {longest}",
    )
    if 1 < tokens < longest:
        require_defined(
            len(total) == 1 and total[0] >= tokens,
            "several tokens after a past must be one row, with no padding",
        )
    new = np.minimum(total, tokens)
    return _Lengths(total - new, new)


def _cache(past: Tensor | None, new: Tensor, lengths: _Lengths, longest: int) -> Tensor:
    """Each row's new tokens follow its own past. A past with room to spare keeps its size."""
    batch, count, _, width = new.shape
    past = new[:, :, :0] if past is None else past
    parts.require_shape("the past", past, (batch, count, past.shape[2], width))
    require_defined((lengths.past <= past.shape[2]).all(), "seqlens_k reaches beyond the past")
    cache = np.zeros((batch, count, max(longest, past.shape[2]), width))
    for row, (start, end) in enumerate(zip(lengths.past, lengths.total, strict=True)):
        cache[row, :, :start] = past[row, :, :start]
        cache[row, :, start:end] = new[row, :, : end - start]
    return cache


def _mask(last: Tensor, keys: int, window: int) -> Tensor:
    """Hides from each query the keys after its `last`, and those before its window."""
    behind = last[:, None, :, None] - np.arange(keys)
    return np.where((behind >= 0) & ((behind < window) | (window < 0)), 0, -np.inf)


def _unspecified(x: Tensor, where: Tensor, sources: list[Tensor | None], step: Steps) -> Any:
    """Marks the elements at `where` as unspecified, by allowing them a large error.

    A kernel may fill padding with zeros, or with any value that it has read from `sources`.
    """
    if not where.any():
        return x
    size = max(np.abs(finite(each)).max(initial=0) for each in sources if each is not None)
    return step(Rounding.STATED, lambda x, _: x, np.where(where, 0, x), where * float(size))
