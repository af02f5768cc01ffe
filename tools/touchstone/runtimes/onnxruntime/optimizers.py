"""The names that this onnxruntime takes in `disabled_optimizers`. It has no API for them.

They depend on a session's providers and settings, so `start` opens one that logs its optimisers.
"""

from __future__ import annotations

import functools
import mmap
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from onnxruntime.capi import onnxruntime_pybind11_state as extension

_LOGGED = re.compile(r"GraphTransformer (\w+) modified")
_APPLIED = re.compile(r"GraphTransformer (\w+) modified: 1")
_C_STRING = re.compile(rb"\0([A-Z]\w{6,60})(?=\0)")
_RULE = re.compile(r"Eliminate[A-Z]\w+|Fuse[A-Z]\w+|\w+(Elimination|Fusion|Rewrite)")


def names(start: Callable[[], object]) -> list[str]:
    """Every optimiser's name, with those first that are likelier to be at fault.

    Rules come first, being narrow, and then transformers from last to first, since a late one
    builds on the early ones.

    A session logs its transformers. Rules are never logged, so they are looked for among the
    library's strings. A word that names no rule does no harm: onnxruntime ignores it.
    """
    transformers = dict.fromkeys(_LOGGED.findall(_session_log(start)))
    with _library() as library:
        strings = map(bytes.decode, _C_STRING.findall(library))
    rules = dict.fromkeys(s for s in strings if _RULE.fullmatch(s) and s not in transformers)
    return [*rules, *reversed(transformers)]


def unknown(given: Sequence[str], start: Callable[[], object]) -> list[str]:
    """The given names that are no optimiser's. This is far quicker than listing all of them."""
    transformers = set(_LOGGED.findall(_session_log(start)))
    return [name for name in given if name not in transformers and not _is_rule(name)]


def applied(start: Callable[[], object]) -> list[str]:
    """The transformers that change the model."""
    return _APPLIED.findall(_session_log(start))


@functools.cache
def _is_rule(name: str) -> bool:
    with _library() as library:
        return bool(_RULE.fullmatch(name)) and library.find(f"\0{name}\0".encode()) >= 0


def _library() -> mmap.mmap:
    with Path(extension.__file__).open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _session_log(start: Callable[[], object]) -> str:
    with tempfile.TemporaryFile() as log, os.fdopen(os.dup(2)) as real:
        os.dup2(log.fileno(), 2)
        try:
            start()
        finally:
            os.dup2(real.fileno(), 2)
        log.seek(0)
        return log.read().decode(errors="replace")
