"""What the operators of `ai.onnx.ml` share, most of it to turn scores into predictions."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.registry import F, operator
from touchstone.runtimes.torch.tensors import AnyTensor, Emulated, from_strings

Transform = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def ml(name: str, first: int = 1, last: int = 1, *, any_type: bool = False) -> Callable[[F], F]:
    return operator(name, first, last, domain="ai.onnx.ml", any_type=any_type)


def vector(items: Sequence[Any]) -> AnyTensor:
    """A list attribute, in the type that ONNX stores it in."""
    if items and isinstance(items[0], str):
        return from_strings(items, [len(items)])
    return torch.tensor(items)


def pick(table: AnyTensor, indices: Tensor) -> AnyTensor:
    if isinstance(table, Emulated):
        return Emulated(table.carrier[..., indices], table.elem_type)
    return table[..., indices]


def batch(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[-1]).float()


def post_transformed(scores: Tensor, transform: str) -> Tensor:
    if transform == "SOFTMAX_ZERO":
        return scores.masked_fill(scores.abs() <= 1e-7, -torch.inf).softmax(1)
    functions: dict[str, Callable[[Tensor], Tensor]] = {
        "NONE": torch.clone,
        "SOFTMAX": lambda x: x.softmax(1),
        "LOGISTIC": torch.sigmoid,
        "PROBIT": torch.special.ndtri,
    }
    return functions[transform](scores)


def classify(scores: Tensor, labels: Sequence[Any], transform: str) -> tuple[AnyTensor, Tensor]:
    return pick(vector(labels), scores.argmax(1)), post_transformed(scores, transform).float()


def both_sides(score: Tensor, transform: str, total: float = 0) -> Tensor:
    """The scores of two classes that add up to `total`, given the second's."""
    if transform == "PROBIT":
        raise Unsupported("PROBIT is not implemented for one score of two classes")
    return torch.cat([total - score, score], 1)
