"""Products of 8-bit matrices, and the quantised forms of a transformer's fused operators.

The sum of integers is exact, and only its scaling rounds.
"""

from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import normalization, quantization
from touchstone.oracle.graph.operators.family import (
    IN_STEPS,
    Family,
    Flag,
    like_input,
    once_per_weights,
)
from touchstone.oracle.graph.operators.fused import attention, parts
from touchstone.oracle.graph.operators.quantized import qlinear
from touchstone.oracle.graph.operators.quantized.qlinear import dequantise

OPERATORS = Family(domain="com.microsoft")


@OPERATORS.define("MatMulIntegerToFloat", IN_STEPS, types=like_input(2))
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    step: Steps,
) -> Tensor:
    require(
        a_scale.ndim != 1 or a_scale.size == 1,
        "the spec gives a 1-D a_scale to the columns of A, and the kernel to those of the result",
    )
    total = _centred(a, a_zero_point) @ _weights(b, b_zero_point)
    return parts.add_bias(_scaled(total, a_scale * b_scale, step), bias, step)


@OPERATORS.define("DynamicQuantizeMatMul", IN_STEPS, types=like_input(0))
def dynamic_quantize_matmul(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    step: Steps,
) -> Tensor:
    a, a_scale, a_zero_point = qlinear.quantise_dynamically(a, step)
    return matmul_integer_to_float(
        a, b, a_scale, b_scale, a_zero_point, b_zero_point, bias, step=step
    )


@OPERATORS.define("QGemm", IN_STEPS, types=qlinear.like_input_or(8, np.float32))
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    step: Steps,
) -> Any:
    require_defined(a.ndim == b.ndim == 2, "it multiplies two matrices")
    require(
        (y_scale is None) == (y_zero_point is None),
        "with only one of y_scale and y_zero_point, the spec does not give the result's type",
    )
    weights = _weights(b, b_zero_point, transposed=bool(transB))
    total = _centred(a.T if transA else a, a_zero_point) @ weights
    if c is not None:  # C is in the units of the sum, so alpha scales C too.
        total = total + np.broadcast_to(c, total.shape)
    y = _scaled(total, alpha * qlinear.per_tensor(a_scale) * b_scale, step)
    if y_scale is None or y_zero_point is None:
        return y
    return qlinear.requantise(y, y_scale, y_zero_point, y_zero_point.dtype, step)


def _centred(a: Tensor, zero_point: Tensor | None) -> Tensor:
    qlinear.require_bytes(a, zero_point)
    require(zero_point is None or zero_point.size == 1, "a zero point by row is not implemented")
    return np.asarray(a - qlinear.per_tensor(zero_point))


@once_per_weights
def _weights(b: Tensor, zero_point: Tensor | None, *, transposed: bool = False) -> Tensor:
    qlinear.require_bytes(b, zero_point)
    return quantization.centred(b.T if transposed else b, zero_point)


def _scaled(total: Tensor, scale: Tensor, step: Steps) -> Tensor:
    """Scales an integer sum. A kernel rounds the sum, the product of scales, and the result."""
    quantization.accumulator(total)
    y: Tensor = step(Rounding.FUNCTION, np.multiply, total, scale)
    return y


@OPERATORS.define("QAttention", IN_STEPS, types=like_input(2))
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
    IN_STEPS,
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
    y = normalization.from_axis(x, -1, epsilon, real(3, gamma), real(4, beta), step).y
    return y, np.zeros(len(ids), np.int32) if mask is None else mask.sum(1)


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    require_defined(((ids >= 0) & (ids < len(table))).all(), "an index is out of range")
    return np.asarray(table[ids])
