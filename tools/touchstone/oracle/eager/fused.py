"""torch's fused operators, as the steps that they stand for.

The expected values come from torch's own kernels. These functions only carry the noise.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from touchstone.numerics import steps
from touchstone.numerics.floats import DType
from touchstone.numerics.operation import Bounds, Domain, Operation, Rounding
from touchstone.numerics.runs import Visitor
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.eager import backward

_NO_REDUCTION, _MEAN = 0, 1


class VisitedSteps(Steps):
    """Shows a visitor each step of one operation."""

    def __init__(self, whole: Operation, visitor: Visitor) -> None:
        super().__init__(whole.output_dtypes[0])
        self._whole, self._visitor = whole, visitor

    def __call__(
        self,
        rounding: Rounding,
        function: Callable[..., Any],
        *operands: Tensor,
        is_inner: bool = False,
        edges: Domain | None = None,
        bounds: Bounds | None = None,
        convolves: bool = False,
    ) -> Any:
        def compute(inputs: Sequence[Tensor]) -> list[Tensor]:
            return [np.asarray(function(*inputs))]

        inputs = [np.asarray(x) for x in operands]
        dtypes: list[DType] = [self.inner if is_inner else self.dtype]
        operation = Operation(
            f"a step of {self._whole.name}",
            rounding,
            inputs,
            compute(inputs),
            dtypes * len(inputs),
            dtypes,
            compute,
            self._whole.label,
            edges,
            bounds=bounds,
            convolves=convolves,
            is_inner=is_inner,
        )
        return self._visitor(operation)[0]


# Each takes the steps, a function that calls torch again on other operands and keywords, and the
# operator's arguments in the order of its schema. It gives the results, or the first few.
Expansion = Callable[..., Any]


def _of_one(function: Callable[..., Any]) -> Expansion:
    return lambda step, _, x, *parameters: function(x, step, *parameters)


def _along(function: Callable[[Tensor, steps.Axes, Steps], Any]) -> Expansion:
    return lambda step, _, x, dim, *types: function(x, dim if x.ndim else (), step)


def _log_sum_exp(step: Steps, _: Any, x: Tensor, dims: Sequence[int], keepdim: bool) -> Any:
    return steps.log_sum_exp(x, tuple(dims) if x.ndim else (), step)


def _glu(x: Tensor, step: Steps, dim: int) -> Any:
    value, gate = np.split(x, 2, dim)
    return steps.glu(value, gate, step)


def _softplus(x: Tensor, step: Steps, beta: float, threshold: float) -> Any:
    smooth = step.scale(steps.softplus(step.scale(x, beta), step), 1 / beta)
    return np.where(x * beta > threshold, x, smooth)


def _layer_norm(step: Steps, _: Any, x: Tensor, shape: Sequence[int], *rest: Any) -> Any:
    weight, bias, epsilon = rest
    found = steps.normalise(x, tuple(range(-len(shape), 0)), epsilon, weight, bias, step)
    return found.y, step.store(found.mean), step.store(found.inverse_deviation)


def _group_norm(step: Steps, _: Any, x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    *_, groups, epsilon = rest
    found = steps.normalise_groups(x, groups, epsilon, weight, bias, step)
    return found.y, step.store(found.mean), step.store(found.inverse_deviation)


def _batch_norm(step: Steps, _: Any, x: Tensor, *rest: Any) -> Any:
    """In training it also gives the batch's statistics, and then the running ones."""
    *tensors, momentum, epsilon = rest
    is_training = tensors.pop() if isinstance(tensors[-1], bool) else False
    shape = (-1,) + (1,) * (x.ndim - 2)
    weight, bias, *running = (None if each is None else each.reshape(shape) for each in tensors)
    if not is_training:
        given: list[Any] = running
        return steps.normalise_by(x, given[0], given[1], epsilon, weight, bias, step)
    y, mean, variance, inverse = steps.normalise(
        x, (0, *range(2, x.ndim)), epsilon, weight, bias, step
    )
    count = x.size / mean.size
    new = zip(running, (mean[0], variance[0] * count / (count - 1)), strict=False)
    blended = (steps.blend(old, each, momentum, step) for old, each in new if old is not None)
    return y, step.store(mean), step.store(inverse), *blended


