"""Steps that many fused operators share, each rounding as the node that it stands for."""

from collections.abc import Sequence

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.family import Family, like_input


def family() -> Family:
    return Family(domain="com.microsoft", types=like_input(0))


def add(x: Tensor, addend: Tensor | None, step: Steps) -> Tensor:
    """Adds `addend` if there is one. It must broadcast to the shape of `x`."""
    if addend is None:
        return x
    require_defined(
        np.broadcast_shapes(x.shape, addend.shape) == x.shape,
        f"shape {addend.shape} cannot be added to {x.shape}",
    )
    return np.asarray(step.add(x, addend))


def add_bias(x: Tensor, bias: Tensor | None, step: Steps) -> Tensor:
    require_shape("the bias", bias, x.shape[-1:])
    return add(x, bias, step)


def total(terms: Sequence[Tensor | None], step: Steps) -> Tensor:
    """The sum of the terms that are given, in the first one's shape, and added in any order."""
    first, *rest = (term for term in terms if term is not None)
    if len(rest) == 1:
        return add(first, rest[0], step)
    stacked = np.stack([first, *(np.broadcast_to(term, first.shape) for term in rest)])
    result: Tensor = step(Rounding.SUM, lambda terms: terms.sum(0), stacked)
    return result


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    """Rows of a table. Unlike in Gather, a negative index is out of range."""
    require_defined(
        table.ndim == 2 and ((rows >= 0) & (rows < len(table))).all(),
        f"an index is out of range for a table of shape {table.shape}",
    )
    return np.asarray(table[rows])


def project(x: Tensor, weights: Tensor, bias: Tensor | None, step: Steps) -> Tensor:
    """`x @ weights + bias` as one step, since a kernel may add the bias first or last."""
    require_shape("the bias", bias, weights.shape[-1:])
    if bias is None:
        return np.asarray(step(Rounding.PRODUCT, np.matmul, x, weights))
    return np.asarray(step(Rounding.PRODUCT, lambda x, w, b: x @ w + b, x, weights, bias))


def require_shape(name: str, x: Tensor | None, *shapes: tuple[int, ...]) -> None:
    if x is not None:
        wanted = " or ".join(map(str, dict.fromkeys(shapes)))
        require_defined(x.shape in shapes, f"{name} has shape {x.shape}, not {wanted}")


def require_unused(**options: object) -> None:
    """Refuses each of these inputs that is given, and each attribute that is not 0."""
    for name, value in options.items():
        is_used = isinstance(value, np.ndarray) or value
        require(not is_used, f"its {name} is not implemented")
