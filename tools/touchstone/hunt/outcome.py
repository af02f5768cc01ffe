"""What a hunt has found. As JSON it is what `--json` prints, and the hunt's own file."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from touchstone.cases.verdict import Verdict

# Version 2 adds the verdict `inconclusive`.
VERSION = 2
FILE_NAME = "hunt.json"


@dataclasses.dataclass(frozen=True)
class Cause:
    """What is known of a failure once it is shrunk, and by which others are recognised.

    Attributes:
        gist: The lasting words of an error, or the kind of a mismatch.
        passes: The optimiser's passes to blame. None if it fails with the optimiser off too.
        operator: The first operator that gives wrong values by itself, if there is one.
        subject: The pattern, the torch operator or the user's case that its recipe starts from.
        trigger: The knobs that it needs.
        traits: See `Trial`.
        operators: All the operators of the shrunk model.
        blame: Once it is explained, the culprit and a user's node or a program's operator.
    """

    verdict: Verdict
    gist: str
    passes: tuple[str, ...] | None
    operator: str
    subject: str
    trigger: Mapping[str, int]
    traits: tuple[str, ...]
    operators: tuple[str, ...]
    blame: str = ""


@dataclasses.dataclass(kw_only=True)
class Known:
    """A finding, as a later hunt needs it.

    Attributes:
        count: How many trials showed it.
        causes: Each form in which it was met.
    """

    name: str
    count: int = 0
    causes: list[Cause]


@dataclasses.dataclass(kw_only=True)
class Finding(Known):
    """One cause of failures, with all that `explain` says of it."""

    culprit: str
    op_type: str | None
    node: str | None
    passes: tuple[str, ...]
    repro: str
    repro_nodes: int
    script_fails: bool
    cause: str | None
    level: str | None
    # Older files lack these three.
    precision: str | None = None
    depends_on_cpu: bool | None = None
    cpu: str | None = None
    workaround: Mapping[str, Any]
    evidence: list[str]
    out_of_time: bool
    case: str
    backend: str
    verdict: Verdict
    message: str
    versions: Mapping[str, str]


@dataclasses.dataclass
class Lossy:
    """Precision that the engine gives up on purpose. `spelled` is the switch in its own terms."""

    reason: str
    switch: Mapping[str, Any]
    spelled: str
    count: int = 0


@dataclasses.dataclass(kw_only=True)
class Outcome:
    """A hunt, at any moment.

    Attributes:
        tried: The trials that ran, with a right answer to hold them to.
        findings: The findings that are new.
        known: The findings of earlier hunts, with how often this hunt met each.
        unsupported: The trials that the backend declined.
        inconclusive: The generated trials with that verdict. On a user's model it is a finding.
        refused: Further trials, that the oracle would not answer.
        not_exported: Further programs, that torch does not export, by their operator.
        gave_up: Why it ended before its time, if no trial could be judged any more.
        unconfirmed: Failures that did not come again in a fresh process.
        untried: The user's cases of which no trial was judged.
        operators: For each operator, how many of the supported trials had it.
        passes: For each pass, how many trials of a sample it changed.
    """

    version: int = VERSION
    backend: str = ""
    versions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    seed: int = 0
    noun: str = "graph"
    tried: int = 0
    seconds: float = 0
    interrupted: bool = False
    findings: list[Finding] = dataclasses.field(default_factory=list)
    lossy: list[Lossy] = dataclasses.field(default_factory=list)
    known: list[Known] = dataclasses.field(default_factory=list)
    unsupported: int = 0
    inconclusive: int = 0
    refused: int = 0
    not_exported: dict[str, int] = dataclasses.field(default_factory=dict)
    gave_up: str = ""
    unconfirmed: int = 0
    untried: list[str] = dataclasses.field(default_factory=list)
    operators: dict[str, int] = dataclasses.field(default_factory=dict)
    passes: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.findings

    def record(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
