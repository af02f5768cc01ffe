"""Runs a case by way of a rewrite."""

import pkgutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from touchstone.cases.case import Case
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Note
from touchstone.cases.rewriting import Rewrite, Unfit
from touchstone.cases.values import Values
from touchstone.cases.verdict import Verdict
from touchstone.runtimes.process import RunFailed


class Run(NamedTuple):
    """A backend's outputs for every input set, and notes on how they came.

    Attributes:
        overwritten: The inputs that the engine changed, as the set's index and the input's name.
    """

    output_sets: list[Values]
    notes: tuple[Note, ...] = ()
    overwritten: Sequence[tuple[int, str]] = ()


def load(path: str) -> Rewrite:
    """The rewrite that a backend's description names as `package.module:name`."""
    try:
        rewrite: Rewrite = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the backend's rewrite {path!r}: {error}") from error
    if not callable(rewrite):
        raise InputError(f"the backend's rewrite {path!r} is not a function")
    return rewrite


def run(case: Case, rewrite: Rewrite, then: Callable[[Case], Run]) -> Run | None:
    """What `then` gives for the rewritten case, if the rewrite applies. Raises RunFailed."""
    output_sets: list[Values] = []
    notes: list[Note] = []
    overwritten: list[tuple[int, str]] = []
    with tempfile.TemporaryDirectory(prefix="touchstone-") as folder:
        try:
            for part in rewrite(case, Path(folder)):
                ran = then(part.case)
                overwritten += [(len(output_sets) + i, name) for i, name in ran.overwritten]
                output_sets += map(part.restore, ran.output_sets)
                notes += (*part.notes, *ran.notes)
        except Unfit as error:
            raise RunFailed(Verdict.UNSUPPORTED, str(error)) from error
    if len(output_sets) not in (0, len(case.input_sets)):
        count = len(case.input_sets)
        raise InputError(f"a rewrite made {len(output_sets)} input sets of the case's {count}")
    return Run(output_sets, tuple(dict.fromkeys(notes)), overwritten) if output_sets else None
