"""Asks a backend for what a torch program writes to its inputs and buffers, if it can say."""

import dataclasses

from touchstone.cases import writes
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.verdict import Verdict
from touchstone.numerics.values import Values
from touchstone.runtimes.process import Process, RunFailed


def asked_of(process: Process, case: Case) -> Case:
    """The case with the outputs that this backend must give."""
    runs_programs = process.backend.format is Format.PT2
    if runs_programs and process.gives_writes:
        return writes.as_outputs(case)
    case = writes.apart(case)
    if not runs_programs or not (found := writes.known(case)) or not found[0].expected:
        return case
    names = ", ".join(map(repr, found[0].expected))
    note = Note(NoteKind.WEAK_GOLDEN, f"the backend does not give {names}, so that is unchecked")
    return dataclasses.replace(case, notes=tuple(dict.fromkeys((*case.notes, note))))


def only_asked(case: Case, outputs: Values) -> Values:
    """A runtime also gives any other input that has changed. Raises RunFailed if none may."""
    unasked = [n for n in outputs if writes.is_write(n) and n not in case.output_names]
    for name in case.input_sets[0] if writes.known(case) else ():
        if writes.of_input(name) in unasked:
            message = f"the backend overwrote input {name!r}, which the module does not write"
            raise RunFailed(Verdict.MISMATCH, message)
    return {name: y for name, y in outputs.items() if name not in unasked}
