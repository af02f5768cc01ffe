"""What it means to fail in the same way, and as grossly."""

import dataclasses
import re
from collections.abc import Collection

from touchstone.cases.verdict import Verdict
from touchstone.verdicts.result import Result

# Starts the message for an export that has no result by the spec.
UNDEFINED = "the export is undefined: "

# Quotations, paths, lists and words with digits: they change when a graph is cut or renamed.
_INCIDENTAL = re.compile(r"""(?<!\w)'[^'\n]*'|"[^"\n]*"|\S*/\S*|\{[^{}]*\}|\w*\d\w*""")
# A smaller repro must not slide toward the edge of its allowance, where other machines may pass.
_CLEAR_EXCESS = 10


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
