"""The quantised forms of a transformer's fused operators."""

import functools
from typing import Any

import numpy as np
import onnx

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.family import Call, Family, Flag, Steps, like_input
from touchstone.oracle.graph.operators.fused import attention, parts
from touchstone.oracle.graph.operators.normalization import layer_normalization
from touchstone.oracle.graph.operators.quantized.levels import dequantise
from touchstone.oracle.graph.operators.quantized.products import matmul_integer_to_float

OPERATORS = Family(domain="com.microsoft")


@OPERATORS.define("QAttention", Rounding.IN_STEPS, types=like_input(2))
def qattention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: Flag = 0,
    scale: float = 0,
    mask_filter_value: float = attention.MASK_FILL,
    do_rotary: Flag = 0,
    past_present_share_buffer: int = 0,
    step: Steps,
) -> tuple[Tensor, Tensor | None]:
    parts.require_unused(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    qkv = matmul_integer_to_float(
        x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias, step=step
    )
    return attention.attend_projected(
        qkv,
        mask_index,
        past,
        num_heads=num_heads,
        unidirectional=unidirectional,
        scale=scale,
        mask_filter_value=mask_filter_value,
        step=step,
    )


@OPERATORS.define(
    "QEmbedLayerNormalization",
    Rounding.IN_STEPS,
    types=lambda inputs, _: [inputs[8], np.dtype(np.int32)],
)
def qembed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    *parameters: Any,
    epsilon: float = float(np.float32(1e-12)),
    step: Steps,
) -> tuple[Tensor, Tensor]:
    """`parameters` are the scales of the five tensors from `words` on, then their zero points."""
    require_defined(len(parameters) == 10, "it takes five scales and five zero points")
    require_defined(ids.ndim == 2, "its ids must have a batch and a sequence axis")
    require_defined((segments is None) == (segment_ids is None), "segments need ids and a table")
    require(mask is None or np.isin(mask, (0, 1)).all(), "its mask holds more than 0 and 1")

    def real(which: int, integers: Tensor) -> Tensor:
        return dequantise(integers, parameters[which], parameters[5 + which], step)

    x = real(0, _rows(words, ids))
    x = parts.add(x, real(1, _rows(positions, np.arange(ids.shape[1]))), step)
    if segments is not None and segment_ids is not None:
        x = parts.add(x, real(2, _rows(segments, segment_ids)), step)
    norm = functools.partial(
        layer_normalization,
        axis=-1,
        epsilon=epsilon,
        stash_type=onnx.TensorProto.FLOAT,
        call=Call(17, [None], []),
    )
    y = step(Rounding.FUSED, lambda *operands: norm(*operands)[0], x, real(3, gamma), real(4, beta))
    return y, np.zeros(len(ids), np.int32) if mask is None else mask.sum(1)


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    require_defined(((ids >= 0) & (ids < len(table))).all(), "an index is out of range")
    return np.asarray(table[ids])
