"""Arithmetic whose result the spec leaves open for some inputs, or that the reference rounds."""

import numpy as np
import scipy  # It loads `special`, which is slow, on first use.

from touchstone.numerics.floats import limits
from touchstone.numerics.operation import DIVISOR, UNIT, Rounding, power_domain
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.checks import is_integer, require_ordered, truncate
from touchstone.oracle.graph.operators.family import EvaluatedNode, Family, NodeCall

OPERATORS = Family()
OPERATORS.add("Erf", Rounding.FUNCTION, lambda x: scipy.special.erf(x), bounds=UNIT)


@OPERATORS.define("Div", Rounding.SCALING, edges=DIVISOR)
def div(a: Tensor, b: Tensor, *, call: NodeCall) -> Tensor:
    if is_integer(a):
        require_defined((b != 0).all(), "integer division by zero is undefined")
        overflows = (a == np.iinfo(a.dtype).min) & (b < 0) & (b + 1 == 0)
        require(not overflows.any(), f"the quotient is out of the range of {a.dtype}")
    return reference.run("Div", call.version, a, b)


@OPERATORS.define("Mod", Rounding.JUMP)
def mod(a: Tensor, b: Tensor, *, fmod: int, call: NodeCall) -> Tensor:
    if is_integer(a):
        require_defined((b != 0).all(), "integer division by zero is undefined")
    else:
        require_defined(fmod or call.version >= 28, "floats need fmod=1 before opset 28")
    return reference.run("Mod", call.version, a, b, fmod=fmod)


def _power_rounding(evaluated: EvaluatedNode) -> Rounding:
    return Rounding.ARITHMETIC if np.all(evaluated.inputs[1] == 2) else Rounding.FUNCTION


@OPERATORS.define("Pow", _power_rounding, edges=lambda evaluated: power_domain(evaluated.inputs[1]))
def power(base: Tensor, exponent: Tensor) -> Tensor:
    real: Tensor = np.power(np.asarray(base, np.float64), np.asarray(exponent, np.float64))
    if not is_integer(base):
        return real
    nearly = truncate(real, base.dtype)
    # Above 2**53 a float64 is not exact, so whole powers are taken again in integers.
    whole = (exponent >= 0) & (exponent < 64) & (exponent % 1 == 0)
    exact = np.power(base, np.where(whole, exponent, 0).astype(base.dtype))
    return np.where(whole, exact, nearly)


@OPERATORS.define("Sign", Rounding.STEP)
def sign(x: Tensor) -> Tensor:
    require_ordered(x)
    return np.asarray(np.sign(x))


@OPERATORS.define("BitShift", Rounding.PASSIVE)
def bit_shift(x: Tensor, amount: Tensor, *, direction: str, call: NodeCall) -> Tensor:
    require(
        call.version >= 28 or (amount < 8 * x.itemsize).all(),
        "a shift by the type's whole width is undefined before opset 28",
    )
    return reference.run("BitShift", call.version, x, amount, direction=direction)


@OPERATORS.define("Clip", Rounding.PASSIVE, scalar_inputs="min max")
def clip(
    x: Tensor, min: Tensor | None = None, max: Tensor | None = None, *, call: NodeCall
) -> Tensor:
    widest = limits(call.output_dtype)
    if call.version >= 13:
        # The text makes an omitted bound the type's limit, while the function body has none.
        require(min is not None or not (x == -np.inf).any(), "-inf meets an omitted bound")
        require(max is not None or not (x == np.inf).any(), "inf meets an omitted bound")
    low = np.asarray(widest.min if min is None else min, x.dtype).reshape(())
    high = np.asarray(widest.max if max is None else max, x.dtype).reshape(())
    return np.asarray(np.minimum(np.maximum(x, low), high))


@OPERATORS.define("Gemm", Rounding.PRODUCT)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    call: NodeCall,
) -> Tensor:
    require_defined(b.ndim == 2 and (a.ndim == 2 or call.version >= 29), "A and B must be matrices")
    if is_integer(a):
        require(alpha % 1 == beta % 1 == 0, "the spec does not say how to round scaled integers")
        alpha, beta = int(alpha), int(beta)
    y: Tensor = alpha * ((a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b))
    return y if c is None or beta == 0 else y + beta * np.broadcast_to(c, y.shape)


@OPERATORS.define("GroupedMatMul", Rounding.PRODUCT)
def grouped_matmul(
    x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int
) -> Tensor:
    require_defined(
        ((groups >= 0) & (groups < len(weights))).all(), "a group index is out of range"
    )
    weights = weights.mT if transB else weights
    y = np.zeros((*groups.shape, weights.shape[-1]), x.dtype)
    for group, matrix in enumerate(weights):
        rows, selections = np.nonzero(groups == group)
        y[rows, selections] = x[rows] @ matrix
    return y if bias is None else y + bias[groups]
