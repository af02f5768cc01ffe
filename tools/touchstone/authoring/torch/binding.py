"""Passes a case's inputs to a module by name. Everything else passes them around in order."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch


class ByName(torch.nn.Module):
    """Takes inputs in the order of `names`. For `inner` and `call`, see `Suite.torch`."""

    def __init__(
        self, inner: Callable[..., Any], call: Callable[..., Any] | None, names: Sequence[str]
    ) -> None:
        super().__init__()
        self.inner = inner

        def forward(*inputs: torch.Tensor) -> Any:
            return _callee(inner, call)(**dict(zip(names, inputs, strict=True)))

        # A program's inputs are named after this signature.
        parameters = [inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in names]
        vars(forward)["__signature__"] = inspect.Signature(parameters)
        vars(self)["forward"] = forward


def needs_names(
    inner: Callable[..., Any], call: Callable[..., Any] | None, names: Sequence[str]
) -> bool:
    """Whether the names are those of its parameters, and their order would not say the same."""
    callee = _callee(inner, call)
    try:
        signature = inspect.signature(getattr(callee, "forward", callee))
        by_name = signature.bind(**{name: name for name in names}).arguments
    except (TypeError, ValueError):  # Other names, or a built-in function that tells none.
        return False
    try:
        by_position = signature.bind(*names).arguments
    except TypeError:
        return True
    # `**kwargs` would take any name, so it is no sign that these were meant.
    return by_name.keys() >= {*names} and any(by_position.get(name) != name for name in names)


def _callee(inner: Callable[..., Any], call: Callable[..., Any] | None) -> Callable[..., Any]:
    return functools.partial(call, inner) if call else inner
