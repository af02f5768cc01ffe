"""Matrix products and determinants."""

import torch
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.adapters import on_bits, rounded_once
from touchstone.runtimes.torch.registry import operator


@operator("MatMul", 1, 13)
@on_bits
def mat_mul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != b.dtype:  # ONNX's body for Attention does this when V has a type of its own.
        raise Unsupported(f"a product of {a.dtype} and {b.dtype} is not implemented")
    return a @ b


@operator("Gemm", 7, 29)
@on_bits
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    a = a.mT if transA and a.ndim > 1 else a
    b = b.mT if transB else b
    if not a.is_floating_point():
        if not (alpha.is_integer() and beta.is_integer()):
            raise Unsupported("a fractional alpha or beta is not implemented for integers")
        alpha, beta = int(alpha), int(beta)
    shape = (*a.shape[:-1], b.shape[1])
    rows = a.shape[:-1].numel()
    bias = a.new_zeros(()) if c is None else c.expand(shape).reshape(rows, b.shape[1])
    return bias.addmm(a.reshape(rows, a.shape[-1]), b, alpha=alpha, beta=beta).reshape(shape)


@operator("Einsum", 12, 28)
@on_bits
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    # torch sums small integers into int64.
    return torch.einsum(equation.replace(" ", ""), *inputs).to(inputs[0].dtype)


@operator("Det", 11, 22)
@rounded_once
def det(x: Tensor) -> Tensor:
    return x.det()
