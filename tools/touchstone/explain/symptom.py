"""What it means to fail in the same way, and as grossly."""

import dataclasses
import re
from collections.abc import Collection, Sequence

import numpy as np

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.numerics import judge
from touchstone.numerics.judge import Allowance
from touchstone.numerics.values import Tensor, Values, describe, leaves
from touchstone.verdicts.result import Result

# Starts the message for an export that has no result by the spec.
UNDEFINED = "the export is undefined: "

# Quotations, paths, lists and words with digits: they change when a graph is cut or renamed.
_INCIDENTAL = re.compile(r"""(?<!\w)'[^'\n]*'|"[^"\n]*"|\S*/\S*|\{[^{}]*\}|\w*\d\w*""")
# A smaller repro must not slide toward the edge of its allowance, where other machines may pass.
_CLEAR_EXCESS = 10

# A model may have a tiny fault beside a gross one. An error this many times smaller is another.
SEVERITY_RATIO = 4


@dataclasses.dataclass(frozen=True)
class Symptom:
    """A failure. `names` are those of the model's nodes and tensors, which messages may hold."""

    result: Result
    names: Collection[str] = ()

    def shown_by(self, other: Result) -> bool:
        """The same verdict and, unless that is a mismatch, the same words."""
        if other.verdict is not self.result.verdict:
            return False
        if other.verdict is Verdict.MISMATCH:
            return True
        return self._words(other.message) == self._words(self.result.message)

    @property
    def words(self) -> str:
        """The words of the failure's message, without those that depend on the model."""
        return self._words(self.result.message)

    def told_in(self, log: str) -> bool:
        return self._words(self.result.message) in self._words(log)

    def _words(self, message: str) -> str:
        for name in sorted((n for n in self.names if n in message), key=len, reverse=True):
            message = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "0", message)
        return " ".join(re.findall(r"\w+", _INCIDENTAL.sub(" ", message)))


def as_clear(new: Result, old: Result) -> bool:
    """Whether a mismatch is still of the same kind: of shape, of NaN or infinity, or of value."""
    if old.verdict is not Verdict.MISMATCH:
        return True
    (new_kind, new_excess), (old_kind, old_excess) = _kind_and_excess(new), _kind_and_excess(old)
    return new_kind == old_kind and new_excess >= min(old_excess, _CLEAR_EXCESS)


def _kind_and_excess(result: Result) -> tuple[str, float]:
    measured = [difference.errors for difference in result.differences if difference.errors]
    if not measured:
        return "shape", 0
    finite = all(errors.distance.max() < float("inf") for errors in measured)
    return "value" if finite else "not finite", max(errors.excess.max() for errors in measured)


def severity_of(case: Case, result: Result) -> float:
    """How gross a mismatch is: its largest relative error, up to 1."""
    return float(_errors(case, result, result.actual).max(initial=0))


def accounts_for(output_sets: Sequence[Values], case: Case, result: Result) -> bool:
    """Whether other outputs are about as wrong as the result's, in the same elements."""
    theirs, own = (_errors(case, result, each).sum() for each in (output_sets, result.actual))
    return bool(SEVERITY_RATIO * theirs >= own)


def _errors(case: Case, result: Result, output_sets: Sequence[Values]) -> Tensor:
    """The relative errors of some outputs, wherever the result is wrong."""
    found = [np.zeros(0)]
    for difference in result.differences:
        given, right = (
            (values | dict(leaves(values))).get(difference.output)
            for values in (
                output_sets[difference.input_set],
                case.answers[difference.input_set].expected,
            )
        )
        errors = difference.errors
        if describe(given) != describe(right):
            found.append(np.ones(errors.wrong.sum() if errors else 1))
        elif errors and isinstance(given, np.ndarray) and isinstance(right, np.ndarray):
            found.append(_relative(given, right)[errors.wrong])
    return np.concatenate(found)


def _relative(actual: Tensor, right: Tensor) -> Tensor:
    """Each error beside its own element, or a typical one if that has cancelled to less."""
    distance = judge.measure(actual, right, Allowance()).distance
    if right.dtype.kind == "O":
        return np.minimum(distance, 1)
    size = judge.finite_sizes(right)
    scale = np.maximum(size, np.median(size[size > 0]) if size.any() else 0)
    with np.errstate(all="ignore"):
        return np.where(distance == 0, 0, np.minimum(distance / scale, 1))
