"""What `compare` finds. docs/compare.md describes the fields."""

import dataclasses
import enum
from typing import Any

VERSION = 1
# In decibels. JSON has no infinity, so this stands for no error, and its negative for no number.
BEST_SNR = 300.0
# Starts the note with the code that names nameless nodes, without which `keep_precise` cannot work.
NAME_THEM = "name the nodes first: "


class ComparisonOutcome(enum.StrEnum):
    EQUIVALENT = "equivalent"
    LOSSY = "lossy"
    DIFFERENT = "different"


@dataclasses.dataclass(frozen=True)
class Output:
    """One output, over all input sets."""

    name: str
    snr_db: float
    cosine: float
    max_error: float | None
    predicted_snr_db: float | None
    top1_agreement: float | None


@dataclasses.dataclass(frozen=True)
class Layer:
    """A tensor that both models have, by the original's node for it.

    Attributes:
        snr_db: With all that was lost before it. `own_snr_db` has only what is lost here.
        reach: Its least and greatest value, and `span` those that its format can hold.
    """

    node: str
    op_type: str
    snr_db: float
    own_snr_db: float
    predicted_snr_db: float
    format: str
    reach: tuple[float, float]
    span: tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Share:
    """Layers in a row, by their indices, and their share of the loss at the outputs."""

    layers: tuple[int, ...]
    share: float


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Whether a converted model is still the same model.

    Attributes:
        missed: Each threshold that an output does not meet.
        argument: `keep_precise`, as the keyword argument that a converter takes.
        weak: Why the comparison could hardly have failed.
    """

    outcome: ComparisonOutcome
    input_sets: int
    outputs: list[Output]
    node: str | None = None
    op_type: str | None = None
    cause: str | None = None
    missed: list[str] = dataclasses.field(default_factory=list)
    keep_precise: list[str] = dataclasses.field(default_factory=list)
    argument: str | None = None
    ranking: list[Share] = dataclasses.field(default_factory=list)
    layers: list[Layer] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    weak: list[str] = dataclasses.field(default_factory=list)
    repro: str | None = None
    original: str = ""
    converted: str = ""

    @property
    def ok(self) -> bool:
        return self.outcome is not ComparisonOutcome.DIFFERENT and not self.missed

    def record(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self)}

    def title(self, share: Share) -> str:
        first, last = (self.layers[share.layers[end]] for end in (0, -1))
        if len(share.layers) == 1:
            return f"{first.op_type} {first.node!r}"
        return f"{len(share.layers)} layers, from {first.node!r} to {last.node!r}"
