"""Passes a case's inputs to a module by name. Everything else passes them around in order."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from touchstone.authoring.torch import caches


class ByName(torch.nn.Module):
    """Takes inputs in the order of `names`. For `inner` and `call`, see `Suite.torch`.

    Exports record this class's module and name, so to change either changes models' bytes.

    Args:
        constants: Further arguments, which hold no tensor.
    """

    def __init__(
        self,
        inner: Callable[..., Any],
        call: Callable[..., Any] | None,
        names: Sequence[str],
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.inner = inner

        def forward(*inputs: torch.Tensor) -> Any:
            arguments = caches.joined(dict(zip(names, inputs, strict=True)))
            fresh = copy.deepcopy(dict(constants or {}))  # A module fills the cache that it gets.
            return _callee(inner, call)(**fresh | arguments)

        # A program's inputs are named after this signature.
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name.replace(".", "_"), kind) for name in names]
        vars(forward)["__signature__"] = inspect.Signature(parameters)
        vars(self)["forward"] = forward


def needs_names(
    inner: Callable[..., Any], call: Callable[..., Any] | None, names: Sequence[str]
) -> bool:
    """Whether the inputs must be passed by name, as their order would reach other parameters."""
    if any(map(caches.is_part, names)):
        return True
    callee = _callee(inner, call)
    try:
        signature = inspect.signature(getattr(callee, "forward", callee))
        by_name = signature.bind(**{name: name for name in names}).arguments
    except (TypeError, ValueError):  # The names are not its parameters', or it has no signature.
        return False
    try:
        by_position = signature.bind(*names).arguments
    except TypeError:
        return True
    # `**kwargs` would take any name, so it is no sign that these were meant.
    return by_name.keys() >= {*names} and any(by_position.get(name) != name for name in names)


def _callee(inner: Callable[..., Any], call: Callable[..., Any] | None) -> Callable[..., Any]:
    return functools.partial(call, inner) if call else inner
