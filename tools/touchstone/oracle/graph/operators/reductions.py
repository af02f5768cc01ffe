"""Reductions, rankings and losses."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from touchstone.numerics import steps
from touchstone.numerics.operation import MAGNITUDE, NOT_NEGATIVE, Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.checks import (
    axes_of,
    axis_of,
    is_integer,
    one_of,
    require_ordered,
)
from touchstone.oracle.graph.operators.family import (
    IN_STEPS,
    Family,
    Kernel,
    NodeCall,
)

OPERATORS = Family()


OPERATORS.add("GlobalAveragePool", Rounding.SUM, reference.borrow("GlobalAveragePool"))


@OPERATORS.define("ReduceMean", Rounding.SUM)
def reduce_mean(
    x: Tensor,
    axes: Tensor | Sequence[int] | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Any:
    reduced = _reduced_axes(x, axes, noop_with_empty_axes)
    count = math.prod(x.shape[axis] for axis in reduced)
    require_defined(count, "the mean of no values is undefined")
    if not is_integer(x):
        return reference.run(
            "ReduceMean", 18, x, np.array(reduced), keepdims=keepdims, noop_with_empty_axes=1
        )
    # Python's integers neither overflow nor round. The quotient is truncated, as Div's is.
    total = np.asarray(x.astype(object).sum(reduced, keepdims=bool(keepdims)), object)
    return np.asarray(np.sign(total) * (np.abs(total) // count)).astype(x.dtype)


@OPERATORS.define("ReduceLogSum", IN_STEPS)
def reduce_log_sum(
    x: Tensor,
    axes: Tensor | Sequence[int] | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
    step: Steps,
) -> Any:
    require(not is_integer(x), "the spec does not say how to round the logarithm of integers")
    reduced = _reduced_axes(x, axes, noop_with_empty_axes)
    total = step(Rounding.SUM, lambda x: x.sum(reduced, keepdims=bool(keepdims)), x)
    return step(Rounding.OFFSET, np.log, total, edges=NOT_NEGATIVE)


@OPERATORS.define("ReduceLogSumExp", IN_STEPS)
def reduce_log_sum_exp(
    x: Tensor,
    axes: Tensor | Sequence[int] | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
    step: Steps,
) -> Any:
    require(not is_integer(x), "the spec does not say how to round the logarithm of integers")
    reduced = _reduced_axes(x, axes, noop_with_empty_axes)
    y = steps.log_sum_exp(x, reduced, step)
    return y if keepdims else np.squeeze(y, reduced)


def _reduced_axes(x: Tensor, axes: Tensor | Sequence[int] | None, noop: int) -> tuple[int, ...]:
    given = () if axes is None else axes_of(axes, x.ndim)
    return given if given or noop else tuple(range(x.ndim))


def _total(name: str) -> Kernel:
    def kernel(x: Tensor, axes: Any = None, **attributes: int) -> Tensor:
        reduced = np.array(() if axes is None else axes_of(axes, x.ndim), np.int64)

        def reduce(values: Tensor) -> Tensor:
            return reference.run(name, 18, values, reduced, **attributes)

        if not is_integer(x):
            return reduce(x)
        # Some runtimes wrap a total that overflows and some saturate it, so it must fit.
        nearly = reduce(x.astype(np.float64))
        bounds = np.iinfo(x.dtype)
        fits = (nearly >= bounds.min) & (nearly <= bounds.max)
        require(fits.all(), f"the result overflows {x.dtype}")
        if name != "ReduceL2":
            return reduce(x)
        # The reference scales the values first, and so can fall just below a whole root.
        squares = reference.run("ReduceSumSquare", 18, x.astype(np.float64), reduced, **attributes)
        return np.asarray(np.sqrt(squares)).astype(x.dtype)

    return kernel


def _cumulative(name: str) -> Kernel:
    def kernel(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int, call: NodeCall) -> Tensor:
        # Exporters also give the axis as a vector of one.
        scalar = axis.reshape(())
        return reference.run(name, call.version, x, scalar, exclusive=exclusive, reverse=reverse)

    return kernel


def _ranking(name: str) -> Kernel:
    def kernel(x: Tensor, *, call: NodeCall, **attributes: Any) -> tuple[Any, ...]:
        require_ordered(x)
        return reference.run_all(name, call.version, len(call.output_dtypes), x, **attributes)

    return kernel


for _name in ("ReduceL1", "ReduceSum", "ReduceSumSquare"):
    OPERATORS.add(_name, Rounding.SUM, _total(_name))
OPERATORS.add("ReduceL2", Rounding.SUM, _total("ReduceL2"), bounds=MAGNITUDE)
OPERATORS.add("ReduceProd", Rounding.SUM, _total("ReduceProd"))
OPERATORS.add("CumSum", Rounding.SUM, _cumulative("CumSum"), scalar_inputs="axis")
OPERATORS.add("CumProd", Rounding.SUM, _cumulative("CumProd"), scalar_inputs="axis")
for _name in ("ArgMax", "ArgMin", "Unique"):
    OPERATORS.add(_name, Rounding.EXACT, _ranking(_name))
OPERATORS.add("GlobalMaxPool", Rounding.PASSIVE, _ranking("GlobalMaxPool"))


@OPERATORS.define("TopK", Rounding.EXACT, ranks=True, vector_inputs="K")
def top_k(
    x: Tensor, k: Tensor | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    count, axis = np.asarray(k).item(), axis_of(axis, x.ndim)
    require_defined(
        0 <= count <= x.shape[axis], f"k is {count}, but the axis has {x.shape[axis]} elements"
    )
    require(sorted or count <= 1, "with sorted=0, the order of the results is undefined")
    require_ordered(x)
    keys = (~x if is_integer(x) else -x) if largest else x
    indices = np.argsort(keys, axis, kind="stable").take(np.arange(count), axis)
    return np.take_along_axis(x, indices, axis), indices


@OPERATORS.define("NegativeLogLikelihoodLoss", IN_STEPS)
def negative_log_likelihood(
    log_probabilities: Tensor,
    target: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
    step: Steps,
) -> Any:
    one_of("reduction", reduction, ["none", "sum", "mean"])
    counted = np.full(target.shape, True) if ignore_index is None else target != ignore_index
    classes = np.where(counted, target, 0)
    require_defined((classes >= 0).all(), "a target is negative")
    weight = counted * (1.0 if weights is None else weights[classes])
    picked = np.take_along_axis(log_probabilities, classes[:, None], 1)[:, 0]
    loss = np.where(counted, step.multiply(-picked, weight), 0)
    if reduction == "none":
        return loss
    total = step(Rounding.SUM, np.sum, loss)
    if reduction == "sum":
        return total
    return step(Rounding.FUNCTION, np.divide, total, step(Rounding.SUM, np.sum, weight))


@OPERATORS.define("SoftmaxCrossEntropyLoss", IN_STEPS)
def softmax_cross_entropy(
    scores: Tensor, labels: Tensor, weights: Tensor | None = None, *, step: Steps, **attributes: Any
) -> tuple[Tensor, Tensor]:
    log_probabilities = steps.log_softmax(scores, 1, step)
    loss = negative_log_likelihood(log_probabilities, labels, weights, step=step, **attributes)
    return loss, log_probabilities
