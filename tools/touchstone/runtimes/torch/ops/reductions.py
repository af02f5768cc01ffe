"""Operators that combine the elements along some axes, and the loss functions."""

import math
from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.torch.adapters import (
    from_sort_key,
    limits,
    on_bits,
    rounded_once,
    sort_key,
)
from touchstone.runtimes.torch.ops import elementwise
from touchstone.runtimes.torch.ops.activations import log_softmax
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import Ints, axis_of, ints

# Reduces the last axis of a tensor.
Reducer = Callable[[Tensor], Tensor]

_LossReduction = Literal["none", "sum", "mean"]

_NO_CLASS = torch.iinfo(torch.int64).min


def _reduction(name: str, last: int) -> Callable[[Reducer], Reducer]:
    """Registers a reducer as an operator, which gathers the axes to reduce into one for it."""

    def register(reducer: Reducer) -> Reducer:
        @operator(name, 1, last)
        def reduce(
            x: Tensor, axes: Ints | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
        ) -> Tensor:
            chosen = sorted({axis_of(axis, x.ndim) for axis in ints([] if axes is None else axes)})
            if not chosen and not noop_with_empty_axes:
                chosen = list(range(x.ndim))
            kept = [axis for axis in range(x.ndim) if axis not in chosen]
            length = math.prod(x.shape[axis] for axis in chosen)
            y = reducer(x.permute(kept + chosen).reshape(*(x.shape[i] for i in kept), length))
            if keepdims:
                y = y.reshape([1 if axis in chosen else n for axis, n in enumerate(x.shape)])
            return y

        return reducer

    return register


def _real(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.double()


@_reduction("ReduceSum", 13)
@on_bits
def _sum(x: Tensor) -> Tensor:
    return x.sum(-1, dtype=x.dtype)


@_reduction("ReduceProd", 18)
@on_bits
@rounded_once
def _product(x: Tensor) -> Tensor:
    return x.prod(-1, dtype=x.dtype)


@_reduction("ReduceMean", 18)
def _mean(x: Tensor) -> Tensor:
    if x.is_floating_point():
        return x.mean(-1)
    total = x.long().sum(-1).view(torch.int64 if x.dtype.is_signed else torch.uint64)
    count = max(x.shape[-1], 1)  # The mean of nothing is undefined, and integers have no NaN.
    return elementwise.div(total, torch.tensor(count, dtype=total.dtype)).to(x.dtype)


@_reduction("ReduceMax", 20)
def _max(x: Tensor) -> Tensor:
    if x.shape[-1] == 0:
        return torch.full(x.shape[:-1], limits(x.dtype)[0], dtype=x.dtype)
    return from_sort_key(sort_key(x).amax(-1), x.dtype)


@_reduction("ReduceMin", 20)
def _min(x: Tensor) -> Tensor:
    if x.shape[-1] == 0:
        return torch.full(x.shape[:-1], limits(x.dtype)[1], dtype=x.dtype)
    return from_sort_key(sort_key(x).amin(-1), x.dtype)


@_reduction("ReduceL1", 18)
def _l1(x: Tensor) -> Tensor:
    return _sum(elementwise.absolute(x))


@_reduction("ReduceSumSquare", 18)
@on_bits
@rounded_once
def _sum_square(x: Tensor) -> Tensor:
    return _sum(x * x)


@_reduction("ReduceL2", 18)
@rounded_once
def _l2(x: Tensor) -> Tensor:
    return _sum_square(_real(x)).sqrt().to(x.dtype)


@_reduction("ReduceLogSum", 28)
@rounded_once
def _log_sum(x: Tensor) -> Tensor:
    return _real(x).sum(-1).log().to(x.dtype)


@_reduction("ReduceLogSumExp", 28)
@rounded_once
def _log_sum_exp(x: Tensor) -> Tensor:
    return _real(x).logsumexp(-1).to(x.dtype)


def _find(search: Callable[..., Tensor], x: Tensor, axis: int, keepdims: int, last: int) -> Tensor:
    if last:
        return x.shape[axis] - 1 - search(sort_key(x).flip(axis), axis, bool(keepdims))
    return search(sort_key(x), axis, bool(keepdims))


@operator("ArgMax", 1, 13)
def arg_max(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    return _find(torch.argmax, x, axis, keepdims, select_last_index)


@operator("ArgMin", 1, 13)
def arg_min(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    return _find(torch.argmin, x, axis, keepdims, select_last_index)


def _accumulate(
    kernel: Callable[..., Tensor], neutral: int, x: Tensor, axis: int, exclusive: int, reverse: int
) -> Tensor:
    x = x.flip(axis) if reverse else x
    if exclusive and x.shape[axis]:
        x = x.roll(1, axis).index_fill(axis, torch.tensor(0), neutral)
    y = kernel(x, axis, dtype=x.dtype)
    return y.flip(axis) if reverse else y


@operator("CumSum", 11, 14)
@on_bits
def cum_sum(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    return _accumulate(torch.cumsum, 0, x, int(axis), exclusive, reverse)


@operator("CumProd", 26, 26)
@on_bits
def cum_prod(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    return _accumulate(torch.cumprod, 1, x, int(axis), exclusive, reverse)


@operator("LogCumSumExp", 29, 29)
def log_cum_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    return x.logcumsumexp(axis)


@operator("NegativeLogLikelihoodLoss", 12, 22)
def negative_log_likelihood_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: _LossReduction,
) -> Tensor:
    ignored = _NO_CLASS if ignore_index is None else ignore_index
    return F.nll_loss(x, target.long(), weight, ignore_index=ignored, reduction=reduction)


@operator("SoftmaxCrossEntropyLoss", 12, 13)
def softmax_cross_entropy_loss(
    scores: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: _LossReduction,
) -> tuple[Tensor, Tensor]:
    log_probabilities = log_softmax(scores, axis=1)
    loss = negative_log_likelihood_loss(
        log_probabilities, labels, weight, ignore_index=ignore_index, reduction=reduction
    )
    return loss, log_probabilities
