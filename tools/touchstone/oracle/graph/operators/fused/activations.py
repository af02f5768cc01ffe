"""The Gelu family, and the activations that an optimiser folds into the node before them."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # It loads `special`, which is slow, on first use.

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import axis_of, choose
from touchstone.oracle.graph.operators.family import Steps
from touchstone.oracle.graph.operators.fused import parts

OPERATORS = parts.family()

_QUICK_ALPHA = float(np.float32(1.702))


@OPERATORS.define("Gelu", Rounding.GATE)
def gelu(x: Tensor) -> Any:
    return x * scipy.special.ndtr(x)


def tanh_gelu(x: Tensor) -> Any:
    """The spec prints these constants to six places, but kernels have them in full."""
    return x * scipy.special.expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


@OPERATORS.define("QuickGelu", Rounding.GATE)
def quick_gelu(x: Tensor, *, alpha: float = _QUICK_ALPHA) -> Any:
    return x * scipy.special.expit(alpha * x)


def silu(x: Tensor) -> Any:
    return quick_gelu(x, alpha=1)


@OPERATORS.define("BiasGelu", Rounding.IN_STEPS)
def bias_gelu(x: Tensor, bias: Tensor, *, step: Steps) -> Any:
    return step(Rounding.GATE, gelu, parts.add_bias(x, bias, step))


@OPERATORS.define("FastGelu", Rounding.IN_STEPS)
def fast_gelu(x: Tensor, bias: Tensor | None = None, *, step: Steps) -> Any:
    return step(Rounding.GATE, tanh_gelu, parts.add_bias(x, bias, step))


@OPERATORS.define("GemmFastGelu", Rounding.IN_STEPS)
def gemm_fast_gelu(x: Tensor, weights: Tensor, bias: Tensor | None = None, *, step: Steps) -> Any:
    return step(Rounding.GATE, tanh_gelu, parts.project(x, weights, bias, step))


@OPERATORS.define("BiasSplitGelu", Rounding.IN_STEPS)
def bias_split_gelu(x: Tensor, bias: Tensor, *, step: Steps) -> Tensor:
    value, gate = np.split(parts.add_bias(x, bias, step), 2, -1)
    return parts.multiply(value, step(Rounding.GATE, gelu, gate), step)


@OPERATORS.define("BiasAdd", Rounding.IN_STEPS)
def bias_add(x: Tensor, bias: Tensor, skip: Tensor, *, step: Steps) -> Tensor:
    parts.require_shape("the bias", bias, x.shape[-1:])
    parts.require_shape("skip", skip, x.shape)
    return parts.total([x, bias, skip], step)


@OPERATORS.define("BiasSoftmax", Rounding.IN_STEPS)
def bias_softmax(
    x: Tensor, bias: Tensor, *, is_inner_broadcast: int, axis: int = 1, step: Steps
) -> Any:
    """The bias's shape is ignored. Each of its rows serves consecutive rows, or every nth row."""
    width = math.prod(x.shape[axis_of(axis, x.ndim) :])
    rows = bias.reshape(-1, 1, width) if is_inner_broadcast else bias.reshape(1, -1, width)
    groups = (
        x.reshape(len(rows), -1, width) if is_inner_broadcast else x.reshape(-1, *rows.shape[1:])
    )
    return step(Rounding.SOFTMAX, parts.softmax, parts.add(groups, rows, step)).reshape(x.shape)


def _elu(x: Tensor, alpha: float) -> Tensor:
    return np.where(x < 0, alpha * np.expm1(x), x)


# Each rounds as the standard operator of its name does.
_FOLDED: dict[str, tuple[Rounding, Callable[..., Any]]] = {
    "Clip": (Rounding.PASSIVE, lambda x, low, high: np.minimum(np.maximum(x, low), high)),
    "Elu": (Rounding.OFFSET, _elu),
    "HardSigmoid": (Rounding.SIGMOID, lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1)),
    "HardSwish": (Rounding.GATE, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "LeakyRelu": (Rounding.ARITHMETIC, lambda x, alpha: np.where(x < 0, alpha * x, x)),
    "Relu": (Rounding.PASSIVE, lambda x: np.maximum(x, 0)),
    "Selu": (Rounding.OFFSET, lambda x, alpha, gamma: gamma * _elu(x, alpha)),
    "Sigmoid": (Rounding.SIGMOID, lambda x: scipy.special.expit(x)),
    "Softplus": (Rounding.OFFSET, lambda x: np.logaddexp(0, x)),
    "Softsign": (Rounding.FUNCTION, lambda x: x / (1 + np.abs(x))),
    "Tanh": (Rounding.UNIT_FUNCTION, lambda x: np.tanh(x)),
    "ThresholdedRelu": (Rounding.JUMP, lambda x, alpha: np.where(x > alpha, x, 0)),
}


def parameters(name: str) -> list[str]:
    """The names of a folded activation's parameters, in order. None of them has a default."""
    return list(inspect.signature(choose("activation", name, _FOLDED)[1]).parameters)[1:]


def activate(x: Tensor, name: str, values: list[float], step: Steps) -> Any:
    if not name:
        return x
    wanted = parameters(name)
    require_defined(len(values) == len(wanted), f"{name} takes {' and '.join(wanted) or 'nothing'}")
    rounding, function = _FOLDED[name]
    return step(rounding, lambda x: function(x, *values), x)
