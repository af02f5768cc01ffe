"""What one backend's pass leaves unproved, beyond what the golden says of itself."""

from collections.abc import Iterator, Sequence

from touchstone.cases.case import FROM_BACKEND, Case
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.values import Values, leaves
from touchstone.compare import outputs, tensors
from touchstone.runtimes.backend import Backend


def of_pass(case: Case, output_sets: Sequence[Values], backend: Backend) -> Iterator[Note]:
    if reason := _self_comparison(case, backend):
        yield Note(NoteKind.SELF_COMPARISON, reason)
    for detail in dict.fromkeys(_overflows(case, output_sets, backend)):
        yield Note(NoteKind.WEAK_GOLDEN, detail)


def _self_comparison(case: Case, backend: Backend) -> str | None:
    if case.oracle == FROM_BACKEND + backend.name:
        return "the expected values came from this backend"
    return None


def _overflows(case: Case, output_sets: Sequence[Values], backend: Backend) -> Iterator[str]:
    for index, (answer, actual) in enumerate(zip(case.answers, output_sets, strict=True)):
        if not any(allowance.overflow for allowance in answer.allowances.values()):
            continue
        expected = dict(leaves(answer.expected))
        for name in answer.expected:
            allowances = outputs.allowance_for(case, answer, name, backend.name)
            for label, tensor in leaves({name: actual[name]}):
                allowance = allowances[label]
                if tensors.measure(
                    tensor, expected[label], allowance.without_overflow()
                ).wrong.any():
                    yield f"on input set {index}, it passes only because {allowance.overflow}"
