"""Operators that make a tensor out of attributes and scalars."""

import math
from typing import Any

import numpy as np

from touchstone.numerics import steps
from touchstone.numerics.floats import wide_dtype
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor, is_float
from touchstone.oracle.graph.operators.casts import as_declared
from touchstone.oracle.graph.operators.checks import integers, is_integer, require_precision
from touchstone.oracle.graph.operators.family import IN_STEPS, Family, NodeCall
from touchstone.oracle.graph.protos import dtype_of

OPERATORS = Family()


@OPERATORS.define("Constant", Rounding.PASSIVE)
def constant(*, call: NodeCall, **attributes: Any) -> Tensor:
    (value,) = attributes.values()
    return np.asarray(value, wide_dtype(call.output_dtype))


@OPERATORS.define("ConstantOfShape", Rounding.PASSIVE)
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return np.full(integers(shape), 0.0 if value is None else value.reshape(()))


@OPERATORS.define("Range", IN_STEPS, scalar_inputs="start limit delta")
def range_(
    start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1, call: NodeCall, step: Steps
) -> Tensor:
    require_defined(delta.item() != 0, "delta is zero")
    if is_integer(start):
        places = np.arange(len(range(start.item(), limit.item(), delta.item())))
        return np.asarray(start.item() + places * delta.item(), start.dtype)
    require_precision(stash_type, call.output_dtype)
    bounds = np.array([as_declared(x, call.output_dtype).item() for x in (start, limit, delta)])
    count = _count(*bounds)
    require(
        call.output_dtype == np.float64 or count == _count(*bounds.astype(np.float32)),
        "the number of elements depends on how (limit - start) / delta is rounded",
    )
    return np.asarray(steps.equal_steps(start.item() + np.arange(count) * delta.item(), step))


def _count(start: float, limit: float, delta: float) -> int:
    return max(math.ceil((limit - start) / delta), 0)


@OPERATORS.define("HannWindow", Rounding.GENERAL)
def hann_window(size: Tensor, **attributes: int) -> Tensor:
    return _cosine_window(size, 0.5, 0.5, 0, **attributes)


@OPERATORS.define("HammingWindow", Rounding.GENERAL)
def hamming_window(
    size: Tensor, *, alpha: float = 25 / 46, beta: float = 21 / 46, **attributes: int
) -> Tensor:
    return _cosine_window(size, alpha, beta, 0, **attributes)


@OPERATORS.define("BlackmanWindow", Rounding.GENERAL)
def blackman_window(size: Tensor, **attributes: int) -> Tensor:
    return _cosine_window(size, 0.42, 0.5, 0.08, **attributes)


def _cosine_window(
    size: Tensor, a0: float, a1: float, a2: float, *, periodic: int, output_datatype: int
) -> Tensor:
    dtype = dtype_of(output_datatype)
    require(
        is_float(dtype) and dtype != np.float64,
        f"the spec computes a window in float32, which leaves the values of {dtype} open",
    )
    period = size.item() if periodic else size.item() - 1
    require(period > 0, "the window has no period")
    angle = 2 * np.pi * np.arange(size.item()) / period
    return np.asarray(a0 - a1 * np.cos(angle) + a2 * np.cos(2 * angle))
