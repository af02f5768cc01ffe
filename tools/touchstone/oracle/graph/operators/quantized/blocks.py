"""Weights of a few bits, with a scale for each block. The activations stay floats."""

import math
from typing import Any

import numpy as np

from touchstone.numerics.floats import finite, is_wide
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import axis_of
from touchstone.oracle.graph.operators.family import Family, Steps, like_input
from touchstone.oracle.graph.operators.quantized import accuracy
from touchstone.oracle.graph.weights import once_per_weights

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


@OPERATORS.define("MatMulNBits", Rounding.IN_STEPS, coarseness=accuracy.coarseness)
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


@OPERATORS.define("MatMulBnb4", Rounding.IN_STEPS)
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


@OPERATORS.define("GatherBlockQuantized", Rounding.IN_STEPS, types=like_input(2))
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
    """A kernel may sum the codes and the zero points apart, in float32, and only then subtract.

    Each block then rounds a running total, which is as large as the zero points' share so far.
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

    Last comes a row for each input, which marks its block.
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
    """A row for each output. Blocks run on across rows, and a byte's high half comes first."""
    count = depth * width
    codes = unpack(packed.reshape(math.ceil(count / 2), 1), 4)[:, ::-1].ravel()[:count]
    scales = np.repeat(peaks.reshape(math.ceil(count / block_size)), block_size)[:count]
    weights: Tensor = (_CODE_BOOKS[quant_type][codes] * scales).reshape(width, depth)
    weights.flags.writeable = False
    return weights
