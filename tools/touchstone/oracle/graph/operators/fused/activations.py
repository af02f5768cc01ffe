"""The Gelu family, and the activations that an optimiser folds into the node before them."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # It loads `special`, which is slow, on first use.

from touchstone.numerics import steps
from touchstone.numerics.operation import PROBABILITY, Rounding
from touchstone.numerics.refusals import require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import axis_of, choose
from touchstone.oracle.graph.operators.family import IN_STEPS
from touchstone.oracle.graph.operators.fused import parts

OPERATORS = parts.family()

_QUICK_ALPHA = float(np.float32(1.702))


OPERATORS.add("Gelu", IN_STEPS, lambda x, *, step: steps.gelu(x, step))


@OPERATORS.define("QuickGelu", IN_STEPS)
def quick_gelu(x: Tensor, *, alpha: float = _QUICK_ALPHA, step: Steps) -> Any:
    return steps.swish(x, step, alpha)


@OPERATORS.define("BiasGelu", IN_STEPS)
def bias_gelu(x: Tensor, bias: Tensor, *, step: Steps) -> Any:
    return steps.gelu(parts.add_bias(x, bias, step), step)


@OPERATORS.define("FastGelu", IN_STEPS)
def fast_gelu(x: Tensor, bias: Tensor | None = None, *, step: Steps) -> Any:
    """The spec prints its constants to six places, but kernels have them in full."""
    return steps.tanh_gelu(parts.add_bias(x, bias, step), step)


@OPERATORS.define("GemmFastGelu", IN_STEPS)
def gemm_fast_gelu(x: Tensor, weights: Tensor, bias: Tensor | None = None, *, step: Steps) -> Any:
    return steps.tanh_gelu(parts.project(x, weights, bias, step), step)


@OPERATORS.define("BiasSplitGelu", IN_STEPS)
def bias_split_gelu(x: Tensor, bias: Tensor, *, step: Steps) -> Any:
    value, gate = np.split(parts.add_bias(x, bias, step), 2, -1)
    return step.multiply(value, steps.gelu(gate, step))


@OPERATORS.define("BiasAdd", IN_STEPS)
def bias_add(x: Tensor, bias: Tensor, skip: Tensor, *, step: Steps) -> Tensor:
    parts.require_shape("the bias", bias, x.shape[-1:])
    parts.require_shape("skip", skip, x.shape)
    return parts.total([x, bias, skip], step)


@OPERATORS.define("BiasSoftmax", IN_STEPS, bounds=PROBABILITY)
def bias_softmax(
    x: Tensor, bias: Tensor, *, is_inner_broadcast: int, axis: int = 1, step: Steps
) -> Any:
    """The bias's shape is ignored. Each of its rows serves consecutive rows, or every nth row."""
    width = math.prod(x.shape[axis_of(axis, x.ndim) :])
    rows = bias.reshape(-1, 1, width) if is_inner_broadcast else bias.reshape(1, -1, width)
    groups = (
        x.reshape(len(rows), -1, width) if is_inner_broadcast else x.reshape(-1, *rows.shape[1:])
    )
    return steps.softmax(parts.add(groups, rows, step), -1, step).reshape(x.shape)


def _primitive(rounding: Rounding, function: Callable[[Tensor], Any]) -> Callable[..., Any]:
    return lambda x, step: step(rounding, function, x)


# Each takes x, the steps and its parameters, and rounds as the standard operator of its name does.
_FOLDED: dict[str, Callable[..., Any]] = {
    "Clip": lambda x, _, low, high: np.minimum(np.maximum(x, low), high),
    "Elu": lambda x, step, alpha: steps.elu(x, step, alpha),
    "HardSigmoid": steps.hard_sigmoid,
    "HardSwish": steps.hard_swish,
    "LeakyRelu": steps.leaky_relu,
    "Relu": lambda x, _: np.maximum(x, 0),
    "Selu": lambda x, step, alpha, gamma: steps.elu(x, step, alpha, gamma),
    "Sigmoid": _primitive(Rounding.OFFSET, lambda x: scipy.special.expit(x)),
    "Softplus": steps.softplus,
    "Softsign": _primitive(Rounding.FUNCTION, lambda x: x / (1 + np.abs(x))),
    "Tanh": _primitive(Rounding.FUNCTION, np.tanh),
    "ThresholdedRelu": lambda x, step, alpha: step(
        Rounding.JUMP, lambda x: np.where(x > alpha, x, 0), x
    ),
}


def parameters(name: str) -> list[str]:
    """The names of a folded activation's parameters, in order. A node must give them all."""
    return list(inspect.signature(choose("activation", name, _FOLDED)).parameters)[2:]


def activate(x: Tensor, name: str, values: list[float], step: Steps) -> Any:
    if not name:
        return x
    wanted = parameters(name)
    require_defined(len(values) == len(wanted), f"{name} takes {' and '.join(wanted) or 'nothing'}")
    return _FOLDED[name](x, step, *values)
