"""Cases on their way to being goldens, and how some are chosen by name."""

import dataclasses
import difflib
import fnmatch
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from touchstone.cases import traits
from touchstone.cases.case import Case
from touchstone.cases.errors import InputError
from touchstone.cases.golden import NoteKind
from touchstone.cases.io import folder, transactions
from touchstone.numerics.refusals import Refused, Undefined
from touchstone.numerics.values import Values, describe, is_inexact

if TYPE_CHECKING:
    from touchstone.authoring.kernel_case import KernelCase

_NAMES_SHOWN = 5

# Picks from the names of a source's or a folder's cases, so that no other is built.
Choice = Callable[[Sequence[str]], Sequence[str]]


@dataclasses.dataclass(frozen=True)
class Subject:
    """A case, and the function that makes a golden of it, which may raise Refused.

    Attributes:
        ranges: Of the inputs that its source draws from one.
        vet_outputs: Is given outputs from elsewhere that fail. It raises InputError if they
            may be right for another use of the model than the golden's.
        kernel: If it is a kernel's case. Its draft then has only a name.
    """

    draft: Case
    complete: Callable[[Case], Case] = lambda case: case
    ranges: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    vet_outputs: Callable[[Case, Sequence[Values]], None] = lambda case, output_sets: None
    kernel: "KernelCase | None" = None

    @classmethod
    def of_kernel(cls, kernel: "KernelCase") -> "Subject":
        def refuse(case: Case) -> Case:
            raise InputError(f"{case.name} is a kernel, which has no model and no stored golden")

        return cls(Case(kernel.name, {}, (), ()), refuse, kernel=kernel)


def advice_on_inputs(draft: Case, *, floats_too: bool = False) -> str:
    """What to give in place of drawn inputs, if a model could reject them.

    It can reject a size, an index or a flag. Floats are valid nearly everywhere.
    """
    chosen = [note.detail for note in draft.notes if note.kind is NoteKind.CHOSEN_INPUT]
    drawn = [
        f"{name!r}, {describe(x)}"
        for name, x in draft.input_sets[0].items()
        if name in draft.freedom.inputs and isinstance(x, np.ndarray)
        if floats_too or not is_inexact(x.dtype)
    ]
    lines = [
        f"{what} ({'; '.join(items[:_NAMES_SHOWN] + ['...'] * (len(items) > _NAMES_SHOWN))}): {how}"
        for what, items, how in (
            ("Sizes were chosen", chosen, "set them with --shape NAME=SIZE."),
            ("Values were drawn", drawn, "bound them with --range NAME=LOW:HIGH."),
        )
        if items
    ]
    return "\n".join([*lines, "Or give real inputs with --inputs FILE."]) if lines else ""


def advice_on_refusal(draft: Case, error: Refused) -> str:
    """`advice_on_inputs`, if the oracle refused values or shapes and did not meet a limit."""
    if any(isinstance(each, ValueError | IndexError) for each in _causes(error)):
        floats_matter = any(traits.of(name).floats_to_sizes for name in draft.operators)
        return advice_on_inputs(draft, floats_too=floats_matter)
    return advice_on_inputs(draft, floats_too=True) if is_undefined(error) else ""


def is_undefined(error: Refused) -> bool:
    """Whether the spec itself gives the model no result on its inputs."""
    return any(isinstance(each, Undefined) for each in _causes(error))


def _causes(error: BaseException) -> list[BaseException]:
    return [error, *(_causes(error.__cause__) if error.__cause__ else ())]


def matches(name: str, globs: Sequence[str]) -> bool:
    return not globs or any(name == glob or fnmatch.fnmatchcase(name, glob) for glob in globs)


def matching(globs: Sequence[str]) -> Choice:
    def choose(names: Sequence[str]) -> Sequence[str]:
        for glob in globs:  # A pattern that matches nothing must not look like a pass.
            if not any(matches(name, [glob]) for name in names):
                raise InputError(f"there is no case {glob!r}; {_advice(glob, names)}")
        return [name for name in names if matches(name, globs)]

    return choose


def only_one(choose: Choice) -> Choice:
    def one(names: Sequence[str]) -> Sequence[str]:
        if len(chosen := choose(names)) != 1:
            raise InputError(f"there are {len(chosen)} cases; {_advice('', chosen)}")
        return chosen

    return one


def from_folders(path: Path, choose: Choice) -> Iterator[Subject]:
    """The cases of a case folder, or of a folder of them."""
    if folder.is_case_folder(path):
        subject = _from_folder(path)
        yield from (subject for _ in choose([subject.draft.name]))
        return
    for each in path.iterdir():
        transactions.complete_interrupted(each)
    for name in choose([each.name for each in folder.find(path)]):
        with transactions.reading(path / name):
            subject = _from_folder(path / name)
            # A copied folder keeps its case's name inside.
            yield dataclasses.replace(subject, draft=dataclasses.replace(subject.draft, name=name))


def _from_folder(path: Path) -> Subject:
    if (path / folder.MANIFEST).exists():
        return Subject(folder.read(path))
    from touchstone.check import weak_golden  # Our own goldens spare a test importing the oracle.

    return Subject(folder.read(path), weak_golden.measured)


def _advice(wanted: str, names: Sequence[str]) -> str:
    near = difflib.get_close_matches(wanted, names, _NAMES_SHOWN) or names[:_NAMES_SHOWN]
    return f"name one with --case, such as: {', '.join(near)}"
