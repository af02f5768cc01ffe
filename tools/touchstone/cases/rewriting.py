"""A rewrite turns a case into others that a backend runs in its place. The original is judged."""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

import onnx

from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Note
from touchstone.cases.io import model_files
from touchstone.numerics.values import Values


class Unfit(Exception):
    """A model cannot be put in the form that a backend needs. The message says why."""


@dataclasses.dataclass(frozen=True)
class Rewritten:
    """A case to run in place of some of another's input sets.

    Attributes:
        original: The case as it was, with just those input sets.
        notes: What was changed, for the result.
        restore: Gives the outputs of one input set as the original would have them.
    """

    original: Case
    case: Case
    notes: tuple[Note, ...] = ()
    restore: Callable[[Values], Values] = lambda outputs: outputs


# Given a case and a folder for new files, it gives parts that cover the input sets in order, or
# none if it does not apply. Each part is run before the next is asked for. It may raise Unfit.
Rewrite: TypeAlias = Callable[[Case, Path], Iterable[Rewritten]]


def single_sets(case: Case) -> list[Case]:
    """A case for each of the input sets."""
    return [
        dataclasses.replace(case, input_sets=(inputs,), answers=case.answers[index : index + 1])
        for index, inputs in enumerate(case.input_sets)
    ]


def with_graph(case: Case, model: onnx.ModelProto, folder: Path) -> Case:
    """The case with an edited copy of its ONNX model, which shares any external data."""
    path = folder / Format.ONNX.file_name
    model_files.copy_external_data(case.models[Format.ONNX], folder)
    path.write_bytes(model.SerializeToString())
    return dataclasses.replace(case, models=case.models | {Format.ONNX: path})
