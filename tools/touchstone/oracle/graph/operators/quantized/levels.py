"""The steps between integers and the real numbers that they stand for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from touchstone.numerics.floats import DType
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import quantization
from touchstone.oracle.graph.operators.family import Steps, TypeRule

_HALF_EPSILON = 2.0**-24


def like_input_or(index: int, otherwise: type) -> TypeRule:
    """For an output that has the type of an optional zero point."""

    def rule(inputs: Sequence[DType | None], _: Mapping[str, Any]) -> list[DType | None]:
        given = inputs[index] if index < len(inputs) else None
        return [np.dtype(otherwise) if given is None else given]

    return rule


def single(parameter: Tensor | None) -> Tensor:
    """A scale or zero point that serves a whole tensor."""
    if parameter is None:
        return np.zeros(())
    require_defined(parameter.size == 1, f"{parameter.size} scales or zero points stand for one")
    return parameter.astype(np.float64).reshape(())


def require_bytes(x: Tensor, zero_point: Tensor | None) -> None:
    require_defined(x.dtype in (np.int8, np.uint8), f"it takes integers of 8 bits, not {x.dtype}")
    if zero_point is not None:
        require_defined(
            zero_point.dtype == x.dtype, f"a zero point is {zero_point.dtype}, not {x.dtype}"
        )


def dequantise(x: Tensor, scale: Tensor, zero_point: Tensor | None, step: Steps) -> Tensor:
    require_bytes(x, zero_point)
    real: Tensor = step(Rounding.ARITHMETIC, np.multiply, x - single(zero_point), single(scale))
    return real


def requantise(
    real: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    dtype: DType,
    step: Steps,
    terms: Tensor | float = 0,
) -> Tensor:
    """Kernels fold the scales and zero points together in float32, so even an exact tie is open.

    Args:
        terms: The size of what a kernel may add up on the way, if that is more than `real`.
    """
    steps, offset = real / single(scale), single(zero_point)
    deviation = _HALF_EPSILON * (2 * np.abs(steps) + np.abs(offset) + terms / np.abs(single(scale)))
    shifted = step(Rounding.STATED, lambda y, _: y, steps + offset, deviation)
    y: Tensor = step(Rounding.STEP, lambda y: quantization.saturated(np.rint(y), dtype), shifted)
    return y


def quantise_dynamically(x: Tensor, step: Steps) -> tuple[Tensor, Tensor, Tensor]:
    """The integers, scale and zero point that DynamicQuantizeLinear gives."""

    def quantise(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        integers, scale, zero_point = quantization.dynamic_quantize_linear(x)
        return integers, scale.astype(np.float64), zero_point

    integers, scale, zero_point = step(Rounding.DYNAMIC_QUANTISER, quantise, x)
    return integers, scale, zero_point
