"""What one backend's pass leaves unproved, beyond what the golden says of itself."""

from collections.abc import Iterator, Sequence

from touchstone.cases.case import FROM_BACKEND, TORCH_MODULE, TORCH_PROGRAM, Case
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.values import Values, is_inexact, leaves
from touchstone.check import gross_errors
from touchstone.runtimes.process import Process
from touchstone.verdicts import outputs, tensors


def of_pass(
    case: Case, output_sets: Sequence[Values], backend: str, process: Process | None
) -> Iterator[Note]:
    """`process` is what gave the outputs, unless the user did."""
    if process and (reason := _self_comparison(case, process)):
        yield Note(NoteKind.SELF_COMPARISON, reason)
    overflows = dict.fromkeys(_overflows(case, output_sets, backend))
    for detail in (*overflows, *gross_errors.of_pass(case, output_sets, backend)):
        yield Note(NoteKind.WEAK_GOLDEN, detail)


def _self_comparison(case: Case, process: Process) -> str | None:
    if case.oracle == FROM_BACKEND + process.backend.name:
        return "the expected values came from this backend"
    if not process.description.shares_oracle_kernels:
        return None
    if case.oracle == TORCH_PROGRAM:
        return "the expected values came from torch running this very program, in float64"
    if case.oracle == TORCH_MODULE and not _has_narrow_floats(case):
        return "with no float to widen, the expected values came from the same kernels of torch"
    return None


def _has_narrow_floats(case: Case) -> bool:
    given = (
        x for values in (case.input_sets[0], case.answers[0].expected) for _, x in leaves(values)
    )
    return any(is_inexact(x.dtype) and x.dtype.char not in "dD" for x in given)


def _overflows(case: Case, output_sets: Sequence[Values], backend: str) -> Iterator[str]:
    for index, (answer, actual) in enumerate(zip(case.answers, output_sets, strict=True)):
        if not any(allowance.overflow for allowance in answer.allowances.values()):
            continue
        expected = dict(leaves(answer.expected))
        for name in answer.expected:
            allowances = outputs.allowance_for(case, answer, name, backend)
            for label, tensor in leaves({name: actual[name]}):
                allowance = allowances[label]
                if tensors.measure(
                    tensor, expected[label], allowance.without_overflow()
                ).wrong.any():
                    yield f"on input set {index}, it passes only because {allowance.overflow}"
