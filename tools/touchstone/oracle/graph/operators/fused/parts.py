"""Steps that many fused operators share, each rounding as the node that it stands for."""

import numpy as np

from touchstone.cases.values import Tensor
from touchstone.oracle.graph.errors import require, require_defined
from touchstone.oracle.graph.operators.family import Family, Steps, like_input
from touchstone.oracle.noise.rounding import Rounding


def family() -> Family:
    return Family(domain="com.microsoft", types=like_input(0))


def add(x: Tensor, addend: Tensor | None, step: Steps) -> Tensor:
    """The sum has the shape of `x`."""
    if addend is None:
        return x
    require_defined(
        np.broadcast_shapes(x.shape, addend.shape) == x.shape,
        f"shape {addend.shape} cannot be added to {x.shape}",
    )
    total: Tensor = step(Rounding.ARITHMETIC, np.add, x, addend)
    return total


def add_bias(x: Tensor, bias: Tensor | None, step: Steps) -> Tensor:
    require_shape("the bias", bias, x.shape[-1:])
    return add(x, bias, step)


def multiply(x: Tensor, factor: Tensor, step: Steps) -> Tensor:
    product: Tensor = step(Rounding.ARITHMETIC, np.multiply, x, factor)
    return product


def project(x: Tensor, weights: Tensor, bias: Tensor | None, step: Steps) -> Tensor:
    """One sum, since a kernel may start from the bias as well as end with it."""
    require_shape("the bias", bias, weights.shape[-1:])
    y: Tensor
    if bias is None:
        y = step(Rounding.PRODUCT, np.matmul, x, weights)
    else:
        y = step(Rounding.PRODUCT, lambda x, w, b: x @ w + b, x, weights, bias)
    return y


def require_shape(name: str, x: Tensor | None, *shapes: tuple[int, ...]) -> None:
    if x is not None:
        wanted = " or ".join(map(str, dict.fromkeys(shapes)))
        require_defined(x.shape in shapes, f"{name} has shape {x.shape}, not {wanted}")


def require_unused(**options: object) -> None:
    """Refuses each of these inputs that is given, and each attribute that is not 0."""
    for name, value in options.items():
        is_used = isinstance(value, np.ndarray) or value
        require(not is_used, f"its {name} is not implemented")
