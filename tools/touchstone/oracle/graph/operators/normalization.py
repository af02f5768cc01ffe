"""Normalisations. Their statistics stay in float64, whichever `stash_type` a node asks for."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from touchstone.numerics import steps
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import windows
from touchstone.oracle.graph.operators.checks import axes_of, axis_of, require_precision
from touchstone.oracle.graph.operators.family import IN_STEPS, Family, NodeCall

OPERATORS = Family()


# Before version 9, `spatial=0` gives the parameters more than one axis.
@OPERATORS.define("BatchNormalization", IN_STEPS)
@OPERATORS.define(
    "BatchNormalization",
    IN_STEPS,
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
    step: Steps,
) -> tuple[Tensor, ...]:
    require(
        training_mode or not any(call.wants(index) for index in range(1, 5)),
        "its statistics are defined only with training_mode=1, from opset 14",
    )
    channels = x[:, None] if x.ndim == 1 else x
    shape = _per_channel(channels) if spatial else channels.shape[1:]
    scale, bias = scale.reshape(shape), bias.reshape(shape)
    if not training_mode:
        given = mean.reshape(shape), variance.reshape(shape)
        return (steps.normalise_by(channels, *given, epsilon, scale, bias, step).reshape(x.shape),)
    batch = steps.normalise(channels, (0, *range(2, channels.ndim)), epsilon, scale, bias, step)
    running = (
        steps.blend(old, new.ravel(), 1 - momentum, step)
        for old, new in ((mean, batch.mean), (variance, batch.variance))
    )
    return batch.y.reshape(x.shape), *running


@OPERATORS.define("LayerNormalization", IN_STEPS)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    call: NodeCall,
    step: Steps,
) -> tuple[Tensor, Tensor, Tensor]:
    require_precision(stash_type, call.input_dtypes[0])
    y, mean, _, inverse_deviation = from_axis(x, axis, epsilon, scale, bias, step)
    return y, mean, inverse_deviation


@OPERATORS.define("RMSNormalization", IN_STEPS)
def rms_normalization(
    x: Tensor,
    scale: Tensor,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    call: NodeCall,
    step: Steps,
) -> Any:
    require_precision(stash_type, call.input_dtypes[0])
    return from_axis(x, axis, epsilon, scale, None, step, centred=False).y


def from_axis(
    x: Tensor,
    axis: int,
    epsilon: float,
    scale: Tensor,
    bias: Tensor | None,
    step: Steps,
    *,
    centred: bool = True,
) -> steps.Normalised:
    """Normalises the axes from `axis` on."""
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    require_defined(math.prod(x.shape[axes[0] :]), "the mean of no values is undefined")
    scale, bias = (
        np.broadcast_to(scale, x.shape),
        None if bias is None else np.broadcast_to(bias, x.shape),
    )
    return steps.normalise(x, axes, epsilon, scale, bias, step, centred=centred)


@OPERATORS.define("GroupNormalization", IN_STEPS, since=21)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = onnx.TensorProto.FLOAT,
    call: NodeCall,
    step: Steps,
) -> Any:
    require_precision(stash_type, call.input_dtypes[0])
    require(
        call.output_dtype != np.float64 or stash_type == onnx.TensorProto.DOUBLE,
        "backends that follow its stash_type are coarser than its float64 result",
    )
    return steps.normalise_groups(x, num_groups, epsilon, scale, bias, step).y


@OPERATORS.define("InstanceNormalization", IN_STEPS, vector_inputs="scale B")
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, step: Steps
) -> Any:
    return steps.normalise_groups(x, x.shape[1], epsilon, scale, bias, step).y


@OPERATORS.define("MeanVarianceNormalization", IN_STEPS)
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int], epsilon: float = 1e-9, step: Steps
) -> Any:
    mean, variance = steps.moments(x, axes_of(axes, x.ndim) or tuple(range(x.ndim)), step)
    deviation = step(Rounding.FUNCTION, lambda x: np.sqrt(x) + epsilon, variance, is_inner=True)
    return step.divide(step.add(x, -step.store(mean)), deviation)


@OPERATORS.define("LpNormalization", IN_STEPS)
def lp_normalization(x: Tensor, *, axis: int, p: int, step: Steps) -> Any:
    norm = functools.partial(windows.p_norm, p=p, axes=(axis_of(axis, x.ndim),))
    length = step(Rounding.SUM, norm, x, is_inner=True)
    inverse = step(
        Rounding.FUNCTION, np.reciprocal, np.where(length == 0, 1, length), is_inner=True
    )
    return step.multiply(x, inverse)


def _per_channel(x: Tensor) -> tuple[int, ...]:
    return (x.shape[1],) + (1,) * (x.ndim - 2)
