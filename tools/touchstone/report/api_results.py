"""What the library returns: results that have their JSON's keys, and print as a terminal's text."""

import dataclasses
import html
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from touchstone.cases.case import Case
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.verdict import Gap, Verdict
from touchstone.conversions import comparison, summary
from touchstone.hunt import outcome
from touchstone.hunt import summary as hunt_summary
from touchstone.report import records
from touchstone.verdicts import outputs, result, terminal

_DOUBTFUL_NOTES = (NoteKind.WEAK_GOLDEN, NoteKind.SELF_COMPARISON, NoteKind.PARTLY_RUN)


class _Printable:
    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class Result(_Printable, result.Result):
    """One case on one backend. `expected` says whether it is a pass or a known gap."""

    @classmethod
    def of(cls, plain: result.Result) -> Self:
        return cls(**vars(plain))

    @property
    def known_gap(self) -> Gap | None:
        return self.gap

    @property
    def pictures(self) -> list[dict[str, Any]]:
        return list(records.record(self)["pictures"])

    @property
    def doubts(self) -> list[Note]:
        """Why a pass is no proof."""
        return [n for n in self.notes if self.verdict is Verdict.PASS and n.kind in _DOUBTFUL_NOTES]

    def __str__(self) -> str:
        return terminal.describe(self)


class Results(_Printable, list[Result]):
    """A list of results. `problems` are what is wrong with the known-gap file."""

    def __init__(self, results: Iterable[Result] = (), problems: Iterable[str] = ()) -> None:
        super().__init__(results)
        self.problems = list(problems)

    def __str__(self) -> str:
        totals = [terminal.totals(map(terminal.outcome, self))] * (len(self) != 1)
        return "\n".join([*map(str, self), *self.problems, *totals])


@dataclasses.dataclass(frozen=True, repr=False)
class Golden(_Printable):
    """A golden that has been written. `remarks` tell of what it lacks."""

    case: str
    path: Path
    oracle: str
    input_sets: int
    notes: tuple[Note, ...]
    remarks: tuple[str, ...] = ()

    @classmethod
    def of(cls, case: Case, path: Path) -> Self:
        notes = (*case.notes, *outputs.fallback_notes(case, None))
        lacks = [f"no {kind.file_name}: {why}" for kind, why in case.export_failures.items()]
        return cls(case.name, path, case.oracle, len(case.input_sets), notes, tuple(lacks))

    def __str__(self) -> str:
        lines = [f"Wrote {self.path} (expected values: {self.oracle})", *self.notes, *self.remarks]
        return terminal.printable("\n    ".join(map(str, lines)))


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation(_Printable):
    """Who is at fault. `explain.explanation` describes the fields.

    Attributes:
        ok: Whether nothing is unexpected: it passes with a right golden, or is a known gap.
    """

    culprit: str
    op_type: str | None
    node: str | None
    passes: tuple[str, ...]
    repro: str | None
    repro_nodes: int | None
    script_fails: bool | None
    cause: str | None
    level: str | None
    workaround: Mapping[str, object]
    precision: str | None
    depends_on_cpu: bool | None
    evidence: list[str]
    out_of_time: bool
    case: str | None
    backend: str | None
    cpu: str | None
    verdict: Verdict | None
    message: str | None
    versions: Mapping[str, str] | None
    ok: bool
    text: str

    def record(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("ok", "text")}

    def __str__(self) -> str:
        return self.text


class Comparison(_Printable, comparison.Comparison):
    """Whether a converted model is still the same model. `ok` is what the exit status says."""

    def __str__(self) -> str:
        return summary.text(self)


class Hunt(_Printable, outcome.Outcome):
    """What a hunt found. `ok` is whether none of it is new."""

    def __str__(self) -> str:
        return hunt_summary.text(self)
