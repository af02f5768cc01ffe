"""Ways to run an operator on a type for which torch has few kernels, or none."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import torch
from torch import Tensor

from touchstone.runtimes.torch.tensors import Emulated, signed_view

P = ParamSpec("P")
R = TypeVar("R")

HALVES = (torch.float16, torch.bfloat16)
WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
FLOAT8 = (
    torch.float8_e4m3fn,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2,
    torch.float8_e5m2fnuz,
    torch.float8_e8m0fnu,
)

# A function that gives an argument's substitute, with a function that converts results back; or
# None if the argument needs no substitute.
_StandIn = Callable[[Any], tuple[Tensor, Callable[[Tensor], Any]] | None]


def _adapt(function: Callable[P, R], stand_in: _StandIn) -> Callable[P, R]:
    @functools.wraps(function)
    def adapted(*inputs: Any, **attributes: Any) -> Any:
        ways_back = []

        def enter(value: Any) -> Any:
            if isinstance(value, list):
                return [enter(item) for item in value]
            if (found := stand_in(value)) is None:
                return value
            ways_back.append(found[1])
            return found[0]

        def leave(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return type(value)(leave(item) for item in value)
            return ways_back[0](value)

        result = function(*map(enter, inputs), **attributes)
        return leave(result) if ways_back else result

    return cast(Callable[P, R], adapted)


def on_bits(function: Callable[P, R]) -> Callable[P, R]:
    """Runs an operator on the raw bits of a type that torch has few kernels for.

    This is right for one that only moves elements, or whose integer arithmetic wraps around.
    """

    def stand_in(x: Any) -> tuple[Tensor, Callable[[Tensor], Any]] | None:
        if isinstance(x, Emulated):
            return x.carrier, lambda y: Emulated(y, x.elem_type)
        if isinstance(x, Tensor) and x.dtype in WIDE_UNSIGNED + FLOAT8:
            return signed_view(x), lambda y: y.view(x.dtype)
        return None

    return _adapt(function, stand_in)


def rounded_once(function: Callable[P, R]) -> Callable[P, R]:
    """Computes a formula of several kernels in float32, and rounds to a 16-bit type at the end."""

    def stand_in(x: Any) -> tuple[Tensor, Callable[[Tensor], Any]] | None:
        if isinstance(x, Tensor) and x.dtype in HALVES:
            return x.float(), lambda y: y.to(x.dtype)
        return None

    return _adapt(function, stand_in)


def widen(x: Tensor) -> Tensor:
    return x.float() if x.dtype in HALVES else x


def sort_key(x: Tensor) -> Tensor:
    """A tensor that torch can compare, in the same order as `x`."""
    if x.dtype not in WIDE_UNSIGNED:
        return x
    bits = signed_view(x)
    return bits ^ torch.iinfo(bits.dtype).min


def from_sort_key(key: Tensor, dtype: torch.dtype) -> Tensor:
    return (key ^ torch.iinfo(key.dtype).min).view(dtype) if dtype in WIDE_UNSIGNED else key


def limits(dtype: torch.dtype) -> tuple[float, float]:
    """The least and the greatest value of a type."""
    if dtype.is_floating_point:
        return -torch.inf, torch.inf
    if dtype == torch.bool:
        return False, True
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max
