"""Compares what a backend gave with a case's golden."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from touchstone.cases import masks
from touchstone.cases.case import Case, Fallback, Tolerance
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.numerics import judge
from touchstone.numerics.judge import Allowance, finite_sizes, usual_size
from touchstone.numerics.values import (
    Tensor,
    Value,
    Values,
    as_table,
    describe,
    is_inexact,
    leaves,
)
from touchstone.verdicts import draws

# For values that come with no allowance. Narrower floats must match exactly.
_DEFAULT_RTOL = {
    "float64": 1e-12,
    "float32": 1e-5,
    "float16": 2e-3,
    "bfloat16": 1.6e-2,
    "complex128": 1e-12,
    "complex64": 1e-5,
}


def fixed_allowance(
    expected: Tensor, tolerance: Tolerance | None, fallback: Fallback | None = None
) -> Allowance:
    """The allowance under a hand-set tolerance, or else the fallback."""
    if not is_inexact(expected.dtype):
        return Allowance()
    size = finite_sizes(expected)
    if tolerance:
        return Allowance(tolerance.atol + tolerance.rtol * size)
    fallback = fallback or Fallback()
    rtol = fallback_rtol(expected, fallback)
    # An element that cancelled to nearly zero carries the rounding error of its neighbours.
    atol = rtol * usual_size(size) if fallback.atol is None else fallback.atol
    return Allowance(np.asarray(atol + rtol * size))


def fallback_rtol(expected: Tensor, fallback: Fallback) -> float:
    return _DEFAULT_RTOL.get(expected.dtype.name, 0) if fallback.rtol is None else fallback.rtol


@dataclasses.dataclass(frozen=True)
class Difference:
    """One way in which one input set's outputs are wrong.

    Attributes:
        output: The tensor's label, or "" when the outputs' names are at fault.
        errors: Per element, where shapes and types agree.
        place: Says where it is, in place of the output and the input set. It may say nothing.
    """

    input_set: int
    output: str
    detail: str
    errors: judge.Errors | None = None
    place: str | None = None

    def __str__(self) -> str:
        if self.place is not None:
            return f"{self.place}: {self.detail}".removeprefix(": ")
        subject = f"output {self.output!r} of " if self.output else ""
        return f"{subject}input set {self.input_set}: {self.detail}"


def compare(case: Case, output_sets: Sequence[Values], backend: str | None) -> list[Difference]:
    """Every difference that counts, under the tolerances that `case` sets for `backend`."""
    return [
        difference
        for index, (answer, actual) in enumerate(zip(case.answers, output_sets, strict=True))
        for difference in _compare_set(case, index, answer, actual, backend)
    ]


@dataclasses.dataclass(frozen=True)
class Pair:
    """One tensor that a backend gave, beside the right one.

    Attributes:
        is_derived: Whether the error allowed is the oracle's, and neither hand-set nor a fallback.
    """

    input_set: int
    label: str
    actual: Tensor
    expected: Tensor
    allowance: Allowance
    is_derived: bool


def pairs(case: Case, output_sets: Sequence[Values], backend: str | None) -> Iterator[Pair]:
    """Every tensor of outputs that have the right names, shapes and types."""
    for index, (answer, actual) in enumerate(zip(case.answers, output_sets, strict=True)):
        for name in answer.expected:
            yield from _pairs_of(case, index, name, actual[name], backend)


def _pairs_of(
    case: Case, index: int, name: str, actual: Value, backend: str | None
) -> Iterator[Pair]:
    answer = case.answers[index]
    allowances = allowance_for(case, answer, name, backend)
    if name in masks.masked_outputs(case):  # What nobody reads counts as right.
        right = np.asarray(answer.expected[name])
        actual = np.where(masks.read_elements(case, index, name), np.asarray(actual), right)
    both = zip(leaves({name: actual}), leaves({name: answer.expected[name]}), strict=True)
    for (label, got), (_, want) in both:
        is_derived = label in answer.allowances and not case.tolerance(name, backend)
        yield Pair(index, label, got, want, allowances[label], is_derived)


def allowance_for(
    case: Case, answer: Answer, name: str, backend: str | None
) -> dict[str, Allowance]:
    """For each tensor of one output: the hand-set bound, the derived one, or the fallback."""
    tolerance = case.tolerance(name, backend)
    allowances = {}
    for label, expected in leaves({name: answer.expected[name]}):
        allowance = answer.allowances.get(label)
        if tolerance or not allowance:
            error = fixed_allowance(expected, tolerance, case.fallback).error
            allowance = dataclasses.replace(
                allowance or Allowance(), error=error, whole=None, bounds=None
            )
        if case.dropout:
            allowance = Allowance(allowance.error, np.zeros_like(expected)[np.newaxis])
        allowances[label] = allowance
    return allowances


def applied(case: Case, answer: Answer) -> Answer:
    """The answer with the allowances that hold for it on any backend."""
    allowances: dict[str, Allowance] = {}
    for name in answer.expected:
        allowances |= allowance_for(case, answer, name, None)
    return Answer(answer.expected, allowances)


def fallback_notes(case: Case, backend: str | None) -> Iterator[Note]:
    """Says which outputs are held to a bound that is neither derived nor the case's own."""
    outputs: dict[float, dict[str, None]] = {}
    for answer in case.answers:
        for name, value in answer.expected.items():
            for label, tensor in () if case.tolerance(name, backend) else leaves({name: value}):
                if label not in answer.allowances and is_inexact(tensor.dtype):
                    outputs.setdefault(fallback_rtol(tensor, case.fallback), {})[name] = None
    for rtol, names in outputs.items():
        atol = case.fallback.atol
        bound = f"rtol {rtol:g} and " + (
            "as much of the median" if atol is None else f"atol {atol:g}"
        )
        detail = f"no error could be derived for {', '.join(map(repr, names))}, so it is {bound}"
        yield Note(NoteKind.FALLBACK_TOLERANCE, f"{detail}; --rtol and --atol set that")


