"""Finds the code that registers a program's custom operators, to save with the program."""

import json
import re
import sys
from types import ModuleType

import torch
from torch._library import custom_ops
from torch._ops import OpOverload

from touchstone.authoring import definitions
from touchstone.cases import torch_files

_TORCHS_OWN = ("aten", "prim", "prims", "quantized", "profiler")


def files_for(program: torch.export.ExportedProgram) -> dict[str, str] | None:
    """The extra files to save it with, if it needs any."""
    graphs = (
        x.graph for x in program.graph_module.modules() if isinstance(x, torch.fx.GraphModule)
    )
    targets = {node.target for graph in graphs for node in graph.nodes}
    custom = (x for x in targets if isinstance(x, OpOverload) and x.namespace not in _TORCHS_OWN)
    found = {name: _registration(name) for name in sorted(x._schema.name for x in custom)}
    return {torch_files.OPERATORS: json.dumps(found)} if found else None


def _registration(name: str) -> str:
    """Python that registers one operator: from its module, or from a library in C++."""
    if module := _home(name):
        return definitions.of_operators(module)
    libraries = (f"torch.ops.load_library({x!r})" for x in sorted(torch.ops.loaded_libraries))
    return "\n".join(["import torch", *libraries])


def _home(name: str) -> ModuleType | None:
    """The module that defines an operator, or else the package after which it is named."""
    if defined := custom_ops.OPDEFS.get(name):
        return sys.modules.get(defined._init_fn.__module__)
    files = re.findall(r"registered at (.+\.py):\d+", torch._C._dispatch_dump(name))[:1]
    modules = (x for x in [*sys.modules.values()] if vars(x).get("__file__") in files)
    return next(modules, None) or sys.modules.get(name.partition("::")[0])
