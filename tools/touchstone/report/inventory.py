"""What the report knows: results, the tests that they came from, and how far to trust them."""

import collections
import dataclasses
import enum
from collections.abc import Iterable, Mapping
from typing import Any

from touchstone.cases.verdict import Verdict
from touchstone.conversions.comparison import Comparison
from touchstone.hunt import outcome as hunts

Key = tuple[str, str, str]

# The order in which failures are listed. A pass is one only if a known gap says otherwise.
WORST_FIRST = (
    Verdict.CRASH,
    Verdict.MISMATCH,
    Verdict.INCONCLUSIVE,
    Verdict.TIMEOUT,
    Verdict.ERROR,
    Verdict.UNSUPPORTED,
    Verdict.UNAVAILABLE,
    Verdict.PASS,
)


class State(enum.StrEnum):
    """Whether a result is of the last test run. It is unconfirmed without Bazel's events."""

    CURRENT = "current"
    UNCONFIRMED = "unconfirmed"
    STALE = "stale"


class Category(enum.StrEnum):
    """The headings under which results are counted, best first."""

    PASS = "pass"
    KNOWN_GAP = "known gap"
    UNAVAILABLE = "unavailable"
    UNEXPECTED = "unexpected"


class Status(enum.StrEnum):
    """How a test fared, apart from its verdicts."""

    COMPLETE = "complete"
    PARTIAL = "partial"
    BROKEN = "broken"
    UNAVAILABLE = "unavailable"
    NOT_RUN = "not run"


@dataclasses.dataclass(frozen=True, slots=True)
class Entry:
    """One case on one backend. `evidence` is the rest of its record."""

    suite: str
    case: str
    backend: str
    verdict: Verdict
    expected: bool
    state: State = State.CURRENT
    evidence: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def key(self) -> Key:
        return self.suite, self.case, self.backend

    @property
    def ran(self) -> bool:
        return self.verdict is not Verdict.UNAVAILABLE

    @property
    def outcome(self) -> Category:
        if not self.expected:
            return Category.UNEXPECTED
        if self.verdict is Verdict.PASS:
            return Category.PASS
        return Category.KNOWN_GAP if self.ran else Category.UNAVAILABLE

    def record(self) -> dict[str, Any]:
        return {
            "case": self.case,
            "backend": self.backend,
            "verdict": self.verdict,
            "suite": self.suite,
            "expected": self.expected,
            "outcome": self.outcome,
            "state": self.state,
            **self.evidence,
        }


@dataclasses.dataclass(frozen=True)
class HuntEntry:
    """One hunt in the report. `source` is the test or the file that it came from."""

    outcome: hunts.Outcome
    source: str
    state: State = State.CURRENT

    @property
    def ok(self) -> bool:
        return self.outcome.ok

    @property
    def ran(self) -> bool:
        return self.outcome.tried > self.outcome.unsupported

    @property
    def is_complete(self) -> bool:
        found = self.outcome
        return self.ran and not (found.interrupted or found.untried or found.gave_up)

    def record(self) -> dict[str, Any]:
        return self.outcome.record() | {"source": self.source, "state": self.state}


@dataclasses.dataclass(frozen=True)
class ConversionEntry:
    """One comparison. `source` is its test or its file, and `strict` fails it if it is weak."""

    comparison: Comparison
    source: str
    strict: bool = False
    state: State = State.CURRENT

    @property
    def ok(self) -> bool:
        return self.comparison.ok and not (self.strict and self.comparison.weak)

    def record(self) -> dict[str, Any]:
        own = {"strict": self.strict, "source": self.source, "state": self.state}
        return self.comparison.record() | own


@dataclasses.dataclass(frozen=True)
class Test:
    """One of Touchstone's tests, over all its shards and runs.

    Attributes:
        suite: Like `backend`, it is empty for a hunt's test or a conversion's.
        detail: Why the test has its status.
        left_out: The suite's cases that the test did not run.
    """

    label: str
    suite: str
    backend: str
    status: Status
    detail: str = ""
    cached: bool = False
    left_out: tuple[str, ...] = ()


@dataclasses.dataclass
class Inventory:
    """All the results that the report has read.

    Attributes:
        sources: Where the results came from, in words.
        problems: Failures that belong to no case and no test.
        warnings: What a reader should know, but fails nothing.
        backends: Names that deserve a place even if nothing ran on them; likewise `suites`.
    """

    entries: list[Entry] = dataclasses.field(default_factory=list)
    hunts: list[HuntEntry] = dataclasses.field(default_factory=list)
    conversions: list[ConversionEntry] = dataclasses.field(default_factory=list)
    tests: list[Test] = dataclasses.field(default_factory=list)
    sources: list[str] = dataclasses.field(default_factory=list)
    problems: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    backends: list[str] = dataclasses.field(default_factory=list)
    suites: list[str] = dataclasses.field(default_factory=list)

    def extend(self, other: "Inventory") -> None:
        for name, items in vars(other).items():
            getattr(self, name).extend(items)


def merge(entries: Iterable[Entry]) -> list[Entry]:
    """One entry for each case and backend, in order: the worst of those that are not stale."""
    by_key = collections.defaultdict(list)
    for entry in entries:
        by_key[entry.key].append(entry)
    return [_worst(repeats) for _, repeats in sorted(by_key.items())]


def _worst(repeats: list[Entry]) -> Entry:
    if len(repeats) == 1:
        return repeats[0]
    repeats = [entry for entry in repeats if entry.state is not State.STALE] or repeats
    worst = max(
        repeats,
        key=lambda each: (list(Category).index(each.outcome), -WORST_FIRST.index(each.verdict)),
    )
    verdicts = collections.Counter(entry.verdict for entry in repeats)
    if len(verdicts) == 1:
        return worst
    counts = ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items()))
    note = {"kind": "varies", "detail": f"the worst of {len(repeats)} runs is shown: {counts}"}
    notes = [*worst.evidence.get("notes", []), note]
    return dataclasses.replace(worst, evidence={**worst.evidence, "notes": notes})
