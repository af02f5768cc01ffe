"""The names that this onnxruntime takes in `disabled_optimizers`. It has no API for them."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as extension

_LOGGED = re.compile(r"GraphTransformer (\w+) modified")
_APPLIED = re.compile(r"GraphTransformer (\w+) modified: 1")
_C_STRING = re.compile(rb"\0([A-Z]\w{6,60})(?=\0)")
_RULE = re.compile(r"Eliminate[A-Z]\w+|Fuse[A-Z]\w+|\w+(Elimination|Fusion|Rewrite)")


def names(model: Path) -> list[str]:
    """Likelier culprits first: a rule is narrow, and a late transformer builds on the early ones.

    A session logs its transformers. Rules are never logged, so they are looked for among the
    library's strings. A word that names no rule does no harm: onnxruntime ignores it.
    """
    transformers = dict.fromkeys(_LOGGED.findall(_session_log(model)))
    strings = map(bytes.decode, _C_STRING.findall(Path(extension.__file__).read_bytes()))
    rules = dict.fromkeys(s for s in strings if _RULE.fullmatch(s) and s not in transformers)
    return [*rules, *reversed(transformers)]


def applied(model: Path) -> list[str]:
    """The transformers that change the model."""
    return _APPLIED.findall(_session_log(model))


def _session_log(model: Path) -> str:
    settings = ort.SessionOptions()
    settings.log_severity_level = settings.intra_op_num_threads = 1
    with tempfile.TemporaryFile() as log, os.fdopen(os.dup(2)) as real:
        os.dup2(log.fileno(), 2)
        try:
            ort.InferenceSession(model, settings, ["CPUExecutionProvider"])
        finally:
            os.dup2(real.fileno(), 2)
        log.seek(0)
        return log.read().decode(errors="replace")
