"""Attention, and the operators that serve it."""

import math
from typing import Any

import numpy as np
import onnx

from touchstone.numerics import steps
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.checks import one_of, require_precision
from touchstone.oracle.graph.operators.family import IN_STEPS, Family, Flag, NodeCall

OPERATORS = Family()


@OPERATORS.define("Attention", IN_STEPS, vector_inputs="nonpad_kv_seqlen")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    valid_keys: Tensor | None = None,
    *,
    is_causal: Flag,
    qk_matmul_output_mode: int,
    softcap: float,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softmax_precision: int = onnx.TensorProto.FLOAT,
    call: NodeCall,
    step: Steps,
) -> tuple[Tensor, ...]:
    require(softcap >= 0, "its softcap is negative, which the formula applies and kernels ignore")
    require_precision(softmax_precision, call.input_dtypes[0])
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require(past_key is None or valid_keys is None, "nonpad_kv_seqlen cannot be used with a past")
    packed = q.ndim == 3
    if packed:
        q = _split_heads(q, q_num_heads)
        k, v = _split_heads(k, kv_num_heads), _split_heads(v, kv_num_heads)
    query = np.arange(q.shape[2])[:, None]
    if past_key is not None and past_value is not None:
        query = query + past_key.shape[2]
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)

    key = np.arange(k.shape[2])
    visible = np.full(len(key), True)
    if valid_keys is not None:
        valid_keys = valid_keys.reshape(-1, 1, 1, 1)
        query, visible = query + valid_keys - q.shape[2], key < valid_keys
    if is_causal:
        visible = visible & (key <= query)
    if left_window_size >= 0:
        visible = visible & (query - key <= left_window_size)
    if right_window_size >= 0:
        visible = visible & (key - query <= right_window_size)
    bias = np.where(visible, 0, -np.inf)
    if mask is not None:
        bias = bias + _mask_bias(mask, len(key), call.version)

    sharing = q.shape[1] // k.shape[1]
    q = step.multiply(q, 1 / math.sqrt(q.shape[3]) if scale is None else scale)
    scores = step(Rounding.PRODUCT, np.matmul, q, k.repeat(sharing, 1).mT)
    capped = steps.soft_cap(scores, softcap, step) if softcap else scores
    biases = np.broadcast_to(bias, scores.shape)
    biased = capped + biases if mask is None or mask.dtype == bool else step.add(capped, biases)
    sees_nothing = np.isneginf(bias).all(-1, keepdims=True)
    weights = np.where(sees_nothing, 0, steps.softmax(biased, -1, step))
    y = step(Rounding.PRODUCT, np.matmul, weights, v.repeat(sharing, 1))
    stage = (scores, capped, biased, weights)[qk_matmul_output_mode]
    return _join_heads(y) if packed else y, k, v, stage


def _mask_bias(mask: Tensor, keys: int, version: int) -> Tensor:
    bias = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
    if version < 24 or mask.ndim == 0:
        return bias
    missing = keys - mask.shape[-1]
    require(mask.shape[-1] > 1 or not missing, "a mask of one key may be broadcast or padded")
    return np.pad(bias, [(0, 0)] * (mask.ndim - 1) + [(0, missing)], constant_values=-np.inf)


@OPERATORS.define("LinearAttention", Rounding.GENERAL)
def linear_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    scale: float,
    update_rule: str,
    chunk_size: int,
    v_num_heads: int = 0,
    call: NodeCall,
) -> tuple[Tensor, ...]:
    del chunk_size  # A hint, which does not change results.
    one_of("update_rule", update_rule, ["linear", "gated", "delta", "gated_delta"])
    require(
        ("gated" in update_rule, "delta" in update_rule) == (decay is not None, beta is not None),
        f"decay and beta do not fit update_rule {update_rule!r}",
    )
    heads = v_num_heads or kv_num_heads
    q = _split_heads(q, q_num_heads).repeat(heads // kv_num_heads, 1)
    k = _split_heads(k, kv_num_heads).repeat(heads // kv_num_heads, 1)
    v = _split_heads(v, heads)
    batch, _, tokens, width = k.shape
    state = np.zeros((batch, heads, width, v.shape[3])) if past is None else past
    y = np.zeros((*q.shape[:3], v.shape[3]))
    states = np.zeros((batch, tokens if call.wants(2) else 0, *state.shape[1:]))
    for t in range(tokens):
        if decay is not None:
            state = state * np.exp(decay[:, t]).reshape(batch, heads, -1, 1)
        update = v[:, :, t]
        if beta is not None:
            update = beta[:, t, :, None] * (update - np.einsum("bhk,bhkv->bhv", k[:, :, t], state))
        state = state + k[:, :, t, :, None] * update[:, :, None]
        y[:, :, t] = np.einsum("bhk,bhkv->bhv", q[:, :, t], state.repeat(q.shape[1] // heads, 1))
        if call.wants(2):
            states[:, t] = state
    return _join_heads(y) * (scale or 1 / math.sqrt(width)), state, states


@OPERATORS.define("RotaryEmbedding", Rounding.GENERAL)
def rotary_embedding(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None, **attributes: Any
) -> Tensor:
    require(positions is None or (positions >= 0).all(), "a position is negative")
    return reference.run("RotaryEmbedding", 23, x, cos, sin, positions, **attributes)


@OPERATORS.define("TensorScatter", Rounding.PASSIVE)
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, **attributes: Any
) -> Tensor:
    require(starts is None or (starts >= 0).all(), "a write index is negative")
    return reference.run("TensorScatter", 24, cache, update, starts, **attributes)


def _split_heads(x: Tensor, heads: int) -> Tensor:
    require(heads > 0, "packed inputs need their number of heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _join_heads(x: Tensor) -> Tensor:
    batch, heads, tokens, width = x.shape
    return x.swapaxes(1, 2).reshape(batch, tokens, heads * width)
