"""What the harness knows of an engine without importing it.

A built-in engine has a `DESCRIPTION` in its folder's description.py. A backend's file can say much
the same, with the keys in docs/adding-a-backend.md.
"""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any

from touchstone.cases.case import Format
from touchstone.numerics.floats import Precision

Options = Mapping[str, Any]


def _as_json(options: Options) -> str:
    return f'"options": {json.dumps(options)}'


@dataclasses.dataclass(frozen=True)
class Loss:
    """Precision that an engine gives up on purpose, by its own documentation.

    Attributes:
        switch: The options under which the engine keeps the precision.
    """

    reason: str
    switch: Options

    def beside(self, own: Options) -> Options:
        """The switch, merged with what the backend's `own` options have in its tables and lists."""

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
        passes_option: The option that takes a list of passes to leave out.
        passes: The names of those passes, likelier culprits first.
        list_passes: Options under which the runtime gives more such names in place of outputs.
        list_applied: The same, for the passes that change the model that it is given.
        stage: A pattern for the part of a pass's name that only says when it runs.
        spare: Patterns for passes that are blamed only if the rest cure nothing, widest first.
        spell: Says how the engine's own users would set some options.
        is_partial: Whether the engine still fuses nodes under `off`.
        is_off_by_default: Whether the optimiser runs only if options turn it on.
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
        env: Environment variables that the script sets before its imports.
        error_mark: Text that is in every error that the engine raises.
        crash_mark: Text in the engine's error when a program that the engine started dies.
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
        module: The Python module that is run as the engine's runtime.
        python_variable: If `module` goes on to a Python of its own, the variable that names it.
        library: A runtime of this format whose greeting names this library is this engine.
            With none, only one whose greeting has the engine's name as `built_in` is.
        library_alone: Whether the greeting must name no other library, since many engines are
            built on this one.
        install: What the user should do if the engine is not installed.
        packages: The engine's packages on PyPI, which `--cpu` installs for an Arm CPU.
        if_skipped: What a report advises if Bazel skipped its tests.
        rewrites: What to do to a case before it runs: callables, as `package.module:name`.
        fallbacks: The same, but only if the engine declines the case, or fails to run it.
        needs_constants: Whether the engine must know axes, shapes and scales to load a model.
        adapt: Whether a model that the engine does not run may be judged at an older opset, or
            with constant inputs if the engine needs those.
        shares_oracle_kernels: Whether the engine runs the same torch kernels as the oracle.
        precision: What the engine computes float32 models in, if that is coarser.
        precision_option: The option that chooses `precision`. It also takes "float32".
        implied_precision: The precision that a backend's other options imply, if it declares none.
        compile_seconds: How much longer a hunt waits for a generated graph, for a compiler.
    """

    module: str = ""
    python_variable: str = ""
    format: Format = Format.ONNX
    library: str = ""
    library_alone: bool = False
    install: str = ""
    packages: tuple[str, ...] = ()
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
