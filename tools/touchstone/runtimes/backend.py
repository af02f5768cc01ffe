"""A backend: a runtime's command and its options, under a name."""

import dataclasses
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from touchstone.cases.case import Format
from touchstone.cases.errors import InputError
from touchstone.cases.io import files

VERSION = 1
DEFAULT = "onnxruntime"
BUILT_IN = ("onnxruntime", "torch", "torch_export", "popart")


@dataclasses.dataclass(frozen=True)
class Backend:
    """See the description of a backend's file in docs/adding-a-backend.md."""

    name: str
    command: tuple[str, ...]
    format: Format = Format.ONNX
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)


def resolve(name_or_file: str) -> Backend:
    if name_or_file in BUILT_IN:
        return _built_in(name_or_file)
    if Path(name_or_file).exists():
        return read(Path(name_or_file))
    raise InputError(f"no backend {name_or_file!r}: give one of {', '.join(BUILT_IN)}, or a file")


def read(path: Path) -> Backend:
    fields = files.read_json(path)
    with files.blame(path, KeyError, TypeError, ValueError, AttributeError):
        if (version := fields.pop("version", None)) != VERSION:
            raise InputError(f'this release reads "version": {VERSION}, not {version!r}')
        known = [field.name for field in dataclasses.fields(Backend)]
        for key in fields.keys() - known:
            raise InputError(f"unknown key {key!r}; the keys are {known}")
        command, env = fields["command"], fields.get("env", {})
        texts = [fields["name"], *command, *env.values()]
        if not (command and isinstance(command, list) and all(type(t) is str for t in texts)):
            raise InputError("name must be a string, command a list of strings, env hold strings")
        # Only ./ and ../ words are paths, so that the file works from any folder.
        here = path.parent.absolute()
        words = (str(here / word) if word.startswith(("./", "../")) else word for word in command)
        kind = Format(fields.get("format", Format.ONNX))
        return Backend(fields["name"], tuple(words), kind, dict(fields.get("options", {})), env)


def _built_in(name: str) -> Backend:
    """One of our runtimes, on this process's Python and libraries."""
    module = "launch" if name == "popart" else "main"  # PopART goes on to a Python of its own.
    return Backend(
        name,
        (sys.executable, "-P", "-B", "-m", f"touchstone.runtimes.{name}.{module}"),
        Format.PT2 if name == "torch_export" else Format.ONNX,
        env={"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )
