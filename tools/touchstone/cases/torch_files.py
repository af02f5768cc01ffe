"""Loads a `.pt2` program, also one that takes or returns a library's own containers.

torch reads a container only if its library has registered it, which a runtime has not imported.
Nothing here needs more than its tensors, so each becomes a dict or a tuple.
"""

import contextlib
import json
import linecache
import logging
import sys
import threading
import types
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._export.serde import serialize
from torch.utils import _pytree as pytree

# Among a program's extra files: by each custom operator's name, the Python that registers it.
OPERATORS = "touchstone_operators.json"

_PATCHING = threading.Lock()


class UnknownOperator(Exception):
    """A program calls a custom operator that this process has not registered."""


def load(path: Path) -> torch.export.ExportedProgram:
    """Registers the program's custom operators first, if it has brought the code for that."""
    plain = mock.patch.object(serialize, "treespec_loads", _plain_structure)
    with _PATCHING:
        _register_operators(path)
        with plain, _unknown_operators_named():
            program = torch.export.load(path)
    if any(map(_is_foreign, pytree.tree_leaves(program.example_inputs, _is_foreign))):
        example = pytree.tree_map(_plain_value, program.example_inputs, is_leaf=_is_foreign)
        program.example_inputs = None
        with contextlib.suppress(ValueError):  # It was flattened in some other way.
            program.example_inputs = example
    return program


def _register_operators(path: Path) -> None:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for member in (name for name in archive.namelist() if name.endswith(f"/{OPERATORS}")):
            for operator, code in json.loads(archive.read(member)).items():
                namespace, name = operator.split("::")
                if not hasattr(getattr(torch.ops, namespace), name):
                    _run(code, operator)


def _run(code: str, operator: str) -> None:
    """As a module that stays loaded, with a source for compilers such as Triton's to read."""
    name = f"touchstone_operators_{len(sys.modules)}"
    module = sys.modules[name] = types.ModuleType(name)
    linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
    try:
        exec(compile(code, name, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise UnknownOperator(f"registering the operator {operator} raises {error!r}") from error


@contextlib.contextmanager
def _unknown_operators_named() -> Iterator[None]:
    """torch only logs which operator it lacks, and raises as it does for a damaged file."""
    reader, unknown = serialize.GraphModuleDeserializer, list[str]()
    find: Any = reader.deserialize_operator

    def spy(self: object, name: str) -> Any:
        if isinstance(found := find(self, name), str):
            unknown.append(name.removeprefix("torch.ops."))
        return found

    log = logging.getLogger("torch.export")
    silent = mock.patch.object(log, "filters", [*log.filters, lambda record: not unknown])
    try:
        with mock.patch.object(reader, "deserialize_operator", spy), silent:
            yield
    except Exception as error:
        if unknown:
            raise UnknownOperator(f"the operator {unknown[-1]} is not registered") from error
        raise


def _plain_structure(text: str) -> pytree.TreeSpec:
    protocol, root = json.loads(text)
    return pytree.treespec_loads(json.dumps([protocol, _plain_node(root)]))


def _plain_node(node: dict[str, Any]) -> dict[str, Any]:
    children = list(map(_plain_node, node["children_spec"]))
    kind = node["context"] if node["type"] == "collections.namedtuple" else node["type"]
    is_known = kind is None or kind in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE
    if is_known and not (kind or "").startswith("transformers."):
        return node | {"children_spec": children}
    keys = None
    with contextlib.suppress(TypeError, ValueError):  # A context may be in any form.
        keys = json.loads(node["context"])
    if isinstance(keys, list) and keys and isinstance(keys[0], list):  # A cache adds its layout.
        keys = keys[0]
    if isinstance(keys, list) and [type(key) for key in keys] == [str] * len(children):
        return {"type": "builtins.dict", "context": json.dumps(keys), "children_spec": children}
    return {"type": "builtins.tuple", "context": "null", "children_spec": children}


def _is_foreign(value: object) -> bool:
    return type(value).__module__.startswith("transformers.")


def _plain_value(value: Any) -> Any:
    if not (_is_foreign(value) and hasattr(value, "layers")):
        return value
    layers = [layer for layer in value.layers if layer.keys is not None]
    return {"key_cache": [x.keys for x in layers], "value_cache": [x.values for x in layers]}
