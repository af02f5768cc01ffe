"""Normalizations. Statistics are kept in float32 or better, whatever `stash_type` allows."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from onnx import TensorProto
from torch import Tensor

from touchstone.runtimes.torch.adapters import rounded_once, widen
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import along, axis_of, torch_dtype


def _stash(x: Tensor, stash_type: int) -> Tensor:
    return x.double() if stash_type == TensorProto.DOUBLE else widen(x)


def _moments(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    mean = x.mean(axes, keepdim=True)
    return mean, (x - mean).square().mean(axes, keepdim=True)


def _batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    """Normalises by channel. Parameters for each element of a sample make each one a channel."""
    if x.numel() == 0:
        return x
    wide = widen(x).dtype  # ONNX lets the parameters differ in type, and torch does not.
    mean, variance, scale, bias = (t.flatten().to(wide) for t in (mean, variance, scale, bias))
    channels = x.reshape(len(x), len(scale), -1)
    y = torch.native_batch_norm(channels, scale, bias, mean, variance, False, 0, epsilon)[0]
    return y.reshape(x.shape)


@operator("BatchNormalization", 7, 9)
def batch_normalization_7(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
) -> Tensor:
    """Inference only. These versions ask for training by naming more outputs."""
    del momentum, spatial  # The first is for training; the second shows in the parameters' shapes.
    return _batch_norm(x, scale, bias, mean, variance, epsilon)


@operator("BatchNormalization", 14, 15)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    if not training_mode:
        return _batch_norm(x, scale, bias, mean, variance, epsilon)

    def updated(running: Tensor, current: Tensor) -> Tensor:
        return (widen(running) * momentum + current * (1 - momentum)).to(running.dtype)

    batch_mean, batch_variance = map(torch.flatten, _moments(widen(x), [0, *range(2, x.ndim)]))
    y = _batch_norm(x, scale, bias, batch_mean, batch_variance, epsilon)
    return y, updated(mean, batch_mean), updated(variance, batch_variance)


@operator("InstanceNormalization", 6, 22)
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return group_normalization(x, scale, bias, epsilon=epsilon, num_groups=x.shape[1])


@operator("GroupNormalization", 18, 18)
def group_normalization_18(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int
) -> Tensor:
    """This version has a scale and a bias per group, not per channel."""
    scale, bias = (t.repeat_interleave(x.shape[1] // num_groups) for t in (scale, bias))
    return group_normalization(x, scale, bias, epsilon=epsilon, num_groups=num_groups)


@operator("GroupNormalization", 21, 21)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = TensorProto.FLOAT,
) -> Tensor:
    if x.numel() == 0:
        return x
    wide = _stash(x, stash_type)
    if x[0].numel() == num_groups:  # torch does not take groups of one, each its own mean.
        return ((wide - wide) / math.sqrt(epsilon) + along(bias, 1, x.ndim)).to(x.dtype)
    return F.group_norm(wide, num_groups, scale.to(wide), bias.to(wide), epsilon).to(x.dtype)


@operator("LayerNormalization", 17, 17)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> tuple[Tensor, Tensor, Tensor]:
    wide = _stash(x, stash_type)
    # torch's kernel does not broadcast a scale or a bias.
    y, mean, inverse_deviation = torch.native_layer_norm(
        wide, x.shape[axis_of(axis, x.ndim) :], None, None, epsilon
    )
    y = y * scale if bias is None else y * scale + bias
    stash = torch_dtype(stash_type)
    return y.to(x.dtype), mean.to(stash), inverse_deviation.to(stash)


@operator("RMSNormalization", 23, 23)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int
) -> Tensor:
    y = torch.rms_norm(_stash(x, stash_type), x.shape[axis_of(axis, x.ndim) :], eps=epsilon)
    return (y * scale).to(scale.dtype)


@operator("MeanVarianceNormalization", 9, 29)
@rounded_once
def mean_variance_normalization(x: Tensor, *, axes: list[int], epsilon: float = 1e-9) -> Tensor:
    mean, variance = _moments(x, axes or list(range(x.ndim)))
    return (x - mean) / (variance.sqrt() + epsilon)


@operator("LpNormalization", 1, 22)
@rounded_once
def lp_normalization(x: Tensor, *, axis: int, p: Literal[1, 2]) -> Tensor:
    norm = x.abs().pow(p).sum(axis, keepdim=True).pow(1 / p)
    return torch.where(norm == 0, 0, x / norm)


@operator("LRN", 1, 13)
@rounded_once
def lrn(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    if x.numel() == 0:
        return x
    # An even window reaches further up the channels than down; torch's does the opposite.
    squares = F.pad(x.square().movedim(1, -1), [(size - 1) // 2, size // 2])
    sums = squares.unfold(-1, size, 1).sum(-1).movedim(-1, 1)
    return x / (bias + alpha / size * sums).pow(beta)
