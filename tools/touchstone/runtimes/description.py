"""What the harness knows of an engine without importing it.

A built-in engine has a `DESCRIPTION` in its folder's description.py. A backend's file can say much
the same, with the keys in docs/adding-a-backend.md.
"""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from touchstone.cases.case import Format
from touchstone.cases.errors import InputError
from touchstone.numerics.floats import Precision

Options = Mapping[str, Any]


def _as_json(options: Options) -> str:
    return f'"options": {json.dumps(options)}'


@dataclasses.dataclass(frozen=True)
class Loss:
    """Precision that an engine gives up on purpose, by its own documentation.

    Attributes:
        switch: The options that keep it.
    """

    reason: str
    switch: Options

    def beside(self, own: Options) -> Options:
        """The switch, with whatever else `own` has in the same tables and lists."""

        def joined(given: object, value: object) -> object:
            if isinstance(given, Mapping) and isinstance(value, Mapping):
                return {**given, **value}
            return (
                [*given, *value] if isinstance(given, list) and isinstance(value, list) else value
            )

        return {key: joined(own.get(key), value) for key, value in self.switch.items()}


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The options that turn an engine's optimiser off, wholly or in part.

    Attributes:
        levels: The values of `level_option` that optimise, lowest first. The last is the default.
        passes_option: It takes a list of passes to leave out.
        passes: Their names, likelier culprits first.
        list_passes: Options under which the runtime gives more such names in place of outputs.
        list_applied: The same, for the passes that change the model that it is given.
        stage: A pattern for the part of a pass's name that only says when it runs.
        spare: Patterns for passes that are blamed only if the rest cure nothing, widest first.
        spell: Says how the engine's own users would set some options.
        is_partial: Whether the engine still fuses nodes under `off`.
        is_off_by_default: Whether it takes options to turn it on.
    """

    off: Options
    level_option: str = ""
    levels: tuple[str | int, ...] = ()
    passes_option: str = ""
    passes: tuple[str, ...] = ()
    list_passes: Options = dataclasses.field(default_factory=dict)
    spare: tuple[str, ...] = ()
    spell: Callable[[Options], str] = _as_json
    list_applied: Options = dataclasses.field(default_factory=dict)
    stage: str = ""
    losses: tuple[Loss, ...] = ()
    is_partial: bool = False
    is_off_by_default: bool = False


@dataclasses.dataclass(frozen=True)
class Script:
    """How to run a model with the engine and numpy alone.

    Attributes:
        body: Given a backend's options, lines of Python. They find the model at `path` and a list
            of arrays in `inputs`, and leave a list in `outputs`.
        imports: What follows `import`, for each library but numpy.
        env: Variables that it sets before it imports them.
        error_mark: Text that is in every error that the engine raises.
        crash_mark: Text that it raises when a program that it has started dies.
    """

    body: Callable[[Options], str]
    imports: tuple[str, ...] = ()
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    error_mark: str = ""
    crash_mark: str = ""


@dataclasses.dataclass(frozen=True)
class Description:
    """The defaults describe an engine of which nothing is known.

    Attributes:
        module: The command is Python, running this.
        python_variable: If `module` goes on to a Python of its own, the variable that names it.
        library: A runtime of this format whose greeting names this library is this engine.
            With none, only one whose greeting has the engine's name as `built_in` is.
        library_alone: Unless it names others too: many engines are built on this library.
        install: What to do if it is not installed.
        if_skipped: What a report advises if Bazel skipped its tests.
        rewrites: What to do to a case before it runs: callables, as `package.module:name`.
        fallbacks: The same, but only if the engine declines the case, or fails to run it.
        needs_constants: Whether it must know axes, shapes and scales when it loads a model.
        adapt: Whether a model that it does not run may be judged at an older opset, or with
            constant inputs if it needs those.
        shares_oracle_kernels: Whether it runs the kernels that give a torch model's right answer.
        precision: What it computes float32 models in, if that is coarser.
        precision_option: The option that chooses this. It also takes "float32".
        implied_precision: The precision that a backend's other options imply, if it declares none.
        compile_seconds: How much longer a hunt waits for a generated graph, for a compiler.
    """

    module: str = ""
    python_variable: str = ""
    format: Format = Format.ONNX
    library: str = ""
    library_alone: bool = False
    install: str = ""
    if_skipped: str = ""
    rewrites: tuple[str, ...] = ()
    optimizer: Optimizer | None = None
    script: Script | None = None
    shares_oracle_kernels: bool = False
    fallbacks: tuple[str, ...] = ()
    needs_constants: bool = False
    adapt: bool = False
    precision: Precision | None = None
    precision_option: str = ""
    compile_seconds: float = 0
    implied_precision: Callable[[Options], Precision | None] | None = None

    def precision_under(self, options: Options) -> Precision | None:
        """The precision that a backend declares. An option that asks for one declares it."""
        if self.precision_option not in options:
            return self.implied_precision(options) if self.implied_precision else self.precision
        asked = options[self.precision_option]
        return next((each for each in Precision if each == asked), None)


def parse(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of a Description that the optional keys of a backend's file give."""
    parsed = _checked(fields, KEYS)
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
    if not 0 <= parsed.get("compile_seconds", 0) < math.inf:
        raise InputError("compile_seconds must be a finite number, zero or more")
    return parsed


# For each key: what it must be, its types, and the types of its items if it is a list.
_Shape = tuple[str, tuple[type, ...], tuple[type, ...]]
_TEXT: _Shape = ("a string", (str,), ())
_TEXTS: _Shape = ("a list of strings", (list,), (str,))
_OPTIONS: _Shape = ("an object of options", (dict,), ())
_FLAG: _Shape = ("true or false", (bool,), ())
KEYS: Mapping[str, _Shape] = {
    "adapt": _FLAG,
    "compile_seconds": ("a number", (int, float), ()),
    "fallbacks": _TEXTS,
    "install": _TEXT,
    "optimizer": ('like {"off": {"optimize": false}}, or null', (dict, type(None)), ()),
    "precision": _TEXT,
    "rewrites": _TEXTS,
    "script": ("a list of lines, or null", (list, type(None)), (str,)),
    "shares_oracle_kernels": _FLAG,
}
_OPTIMIZER_KEYS: Mapping[str, _Shape] = {
    "off": _OPTIONS,
    "level_option": _TEXT,
    "levels": ("a list of strings or integers", (list,), (str, int)),
    "passes_option": _TEXT,
    "passes": _TEXTS,
    "list_passes": _OPTIONS,
    "list_applied": _OPTIONS,
    "losses": ('a list like [{"reason": "...", "switch": {"exact": true}}]', (list,), (dict,)),
    "is_partial": _FLAG,
}


def _checked(
    fields: Mapping[str, Any], shapes: Mapping[str, _Shape], prefix: str = ""
) -> dict[str, Any]:
    for key, value in fields.items():
        if key not in shapes:
            raise InputError(f"unknown key {prefix + key!r}; the keys are {list(shapes)}")
        wanted, types, item_types = shapes[key]
        items = value if isinstance(value, list) else ()
        if type(value) not in types or any(type(item) not in item_types for item in items):
            raise InputError(f"{prefix}{key} must be {wanted}, not {json.dumps(value)}")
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
