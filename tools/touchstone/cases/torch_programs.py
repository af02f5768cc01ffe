"""A `torch.export` program seen as Touchstone sees every model: tensors in, tensors out."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, TensorArgument
from torch.utils import _pytree as pytree


class Arguments:
    """A program's own arguments, flat. `names` are those of its tensors."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        specs = program.graph_signature.input_specs
        self._all = [spec.arg for spec in specs if spec.kind is InputKind.USER_INPUT]
        self.names = [arg.name for arg in self._all if isinstance(arg, TensorArgument)]

    def around(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        """The tensors in their places among the other arguments, which export has fixed."""
        given = dict(zip(self.names, tensors, strict=True))
        return [given.get(arg.name, getattr(arg, "value", None)) for arg in self._all]


class FlatProgram(torch.nn.Module):
    """Takes the program's tensor arguments in order, however its own signature nests them."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__()
        self.module: Callable[..., Any] = program.module()
        self._structure = program.call_spec.in_spec
        self._arguments = Arguments(program)

    @property
    def input_names(self) -> list[str]:
        return self._arguments.names

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        args, kwargs = pytree.tree_unflatten(self._arguments.around(tensors), self._structure)
        return [r for r in pytree.tree_leaves(self.module(*args, **kwargs)) if r is not None]

    def train(self, mode: bool = True) -> "FlatProgram":
        return self  # Export has fixed the mode too, and its module raises if asked to change.
