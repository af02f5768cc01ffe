"""What the operators of `com.microsoft` share."""

from collections.abc import Callable

from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.adapters import rounded_once
from touchstone.runtimes.torch.registry import F, operator


def vendor_operator(name: str, *, any_type: bool = False) -> Callable[[F], F]:
    return operator(name, 1, 1, domain="com.microsoft", any_type=any_type)


def fused(name: str) -> Callable[[F], F]:
    """Registers a formula whose outputs are all floats of one type, to be rounded once."""

    def register(function: F) -> F:
        vendor_operator(name)(rounded_once(function))
        return function

    return register


def plus(x: Tensor, addend: Tensor | None) -> Tensor:
    return x if addend is None else x + addend


def refuse(**inputs: Tensor | None) -> None:
    for name, x in inputs.items():
        if x is not None:
            raise Unsupported(f"input {name} is not implemented")
