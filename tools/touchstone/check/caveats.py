"""What one backend's pass leaves unproved, beyond what the golden says of itself."""

from collections.abc import Iterator, Sequence

from touchstone.cases.case import FROM_BACKEND, TORCH_MODULE, TORCH_PROGRAM, Case
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.values import Values, is_inexact, leaves
from touchstone.runtimes.process import Process
from touchstone.verdicts import inconclusive, outputs, tensors


def of_pass(
    case: Case, output_sets: Sequence[Values], backend: str, process: Process | None
) -> Iterator[Note]:
    """`process` is what gave the outputs, unless the user did."""
    if process and (reason := _self_comparison(case, process)):
        yield Note(NoteKind.SELF_COMPARISON, reason)
    details = (_leniency(each) for each in outputs.pairs(case, output_sets, backend))
    for detail in dict.fromkeys(filter(None, details)):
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


def _leniency(pair: outputs.Pair) -> str | None:
    """What a tensor's pass rests on, other than ordinary rounding."""
    start, allowance = f"on input set {pair.input_set}", pair.allowance
    if allowance.on_edge is not None and inconclusive.is_lost(pair.actual, pair.expected).any():
        return f"{start}, {pair.label!r} has NaN where a value lies on the very edge of a domain"
    if allowance.overflow:
        errors = tensors.measure(pair.actual, pair.expected, allowance.without_overflow())
        if errors.wrong.any():
            return f"{start}, it passes only because {allowance.overflow}"
    return None
