"""Attention and MultiHeadAttention, and the steps that every fused form of attention shares."""

import math
from collections.abc import Sequence

import numpy as np

from touchstone.numerics import steps
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.family import IN_STEPS, Flag, NodeCall
from touchstone.oracle.graph.operators.fused import parts

OPERATORS = parts.family()

MASK_FILL = -10000.0
# The score that hides a later token. Padding whose fill is this low ties with such a token.
_FUTURE_FILL = float(np.finfo(np.float32).min)


@OPERATORS.define("Attention", IN_STEPS)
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
    unidirectional: Flag = 0,
    scale: float = 0,
    mask_filter_value: float = MASK_FILL,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: Flag = 0,
    past_present_share_buffer: int = 0,
    step: Steps,
) -> tuple[Tensor, Tensor | None]:
    parts.require_unused(
        do_rotary=do_rotary,
        past_present_share_buffer=past_present_share_buffer,
        past_sequence_length=past_sequence_length,
    )
    return attend_projected(
        parts.project(x, weights, bias, step),
        mask_index,
        past,
        attention_bias,
        num_heads=num_heads,
        unidirectional=unidirectional,
        scale=scale,
        mask_filter_value=mask_filter_value,
        qkv_hidden_sizes=qkv_hidden_sizes,
        step=step,
    )


def attend_projected(
    qkv: Tensor,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: Flag = 0,
    scale: float = 0,
    mask_filter_value: float = MASK_FILL,
    qkv_hidden_sizes: Sequence[int] = (),
    step: Steps,
) -> tuple[Tensor, Tensor | None]:
    """Attention after its projection and bias, which give queries, keys and values side by side.

    Returns:
        The output, and the present state unless the keys and the values differ in width.
    """
    sizes = list(qkv_hidden_sizes) or [qkv.shape[-1] // 3] * 3
    require_defined(
        len(sizes) == 3 and sum(sizes) == qkv.shape[-1],
        f"a projection to {qkv.shape[-1]} does not split into {sizes}",
    )
    q, k, v = (split_heads(x, num_heads) for x in np.split(qkv, np.cumsum(sizes[:2]), -1))
    if past is not None:
        past_key, past_value = past
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    if mask_index is not None and mask_index.shape in ((1, 1), (len(q), 1)) and k.shape[2] > 1:
        mask_index = None  # Exporters write one column where a model has no mask.
    scores = parts.add(attention_scores(q, k, scale, step), attention_bias, step)
    mask = _mask(scores.shape, mask_index, mask_filter_value, unidirectional)
    return weighted_values(scores, v, mask, step), np.stack([k, v]) if k.shape == v.shape else None


@OPERATORS.define("MultiHeadAttention", IN_STEPS)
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
    unidirectional: Flag = 0,
    scale: float = 0,
    mask_filter_value: float = MASK_FILL,
    call: NodeCall,
    step: Steps,
) -> tuple[Tensor, ...]:
    parts.require_unused(
        past_sequence_length=past_sequence_length, cache_indirection=cache_indirection
    )
    q, k, v = _unpack(query, key, value, num_heads)
    if bias is not None:
        sizes = [num_heads * x.shape[3] for x in (q, k, v)]
        parts.require_shape("the bias", bias, (sum(sizes),))
        require(
            key is None or key.ndim != 4 or not bias[sizes[0] :].any(),
            "the spec does not say whether keys and values from a cache have their bias already",
        )
        q, k, v = (
            parts.add(x, part.reshape(num_heads, 1, -1), step)
            for x, part in zip((q, k, v), np.split(bias, np.cumsum(sizes[:2])), strict=True)
        )
    require(
        not unidirectional or q.shape[2] in (1, k.shape[2]),
        "the spec does not say which keys come before a query when their numbers differ",
    )
    require_defined((past_key is None) == (past_value is None), "half of the past is missing")
    if past_key is not None and past_value is not None:
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    scores = parts.add(attention_scores(q, k, scale, step), attention_bias, step)
    mask = _mask(scores.shape, key_padding_mask, mask_filter_value, unidirectional)
    require(
        not call.wants(3) or (mask is None and attention_bias is None),
        "the spec does not say whether its output qk includes a mask or a bias",
    )
    return weighted_values(scores, v, mask, step), k, v, scores


