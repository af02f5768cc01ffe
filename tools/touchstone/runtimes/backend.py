"""A backend: a runtime's command and its options, under a name."""

import dataclasses
import importlib
import json
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from touchstone.cases.case import Format
from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.runtimes import description
from touchstone.runtimes.description import Description, Options

VERSION = 1
DEFAULT = "onnxruntime"
# An engine is a folder that has a description.
_FOLDERS = sorted(path.parent.name for path in Path(__file__).parent.glob("*/description.py"))
BUILT_IN = tuple(dict.fromkeys((DEFAULT, *_FOLDERS)))
ENGINES: Mapping[str, Description] = {
    name: importlib.import_module(f"touchstone.runtimes.{name}.description").DESCRIPTION
    for name in BUILT_IN
}

_KEYS = ("name", "command", "format", "options", "env", *description.KEYS)
_GUEST = Path(__file__).absolute().with_name("guest") / "touchstone.py"
_PYTHON = re.compile(r"python[\d.]*")


@dataclasses.dataclass(frozen=True)
class Backend:
    """See the description of a backend's file in docs/adding-a-backend.md.

    Attributes:
        described: What it says of itself, as attributes of a Description.
        python: The interpreter that the user chose for it, if any.
    """

    name: str
    command: tuple[str, ...]
    format: Format = Format.ONNX
    options: Options = dataclasses.field(default_factory=dict)
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    described: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    python: str | None = None

    def describe(self, versions: Mapping[str, str], built_in: str = "") -> Description:
        """What it says of itself, laid over the built-in engine that its greeting shows."""
        shown = (
            engine
            for library in versions
            for engine in ENGINES.values()
            if (engine.library, engine.format) == (library, self.format)
            and not (engine.library_alone and len(versions) > 1)
        )
        engine = ENGINES.get(built_in) or next(shown, Description(format=self.format))
        return dataclasses.replace(engine, **self.described)


def resolve(
    name_or_file: str | os.PathLike[str],
    options: Options | None = None,
    python: str | os.PathLike[str] | None = None,
) -> Backend:
    """A built-in backend, or the one in a file.

    Args:
        options: Laid over the backend's own.
        python: An interpreter to run it with. That sees none of this process's libraries.
    """
    name = os.fspath(name_or_file)
    interpreter = None if python is None else _interpreter(os.fspath(python))
    if name in ENGINES:
        found = _built_in(name, interpreter)
    elif Path(name).exists():
        found = read(Path(name))
        if interpreter:
            found = _on_python(found, interpreter)
    else:
        raise InputError(f"no backend {name!r}: give one of {', '.join(BUILT_IN)}, or a file")
    with files.blame("the backend's options", TypeError, ValueError):
        laid_over = json.loads(json.dumps({**found.options, **(options or {})}))
    return dataclasses.replace(found, options=laid_over)


def read(path: Path) -> Backend:
    fields = files.read_json(path)
    with files.blame(path, KeyError, TypeError, ValueError, AttributeError):
        if not isinstance(fields, dict):
            raise InputError("a backend's file holds one JSON object")
        if (version := fields.pop("version", None)) != VERSION:
            raise InputError(f'this release reads "version": {VERSION}, not {version!r}')
        for key in fields.keys() - _KEYS:
            raise InputError(f"unknown key {key!r}; the keys are {list(_KEYS)}")
        command, env = fields["command"], fields.get("env", {})
        texts = [fields["name"], *command, *env.values()]
        if not (command and isinstance(command, list) and all(type(t) is str for t in texts)):
            raise InputError("name must be a string, command a list of strings, env hold strings")
        # Only ./ and ../ words are paths, so that the file works from any folder.
        here = path.parent.absolute()
        words = (str(here / word) if word.startswith(("./", "../")) else word for word in command)
        kind, options = Format(fields.get("format", Format.ONNX)), dict(fields.get("options", {}))
        described = description.parse({k: v for k, v in fields.items() if k in description.KEYS})
        return Backend(fields["name"], tuple(words), kind, options, env, described)


def own_libraries() -> dict[str, str]:
    """The variables under which a new `sys.executable` imports what this process does."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def _built_in(name: str, python: str | None) -> Backend:
    engine = ENGINES[name]
    command = (sys.executable, "-P", "-B", "-m", engine.module)
    ours = Backend(name, command, engine.format, env=own_libraries(), described=vars(engine))
    if not python:
        return ours
    if engine.python_variable:
        return dataclasses.replace(ours, env={**ours.env, engine.python_variable: python})
    # As a script, since `-m` would import from the working folder, and `-P` is new in 3.11.
    lent = dataclasses.replace(ours, command=("python", "-B", str(_GUEST), engine.module), env={})
    return _on_python(lent, python)


def _on_python(backend: Backend, python: str) -> Backend:
    if not _PYTHON.fullmatch(Path(program := backend.command[0]).name):
        raise InputError(f"{backend.name} cannot run on {python}: it starts {program}, not Python")
    path = os.pathsep.join(filter(None, [str(_GUEST.parent), backend.env.get("PYTHONPATH")]))
    env = {"PYTHONHOME": "", **backend.env, "PYTHONPATH": path}
    command = (python, *backend.command[1:])
    return dataclasses.replace(backend, command=command, env=env, python=python)


def _interpreter(given: str) -> str:
    """Links are not followed: a virtual environment's Python is a link that leads out of it."""
    path = os.path.expanduser(given)  # noqa: PTH111 - Path would drop a leading `./`.
    if given and Path(path).is_dir() and not shutil.which(path):
        raise InputError(f"{given}: it is a folder; give the Python in it, such as bin/python")
    if not (found := shutil.which(path)):
        raise InputError(f"{given!r} is not a Python: there is no such executable")
    return str(Path(found).absolute())
