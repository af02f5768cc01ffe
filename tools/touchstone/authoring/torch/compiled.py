"""Refuses compiled models. Export and the oracle would see only the code that was compiled."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._dynamo import eval_frame

from touchstone.cases.errors import InputError

# `torch.cond` and `flex_attention` call `torch.compile` by themselves, only to trace their bodies.
_TORCH_ITSELF = ("torch._higher_order_ops.", "torch.nn.attention.")
_ADVICE = (
    "and compiled code cannot be exported. Give the model as it was before; "
    "to check what the compiler makes of it, give the compiled one as its kernel"
)


def refuse(model: Callable[..., Any]) -> None:
    """Raises InputError if a module, a part of one, or a function is compiled."""
    parts = model.named_modules() if isinstance(model, torch.nn.Module) else [("", model)]
    for name, part in parts:
        if compiler := _compiler_of(part):
            subject = f"the submodule {name!r}" if name else "the model"
            raise InputError(f"{subject} is compiled by {compiler}, {_ADVICE}")


@contextlib.contextmanager
def calls_refused() -> Iterator[None]:
    """Raises InputError if the block calls anything that `torch.compile` has returned."""
    choose_callback, called = eval_frame._callback_from_stance, list[object]()

    def spy(callback: Any) -> Any:
        # Each compiled function asks this for its compiler; `torch.compiler.disable` passes None.
        if callback is None or _is_within_torch():
            return choose_callback(callback)
        called.append(callback)
        return None

    with mock.patch.object(eval_frame, "_callback_from_stance", spy):
        yield
    if called:
        raise InputError(f"the model calls code that is compiled by torch.compile, {_ADVICE}")


def _compiler_of(part: object) -> str:
    scripted = (torch.jit.ScriptModule, torch.jit.ScriptFunction, torch.ScriptMethod)
    if isinstance(part, scripted) or isinstance(getattr(part, "forward", None), scripted):
        return "torch.jit"
    if isinstance(part, eval_frame.OptimizedModule):
        is_compiled = not isinstance(part.dynamo_ctx, eval_frame.DisableContext)
    else:
        is_compiled = getattr(part, "_compiled_call_impl", None) is not None  # `Module.compile`.
    return "torch.compile" if is_compiled else ""


def _is_within_torch() -> bool:
    frame = inspect.currentframe()
    while frame and not frame.f_globals.get("__name__", "").startswith(_TORCH_ITSELF):
        frame = frame.f_back
    return frame is not None
