"""A backend is a runtime's command and options, under a name. It is built in, or is a file."""

import dataclasses
import importlib
import json
import math
import os
import re
import shutil
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from touchstone.cases.case import Format
from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.numerics.floats import Precision
from touchstone.runtimes.description import Description, Loss, Optimizer, Options, Script

VERSION = 1
DEFAULT = "onnxruntime"
# An engine is a folder that has a description.
_FOLDERS = sorted(path.parent.name for path in Path(__file__).parent.glob("*/description.py"))
BUILT_IN = tuple(dict.fromkeys((DEFAULT, *_FOLDERS)))
ENGINES: Mapping[str, Description] = {
    name: importlib.import_module(f"touchstone.runtimes.{name}.description").DESCRIPTION
    for name in BUILT_IN
}

_GUEST = Path(__file__).absolute().with_name("guest") / "touchstone.py"
_EMULATED_SLOWDOWN = 10
_RUN_OURS = ("-P", "-B", "-m")
_PYTHON = re.compile(r"python[\d.]*")


class _JsonType(NamedTuple):
    """What a key of a backend's file may hold. `item_types` are those of a list's items."""

    in_words: str
    types: tuple[type, ...]
    item_types: tuple[type, ...] = ()

    def accepts(self, value: object) -> bool:
        items = value if isinstance(value, list) else ()
        return type(value) in self.types and all(type(item) in self.item_types for item in items)


_TEXT = _JsonType("a string", (str,))
_TEXTS = _JsonType("a list of strings", (list,), (str,))
_OPTIONS = _JsonType("an object of options", (dict,))
_BOOLEAN = _JsonType("true or false", (bool,))
_DESCRIPTION_KEYS = {
    "adapt": _BOOLEAN,
    "compile_seconds": _JsonType("a number", (int, float)),
    "fallbacks": _TEXTS,
    "install": _TEXT,
    "optimizer": _JsonType('like {"off": {"optimize": false}}, or null', (dict, type(None))),
    "packages": _TEXTS,
    "precision": _TEXT,
    "rewrites": _TEXTS,
    "script": _JsonType("a list of lines, or null", (list, type(None)), (str,)),
    "shares_oracle_kernels": _BOOLEAN,
}
_OPTIMIZER_KEYS = {
    "off": _OPTIONS,
    "level_option": _TEXT,
    "levels": _JsonType("a list of strings or integers", (list,), (str, int)),
    "passes_option": _TEXT,
    "passes": _TEXTS,
    "list_passes": _OPTIONS,
    "list_applied": _OPTIONS,
    "losses": _JsonType(
        'a list like [{"reason": "...", "switch": {"exact": true}}]', (list,), (dict,)
    ),
    "is_partial": _BOOLEAN,
}
_KEYS = ("name", "command", "format", "options", "env", "emulates", *_DESCRIPTION_KEYS)


@dataclasses.dataclass(frozen=True)
class Backend:
    """See the description of a backend's file in docs/adding-a-backend.md.

    Attributes:
        described: The attributes of a Description that the backend states itself.
        python: The interpreter that the user chose for it, if any.
        cpu: The CPU that is emulated for it, if any. One that `--cpu` has put there is named like
            `onnxruntime@haswell`.
        emulator: The words that `--cpu` has put before its command.
        native: The backend as it was before that.
        unavailable: Why it cannot run, if that is known before it starts.
    """

    name: str
    command: tuple[str, ...]
    format: Format = Format.ONNX
    options: Options = dataclasses.field(default_factory=dict)
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    described: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    python: str | None = None
    cpu: str = ""
    emulator: tuple[str, ...] = ()
    native: "Backend | None" = None
    unavailable: str = ""

    @property
    def starts_python(self) -> bool:
        return bool(self.python or _PYTHON.fullmatch(Path(self.command[0]).name))

    @property
    def built_in(self) -> str:
        """The built-in engine whose runtime its command names, if any."""
        return next((name for name, each in ENGINES.items() if each.module in self.command), "")

    def allowed(self, seconds: float) -> float:
        """A time limit, with room for emulation."""
        return seconds * _EMULATED_SLOWDOWN if self.cpu else seconds

    def on_python(self, python: str, *libraries: str) -> "Backend":
        """The backend on another interpreter, which sees Touchstone and none of our libraries.

        Args:
            libraries: Folders for it to import from first.
        """
        if not self.starts_python:
            raise InputError(
                f"{self.name} cannot run on {python}: it starts {self.command[0]}, not Python"
            )
        arguments, env = self.command[1:], dict(self.env)
        if arguments[:-1] == _RUN_OURS and env == own_libraries():
            # As a script, since `-m` would import from the working folder, and `-P` is new in 3.11.
            arguments, env = ("-B", str(_GUEST), arguments[-1]), {}
        path = os.pathsep.join(
            filter(None, [str(_GUEST.parent), *libraries, env.get("PYTHONPATH")])
        )
        env = {"PYTHONHOME": "", **env, "PYTHONPATH": path}
        return dataclasses.replace(self, command=(python, *arguments), env=env, python=python)

    def describe(self, versions: Mapping[str, str], built_in: str = "") -> Description:
        """Lays `described` over the description of the built-in engine that the greeting shows."""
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
        python: An interpreter to run the backend with, which sees none of our libraries.
    """
    name = os.fspath(name_or_file)
    interpreter = None if python is None else _interpreter(os.fspath(python))
    if name in ENGINES:
        found = _built_in(name, ENGINES[name], interpreter)
    elif Path(name).exists():
        found = read(Path(name))
        if interpreter:
            found = found.on_python(interpreter)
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
        _reject_unknown_keys(fields, _KEYS)
        command, env = fields["command"], fields.get("env", {})
        if type(cpu := fields.get("emulates", "")) is not str:
            raise InputError(f"emulates must be the name of a CPU, not {json.dumps(cpu)}")
        texts = [fields["name"], *command, *env.values()]
        if not (command and isinstance(command, list) and all(type(t) is str for t in texts)):
            raise InputError("name must be a string, command a list of strings, env hold strings")
        # Only ./ and ../ words are paths, so that the file works from any folder.
        here = path.parent.absolute()
        words = (str(here / word) if word.startswith(("./", "../")) else word for word in command)
        kind, options = Format(fields.get("format", Format.ONNX)), dict(fields.get("options", {}))
        described = _description_fields({k: fields[k] for k in fields if k in _DESCRIPTION_KEYS})
        return Backend(fields["name"], tuple(words), kind, options, env, described, cpu=cpu)


def own_libraries() -> dict[str, str]:
    """The variables under which a new `sys.executable` imports what this process does."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def of_module(name: str, module: str, python: str | None) -> Backend:
    """A runtime of ours that is no engine."""
    return _built_in(name, Description(module), python and _interpreter(python))


