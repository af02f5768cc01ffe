"""What a torch module writes to its inputs and buffers.

A golden holds those tensors apart from its outputs, since an ONNX export has none of them. For a
backend that gives them they become further outputs, and are then judged like any other.
"""

import dataclasses
import re

from touchstone.cases.case import Case
from touchstone.cases.golden import Answer


def of_input(name: str) -> str:
    return f"input {name} after the run"


def of_buffer(name: str) -> str:
    return f"buffer {name} after the run"


def is_write(name: str) -> bool:
    """Whether an output's name comes from `of_input` or `of_buffer`."""
    return bool(re.fullmatch(r"(input|buffer) .+ after the run", name))


def known(case: Case) -> list[Answer]:
    """The writes on each input set; or nothing, unless all sets say which tensors they are."""
    found = [answer.writes for answer in case.answers if answer.writes]
    are_alike = len({tuple(each.expected) for each in found}) == 1
    return found if are_alike and len(found) == len(case.answers) else []


def as_outputs(case: Case) -> Case:
    """The case with its written tensors after its outputs."""
    if not (found := known(case)) or not found[0].expected:
        return case
    answers = tuple(
        dataclasses.replace(
            answer,
            expected=answer.expected | written.expected,
            allowances=answer.allowances | written.allowances,
            writes=Answer({}),
        )
        for answer, written in zip(case.answers, found, strict=True)
    )
    notes = dict.fromkeys((*case.notes, *(note for each in found for note in each.notes)))
    names = (*case.output_names, *found[0].expected)
    return dataclasses.replace(case, output_names=names, answers=answers, notes=tuple(notes))


def apart(case: Case) -> Case:
    """Undoes `as_outputs`."""
    if not (case.is_from_torch and any(map(is_write, case.output_names))):
        return case
    answers = tuple(
        dataclasses.replace(part(answer, written=False), writes=part(answer, written=True))
        for answer in case.answers
    )
    names = tuple(name for name in case.output_names if not is_write(name))
    return dataclasses.replace(case, output_names=names, answers=answers)


def part(answer: Answer, *, written: bool) -> Answer:
    """Only the written tensors, or only the others."""
    return Answer(
        {name: y for name, y in answer.expected.items() if is_write(name) == written},
        {name: each for name, each in answer.allowances.items() if is_write(name) == written},
        is_large=answer.is_large,
    )
