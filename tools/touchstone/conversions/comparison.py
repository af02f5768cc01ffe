"""What `compare` finds. As JSON it is what `--json` prints."""

import dataclasses
import enum
from typing import Any

from touchstone.conversions import modules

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
        module: The path of the torch module that the node came from, if that is known.
    """

    node: str
    op_type: str
    snr_db: float
    own_snr_db: float
    predicted_snr_db: float
    format: str
    reach: tuple[float, float]
    span: tuple[float, float]
    module: str = ""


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
            return f"{first.op_type} {first.node!r}" + f" in {first.module}" * bool(first.module)
        paths, count = [self.layers[i].module for i in share.layers], f"{len(share.layers)} layers"
        home, (start, *_, end) = modules.common(paths), modules.children(paths)
        others = [self.layers[i].module for x in self.ranking if x != share for i in x.layers]
        if home and not any(modules.common([home, other]) == home for other in others):
            return f"{count} in {home}"
        if start and end and start != end:
            return f"{count}, from {start} to {end}"
        return f"{count}, from {first.node!r} to {last.node!r}" + f" in {home}" * bool(home)