def _unpack(query: Tensor, key: Tensor | None, value: Tensor | None, count: int) -> list[Tensor]:
    """The queries, keys and values by head, from any of the four ways to give them."""
    if key is None:
        require_defined(value is None, "it has values but no keys")
        return _unstack(query, count, 3)
    if value is None:
        return [split_heads(query, count), *_unstack(key, count, 2)]
    if key.ndim == value.ndim == 4:
        require_defined(key.shape[1] == value.shape[1] == count, f"it does not have {count} heads")
        return [split_heads(query, count), key, value]
    return [split_heads(x, count) for x in (query, key, value)]


def _unstack(packed: Tensor, count: int, tensors: int) -> list[Tensor]:
    require_defined(
        packed.ndim == 5 and packed.shape[2:4] == (count, tensors),
        f"shape {packed.shape} does not pack {tensors} tensors of {count} heads",
    )
    return list(packed.transpose(3, 0, 2, 1, 4))


def _mask(
    shape: tuple[int, ...], padding: Tensor | None, fill: float, causal: int
) -> Tensor | None:
    """The padding mask and the causal mask as one term to add to scores of this shape."""
    batch, _, queries, keys = shape
    mask = None
    if padding is not None:
        mask = np.where(_unpadded(padding, batch, queries, keys), 0, fill)
    if causal and queries > 1:
        seen = np.tri(queries, keys, keys - queries, bool)
        mask = np.where(seen, 0 if mask is None else mask, _FUTURE_FILL)
    return mask


def _unpadded(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    require((mask >= 0).all(), "the spec does not say what a negative mask means")
    if mask.shape in ((batch, keys), (batch, queries, keys)):
        return mask.reshape(batch, 1, -1, keys) > 0
    require(
        mask.shape in ((batch,), (2 * batch,)),
        f"a mask of shape {mask.shape} for {queries} queries and {keys} keys is not implemented",
    )
    ends, *starts = mask.reshape(-1, batch, 1, 1, 1)
    key = np.arange(keys)
    return np.asarray((key < ends) & (key >= (starts[0] if starts else 0)))


def split_heads(x: Tensor, heads: int) -> Tensor:
    """From (batch, tokens, heads * width) to (batch, heads, tokens, width)."""
    require_defined(
        x.ndim == 3 and heads > 0 and x.shape[2] % heads == 0,
        f"shape {x.shape} does not hold {heads} heads",
    )
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def join_heads(x: Tensor) -> Tensor:
    batch, heads, tokens, width = x.shape
    return x.swapaxes(1, 2).reshape(batch, tokens, heads * width)


def attention_scores(q: Tensor, k: Tensor, scale: float, step: Steps) -> Tensor:
    """The scaled product of each query with each key. A scale of 0 means 1 / sqrt(width)."""
    require_defined(len(q) == len(k), "the queries and the keys differ in their batch size")
    factor = scale or 1 / math.sqrt(q.shape[3])
    scores: Tensor = step(
        Rounding.PRODUCT, np.matmul, step.multiply(q, factor), _for_each_head(k, q).mT
    )
    return scores


def weighted_values(
    scores: Tensor, v: Tensor, mask: Tensor | None, step: Steps, sinks: Tensor | None = None
) -> Tensor:
    """The values, weighted by the softmax of the scores, with their heads joined.

    Args:
        mask: Is added to the scores.
        sinks: For each head, the score of one more key, whose value is zero.
    """
    keys = scores.shape[3]
    if mask is not None:
        mask = np.broadcast_to(mask, scores.shape)
        # A mask's fill need not fit float16, so kernels add it in float32.
        scores = step(Rounding.ARITHMETIC, np.add, scores, mask, is_inner=True)
    if sinks is not None:
        column = np.broadcast_to(sinks.reshape(-1, 1, 1), (*scores.shape[:3], 1))
        scores = np.concatenate([scores, column], 3)
    weights = steps.softmax(scores, -1, step)[..., :keys]
    return join_heads(step(Rounding.PRODUCT, np.matmul, weights, _for_each_head(v, scores)))


def _for_each_head(x: Tensor, like: Tensor) -> Tensor:
    """Repeats the heads of keys or values, each of which may serve several heads of queries."""
    return x if x.shape[1] == like.shape[1] else x.repeat(like.shape[1] // x.shape[1], 1)
