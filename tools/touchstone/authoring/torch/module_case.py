"""A case from a module that the caller already has, and goes on using."""

import copy
import dataclasses
import inspect
import re
from collections.abc import Mapping

import torch

from touchstone.authoring.declaration import DEFAULT_OPSET, Options
from touchstone.authoring.file_case import FileOptions
from touchstone.authoring.torch.case import TorchCase
from touchstone.cases.errors import InputError
from touchstone.cases.io import tensor_files
from touchstone.cases.signature import Port


def declare(module: torch.nn.Module, options: FileOptions) -> TorchCase:
    name = re.sub(r"\W", "_", type(module).__name__)
    if not options.inputs:
        raise InputError(f"{name} is a torch module, which says nothing of its inputs; give them")
    ports = [Port(each) for each in _input_names(module, options.inputs[0])]
    case = TorchCase(
        name,
        "the module",
        Options(),
        make=lambda: _twin(module),
        specs=[{}],
        outputs=None,
        call=None,
        opset=DEFAULT_OPSET,
        torchscript_opset=None,
        float16=False,
        gaps={},
    )
    return dataclasses.replace(case.with_inputs(options, ports), prefers_keys=True)


def _input_names(module: torch.nn.Module, first: tensor_files.Source) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    named = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    if isinstance(first, Mapping):
        return list(first)
    if isinstance(first, tuple):
        return [named[i] if i < len(named) else f"input_{i}" for i in range(len(first))]
    required = [p.name for p in parameters if p.name in named and p.default is p.empty]
    return tensor_files.names_in(first) or required


def _twin(module: torch.nn.Module) -> torch.nn.Module:
    """A copy to put in eval mode and to run, which shares only what running does not change."""
    attributes = (value for part in module.modules() for value in vars(part).values())
    shared = [
        *module.parameters(),
        *(x for x in attributes if torch.is_tensor(x) and not x.is_leaf),
    ]
    return copy.deepcopy(module, {id(tensor): tensor for tensor in shared})