def _compare_set(
    case: Case, index: int, answer: Answer, actual: Values, backend: str | None
) -> Iterator[Difference]:
    if actual.keys() != answer.expected.keys():
        yield Difference(index, "", f"the outputs are {list(actual)}, not {list(answer.expected)}")
        return
    for name, expected in answer.expected.items():
        if unlike := next(_unlike(name, actual[name], expected), None):
            yield Difference(index, *unlike)
            continue
        keys = table[0].tolist() if (table := as_table(expected)) else None
        for each in _pairs_of(case, index, name, actual[name], backend):
            label, got, want = each.label, each.actual, each.expected
            errors = judge.measure(got, want, each.allowance)
            if errors.wrong.any():
                yield Difference(index, label, _summarize(errors, got, want, keys), errors)
            elif case.dropout and (fault := draws.fault_in_mask(got, want, case.dropout)):
                yield Difference(index, label, fault)


def _unlike(label: str, actual: Value, expected: Value) -> Iterator[tuple[str, str]]:
    """Differences of kind, length, type, shape or keys."""
    if describe(actual) != describe(expected):
        yield label, f"got {describe(actual)}, expected {describe(expected)}"
    elif isinstance(actual, list) and isinstance(expected, list):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            yield from _unlike(f"{label}[{index}]", *pair)
    elif isinstance(actual, dict) and isinstance(expected, dict):
        for key in sorted(expected.keys() - actual.keys()):
            yield (
                label,
                f"it lacks the key {key!r}, and has {min(actual.keys() - expected.keys())!r}",
            )


def _summarize(
    errors: judge.Errors, actual: Tensor, expected: Tensor, keys: Sequence[object] | None
) -> str:
    if errors.breach and errors.is_by_breach:
        return errors.breach.message
    at = errors.worst()
    place = [*at[:-1], keys[at[-1]]] if keys else list(at)
    summary = (
        f"{np.count_nonzero(errors.wrong)} of {expected.size} elements differ; "
        f"the worst, at {place}, is {_show(actual[at])}, expected {_show(expected[at])}"
    )
    if is_inexact(expected.dtype) and np.isfinite(errors.distance[at]):
        summary += f" (off by {errors.distance[at]:.3g}, allowed {errors.allowed[at]:.3g})"
    if errors.breach and errors.breach.is_all_there_is:
        summary += f"; {errors.breach.message}"
    return summary


def _show(element: object) -> str:
    return repr(element[:200]) if isinstance(element, str) else str(element)
