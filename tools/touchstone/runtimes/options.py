"""Checks the options of a request, so that a mistyped one is never ignored."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from touchstone.runtimes.errors import Failed


def read(given: Mapping[str, Any], **known: Any) -> dict[str, Any]:
    """Every option's value. `known` has each one's default, or a tuple of choices led by that."""
    for key in given.keys() - known.keys():
        raise Failed(f"unknown option {key!r}; the options are {sorted(known)}")
    chosen = {}
    for key, allowed in known.items():
        default = allowed[0] if isinstance(allowed, tuple) else allowed
        value = chosen[key] = given.get(key, default)
        if isinstance(allowed, tuple) and value not in allowed:
            raise Failed(f"the option {key} is one of {list(allowed)}, not {value!r}")
        if type(value) is not type(default):
            raise Failed(f"the option {key} is like {json.dumps(default)}, not {json.dumps(value)}")
    return chosen
