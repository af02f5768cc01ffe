"""Sorts that leave equal values in the order that ONNX's TopK does: the earlier one first."""

from collections.abc import Callable
from typing import Any

import torch


def _sort(x: torch.Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return tuple(torch.sort(x, stable=True, dim=dim, descending=descending))


def _topk(x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    ordered = _sort(x, dim, largest)
    return tuple(y.narrow(dim, 0, k).contiguous() if y.ndim else y for y in ordered)


# Torch specifies no order for the ties of these.
UNSTABLE: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.sort.default: _sort,
    torch.ops.aten.sort.stable: _sort,
    torch.ops.aten.topk.default: _topk,
}
