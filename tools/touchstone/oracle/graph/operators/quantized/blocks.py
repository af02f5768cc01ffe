"""Operators whose weights have a few bits, and a scale for each block. Activations stay floats."""

import math
from typing import Any

import numpy as np

from touchstone.numerics.floats import finite, is_wide
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import axis_of
from touchstone.oracle.graph.operators.family import (
    IN_STEPS,
    Family,
    Flag,
    like_input,
    once_per_weights,
)
from touchstone.oracle.graph.operators.fused import parts
from touchstone.oracle.graph.operators.fused.experts import mixture_of_experts
from touchstone.oracle.graph.operators.quantized import accuracy

OPERATORS = Family(domain="com.microsoft", types=like_input(0))

_FP4_SIZES = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# By `quant_type`, what each code stands for: FP4, and the NormalFloat of QLoRA.
_CODE_BOOKS = np.array(
    [
        [*_FP4_SIZES, *-_FP4_SIZES],
        [
            *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
            *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
        ],
    ],
    np.float32,
).astype(np.float64)


@OPERATORS.define("MatMulNBits", IN_STEPS, coarseness=accuracy.coarseness)
def matmul_n_bits(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
    step: Steps,
) -> Any:
    require(not weight_prepacked, "weights that are prepacked for one device are not implemented")
    require(accuracy_level in range(5), f"accuracy_level {accuracy_level} is not implemented")
    _require_block(block_size)
    require_defined(a.shape[-1:] == (K,), f"K is {K}, but the input has shape {list(a.shape)}")
    require_defined(bias is None or bias.shape == (N,), f"the bias must have shape [{N}]")
    weights, offsets, members = _n_bit_weights(
        packed, scales, zero_points, groups, K, N, bits, block_size
    )
    y = step(Rounding.PRODUCT, _linear, a, weights, *(() if bias is None else (bias,)))
    deviation = _cancellation(finite(a), offsets, members)
    if accuracy_level in accuracy.COARSE:
        deviation = deviation + accuracy.deviation(a, weights, accuracy_level, block_size)
    return step(Rounding.STATED, lambda y, _: y, y, deviation)


@OPERATORS.define("MatMulBnb4", IN_STEPS)
def matmul_bnb4(
    a: Tensor,
    packed: Tensor,
    peaks: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
    step: Steps,
) -> Any:
    del training_mode  # It changes only what a backend keeps for the gradient.
    require(quant_type in (0, 1), f"quant_type {quant_type} is not implemented")
    _require_block(block_size)
    weights = _bnb4_weights(packed, peaks, K, N, block_size, quant_type)
    return step(Rounding.PRODUCT, _linear if transB else np.matmul, a, weights)


