"""One model, its input sets and its name; and, once it is a golden, the right answers."""

import dataclasses
import enum
import re
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from touchstone.cases.draws import Draw
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Answer, Note
from touchstone.cases.verdict import Gap
from touchstone.numerics.values import Values

MAX_NAME_BYTES = 200

# Values of `Case.oracle` that other code acts on.
PENDING = ""
SUPPLIED = "supplied"
FROM_BACKEND = "backend "
TORCH_MODULE = "torch eager in float64"
TORCH_PROGRAM = "model.pt2 in float64"

# The backend of each kernel that a source declares.
KERNEL = "kernel"

HUB = "hf://"


class Format(enum.StrEnum):
    """A kind of model file. Each backend runs one."""

    ONNX = "onnx"
    PT2 = "pt2"

    @property
    def file_name(self) -> str:
        return f"model.{self}"


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """A fixed bound, `atol + rtol * abs(expected)`, that replaces the derived one.

    Attributes:
        output: The one output that it applies to, or None for all.
        backend: The one backend that it applies to, or None for all.
    """

    rtol: float
    atol: float
    reason: str
    output: str | None = None
    backend: str | None = None

    def __post_init__(self) -> None:
        for name, bound in (("rtol", self.rtol), ("atol", self.atol)):
            if type(bound) not in (int, float) or not 0 <= bound < float("inf"):
                raise InputError(f"{name} must be a finite number, zero or more, not {bound!r}")
        if not self.reason.strip():
            raise InputError("a hand-set tolerance needs a reason")


@dataclasses.dataclass(frozen=True)
class Dropout:
    """Says that each output element is either its expected value or, at random, zero.

    Attributes:
        rate: The chance of a zero.
        shared_axes: Axes along which elements are dropped together.
    """

    rate: float
    shared_axes: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class Fallback:
    """The user's bounds for outputs that have no derived allowance. None keeps the default."""

    rtol: float | None = None
    atol: float | None = None


@dataclasses.dataclass(frozen=True)
class OpenSizes:
    """How to draw one input set again at other sizes.

    Attributes:
        draws: How each input is drawn. Every dimension that is not fixed has a name.
        stated: The sizes that the author gave, by those names.
        chosen: The sizes that were left to Touchstone.
    """

    draws: Mapping[str, Draw]
    stated: Mapping[str, int]
    chosen: Mapping[str, int]


@dataclasses.dataclass(frozen=True)
class Freedom:
    """What a draft's author left open, which may be drawn again to make a better golden.

    Attributes:
        inputs: The inputs with no value or range, each with the axes whose size was chosen to be 1.
        more_sets: Whether input sets may be added, and not only replaced.
        sizes: The open sizes of each input set in which one was chosen, by the set's index.
    """

    inputs: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict)
    more_sets: bool = True
    sizes: Mapping[int, OpenSizes] = dataclasses.field(default_factory=dict)


class Scratch:
    """A temporary folder that lasts as long as anything refers to it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="touchstone-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@dataclasses.dataclass(frozen=True)
class Case:
    """A case. Until `oracle` is set it is a draft, whose `answers` hold any known values.

    Attributes:
        models: The model's file in each format that it has.
        export_failures: Why it lacks a format that it should have.
        gaps: Faults of the model in a format, which every backend that runs it will show.
        oracle: Where the answers came from.
        masks: For an output, the input that is 0 where nobody reads that output.
        weak_reason: Why it is right that this golden can hardly fail.
        operators: The ONNX operators in the model.
        adapt: Whether a backend that does not run the model may be judged on an equivalent one.
        steps: For a draft: how many decoding steps are yet to be added after each input set.
        prefers_oracle: For a draft: whether its supplied values give way if the oracle agrees.
        original: The ONNX model as it was written, if that in `models` has its noise lifted.
        scratch: Holds the lifted model, until the case is written to a folder.
    """

    name: str
    models: dict[Format, Path]
    input_sets: tuple[Values, ...]
    output_names: tuple[str, ...]
    answers: tuple[Answer, ...] = ()
    oracle: str = PENDING
    seed: int | None = None
    libraries: dict[str, str] = dataclasses.field(default_factory=dict)
    tolerances: tuple[Tolerance, ...] = ()
    dropout: Dropout | None = None
    export_failures: dict[Format, str] = dataclasses.field(default_factory=dict)
    gaps: dict[Format, Gap] = dataclasses.field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    weak_reason: str = ""
    operators: tuple[str, ...] = ()
    fallback: Fallback = Fallback()
    freedom: Freedom = dataclasses.field(default_factory=Freedom)
    adapt: bool = False
    steps: int = 0
    prefers_oracle: bool = False
    original: Path | None = None
    scratch: Scratch | None = None
    masks: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def is_from_torch(self) -> bool:
        return Format.PT2 in self.models or Format.PT2 in self.export_failures

    @property
    def has_supplied_values(self) -> bool:
        """Whether the answers came with the case or from a backend, and not from an oracle."""
        return self.oracle == SUPPLIED or self.oracle.startswith(FROM_BACKEND)

    @property
    def keeps_its_inputs(self) -> bool:
        """For a draft: whether values were stated for them, or its author wants it that weak."""
        return bool(self.weak_reason) or any(answer.expected for answer in self.answers)

    def tolerance(self, output: str, backend: str | None) -> Tolerance | None:
        """The most specific hand-set tolerance for an output on a backend, on any CPU."""
        engine = backend and backend.partition("@")[0]
        applicable = [
            t
            for t in self.tolerances
            if t.output in (None, output) and t.backend in (None, backend, engine)
        ]
        return max(applicable, key=lambda t: (bool(t.backend), bool(t.output)), default=None)


def is_on_hub(model: object) -> bool:
    """Whether it is a name on the Hugging Face hub, and not a path."""
    return isinstance(model, str) and model.startswith(HUB)


def check_name(name: str) -> None:
    """Refuses a name that could not be a folder, or could not be given to `--test_filter`."""
    if not re.fullmatch(r"\w[\w.+=@ -]*", name) or len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(
            f"{name!r} cannot name a case: start with a letter or digit, go on with those, spaces "
            f"and _.+=@-, and keep to {MAX_NAME_BYTES} bytes"
        )


@dataclasses.dataclass(frozen=True)
class Chunk:
    """One of `count` parts of a suite. A case's part depends on its name alone."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Chunk":
        index, count = text.split("/")
        return cls(int(index), int(count))

    def holds(self, name: str) -> bool:
        return zlib.crc32(name.encode()) % self.count == self.index
