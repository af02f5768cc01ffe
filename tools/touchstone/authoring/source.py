"""Loads a model source and builds its cases. Whatever goes wrong is told with a file and line."""

import contextlib
import random
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from touchstone.authoring.suite import Suite
from touchstone.cases import files
from touchstone.cases.case import Case
from touchstone.cases.errors import InputError

_MODULE_NAME = "touchstone_source"  # Exports record it, so it must not depend on the path.


def load(path: Path) -> Suite:
    """Runs a source, which may import the modules beside it."""
    code = files.read_bytes(path, files.MAX_TEXT_BYTES)
    module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    sys.path.append(str(path.parent.absolute()))
    random.seed(0)
    np.random.seed(0)
    with locating(str(path)):
        exec(compile(code, path, "exec", dont_inherit=True), module.__dict__)
    suite = module.__dict__.get("suite")
    if not isinstance(suite, Suite) or not suite.declarations:
        raise InputError(f"{path}: no cases; write `suite = Suite()`, then `suite.onnx(...)`")
    return suite


def build(suite: Suite, root: Path, wanted: Callable[[str], bool]) -> Iterator[Case]:
    """Writes the models of the wanted cases under `root`, and yields their drafts."""
    for declaration in suite.declarations:
        if names := [name for name in declaration.case_names() if wanted(name)]:
            with locating(declaration.location, declaration.name):
                yield from declaration.build(names, root)


@contextlib.contextmanager
def locating(location: str, case: str = "") -> Iterator[None]:
    """Turns any failure into an InputError at the line of the source that was running."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        folder = Path(location.rpartition(":")[0] or location).parent.absolute()
        frames = traceback.extract_tb(error.__traceback__)
        lines = [(f.filename, f.lineno) for f in frames if Path(f.filename).is_file()]
        if isinstance(error, SyntaxError) and error.filename:
            cause = f"SyntaxError: {error.msg}"
            lines.append((error.filename, error.lineno))
        own = [f"{file}:{line}" for file, line in lines if Path(file).absolute().parent == folder]
        subject = f"case {case}: " if case else ""
        raise InputError(f"{own[-1] if own else location}: {subject}{cause}") from error