def _built_in(name: str, engine: Description, python: str | None) -> Backend:
    command = (sys.executable, *_RUN_OURS, engine.module)
    ours = Backend(name, command, engine.format, env=own_libraries(), described=vars(engine))
    if not python:
        return ours
    if engine.python_variable:
        return dataclasses.replace(ours, env={**ours.env, engine.python_variable: python})
    return ours.on_python(python)


def _interpreter(given: str) -> str:
    """Links are not followed: a virtual environment's Python is a link that leads out of it."""
    path = os.path.expanduser(given)  # noqa: PTH111 - Path would drop a leading `./`.
    if given and Path(path).is_dir() and not shutil.which(path):
        raise InputError(f"{given}: it is a folder; give the Python in it, such as bin/python")
    if not (found := shutil.which(path)):
        raise InputError(f"{given!r} is not a Python: there is no such executable")
    return str(Path(found).absolute())


def _description_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of a Description that the optional keys of a backend's file give."""
    parsed = _checked(fields, _DESCRIPTION_KEYS)
    for path in (*parsed.get("rewrites", ()), *parsed.get("fallbacks", ())):
        if not re.fullmatch(r"\w+(\.\w+)*:\w+", path):
            raise InputError(f'a rewrite is written like "package.module:name", not {path!r}')
    if (switches := parsed.get("optimizer")) is not None:
        parsed["optimizer"] = _optimizer(switches)
    if (lines := parsed.get("script")) is not None:
        parsed["script"] = _script(lines)
    if (name := parsed.get("precision")) is not None:
        if name not in ("float32", *Precision):
            raise InputError(f"precision is one of float32, {', '.join(Precision)}, not {name!r}")
        parsed["precision"] = None if name == "float32" else Precision(name)
        parsed["implied_precision"] = None
    for name in parsed.get("packages", ()):
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
            raise InputError(f"packages holds names, with no versions, not {name!r}")
    if not 0 <= parsed.get("compile_seconds", 0) < math.inf:
        raise InputError("compile_seconds must be a finite number, zero or more")
    return parsed


def _reject_unknown_keys(
    fields: Mapping[str, Any], keys: Collection[str], prefix: str = ""
) -> None:
    if unknown := [key for key in fields if key not in keys]:
        raise InputError(f"unknown key {prefix + unknown[0]!r}; the keys are {list(keys)}")


def _checked(
    fields: Mapping[str, Any], types: Mapping[str, _JsonType], prefix: str = ""
) -> dict[str, Any]:
    """`fields` with tuples for lists. Raises InputError for an unknown key or a wrong type."""
    _reject_unknown_keys(fields, types, prefix)
    for key, value in fields.items():
        if not types[key].accepts(value):
            raise InputError(
                f"{prefix}{key} must be {types[key].in_words}, not {json.dumps(value)}"
            )
    return {key: tuple(x) if isinstance(x, list) else x for key, x in fields.items()}


def _optimizer(fields: Mapping[str, Any]) -> Optimizer:
    given = _checked(fields, _OPTIMIZER_KEYS, "optimizer.")
    given["losses"] = tuple(map(_loss, given.get("losses", ())))
    optimizer = Optimizer(**{"off": {}, **given})
    if not optimizer.off:
        raise InputError('optimizer.off must give the options that turn it off, like {"level": 0}')
    if bool(optimizer.level_option) != bool(optimizer.levels):
        raise InputError("optimizer.level_option and optimizer.levels go together")
    if bool(optimizer.passes_option) != bool(optimizer.passes or optimizer.list_passes):
        raise InputError("optimizer.passes_option goes together with passes or list_passes")
    return optimizer


def _loss(fields: Mapping[str, Any]) -> Loss:
    given = _checked(fields, {"reason": _TEXT, "switch": _OPTIONS}, "optimizer.losses.")
    if not (given.get("reason") and given.get("switch")):
        raise InputError("each of optimizer.losses needs a reason and a switch")
    return Loss(**given)


def _script(lines: tuple[str, ...]) -> Script:
    text = "".join(f"{line}\n" for line in lines)
    try:
        compile(text, "script", "exec")
    except SyntaxError as error:
        raise InputError(f"script is not Python: {error}") from error
    return Script(lambda options: f"options = {dict(options)!r}\n{text}")
