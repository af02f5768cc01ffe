"""A `torch.export` program seen as Touchstone sees every model: tensors in, tensors out."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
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


def buffers(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """By the names that they have both in a module and in its program."""
    prefix = "module." if isinstance(module, FlatProgram) else ""
    named = module.named_buffers(remove_duplicate=False)
    return {name.removeprefix(prefix): buffer for name, buffer in named}


@contextlib.contextmanager
def state_restored(module: torch.nn.Module, *, parameters: bool = True) -> Iterator[None]:
    """Undoes what the block writes or assigns to the tensors and numbers that a module holds."""
    held: list[tuple[dict[str, Any], str, Any]] = [
        (holder, name, value)
        for part in module.modules()
        for holder in (vars(part), part._buffers, part._parameters if parameters else {})
        for name, value in holder.items()
        if type(value) in (torch.Tensor, torch.nn.Parameter, bool, int, float)
    ]
    dense = (x for _, _, x in held if getattr(x, "layout", None) == torch.strided)
    storages: set[Any] = {tensor.untyped_storage() for tensor in dense if tensor.is_cpu}
    saved = [(storage, storage.clone()) for storage in storages]
    try:
        yield
    finally:
        for holder, name, value in held:
            holder[name] = value
        for storage, before in saved:
            # A user's weights may be mapped from a file, and must not be written without need.
            if storage.nbytes() == before.nbytes() and not _bytes(storage).equal(_bytes(before)):
                storage.copy_(before)


def _bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(storage)
