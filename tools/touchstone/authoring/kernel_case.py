"""A kernel with its reference and an example of their inputs."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_WHOLE_SETS = (tuple, Mapping, str, os.PathLike)


@dataclasses.dataclass(frozen=True)
class KernelCase:
    """See `Suite.kernel`.

    Attributes:
        inputs: The input sets. Each is a tuple of arguments, a mapping of them, or a file.
        kernel: None if only a child is to load it.
        backend: What results call the kernel.
        setup: Python that defines `kernel` in a child. With none, it runs in this process.
        python: The child's interpreter, if it is not ours.
        repeat: Given a variation, the call or the command that checks only that one.
    """

    name: str
    reference: Callable[..., Any]
    inputs: Sequence[Any]
    kernel: Callable[..., Any] | None
    backend: str
    gradients: bool | None = None
    vary: str | Sequence[str] | None = None
    seed: int = 0
    setup: str = ""
    python: str | None = None
    repeat: Callable[[str], str] = str


def name_of(function: Any) -> str:
    """What its author calls a function, a module, or the `apply` of an autograd function."""
    function = getattr(function, "_orig_mod", getattr(function, "func", function))
    if getattr(function, "__name__", "") in ("apply", "forward"):
        function = getattr(function, "__self__", function)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def as_sets(inputs: Any) -> list[Any]:
    """A list holds input sets. A set of one argument needs no tuple."""
    several = inputs if isinstance(inputs, list) else [inputs]
    return [
        x if isinstance(x, _WHOLE_SETS) else tuple(x) if isinstance(x, list) else (x,)
        for x in several
    ]
