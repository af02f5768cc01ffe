"""Layers with 8-bit weights: linear ones, an LSTM, attention and embeddings."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.ops import quantization, recurrent
from touchstone.runtimes.torch.ops.fused.attention import attend_projected
from touchstone.runtimes.torch.ops.fused.vendor import plus, vendor_operator
from touchstone.runtimes.torch.ops.quantized.qlinear import dequantize, quantize
from touchstone.runtimes.torch.tensors import AnyTensor


@vendor_operator("MatMulIntegerToFloat")
def mat_mul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    if a_zero_point is not None and a_zero_point.numel() > 1:
        raise Unsupported("several zero points for the first operand are not implemented")
    if a_scale.ndim == 1 and a_scale.numel() > 1:
        raise Unsupported("a 1-D a_scale is not implemented")
    sums = quantization.mat_mul_integer(a, b, a_zero_point, b_zero_point)
    return plus(sums * (a_scale.float() * b_scale.float()), bias).to(a_scale.dtype)


@vendor_operator("DynamicQuantizeMatMul")
def dynamic_quantize_mat_mul(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    q, scale, zero_point = quantization.dynamic_quantize_linear(a)
    assert isinstance(q, Tensor) and isinstance(zero_point, Tensor)
    return mat_mul_integer_to_float(q, b, scale, b_scale, zero_point, b_zero_point, bias)


@vendor_operator("QGemm")
def q_gemm(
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
) -> AnyTensor:
    a, b = a.T if transA else a, b.T if transB else b
    sums = plus(quantization.mat_mul_integer(a, b, a_zero_point, b_zero_point), c)
    y = sums * (alpha * a_scale * b_scale)
    return y if y_scale is None else quantize(y, y_scale, y_zero_point)


def _in_8_bits(x: Tensor) -> Tensor:
    return dequantize(*quantization.dynamic_quantize_linear(x))


@vendor_operator("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero_point: Tensor,
    r_scale: Tensor,
    r_zero_point: Tensor,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: recurrent.Direction = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> tuple[Tensor, ...]:
    def real(weights: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        by_gate = (len(weights), -1, 1)
        return (weights.mT.float() - zero_point.reshape(by_gate)) * scale.reshape(by_gate)

    w, r = real(w, w_scale, w_zero_point), real(r, r_scale, r_zero_point)
    lengths = torch.full(x.shape[1:2], len(x)) if lengths is None else lengths
    tokens = _in_8_bits(x[: int(lengths.max())])
    ways = ["forward", "reverse"] if direction == "bidirectional" else [direction]
    y = x.new_zeros(len(x), len(ways), x.shape[1], r.shape[2])
    h, c = (torch.zeros_like(y[0]) if s is None else s.clone() for s in (initial_h, initial_c))
    for d, way in enumerate(ways):
        for t in sorted(range(len(tokens)), reverse=way == "reverse"):
            # A plain LSTM takes one token at a time, so that its state can be rounded in between.
            _, new_h, new_c = recurrent.lstm(
                tokens[t : t + 1],
                w,
                r,
                bias,
                None,
                torch.stack([_in_8_bits(row) for row in h[d]]).expand_as(h),
                c,
                peepholes,
                activation_alpha=activation_alpha,
                activation_beta=activation_beta,
                activations=activations,
                clip=clip,
                direction=direction,
                hidden_size=hidden_size,
                input_forget=input_forget,
            )
            live = t < lengths
            y[t, d, live] = h[d, live] = new_h[d, live]
            c[d, live] = new_c[d, live]
    return y, h, c


@vendor_operator("QAttention")
def q_attention(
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
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000,
    num_heads: int,
    past_present_share_buffer: Literal[0] = 0,
    scale: float = 0,
    unidirectional: Literal[0, 1] = 0,
) -> tuple[Tensor, ...]:
    qkv = mat_mul_integer_to_float(
        x, weights, x_scale.float(), weight_scale, x_zero_point, weight_zero_point, bias
    )
    outputs = attend_projected(
        qkv,
        mask_index,
        None if past is None else past.float(),
        mask_filter_value=mask_filter_value,
        num_heads=num_heads,
        scale=scale,
        unidirectional=unidirectional,
    )
    return tuple(y.to(bias.dtype) for y in outputs)


@vendor_operator("QEmbedLayerNormalization")
def q_embed_layer_normalization(
    ids: Tensor, segment_ids: Tensor | None, *rest: Any, epsilon: float = 1e-12
) -> tuple[Tensor, Tensor]:
    tensors, mask, scales, zero_points = rest[:5], rest[5], rest[6:11], rest[11:]
    words, positions, segments, gamma, beta = (
        None if each[0] is None else dequantize(*each)
        for each in zip(tensors, scales, zero_points, strict=True)
    )
    assert words is not None and positions is not None
    x = F.embedding(ids, words) + F.embedding(torch.arange(ids.shape[1]), positions)
    if segment_ids is not None and segments is not None:
        x = x + F.embedding(segment_ids, segments)
    kept = torch.zeros_like(ids) if mask is None else mask
    return F.layer_norm(x, x.shape[2:], gamma, beta, epsilon), kept.sum(1, dtype=torch.int32)