@OPERATORS.define("GatherBlockQuantized", IN_STEPS, types=like_input(2))
def gather_block_quantized(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    step: Steps,
) -> Any:
    gathered, blocked = axis_of(gather_axis, table.ndim), axis_of(quantize_axis, table.ndim)
    is_packed, shape = table.dtype == np.uint8, list(table.shape)
    if is_packed:
        require_defined(0 == gathered < blocked == table.ndim - 1, "bytes are gathered by row")
        shape[-1] *= 8 // bits
    elif not is_wide(table):
        require_defined(bits == 4, f"bits is {bits}, but the table holds {table.dtype}")
    if is_wide(table) and not block_size:
        block_size = max(shape[blocked], 1)
    else:
        _require_block(block_size)
    blocks = [math.ceil(n / block_size) if i == blocked else n for i, n in enumerate(shape)]
    if is_wide(table):
        require_defined(zero_points is None, "a table of floats has no zero points")
        scales = np.broadcast_to(scales, blocks)
    require_defined(list(scales.shape) == blocks, f"the scales must have shape {blocks}")

    is_inside = (-shape[gathered] <= indices) & (indices < shape[gathered])
    rows = np.where(is_inside, indices, 0).ravel() % shape[gathered]

    def for_each_element(parameter: Tensor) -> Tensor:
        picked = parameter.take(rows // block_size if gathered == blocked else rows, gathered)
        if is_packed and parameter.dtype == np.uint8:
            picked = unpack(picked, bits)
        if gathered != blocked:
            picked = picked.take(np.arange(shape[blocked]) // block_size, blocked)
        return np.asarray(picked, np.float64)

    codes = table.take(rows, gathered)
    centred = (unpack(codes, bits) if is_packed else codes).astype(np.float64)
    if zero_points is not None:
        centred -= for_each_element(zero_points)
    elif is_packed:
        centred -= 2 ** (bits - 1)
    y = step(Rounding.ARITHMETIC, np.multiply, centred, for_each_element(scales))
    # Unlike Gather, it gives zeros for an index out of range.
    y = np.where(is_inside.reshape(-1, *[1] * (table.ndim - 1 - gathered)), y, 0)
    return y.reshape((*shape[:gathered], *indices.shape, *shape[gathered + 1 :]))


def _linear(a: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
    y = a.reshape(-1, a.shape[-1]) @ weights.T
    return np.asarray(sum(bias, y)).reshape(*a.shape[:-1], len(weights))


def _cancellation(a: Tensor, offsets: Tensor, members: Tensor) -> Tensor:
    """The error of a kernel that sums the codes and zero points apart, and then subtracts.

    Each block then rounds a float32 running total, as large as the zero points' share so far.
    """
    squares = (a**2 @ members) @ offsets.T**2 + ((a @ members) @ offsets.T) ** 2
    return np.asarray(2.0**-24 * np.sqrt((offsets.shape[1] + 4) * squares))


def _require_block(size: int) -> None:
    is_valid = size >= 16 and size.bit_count() == 1
    require_defined(is_valid, f"block_size is {size}, not a power of two from 16 up")


def unpack(packed: Tensor, bits: int) -> Tensor:
    """The codes in the bytes of the last axis, the lowest bits first."""
    require(bits in (2, 4, 8), f"codes of {bits} bits are not implemented")
    require_defined(packed.dtype == np.uint8, f"packed codes are uint8, not {packed.dtype}")
    codes = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(codes, -1).reshape(*packed.shape[:-1], packed.shape[-1] * len(codes))


@once_per_weights
def _n_bit_weights(
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    groups: Tensor | None,
    depth: int,
    width: int,
    bits: int,
    block_size: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights, and each block's scaled zero point, with a row for each output.

    The third result has a one-hot row for each input, which marks that input's block.
    """
    if not packed.size:  # This is how a model leaves a projection out.
        return np.zeros((width, depth)), np.zeros((width, 1)), np.zeros((depth, 1))
    blocks = math.ceil(depth / block_size)
    groups = np.arange(depth) // block_size if groups is None else groups[:depth]
    require_defined(((groups >= 0) & (groups < blocks)).all(), "g_idx names no block")
    codes = unpack(packed.reshape(width, -1), bits).reshape(width, blocks * block_size)
    if zero_points is None:
        zero_points = np.full((width, blocks), 2.0 ** (bits - 1))
    elif not is_wide(zero_points):
        zero_points = unpack(zero_points.reshape(width, math.ceil(blocks * bits / 8)), bits)[
            :, :blocks
        ]
    zero_points, scales = zero_points.reshape(width, blocks), scales.reshape(width, blocks)
    weights = codes[:, :depth].astype(np.float64)
    weights -= zero_points.take(groups, 1)
    weights *= scales.take(groups, 1)
    weights.flags.writeable = False
    return weights, zero_points * scales, np.eye(blocks)[groups]


@once_per_weights
def _bnb4_weights(
    packed: Tensor, peaks: Tensor, depth: int, width: int, block_size: int, quant_type: int
) -> Tensor:
    """The weights, a row for each output. Blocks cross rows, and a byte's high half is first."""
    count = depth * width
    codes = unpack(packed.reshape(math.ceil(count / 2), 1), 4)[:, ::-1].ravel()[:count]
    scales = np.repeat(peaks.reshape(math.ceil(count / block_size)), block_size)[:count]
    weights: Tensor = (_CODE_BOOKS[quant_type][codes] * scales).reshape(width, depth)
    weights.flags.writeable = False
    return weights


@OPERATORS.define("QMoE", IN_STEPS)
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
        _expert_weights(fc1, fc1_scales, fc1_zero_points, *layout),
        fc1_bias,
        _expert_weights(fc2, fc2_scales, fc2_zero_points, *layout),
        fc2_bias,
        None if fc3 is None else _expert_weights(fc3, fc3_scales, fc3_zero_points, *layout),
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
def _expert_weights(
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
