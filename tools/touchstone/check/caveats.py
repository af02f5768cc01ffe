"""What one backend's pass leaves unproved, beyond what the golden says of itself."""

from collections.abc import Iterator, Sequence

from touchstone.cases.case import FROM_BACKEND, Case
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.values import Values
from touchstone.runtimes.backend import Backend


def of_pass(case: Case, output_sets: Sequence[Values], backend: Backend) -> Iterator[Note]:
    if case.oracle == FROM_BACKEND + backend.name:
        yield Note(NoteKind.SELF_COMPARISON, "the expected values came from this backend")
