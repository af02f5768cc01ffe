"""Fused operators, written as the steps that they stand for.

Each step rounds as an operator of its own would. So a fused operator is allowed what its expansion
is, and needs no rule of its own. ONNX's operators and torch's share these functions.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads `special`, which is slow, on first use.

from touchstone.numerics.floats import DType, finite, fits, precision
from touchstone.numerics.operation import (
    PROBABILITY,
    SHARED,
    Bounds,
    Domain,
    Rounding,
)
from touchstone.numerics.values import Tensor

Axes = int | tuple[int, ...]


class Steps:
    """Computes the steps of one fused operator. A front end's subclass shows each to a visitor.

    Attributes:
        dtype: The operator's float type, in which a step's result may be stored.
        inner: The type in which kernels keep sums and statistics: float32 at least.
    """

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.inner: DType = dtype if dtype == np.float64 else np.dtype(np.float32)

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
        """What `function` gives for `operands`: a tensor, or a tuple of them.

        Args:
            is_inner: Whether the result is held in the `inner` type.
            edges: Its `Operation.domain`. `bounds` and `convolves` are that class's too.
        """
        return function(*operands)

    def add(self, x: Tensor, y: Tensor | float) -> Any:
        return self(Rounding.ARITHMETIC, np.add, x, np.asarray(y, float))

    def multiply(self, x: Tensor, y: Tensor | float) -> Any:
        return self(Rounding.SCALING, np.multiply, x, np.asarray(y, float))

    def divide(self, x: Tensor, y: Tensor | float) -> Any:
        return self(Rounding.SCALING, np.divide, x, np.asarray(y, float))

    def scale(self, x: Tensor, factor: float) -> Any:
        return x if factor == 1 else self.multiply(x, factor)

    def store(self, x: Tensor) -> Any:
        return self(Rounding.ARITHMETIC, np.positive, x)

    def error_of(self, x: Tensor, rounding: Rounding = Rounding.FUNCTION, **keywords: Any) -> Any:
        """The error alone of a step that gives `x`.

        It is for a step that kernels take and the oracle must not, since digits cancel after it.
        """
        return finite(self(rounding, np.positive, x, **keywords) - x)

    def stated(self, x: Tensor, deviation: Tensor) -> Any:
        """`x` with an error of that standard deviation."""
        return self(Rounding.STATED, lambda x, _: x, x, deviation, is_inner=True)


# For a caller that treats a fused operator as one step.
UNSEEN = Steps(np.dtype(np.float64))


def softmax(x: Tensor, axes: Axes, step: Steps) -> Any:
    powers = step(Rounding.FUNCTION, np.exp, _below_peak(x, axes, step))
    total = _total(powers, axes, step)
    inverse = step(Rounding.FUNCTION, np.reciprocal, total, is_inner=True)
    return step(Rounding.SCALING, np.multiply, powers, inverse, bounds=PROBABILITY)


def log_softmax(x: Tensor, axes: Axes, step: Steps) -> Any:
    shifted = _below_peak(x, axes, step)
    return step.add(shifted, -_log_of_total(shifted, axes, step))


def log_sum_exp(x: Tensor, axes: Axes, step: Steps) -> Any:
    """The axes are kept."""
    peak = finite(np.max(x, axes, keepdims=True, initial=-np.inf))
    return step.add(_log_of_total(step.add(x, -peak), axes, step), peak)


def _below_peak(x: Tensor, axes: Axes, step: Steps) -> Any:
    return step.add(x, -np.max(x, axes, keepdims=True, initial=-np.inf))


def _total(x: Tensor, axes: Axes, step: Steps) -> Any:
    return step(Rounding.SUM, lambda x: x.sum(axes, keepdims=True), x, is_inner=True)


def _log_of_total(shifted: Tensor, axes: Axes, step: Steps) -> Any:
    powers, is_peak = step(Rounding.FUNCTION, np.exp, shifted), shifted == 0
    total = np.asarray(powers.sum(axes, keepdims=True))
    # The peak's own 1 is kept out of the sum, where it would absorb a tiny remainder.
    rest = (powers - is_peak).sum(axes, keepdims=True) + (is_peak.sum(axes, keepdims=True) - 1)
    rest = rest + finite(_total(powers, axes, step) - total)
    log = step(Rounding.OFFSET, np.log1p, rest, is_inner=True)
    # A whole row shares the rounding of the total and of its logarithm, as it would a factor's.
    return log + SHARED * step.error_of(1 + np.abs(log))


class Normalised(NamedTuple):
    y: Tensor
    mean: Tensor
    variance: Tensor
    inverse_deviation: Tensor


def moments(x: Tensor, axes: Axes, step: Steps, *, centred: bool = True) -> tuple[Tensor, Tensor]:
    """The mean and the variance, with the axes kept. Unless it is `centred`, the mean is 0."""

    def average(x: Tensor) -> Any:
        return step(Rounding.SUM, lambda x: x.mean(axes, keepdims=True), x, is_inner=True)

    if not centred:
        return np.zeros_like(squares := average(x * x)), squares
    mean = average(x)
    return mean, average(np.square(x - mean))


def normalise(
    x: Tensor,
    axes: Axes,
    epsilon: float,
    scale: Tensor | None,
    bias: Tensor | None,
    step: Steps,
    *,
    centred: bool = True,
) -> Normalised:
    """Layer, group and instance normalisation, or RMS normalisation unless it is `centred`."""
    mean, variance = moments(x, axes, step, centred=centred)
    if centred:
        stored = step.error_of(np.asarray(x.mean(axes, keepdims=True)), Rounding.ARITHMETIC)
        # A kernel may scale x and the mean apart, and round the first before it subtracts.
        x = step.add(step.stated(x, precision(step.inner).epsilon / 2 * np.abs(x)), -mean - stored)
    inverse = _inverse_root(variance + epsilon, step)
    return Normalised(
        _affine(step.multiply(x, inverse), scale, bias, step), mean, variance, inverse
    )


def normalise_by(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    scale: Tensor | None,
    bias: Tensor | None,
    step: Steps,
) -> Any:
    """With statistics that are given, which engines fold into one factor and one bias."""
    offsets = x - mean + step.error_of(x) + step.error_of(mean)
    factor = _inverse_root(variance + epsilon, step) * (1 if scale is None else scale)
    return _affine(step.multiply(offsets, factor), None, bias, step)


def normalise_groups(
    x: Tensor, groups: int, epsilon: float, scale: Tensor | None, bias: Tensor | None, step: Steps
) -> Normalised:
    """Channels come second, and each has a scale and a bias."""
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))
    scale, bias = (None if each is None else each.reshape(groups, -1, 1) for each in (scale, bias))
    found = normalise(grouped, (2, 3), epsilon, scale, bias, step)
    return found._replace(y=found.y.reshape(x.shape))


def blend(old: Tensor, new: Tensor, share: float, step: Steps) -> Any:
    """A running statistic's next value."""
    return step.add(step.multiply(old, 1 - share), step.multiply(step.store(new), share))


