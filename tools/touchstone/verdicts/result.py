"""What became of one case on one backend."""

import dataclasses
from collections.abc import Mapping, Sequence

from touchstone.cases.golden import Note
from touchstone.cases.verdict import Gap, Verdict
from touchstone.numerics.values import Values
from touchstone.verdicts.outputs import Difference


@dataclasses.dataclass(frozen=True)
class KernelCall:
    """One call on which a kernel was tried.

    Attributes:
        variation: How it differs from the given call, as `--vary` spells it.
        outcome: The verdict, or "declined" if the kernel raised on a call that it may refuse.
        judged: The names of the outputs and gradients that were compared.
        wrong: Those of them that were wrong.
    """

    variation: str
    outcome: str
    judged: tuple[str, ...]
    wrong: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Result:
    """A verdict, with its evidence.

    Attributes:
        gap: The known gap that names this case, whether or not the verdict bears it out.
        log: The end of what the runtime printed, when it failed.
        versions: The engine's libraries.
        actual: For a mismatch or an inconclusive result: the outputs of each input set.
        cpu: The CPU that was emulated for the backend. It is empty if the backend ran natively.
        calls: For a kernel: each call that it was tried on, in order.
    """

    case: str
    backend: str
    verdict: Verdict
    message: str = ""
    notes: tuple[Note, ...] = ()
    gap: Gap | None = None
    log: str = ""
    seconds: float = 0
    versions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    operators: tuple[str, ...] = ()
    differences: Sequence[Difference] = ()
    actual: Sequence[Values] = ()
    cpu: str = ""
    calls: tuple[KernelCall, ...] = ()

    def without_tensors(self) -> "Result":
        """A copy that is cheap to keep."""
        bare = [dataclasses.replace(each, errors=None) for each in self.differences]
        return dataclasses.replace(self, differences=bare, actual=())

    @property
    def failures(self) -> list[str]:
        """All that a known gap must cover. The message of a mismatch may show only the first."""
        if not self.verdict.has_differences:
            return [self.message]
        return [str(each).replace("\n", " ") for each in self.differences] or self.message.split(
            "\n"
        )

    @property
    def expected(self) -> bool:
        """Whether this is a pass or a known gap. Gaps are strict, so a pass may be unexpected."""
        if self.gap is None:
            return self.verdict is Verdict.PASS
        return bool(self.gap.reason.strip()) and self._is_covered_by(self.gap)

    @property
    def is_known_gap(self) -> bool:
        return self.expected and self.verdict is not Verdict.PASS

    @property
    def gap_complaint(self) -> str:
        """How the known gap is out of date, if it is."""
        if self.gap is None or self.expected:
            return ""
        if self.verdict is Verdict.PASS:
            return "it passes, but is listed as a known gap"
        if self.gap.verdicts == (Verdict.PASS,):
            return "it is listed as one that passes"
        if self._is_covered_by(self.gap):
            return "its known gap gives no reason"
        complaint = f"its known gap expects {' or '.join(self.gap.verdicts)}: {self.gap.message}"
        if self.verdict in self.gap.verdicts and len(self.failures) > 1:
            complaint += f", which does not cover {self.gap.uncovered(self.failures)[0]}"
        return complaint

    def _is_covered_by(self, gap: Gap) -> bool:
        return gap.covers(self.verdict, "\n".join(self.failures))


@dataclasses.dataclass(frozen=True)
class Refusal:
    """A case that runs, but has no golden to be judged by."""

    case: str
    reason: str

    def __str__(self) -> str:
        return f"{self.case}: {self.reason}"


@dataclasses.dataclass(frozen=True)
class StaleGap:
    """A name in a known-gap file that is no case's."""

    case: str
    file: str

    def __str__(self) -> str:
        return f"{self.file} lists {self.case!r}, which is not the exact name of a case"
