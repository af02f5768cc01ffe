"""Matrix products and convolutions, with what an optimiser has folded in around them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.family import IN_STEPS
from touchstone.oracle.graph.operators.fused import activations, parts

OPERATORS = parts.family()


@OPERATORS.define("FusedMatMul", Rounding.PRODUCT)
def fused_mat_mul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Any:
    require_defined(
        not (transBatchA or transBatchB) or a.ndim == b.ndim > 2,
        "to transpose a batch, A and B need the same rank, of 3 or more",
    )
    return alpha * (_transposed(a, transBatchA, transA) @ _transposed(b, transBatchB, transB))


def _transposed(x: Tensor, batch: int, matrix: int) -> Tensor:
    x = np.moveaxis(x, 0, -2) if batch else x
    return x.mT if matrix and x.ndim > 1 else x


@OPERATORS.define("TransposeMatMul", Rounding.PRODUCT)
def transpose_mat_mul(
    a: Tensor, b: Tensor, *, alpha: float = 1, transA: int = 0, transB: int = 0
) -> Any:
    return fused_mat_mul(a, b, alpha=alpha, transA=transA, transB=transB)


@OPERATORS.define("FusedGemm", IN_STEPS)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    step: Steps,
) -> Any:
    require_defined(a.ndim == b.ndim == 2, "A and B must be matrices")

    def gemm(a: Tensor, b: Tensor, c: Tensor | None = None) -> Any:
        y = fused_mat_mul(a, b, alpha=alpha, transA=transA, transB=transB)
        return y if c is None else y + beta * np.broadcast_to(c, y.shape)

    offered = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    given = {name: value for name, value in offered.items() if value is not None}
    wanted = activations.parameters(activation) if activation else []
    require(list(given) == wanted, f"its activation takes {wanted}, but is given {list(given)}")
    y = step(Rounding.PRODUCT, gemm, a, b, *([] if c is None or beta == 0 else [c]))
    return activations.activate(y, activation, list(given.values()), step)


@OPERATORS.define("FusedConv", IN_STEPS)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    step: Steps,
) -> Any:
    def conv(x: Tensor, w: Tensor, *addends: Tensor) -> Tensor:
        y = reference.run(
            "Conv",
            11,
            x,
            w,
            None if bias is None else addends[0],
            auto_pad=auto_pad,
            dilations=dilations,
            group=group,
            kernel_shape=kernel_shape,
            pads=pads,
            strides=strides,
        )
        parts.require_shape("Z", residual, y.shape)
        return y if residual is None else y + addends[-1]

    # A kernel may start its sum from the residual, which then takes part in each rounding.
    addends = [each for each in (bias, residual) if each is not None]
    y = step(Rounding.PRODUCT, conv, x, w, *addends, convolves=True)
    return activations.activate(y, activation, list(activation_params), step)


@OPERATORS.define("NhwcConv", IN_STEPS)
def nhwc_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    step: Steps,
) -> Tensor:
    """The spec repeats Conv's layouts. The optimiser puts channels last, in the weights too."""
    y = fused_conv(
        np.moveaxis(x, -1, 1),
        np.moveaxis(w, -1, 1),
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
        step=step,
    )
    return np.asarray(np.moveaxis(y, 1, -1))