def _inverse_root(x: Tensor, step: Steps) -> Any:
    return step(Rounding.FUNCTION, lambda x: 1 / np.sqrt(x), x, is_inner=True)


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None, step: Steps) -> Any:
    y = x if scale is None else step(Rounding.ARITHMETIC, np.multiply, x, scale)
    return y if bias is None else step.add(y, bias)


def gelu(x: Tensor, step: Steps) -> Any:
    return _gated(x, step(Rounding.OFFSET, lambda x: 2 * scipy.special.ndtr(x), x), step)


def tanh_gelu(x: Tensor, step: Steps) -> Any:
    def cubic(x: Tensor) -> Any:
        return math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)

    doubled = step(Rounding.FUNCTION, cubic, x)
    return _gated(x, step(Rounding.OFFSET, lambda x: 2 * scipy.special.expit(x), doubled), step)


def _gated(x: Tensor, gate: Tensor, step: Steps) -> Any:
    """Kernels find `gate` as 1 + erf or 1 + tanh, which cancels below zero."""
    return step.multiply(x / 2, gate + step.error_of(gate - 1, Rounding.ARITHMETIC))


def glu(x: Tensor, gate: Tensor, step: Steps) -> Any:
    return step.multiply(x, step(Rounding.OFFSET, scipy.special.expit, gate))


def swish(x: Tensor, step: Steps, alpha: float = 1) -> Any:
    return glu(x, step.scale(x, alpha), step)


def softplus(x: Tensor, step: Steps) -> Any:
    y = np.logaddexp(0, x)
    return step.store(y + step.error_of(1 + y))  # Kernels take the logarithm of 1 + exp(x).


def mish(x: Tensor, step: Steps) -> Any:
    return step.multiply(x, step(Rounding.FUNCTION, np.tanh, softplus(x, step)))


def elu(x: Tensor, step: Steps, alpha: float = 1, gamma: float = 1, width: float = 1) -> Any:
    """Selu has a `gamma`, and Celu a `width`."""
    below = np.expm1(np.minimum(x, 0) if width == 1 else step.divide(np.minimum(x, 0), width))
    below = step.multiply(below + step.error_of(1 + below), alpha)  # Kernels take exp(x) - 1.
    return step.scale(np.where(x > 0, x, below), gamma)


def leaky_relu(x: Tensor, step: Steps, alpha: float) -> Any:
    return np.where(x < 0, step.multiply(x, alpha), x)


def hard_sigmoid(x: Tensor, step: Steps, alpha: float = 1 / 6, beta: float = 0.5) -> Any:
    return np.clip(step(Rounding.OFFSET, lambda x: x + beta, step.multiply(x, alpha)), 0, 1)


def hard_swish(x: Tensor, step: Steps) -> Any:
    return step.multiply(x, hard_sigmoid(x, step))


def soft_cap(x: Tensor, cap: float, step: Steps) -> Any:
    return step.multiply(step(Rounding.FUNCTION, np.tanh, step.divide(x, cap)), cap)


def equal_steps(y: Tensor, step: Steps) -> Any:
    """A range. A kernel may add its step again and again, or multiply the step and then add."""
    if (fits(y, step.dtype) & fits(y - y[:1], step.dtype)).all():
        return y
    peak = np.maximum.accumulate(np.abs(y))
    drift = precision(step.inner).epsilon * peak * np.arange(len(y)) / 16
    return step.store(step.stated(y, drift) + step.error_of(peak))
