"""Products of 8-bit matrices. The sum of integers is exact, and only its scaling rounds."""

from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import quantization
from touchstone.oracle.graph.operators.family import Family, Steps, like_input
from touchstone.oracle.graph.operators.fused import parts
from touchstone.oracle.graph.operators.quantized import levels
from touchstone.oracle.graph.weights import once_per_weights

OPERATORS = Family(domain="com.microsoft")


@OPERATORS.define("MatMulIntegerToFloat", Rounding.IN_STEPS, types=like_input(2))
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    step: Steps,
) -> Tensor:
    require(
        a_scale.ndim != 1 or a_scale.size == 1,
        "the spec gives a 1-D a_scale to the columns of A, and the kernel to those of the result",
    )
    total = _centred(a, a_zero_point) @ _weights(b, b_zero_point)
    return parts.add_bias(_scaled(total, a_scale * b_scale, step), bias, step)


@OPERATORS.define("DynamicQuantizeMatMul", Rounding.IN_STEPS, types=like_input(0))
def dynamic_quantize_matmul(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    step: Steps,
) -> Tensor:
    a, a_scale, a_zero_point = levels.quantise_dynamically(a, step)
    return matmul_integer_to_float(
        a, b, a_scale, b_scale, a_zero_point, b_zero_point, bias, step=step
    )


@OPERATORS.define("QGemm", Rounding.IN_STEPS, types=levels.like_input_or(8, np.float32))
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    step: Steps,
) -> Any:
    require_defined(a.ndim == b.ndim == 2, "it multiplies two matrices")
    require(
        (y_scale is None) == (y_zero_point is None),
        "with only one of y_scale and y_zero_point, the spec does not give the result's type",
    )
    weights = _weights(b, b_zero_point, transposed=bool(transB))
    total = _centred(a.T if transA else a, a_zero_point) @ weights
    if c is not None:  # It is in the units of the sum, so alpha scales it too.
        total = total + np.broadcast_to(c, total.shape)
    y = _scaled(total, alpha * levels.single(a_scale) * b_scale, step)
    if y_scale is None or y_zero_point is None:
        return y
    return levels.requantise(y, y_scale, y_zero_point, y_zero_point.dtype, step)


def _centred(a: Tensor, zero_point: Tensor | None) -> Tensor:
    levels.require_bytes(a, zero_point)
    require(zero_point is None or zero_point.size == 1, "a zero point by row is not implemented")
    return np.asarray(a - levels.single(zero_point))


@once_per_weights
def _weights(b: Tensor, zero_point: Tensor | None, *, transposed: bool = False) -> Tensor:
    levels.require_bytes(b, zero_point)
    return quantization.centred(b.T if transposed else b, zero_point)


def _scaled(total: Tensor, scale: Tensor, step: Steps) -> Tensor:
    """It rounds three times: the sum to a float, the product of the scales, and the result."""
    quantization.accumulator(total)
    y: Tensor = step(Rounding.FUNCTION, np.multiply, total, scale)
    return y
