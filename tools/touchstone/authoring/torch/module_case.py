"""A case from a module that the caller already has, and goes on using."""

import copy
import dataclasses
import inspect
import os
import re
from collections.abc import Mapping

import torch

from touchstone.authoring.declaration import DEFAULT_OPSET, Options
from touchstone.authoring.file_case import FileOptions
from touchstone.authoring.torch import caches, compiled
from touchstone.authoring.torch.case import TorchCase
from touchstone.cases.errors import InputError
from touchstone.cases.io import tensor_files
from touchstone.cases.signature import Port


def declare(module: torch.nn.Module, options: FileOptions) -> TorchCase:
    compiled.refuse(module)  # This comes first, since copying can undo the compilation.
    name = re.sub(r"\W", "_", type(module).__name__)
    if not options.inputs:
        raise InputError(f"{name} is a torch module, which says nothing of its inputs; give them")
    sets = [_by_name(module, each) for each in options.inputs]
    split = [caches.split(each) if isinstance(each, Mapping) else (each, {}) for each in sets]
    sets = [each for each, _ in split]
    options = dataclasses.replace(options, inputs=sets)
    ports = [Port(each) for each in _input_names(module, sets[0])]
    case = TorchCase(
        name,
        "the module",
        Options(),
        make=lambda: _working_copy(module),
        specs=[{}],
        outputs=None,
        call=None,
        opset=DEFAULT_OPSET,
        torchscript_opset=None,
        float16=False,
        gaps={},
        constants=split[0][1],
    )
    return dataclasses.replace(case.with_inputs(options, ports), prefers_keys=True)


def _by_name(module: torch.nn.Module, given: tensor_files.Source) -> tensor_files.Source:
    """One input set by parameter name. A None is dropped, so its parameter keeps its default."""
    if isinstance(given, tuple):
        names = [parameter.name for parameter in _parameters(module)]
        given = {names[i] if i < len(names) else f"input_{i}": x for i, x in enumerate(given)}
    return (
        {n: x for n, x in given.items() if x is not None} if isinstance(given, Mapping) else given
    )


def _input_names(module: torch.nn.Module, first: tensor_files.Source) -> list[str]:
    if not isinstance(first, str | os.PathLike):
        return list(first)
    return tensor_files.names_in(first) or [
        p.name for p in _parameters(module) if p.default is p.empty
    ]


def _parameters(module: torch.nn.Module) -> list[inspect.Parameter]:
    parameters = inspect.signature(module.forward).parameters.values()
    return [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


def _working_copy(module: torch.nn.Module) -> torch.nn.Module:
    """A copy to put in eval mode and to run, which shares only what running does not change."""
    attributes = (value for part in module.modules() for value in vars(part).values())
    shared = [
        *module.parameters(),
        *(x for x in attributes if torch.is_tensor(x) and not x.is_leaf),
    ]
    return copy.deepcopy(module, {id(tensor): tensor for tensor in shared})
