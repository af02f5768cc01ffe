"""What a golden says of one input set: the right outputs, and how far off is still right."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from touchstone.numerics.judge import Allowance
from touchstone.numerics.values import Values, is_float

if TYPE_CHECKING:
    from touchstone.numerics.derivation import Derived
    from touchstone.numerics.operation import Bounds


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
    LEFT_OUT = "left out"
    DECLINED = "declined"
    REPLAYED = "replayed"
    CONVERTED = "converted"
    CONVERSION_CHECK = "conversion check"
    SURPRISE_PASS = "surprise pass"


@dataclasses.dataclass(frozen=True)
class Note:
    """A caveat that is shown beside a verdict, never in place of it."""

    kind: NoteKind
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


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

    @classmethod
    def of(cls, derived: "Derived") -> "Answer":
        notes = tuple(Note(NoteKind.WEAK_GOLDEN, each) for each in derived.weaknesses)
        return cls(derived.expected, derived.allowances, notes, derived.is_large)

    def within(self, ranges: Mapping[str, "Bounds"]) -> "Answer":
        """The answer with each of those outputs held to its operator's range."""
        allowances = dict(self.allowances)
        for name, (low, high) in ranges.items():
            y = self.expected.get(name)
            if isinstance(y, np.ndarray) and is_float(y.dtype) and y.itemsize > 1:
                # A kernel that is good to its last places may pass 1, but has no cause to pass 0.
                slack = 1 + 2 * float(np.spacing(np.ones((), y.dtype)))
                bounds = low * slack, high * slack
                allowances[name] = dataclasses.replace(allowances[name], bounds=bounds)
        return dataclasses.replace(self, allowances=allowances)
