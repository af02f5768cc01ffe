"""Activations, and the softmax operators, whose axis changed its meaning at opset 13."""

import math
from typing import Any

import numpy as np
import scipy  # It loads `special`, which is slow, on first use.

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import RandomModel, require
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.checks import (
    axis_of,
    is_integer,
    one_of,
    require_ordered,
)
from touchstone.oracle.graph.operators.family import Family, NodeCall

OPERATORS = Family()
OPERATORS.add("LeakyRelu", Rounding.ARITHMETIC, lambda x, *, alpha: np.where(x < 0, alpha * x, x))
OPERATORS.add("Mish", Rounding.GATE, lambda x: x * np.tanh(np.logaddexp(0, x)))
OPERATORS.add(
    "PRelu",
    Rounding.ARITHMETIC,
    lambda x, slope: np.where(x < 0, np.broadcast_to(slope, x.shape) * x, x),
)
OPERATORS.add("Softsign", Rounding.FUNCTION, lambda x: x / (1 + np.abs(x)))

_COARSE_CONSTANTS = "in float64, the spec's formula and its function's float32 constants differ"


@OPERATORS.define("HardSwish", Rounding.GATE)
def hard_swish(x: Tensor, *, call: NodeCall) -> Any:
    require(call.output_dtype != np.float64, _COARSE_CONSTANTS)
    return x * np.clip(x / 6 + 0.5, 0, 1)


@OPERATORS.define("Gelu", Rounding.GATE)
def gelu(x: Tensor, *, approximate: str, call: NodeCall) -> Any:
    require(approximate == "none" or call.output_dtype != np.float64, _COARSE_CONSTANTS)
    return _gelu(x, approximate)


def _gelu(x: Tensor, approximate: str) -> Any:
    one_of("approximate", approximate, ["none", "tanh"])
    # Both forms avoid the spec's `1 + ...`, which cancels in the negative tail.
    if approximate == "none":
        return x * scipy.special.ndtr(x)
    return x * scipy.special.expit(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


@OPERATORS.define("GeGLU", Rounding.FUSED)
def geglu(gate: Tensor, value: Tensor, *, approximate: str) -> Any:
    require(gate.shape == value.shape, "the inputs differ in shape")
    return _gelu(gate, approximate) * value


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


@OPERATORS.define("Softmax", Rounding.SOFTMAX)
def softmax(x: Tensor, *, axis: int, call: NodeCall) -> Tensor:
    return _along_axis("Softmax", x, axis, call.version)


@OPERATORS.define("LogSoftmax", Rounding.LOG_SOFTMAX)
def log_softmax(x: Tensor, *, axis: int, call: NodeCall) -> Tensor:
    return _along_axis("LogSoftmax", x, axis, call.version)


@OPERATORS.define("Hardmax", Rounding.STEP)
def hardmax(x: Tensor, *, axis: int, call: NodeCall) -> Tensor:
    require_ordered(x)
    return _along_axis("Hardmax", x, axis, call.version)


def _along_axis(name: str, x: Tensor, axis: int, version: int) -> Tensor:
    axis = axis_of(axis, x.ndim)
    # Before opset 13, the axis and all that follow it count as one.
    rows = x if version >= 13 else x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
    return reference.run(name, 13, rows, axis=axis).reshape(x.shape)
