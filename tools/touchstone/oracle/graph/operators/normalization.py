"""Normalisations. Their statistics stay in float64, whichever `stash_type` a node asks for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import axes_of, axis_of, require_precision
from touchstone.oracle.graph.operators.family import Family, NodeCall

OPERATORS = Family()


# Before version 9, `spatial=0` gives the parameters more than one axis.
@OPERATORS.define("BatchNormalization", Rounding.FUSED)
@OPERATORS.define(
    "BatchNormalization",
    Rounding.FUSED,
    since=9,
    vector_inputs="scale B mean var input_mean input_var",
)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
    call: NodeCall,
) -> tuple[Tensor, ...]:
    require(
        training_mode or not any(call.wants(index) for index in range(1, 5)),
        "its statistics are defined only with training_mode=1, from opset 14",
    )
    channels = x[:, None] if x.ndim == 1 else x
    running: tuple[Tensor, ...] = ()
    if training_mode:
        axes = (0, *range(2, channels.ndim))
        batch_mean, batch_variance = channels.mean(axes), channels.var(axes)
        running = (
            mean * momentum + batch_mean * (1 - momentum),
            variance * momentum + batch_variance * (1 - momentum),
        )
        mean, variance = batch_mean, batch_variance
    shape = _per_channel(channels) if spatial else channels.shape[1:]
    factor = (scale / np.sqrt(variance + epsilon)).reshape(shape)
    y = (channels - mean.reshape(shape)) * factor + bias.reshape(shape)
    return y.reshape(x.shape), *running


@OPERATORS.define("LayerNormalization", Rounding.FUSED)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    call: NodeCall,
) -> tuple[Tensor, Tensor, Tensor]:
    require_precision(stash_type, call.input_dtypes[0])
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    require_defined(math.prod(x.shape[axes[0] :]), "the mean of no values is undefined")
    mean = x.mean(axes, keepdims=True)
    inverse_deviation = 1 / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    y = (x - mean) * inverse_deviation * np.broadcast_to(scale, x.shape)
    return y if bias is None else y + np.broadcast_to(bias, x.shape), mean, inverse_deviation


@OPERATORS.define("RMSNormalization", Rounding.FUSED)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int, call: NodeCall
) -> Any:
    require_precision(stash_type, call.input_dtypes[0])
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    require_defined(math.prod(x.shape[axes[0] :]), "the mean of no values is undefined")
    return (
        x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon) * np.broadcast_to(scale, x.shape)
    )


@OPERATORS.define("GroupNormalization", Rounding.CHANNEL_NORM, since=21)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = onnx.TensorProto.FLOAT,
    call: NodeCall,
) -> Any:
    require_precision(stash_type, call.input_dtypes[0])
    require(
        call.output_dtype != np.float64 or stash_type == onnx.TensorProto.DOUBLE,
        "backends that follow its stash_type are coarser than its float64 result",
    )
    groups = x.reshape(len(x), num_groups, x.shape[1] // num_groups, *x.shape[2:])
    axes = tuple(range(2, groups.ndim))
    deviation = np.sqrt(groups.var(axes, keepdims=True) + epsilon)
    y = ((groups - groups.mean(axes, keepdims=True)) / deviation).reshape(x.shape)
    return y * scale.reshape(_per_channel(x)) + bias.reshape(_per_channel(x))


@OPERATORS.define("MeanVarianceNormalization", Rounding.FUSED)
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int], epsilon: float = 1e-9) -> Any:
    reduced = axes_of(axes, x.ndim) or None
    return (x - x.mean(reduced, keepdims=True)) / (x.std(reduced, keepdims=True) + epsilon)


def _per_channel(x: Tensor) -> tuple[int, ...]:
    return (x.shape[1],) + (1,) * (x.ndim - 2)
