"""Activations, and the softmax operators, whose axis changed its meaning at opset 13."""

import math
from typing import Any

import numpy as np

from touchstone.numerics import steps
from touchstone.numerics.operation import MAGNITUDE, PROBABILITY, UNIT, Rounding
from touchstone.numerics.refusals import RandomModel, require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.checks import (
    axis_of,
    choose,
    is_integer,
    require_ordered,
)
from touchstone.oracle.graph.operators.family import IN_STEPS, Family, NodeCall

OPERATORS = Family()
OPERATORS.add("Celu", IN_STEPS, lambda x, *, alpha, step: steps.elu(x, step, alpha, width=alpha))
OPERATORS.add("Elu", IN_STEPS, lambda x, *, alpha, step: steps.elu(x, step, alpha))
OPERATORS.add("Selu", IN_STEPS, lambda x, *, alpha, gamma, step: steps.elu(x, step, alpha, gamma))
OPERATORS.add("LeakyRelu", IN_STEPS, lambda x, *, alpha, step: steps.leaky_relu(x, step, alpha))
OPERATORS.add("Mish", IN_STEPS, lambda x, *, step: steps.mish(x, step))
OPERATORS.add("Softplus", IN_STEPS, lambda x, *, step: steps.softplus(x, step), bounds=MAGNITUDE)
OPERATORS.add("Swish", IN_STEPS, lambda x, *, alpha, step: steps.swish(x, step, alpha))
OPERATORS.add(
    "PRelu",
    Rounding.ARITHMETIC,
    lambda x, slope: np.where(x < 0, np.broadcast_to(slope, x.shape) * x, x),
)
OPERATORS.add("Softsign", Rounding.FUNCTION, lambda x: x / (1 + np.abs(x)), bounds=UNIT)

_COARSE_CONSTANTS = "in float64, the spec's formula and its function's float32 constants differ"
_GELUS = {"none": steps.gelu, "tanh": steps.tanh_gelu}


@OPERATORS.define("HardSigmoid", IN_STEPS, bounds=PROBABILITY)
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float, step: Steps) -> Any:
    return steps.hard_sigmoid(x, step, alpha, beta)


@OPERATORS.define("HardSwish", IN_STEPS)
def hard_swish(x: Tensor, *, step: Steps) -> Any:
    require(step.dtype != np.float64, _COARSE_CONSTANTS)
    return steps.hard_swish(x, step)


@OPERATORS.define("Gelu", IN_STEPS)
def gelu(x: Tensor, *, approximate: str, step: Steps) -> Any:
    require(approximate == "none" or step.dtype != np.float64, _COARSE_CONSTANTS)
    return choose("approximate", approximate, _GELUS)(x, step)


@OPERATORS.define("GeGLU", IN_STEPS)
def geglu(gate: Tensor, value: Tensor, *, approximate: str, step: Steps) -> Any:
    require(gate.shape == value.shape, "the inputs differ in shape")
    return step.multiply(choose("approximate", approximate, _GELUS)(gate, step), value)


@OPERATORS.define("SwiGLU", IN_STEPS)
def swiglu(gate: Tensor, value: Tensor, *, alpha: float, step: Steps) -> Any:
    require_defined(gate.shape == value.shape, "the inputs differ in shape")
    return step.multiply(steps.swish(gate, step, alpha), value)


@OPERATORS.define("Shrink", Rounding.JUMP)
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    if is_integer(x):
        require(bias % 1 == 0, "the spec does not say how to round shrunk integers")
        bias = int(bias)
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


@OPERATORS.define("Dropout", Rounding.PASSIVE, since=7)
def dropout_without_training(x: Tensor, *, ratio: float, call: NodeCall) -> tuple[Tensor, Tensor]:
    del ratio  # These versions have no way to ask for training.
    return x, np.ones(x.shape, bool if call.version >= 10 else x.dtype)


@OPERATORS.define("Dropout", Rounding.PASSIVE, since=12)
def dropout(
    x: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    del seed  # The spec names no generator, so a seed fixes nothing.
    if training_mode is not None and training_mode.item() and (ratio is None or ratio.item()):
        raise RandomModel("it drops elements at random")
    return x, np.ones(x.shape, bool)


@OPERATORS.define("Softmax", IN_STEPS, bounds=PROBABILITY)
def softmax(x: Tensor, *, axis: int, call: NodeCall, step: Steps) -> Any:
    return steps.softmax(x, _axes(x, axis, call.version), step)


@OPERATORS.define("LogSoftmax", IN_STEPS, bounds=(-math.inf, 0))
def log_softmax(x: Tensor, *, axis: int, call: NodeCall, step: Steps) -> Any:
    return steps.log_softmax(x, _axes(x, axis, call.version), step)


@OPERATORS.define("Hardmax", Rounding.STEP)
def hardmax(x: Tensor, *, axis: int, call: NodeCall) -> Tensor:
    require_ordered(x)
    axes = _axes(x, axis, call.version)
    first = axes[0]
    rows = x.reshape(
        *x.shape[:first], math.prod(x.shape[a] for a in axes), *x.shape[axes[-1] + 1 :]
    )
    return reference.run("Hardmax", 13, rows, axis=first).reshape(x.shape)


def _axes(x: Tensor, axis: int, version: int) -> tuple[int, ...]:
    """Before opset 13, the axis and all that follow it count as one."""
    first = axis_of(axis, x.ndim)
    return (first,) if version >= 13 else tuple(range(first, x.ndim))
