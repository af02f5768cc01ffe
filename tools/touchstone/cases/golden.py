"""What a golden says of one input set: the right outputs, and how far off is still right."""

import dataclasses
import enum

from touchstone.cases.values import Tensor, Values

# An error of this share of a value's size is gross, and an allowance that large proves little.
LOOSE = 0.1


class NoteKind(enum.StrEnum):
    WEAK_GOLDEN = "weak golden"
    SELF_COMPARISON = "self-comparison"
    FALLBACK_TOLERANCE = "fallback tolerance"
    PARTLY_RUN = "partly run"
    RANDOM_MODEL = "random model"
    LIFTED_NOISE = "lifted noise"
    LOWER_PRECISION = "lower precision"
    CHOSEN_INPUT = "chosen input"
    OLDER_OPSET = "older opset"
    CONSTANT_INPUTS = "constant inputs"
    REPLAYED = "replayed"
    CONVERTED = "converted"
    CONVERSION_CHECK = "conversion check"
    SURPRISE_PASS = "surprise pass"


class Precision(enum.StrEnum):
    """What a backend may compute a float32 model in, finest first."""

    TF32 = "tf32"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"


@dataclasses.dataclass(frozen=True)
class Note:
    """A caveat that is shown beside a verdict, never in place of it."""

    kind: NoteKind
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


@dataclasses.dataclass(frozen=True)
class Allowance:
    """How far one output tensor may be from its golden.

    Attributes:
        error: The absolute error allowed in each element of a float tensor; None allows none.
        alternatives: Other right values, stacked on a new first axis, for near ties. An element
            is right when it is within `error` of the golden or of any alternative.
        overflow: Where a value leaves its type's range, if the last alternative comes of that.
        on_edge: The elements that follow from a value exactly on the edge of a domain, as the root
            of a point's distance from itself does. NaN is as right there as a number.
        distinct_along: Axes along which near ties may reorder a selection, but repeat nothing.
    """

    error: Tensor | None = None
    alternatives: Tensor | None = None
    overflow: str = ""
    on_edge: Tensor | None = None
    distinct_along: tuple[int, ...] = ()

    def without_overflow(self) -> "Allowance":
        if not self.overflow or self.alternatives is None:
            return self
        others = self.alternatives[:-1] if len(self.alternatives) > 1 else None
        return dataclasses.replace(self, alternatives=others, overflow="")


@dataclasses.dataclass(frozen=True)
class Answer:
    """The right outputs for one input set.

    Attributes:
        expected: By output name, in the model's order and its declared types.
        allowances: By the labels of `values.leaves`. A tensor without one falls back on the
            case's fixed tolerance.
        is_large: Whether its noise was drawn as that of large tensors is.
        writes: What a torch module leaves in the inputs and buffers that it writes, if known.
    """

    expected: Values
    allowances: dict[str, Allowance] = dataclasses.field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    is_large: bool = False
    writes: "Answer | None" = None
