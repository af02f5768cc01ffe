"""A mixture of experts whose weights are integers of a few bits."""

import math
from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.family import Family, Flag, Steps, like_input
from touchstone.oracle.graph.operators.fused import parts
from touchstone.oracle.graph.operators.fused.experts import mixture_of_experts
from touchstone.oracle.graph.operators.quantized import accuracy
from touchstone.oracle.graph.operators.quantized.blocks import unpack
from touchstone.oracle.graph.weights import once_per_weights

OPERATORS = Family(domain="com.microsoft", types=like_input(0))


@OPERATORS.define("QMoE", Rounding.IN_STEPS)
def quantized_mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    fc1: Tensor,
    fc1_scales: Tensor,
    fc1_bias: Tensor | None,
    fc2: Tensor,
    fc2_scales: Tensor,
    fc2_bias: Tensor | None = None,
    fc3: Tensor | None = None,
    fc3_scales: Tensor | None = None,
    fc3_bias: Tensor | None = None,
    fc1_zero_points: Tensor | None = None,
    fc2_zero_points: Tensor | None = None,
    fc3_zero_points: Tensor | None = None,
    *others: Tensor | None,
    expert_weight_bits: int = 4,
    block_size: int = 0,
    accuracy_level: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    k: int = 1,
    normalize_routing_weights: Flag = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1,
    activation_beta: float = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    use_sparse_mixer: int = 0,
    step: Steps,
) -> Any:
    require(all(each is None for each in others), "its inputs after the 14th are not implemented")
    require(quant_type == "int", f"quant_type {quant_type!r} is not implemented")
    # At the default of -1, the CPU reads plain weights and CUDA reads CUTLASS's interleaved ones.
    # Both can have the same shape, so the file does not say which it holds.
    require(
        weights_prepacked == 0,
        f"with weights_prepacked={weights_prepacked}, each device reads the weights in a layout of "
        "its own; if they are plain [experts, rows, columns], set weights_prepacked=0",
    )
    # The CPU's kernel for 2 bits looks its sums up in int8 tables, if the blocks suit it.
    uses_tables = expert_weight_bits == 2 and block_size % 32 == 0
    may_round = uses_tables or expert_weight_bits == 8 or accuracy_level == accuracy.INT8
    require(
        block_size <= 0 or not may_round,
        "experts that may round their activations to int8 are not implemented",
    )
    layout = expert_weight_bits, block_size
    return mixture_of_experts(
        x,
        logits,
        _weights(fc1, fc1_scales, fc1_zero_points, *layout),
        fc1_bias,
        _weights(fc2, fc2_scales, fc2_zero_points, *layout),
        fc2_bias,
        None if fc3 is None else _weights(fc3, fc3_scales, fc3_zero_points, *layout),
        fc3_bias,
        k=k,
        normalize_routing_weights=normalize_routing_weights,
        activation_type=activation_type,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        swiglu_fusion=swiglu_fusion,
        swiglu_limit=swiglu_limit,
        use_sparse_mixer=use_sparse_mixer,
        step=step,
    )


@once_per_weights
def _weights(
    packed: Tensor, scales: Tensor | None, zero_points: Tensor | None, bits: int, block_size: int
) -> Tensor:
    require(scales is not None, "integer weights have no scales")
    assert scales is not None
    codes = unpack(packed, bits).astype(np.float64)
    experts, rows, depth = codes.shape
    blocks = (depth // block_size,) if block_size > 0 else ()
    parts.require_shape("a scale", scales, (experts, rows, *blocks))
    offsets = np.full(scales.shape, 2 ** (bits - 1))
    if zero_points is not None:
        offsets = unpack(zero_points, bits)[..., : scales.shape[-1]]
    by_block = (experts, rows, *(blocks or (1,)), -1)
    centred = codes.reshape(by_block) - offsets.reshape(by_block)
    return np.asarray(centred * scales.reshape(by_block)).reshape(codes.shape)
