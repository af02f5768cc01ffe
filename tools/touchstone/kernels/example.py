"""Turns the inputs that a user gives into the first call of a reference and its kernel."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from touchstone.cases import torch_calls
from touchstone.cases.errors import InputError
from touchstone.cases.io import files, tensor_files
from touchstone.cases.signature import Port
from touchstone.cases.torch_calls import STATE, Call
from touchstone.cases.torch_tensors import from_numpy

MOST_TENSORS = 10_000


def input_sets(reference: Callable[..., Any], given: Sequence[Any]) -> list[Any]:
    """`given`, with the sets that its files hold in place of those files."""
    paths = [each for each in given if isinstance(each, str | os.PathLike)]
    required = [each.name for each in _parameters(reference) if each.default is each.empty]
    if required[1:] and all(isinstance(each, tuple) and len(each) == 1 for each in given):
        return [sum(given, ())]  # No set can be one argument, so this is a list of arguments.
    if not paths:
        return list(given)
    ports = list(map(Port, tensor_files.names_in(paths[0]) or required))
    in_order = sorted(ports, key=lambda port: [*required, port.name].index(port.name))
    return [
        *(x for x in given if x not in paths),
        *tensor_files.read_sets(paths, in_order, "input"),
    ]


def call_of(reference: Callable[..., Any], inputs: Any, gradients: bool | None) -> Call:
    """The call with no upstream gradients yet. `inputs` is a tuple or a mapping of arguments."""
    positional, keywords = _by_name(reference, inputs)
    given: dict[str, torch.Tensor] = {}
    stand_ins: dict[int, torch.Tensor] = {}

    def set_aside(name: str, x: torch.Tensor) -> torch.Tensor:
        if id(x) not in stand_ins:
            given[name], stand_ins[id(x)] = x, torch.empty(0, device="meta")
        return stand_ins[id(x)]

    with files.blame("the inputs", RecursionError):
        positional, keywords = (
            {name: torch_calls.map_tensors(set_aside, name, value) for name, value in each.items()}
            for each in (positional, keywords)
        )
    state = torch_calls.state_of(torch_calls.module_of(reference))
    differentiated = _differentiated(given, gradients)
    given |= {STATE + place: x for place, x in state.items()}
    if gradients or differentiated:
        differentiated += [STATE + place for place, x in state.items() if x.requires_grad]
    _require_plain(given)
    return Call(
        positional,
        keywords,
        tensors={name: _on_cpu(x) for name, x in given.items()},
        layouts={n: _layout(x) for n, x in given.items() if x.numel() and not _is_plain(x)},
        devices={name: str(x.device) for name, x in given.items()},
        differentiated=tuple(differentiated),
    )


def _by_name(reference: Callable[..., Any], inputs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    def tensor(value: Any) -> Any:
        return from_numpy(value) if isinstance(value, np.ndarray) else value

    names = [each.name for each in _parameters(reference)]
    if isinstance(inputs, Mapping):
        # A kernel may name its parameters otherwise, so they go by position as far as they can.
        count = next((i for i, name in enumerate(names) if name not in inputs), len(names))
        rest = {name: tensor(x) for name, x in inputs.items() if name not in names[:count]}
        return {name: tensor(inputs[name]) for name in names[:count]}, rest
    names += (f"input_{index}" for index in range(len(names), len(inputs)))
    return dict(zip(names, map(tensor, inputs), strict=False)), {}


def _parameters(reference: Callable[..., Any]) -> list[inspect.Parameter]:
    function = torch_calls.uncompiled(reference)
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:  # One of torch's own, which are written in C++.
        return []
    return [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _differentiated(given: Mapping[str, torch.Tensor], gradients: bool | None) -> list[str]:
    asking = [name for name, x in given.items() if x.requires_grad]
    if gradients and not asking:
        return [name for name, x in given.items() if x.is_floating_point() or x.is_complex()]
    return [] if gradients is False else asking


def _require_plain(given: Mapping[str, torch.Tensor]) -> None:
    if len(given) > MOST_TENSORS:
        raise InputError(f"the call has {len(given):,} tensors, and the limit is {MOST_TENSORS:,}")
    for name, x in given.items():
        if x.layout != torch.strided or x.is_quantized or x.is_nested or x.is_meta:
            raise InputError(f"{name} is a sparse, nested, quantised or meta tensor")


def _on_cpu(x: torch.Tensor) -> torch.Tensor:
    """A parameter stays one, which tells it from a buffer."""
    values = x.detach().cpu()
    return torch.nn.Parameter(values, False) if isinstance(x, torch.nn.Parameter) else values


def _is_plain(x: torch.Tensor) -> bool:
    return _layout(x) == _layout(torch.empty(x.shape, device="meta"))


def _layout(x: torch.Tensor) -> torch_calls.Layout:
    return x.stride(), int(x.storage_offset())