def _loss(rounding: Rounding) -> Expansion:
    """For a loss on each element, which torch gives if it is asked for no reduction."""

    def expansion(step: Steps, again: Callable[..., Any], *arguments: Any) -> Any:
        operands = [x for x in arguments if isinstance(x, np.ndarray)]
        each = step(Rounding.GENERAL, lambda *x: again(x, reduction=_NO_REDUCTION), *operands)
        each = each if rounding is Rounding.GENERAL else step(rounding, np.positive, each)
        reduction = next(x for x in arguments if type(x) is int)
        if reduction == _NO_REDUCTION:
            return each
        return step(Rounding.SUM, np.mean if reduction == _MEAN else np.sum, each)

    return expansion


def _grid_sample(step: Steps, again: Callable[..., Any], x: Tensor, grid: Tensor, *_: Any) -> Any:
    half = 2.0 ** round(math.log2(max(x.shape[2:]) / 2))  # A power of two rounds nothing.
    return step(Rounding.INTERPOLATION, lambda x, pixels: again([x, pixels / half]), x, grid * half)


EXPANSIONS: dict[str, Expansion] = {
    "_softmax": _along(steps.softmax),
    "_safe_softmax": _along(steps.softmax),
    "_log_softmax": _along(steps.log_softmax),
    "logsumexp": _log_sum_exp,
    "celu": _of_one(lambda x, step, alpha: steps.elu(x, step, alpha, width=alpha)),
    "elu": _of_one(lambda x, step, alpha, gamma, rate: steps.elu(x, step, alpha, gamma, 1 / rate)),
    "gelu": _of_one(
        lambda x, step, how: (steps.tanh_gelu if how == "tanh" else steps.gelu)(x, step)
    ),
    "glu": _of_one(_glu),
    "hardsigmoid": _of_one(steps.hard_sigmoid),
    "hardswish": _of_one(steps.hard_swish),
    "leaky_relu": _of_one(steps.leaky_relu),
    "mish": _of_one(steps.mish),
    "silu": _of_one(steps.swish),
    "softplus": _of_one(_softplus),
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "_native_batch_norm_legit": _batch_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    **dict.fromkeys(["huber_loss", "mse_loss", "smooth_l1_loss"], _loss(Rounding.GENERAL)),
    **dict.fromkeys(
        ["binary_cross_entropy", "binary_cross_entropy_with_logits", "soft_margin_loss"],
        _loss(Rounding.OFFSET),
    ),
    # Its other result is a mask, which must stay exact.
    "multilabel_margin_loss_forward": lambda step, again, x, target, _: step(
        Rounding.GENERAL, lambda x: again([x, target]), x
    ),
    **dict.fromkeys(["grid_sampler_2d", "grid_sampler_3d"], _grid_sample),
    **dict.fromkeys(
        ["arange", "linspace"], lambda step, again, *_: steps.equal_steps(again([]), step)
    ),
    **backward.EXPANSIONS,
}


def expanded(
    whole: Operation, arguments: Sequence[Any], again: Callable[..., Any], visitor: Visitor
) -> list[Tensor]:
    """The results of an operation in `EXPANSIONS`, once a visitor has seen each of its steps."""
    with np.errstate(all="ignore"):
        given = EXPANSIONS[whole.name](VisitedSteps(whole, visitor), again, *arguments)
    outputs = list(whole.outputs)
    for index, y in enumerate(given if isinstance(given, tuple) else [given]):
        y = np.reshape(y, outputs[index].shape)
        # Only torch knows what it gives in place of NaN, as for a row that is wholly masked.
        outputs[index] = np.where(np.isnan(y), outputs[index], y)
    return outputs
