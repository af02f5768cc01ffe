"""Names for the tensors that a torch model returns."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from torch.utils import _pytree as pytree

from touchstone.authoring.declaration import Options


def asked_for(
    result: Any, input_names: Collection[str], options: Options, prefers_keys: bool
) -> list[str]:
    """A dict's keys if a case's options use them, or name no output and they are preferred."""
    stated = options.get("expected", options.get("known", {}))
    if callable(stated):
        return []
    each_set = [stated] if isinstance(stated, Mapping) else stated
    named = {name for each in each_set for name in each}
    named |= {each.output for each in options.get("tolerances", ()) if each.output}
    found = keys(result, input_names)
    return found if (named <= {*found} if named else prefers_keys) else []


def keys(result: Any, input_names: Collection[str]) -> list[str]:
    """Names for the tensors of a result that is a dict, such as `logits` or `boxes.0`; or none."""
    if not isinstance(result, Mapping):
        return []
    paths = [path for path, leaf in pytree.tree_leaves_with_path(result) if leaf is not None]
    names = [".".join(map(_key, path)) for path in paths]
    return names if len({*names, *input_names, ""}) == len(names) + len(input_names) + 1 else []


def _key(step: Any) -> str:
    """A dict's key, a list's index or an attribute's name."""
    return str(*dataclasses.astuple(step))


def numbered(count: int) -> list[str]:
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]
