"""A `torch.export` program seen as Touchstone sees every model: tensors in, tensors out."""

from typing import Any

import torch
from torch.export.graph_signature import InputKind, TensorArgument
from torch.utils import _pytree as pytree


class FlatProgram(torch.nn.Module):
    """Takes the program's tensor arguments in order, however its own signature nests them."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__()
        self.module = program.module()
        self._structure = program.call_spec.in_spec
        specs = program.graph_signature.input_specs
        self._arguments = [spec.arg for spec in specs if spec.kind is InputKind.USER_INPUT]

    @property
    def input_names(self) -> list[str]:
        return [arg.name for arg in self._arguments if isinstance(arg, TensorArgument)]

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        given = dict(zip(self.input_names, tensors, strict=True))
        # The other arguments are constants, which export has fixed.
        flat = [given.get(arg.name, getattr(arg, "value", None)) for arg in self._arguments]
        args, kwargs = pytree.tree_unflatten(flat, self._structure)
        return [r for r in pytree.tree_leaves(self.module(*args, **kwargs)) if r is not None]

    def train(self, mode: bool = True) -> "FlatProgram":
        return self  # Export has fixed the mode too, and its module raises if asked to change.
