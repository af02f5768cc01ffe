"""What the steps of a check have found so far, and the one place where a verdict follows."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from touchstone.cases import masks
from touchstone.cases.case import FROM_BACKEND, TORCH_MODULE, TORCH_PROGRAM, Case
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.verdict import Verdict
from touchstone.numerics import judge
from touchstone.numerics.values import Values, is_inexact, leaves
from touchstone.runtimes.process import Process
from touchstone.verdicts import inconclusive, outputs
from touchstone.verdicts.outputs import Difference
from touchstone.verdicts.result import Result

_DIFFERENCES_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Each probe takes this and gives it back, with what it has shown or has left unproved.

    Attributes:
        case: The golden to judge the outputs by, which a probe may sharpen. Its notes say what a
            pass leaves unproved.
        output_sets: What the backend gave for the case.
        faults: What is wrong other than those outputs.
    """

    case: Case
    output_sets: Sequence[Values]
    faults: tuple[Difference, ...] = ()

    def adding(self, faults: Iterable[Difference] = (), notes: Iterable[Note] = ()) -> "Evidence":
        case = dataclasses.replace(self.case, notes=(*self.case.notes, *notes))
        return Evidence(case, self.output_sets, (*self.faults, *faults))

    def judged_by(self, case: Case) -> "Evidence":
        return dataclasses.replace(self, case=case)


def verdict_of(evidence: Evidence, backend: str, process: Process | None = None) -> Result:
    """`process` is what gave the outputs, unless the user did."""
    case, output_sets = evidence.case, evidence.output_sets
    notes = (*case.notes, *outputs.fallback_notes(case, backend), *masks.notes(case))
    result = Result(case.name, backend, Verdict.PASS, notes=notes, operators=case.operators)
    if differences := [*evidence.faults, *outputs.compare(case, output_sets, backend)]:
        return failed(result, Verdict.MISMATCH, differences, output_sets)
    if differences := inconclusive.find(case, output_sets, backend):
        return failed(result, Verdict.INCONCLUSIVE, differences, output_sets)
    return dataclasses.replace(
        result, notes=(*notes, *_caveats(case, output_sets, backend, process))
    )


def failed(
    result: Result, verdict: Verdict, differences: Sequence[Difference], actual: Sequence[Values]
) -> Result:
    lines = [str(difference) for difference in differences[:_DIFFERENCES_SHOWN]]
    if hidden := differences[_DIFFERENCES_SHOWN:]:
        lines.append(f"and {len(hidden)} more")
    return dataclasses.replace(
        result, verdict=verdict, message="\n".join(lines), differences=differences, actual=actual
    )


def _caveats(
    case: Case, output_sets: Sequence[Values], backend: str, process: Process | None
) -> Iterator[Note]:
    """What this pass leaves unproved, beyond what the golden says of itself."""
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
        errors = judge.measure(pair.actual, pair.expected, allowance.without_overflow())
        if errors.wrong.any():
            return f"{start}, it passes only because {allowance.overflow}"
    return None
