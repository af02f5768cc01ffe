"""What an investigation has found so far. It is a fair answer at any moment."""

import dataclasses
import enum
from collections.abc import Mapping
from pathlib import Path

from touchstone.numerics.floats import Precision
from touchstone.reduce.pieces import NodeLabel
from touchstone.verdicts.result import Result


class Culprit(enum.StrEnum):
    EXPORTER = "exporter"
    OPTIMIZER = "optimizer"
    KERNEL = "kernel"
    GOLDEN = "golden"
    UNKNOWN = "unknown"
    NONE = "none"


@dataclasses.dataclass(frozen=True)
class Repro:
    """A folder that has been written, and seen to fail.

    Attributes:
        script_fails: Whether its script was seen to fail too.
    """

    path: Path
    nodes: int
    script_fails: bool


@dataclasses.dataclass
class Explanation:
    """Who is at fault for a failure, and the evidence.

    Attributes:
        result: The result of the case as it was given.
        level: The lowest optimisation level at which the case fails.
        passes: Turning off all of these cures the case, and none can be left out.
        workaround: Options for the backend under which the case passes.
        workaround_text: The same, as the engine's own users would write it.
        precision: The float format whose rounding the mismatch is the size of.
        depends_on_cpu: Whether the repro passes on another CPU. None if no other could be tried.
        evidence: What each experiment showed, in order.
        cause: A second repro, of `node` alone, when that gives wrong values and so trips another.
    """

    result: Result | None = None
    culprit: Culprit = Culprit.UNKNOWN
    node: NodeLabel | None = None
    level: str | None = None
    passes: tuple[str, ...] = ()
    workaround: Mapping[str, object] = dataclasses.field(default_factory=dict)
    workaround_text: str = ""
    evidence: list[str] = dataclasses.field(default_factory=list)
    repro: Repro | None = None
    cause: Repro | None = None
    out_of_time: bool = False
    precision: Precision | None = None
    depends_on_cpu: bool | None = None

    def blame(self, culprit: Culprit, because: str) -> None:
        self.culprit = culprit
        self.evidence.append(because)
