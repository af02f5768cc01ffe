"""Loads a model source, finds the files that it reads, and builds its cases.

Every failure is reported with a file and a line.
"""

import contextlib
import dataclasses
import random
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from touchstone.authoring.suite import Suite
from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.cases.verdict import Verdict

# Where `data_path` looks: the repositories of a suite's `data`, or from the command line, the
# current folder.
_roots: list[Path] = []

_MODULE_NAME = "touchstone_source"  # Exports record it, so it must not depend on the path.


def data_path(path: str) -> Path:
    """A file in the suite's `data`, by its path within its own repository."""
    found = [root / path for root in _roots if (root / path).exists()]
    if len(found) != 1:
        raise InputError(f"{len(found)} files in the suite's `data` have the path {path!r}")
    return found[0]


def set_roots(folders: list[str]) -> None:
    """Lets sources read data from `folders`, and import from them."""
    _roots[:] = map(Path, folders)
    sys.path.extend(folder for folder in folders if folder not in sys.path)


def load(path: Path) -> Suite:
    """Runs a source, which may import the modules beside it."""
    is_seeded, suite = "torch" in sys.modules, _run(path)
    # A child runs a source of kernels too, and must draw the same weights from torch's generator.
    return _run(path) if suite.kernels and not is_seeded else suite


def setup_of(path: Path, name: str) -> str:
    """Python that defines one of a source's kernels, and its reference, in another process."""
    return (
        "from pathlib import Path\n"
        "from touchstone.authoring import source\n"
        f"source.set_roots({[str(root.absolute()) for root in _roots]!r})\n"
        f"case = source.load(Path({str(path.absolute())!r})).kernels[{name!r}]\n"
        "reference, kernel = case.reference, case.kernel"
    )


def _run(path: Path) -> Suite:
    code = files.read_bytes(path, files.MAX_TEXT_BYTES)
    module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    if (home := str(path.parent.absolute())) not in sys.path:
        sys.path.append(home)
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    with locating(str(path)):
        exec(compile(code, path, "exec", dont_inherit=True), module.__dict__)
    suite = module.__dict__.get("suite")
    if not isinstance(suite, Suite) or not (suite.declarations or suite.kernels):
        raise InputError(
            f"{path}: no cases; write `suite = Suite()`, then `suite.onnx(...)`; "
            "or give a kernel, if it is a reference"
        )
    return suite


def build(
    suite: Suite, root: Path, wanted: Callable[[str], bool], *, strict: bool = True
) -> Iterator[Case]:
    """Writes the models of the wanted cases under `root`, and yields their drafts.

    Args:
        strict: Whether it is an error if an export fails, or works, against what its gaps say.
            Otherwise that is left to show in the case's verdict.
    """
    for declaration in suite.declarations:
        if names := [name for name in declaration.case_names() if wanted(name)]:
            with locating(declaration.location, declaration.name):
                for draft in declaration.build(names, root):
                    if strict:
                        _hold_exports_to_gaps(draft)
                    yield _with_brief_failures(draft)


def _hold_exports_to_gaps(draft: Case) -> None:
    for kind in reversed(Format):  # The program first, since dynamo exports from it.
        gap = draft.gaps.get(kind)
        if kind in draft.export_failures and not gap:
            raise InputError(
                f"{draft.name} does not export to {kind.file_name}. If that is the exporter's "
                f"fault, record it in `gaps` with `fails_to_export`.\n{draft.export_failures[kind]}"
            )
        exported = draft.is_from_torch and kind in draft.models
        if exported and gap and Verdict.UNSUPPORTED in gap.verdicts:
            raise InputError(f"{draft.name} now exports to {kind.file_name}; remove its gap")


def _with_brief_failures(draft: Case) -> Case:
    """Cuts each export failure to its first line, which is the innermost cause.

    A failure that has a gap stays whole, so that the gap's pattern still matches.
    """
    failures = {
        kind: failure if kind in draft.gaps else failure.partition("\n")[0]
        for kind, failure in draft.export_failures.items()
    }
    return dataclasses.replace(draft, export_failures=failures)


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
