"""Loads a `.pt2` program, also one that takes or returns the containers of transformers.

torch reads a container only if its library has registered it, and a cache is registered only on
request. Nothing here needs more than its tensors, so each becomes a dict or a tuple.
"""

import contextlib
import json
import threading
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._export.serde import serialize
from torch.utils import _pytree as pytree

_PATCHING = threading.Lock()


def load(path: Path) -> torch.export.ExportedProgram:
    with _PATCHING, mock.patch.object(serialize, "treespec_loads", _plain_structure):
        program = torch.export.load(path)
    if any(map(_is_foreign, pytree.tree_leaves(program.example_inputs, _is_foreign))):
        example = pytree.tree_map(_plain_value, program.example_inputs, is_leaf=_is_foreign)
        program.example_inputs = None
        with contextlib.suppress(ValueError):  # It was flattened in some other way.
            program.example_inputs = example
    return program


def _plain_structure(text: str) -> pytree.TreeSpec:
    protocol, root = json.loads(text)
    return pytree.treespec_loads(json.dumps([protocol, _plain_node(root)]))


def _plain_node(node: dict[str, Any]) -> dict[str, Any]:
    children = list(map(_plain_node, node["children_spec"]))
    if not (node["type"] or "").startswith("transformers."):
        return node | {"children_spec": children}
    keys = json.loads(node["context"]) if isinstance(node["context"], str) else None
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
