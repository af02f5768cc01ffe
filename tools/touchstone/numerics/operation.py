"""One run of one operator, and the ways in which operators round.

ONNX nodes and torch operators are both presented as an `Operation`, so there is one rule for both.
"""

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from touchstone.numerics.floats import DType, is_power_of_two, is_wide, precision
from touchstone.numerics.values import Tensor, is_float, is_inexact

T = TypeVar("T")


class Rounding(enum.Enum):
    """The ways in which primitives round. A fused operator is written in `steps` of these."""

    PASSIVE = enum.auto()  # Rounds nothing and decides nothing, so no run looks at it.
    EXACT = enum.auto()  # Moves, selects or compares values, and may decide by them.
    ARITHMETIC = enum.auto()  # Correctly rounded, so exact when the result fits its type.
    SCALING = enum.auto()  # The same, for a product or a quotient, whose factor may be folded.
    SUM = enum.auto()  # Accumulates the elements of one operand, as a mean or a norm does too.
    PRODUCT = enum.auto()  # Adds up products of two operands.
    FUNCTION = enum.auto()  # Good to a few units in the last place.
    OFFSET = enum.auto()  # Passes through a value near 1, as exp(x) - 1 or a sigmoid does.
    INTERPOLATION = enum.auto()  # Rounds coordinates as well as values.
    GENERAL = enum.auto()  # Errs as far as its result follows its operands. It is the default.
    STATED = enum.auto()  # Its last operand is the deviation of its error.
    CAST = enum.auto()  # Really rounds, to a narrower float type.
    STEP = enum.auto()  # Constant between its jumps.
    JUMP = enum.auto()  # Follows its input between its jumps.
    QUANTISER = enum.auto()  # Divides by a scale that it is given, and rounds to an integer.
    DYNAMIC_QUANTISER = enum.auto()  # Works out the scale too.


class Role(enum.Flag):
    """What an operator is for, as far as that decides which faults are worth planting in it."""

    NONE = 0
    VIEW = enum.auto()  # Where it keeps its operand's shape and type, it is meant to do nothing.
    LINEAR = enum.auto()  # Its result follows the size of each operand, unless the result is 0.
    PRODUCT = enum.auto()  # An elementwise product, in which a 0 is meant to hide the other factor.
    ORDERING = enum.auto()  # Says whether one operand is the greater.
    ABS = enum.auto()
    NEG = enum.auto()


SUMS = frozenset({Rounding.SUM, Rounding.PRODUCT})
QUANTISERS = frozenset({Rounding.QUANTISER, Rounding.DYNAMIC_QUANTISER})

# The noise of a value that many elements share, as a part of one element's. That is over twice a
# real rounding, which the limit on an output's gain cannot afford.
SHARED = 0.4

# The least and the greatest result of an operator.
Bounds: TypeAlias = tuple[float, float]
PROBABILITY, UNIT, MAGNITUDE = (0.0, 1.0), (-1.0, 1.0), (0.0, math.inf)


@dataclasses.dataclass(frozen=True)
class Domain:
    """Where one operand gives a number: from `low` to `high`, or anywhere but at a pole."""

    low: float
    high: float = math.inf
    operand: int = 0

    @property
    def is_pole(self) -> bool:
        return self.low == self.high

    def nearest_edge(self, values: Tensor) -> Tensor:
        return np.where(values > (self.low + self.high) / 2, float(self.high), float(self.low))


NOT_NEGATIVE, NOT_ZERO, DIVISOR = Domain(0), Domain(0, 0), Domain(0, 0, operand=1)


def power_domain(exponent: Tensor) -> Domain | None:
    if (exponent != np.rint(exponent)).any():
        return NOT_NEGATIVE
    return NOT_ZERO if (exponent < 0).any() else None


@dataclasses.dataclass(frozen=True)
class Operation:
    """One operator, just run in float64.

    Attributes:
        name: Tells it from other operators; how often it has run tells it from itself.
        inputs: Its tensor operands.
        input_dtypes: The types that the model declares, as are `output_dtypes`.
        compute: Runs it again on other inputs, and has no other effect.
        label: What a message calls it.
        domain: For an operator that is not finite everywhere.
        ranks: Whether it puts elements in order, as a sort does, and so picks each at most once.
        bounds: The range of its first output.
        convolves: Whether it is a convolution, which may be computed by Winograd's transform.
        is_inner: Whether it is a step that a kernel keeps in float32, whatever its other types.
    """

    name: str
    rounding: Rounding
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    input_dtypes: Sequence[DType]
    output_dtypes: Sequence[DType]
    compute: Callable[[Sequence[Tensor]], Sequence[Tensor]]
    label: str = ""
    domain: Domain | None = None
    ranks: bool = False
    bounds: Bounds | None = None
    convolves: bool = False
    is_inner: bool = False

    def with_input(self, index: int, value: Tensor) -> "Operation":
        inputs = [*self.inputs[:index], np.asarray(value), *self.inputs[index + 1 :]]
        return dataclasses.replace(self, inputs=inputs, outputs=self.compute(inputs))

    def on_floats(self, change: Callable[[Tensor], Tensor]) -> Sequence[Tensor]:
        """Its outputs when every float operand is changed."""
        return self.compute(
            [np.asarray(change(x), x.dtype) if is_wide(x) else x for x in self.inputs]
        )


def by_name(table: dict[T, str]) -> dict[str, T]:
    """Inverts a table that lists each kind's operators in one string."""
    return {name: kind for kind, names in table.items() for name in names.split()}


def cast_rounding(source: DType, target: DType) -> Rounding:
    """The kind of a conversion. Those from integers are made once and for all, so have no noise."""
    if is_inexact(source) and is_float(target):
        wide, narrow = precision(source), precision(target)
        if narrow.epsilon > wide.epsilon or narrow.largest < wide.largest:
            return Rounding.CAST
    return Rounding.EXACT


def division_epsilon(operation: Operation) -> float:
    """The relative error of a quantiser's own division, to be put on each of its float inputs."""
    if operation.rounding is Rounding.DYNAMIC_QUANTISER:
        return 2 * precision(operation.input_dtypes[0]).epsilon
    if operation.rounding is not Rounding.QUANTISER or not is_wide(operation.inputs[1]):
        return 0
    scales = [x for x in operation.inputs[1:] if is_wide(x)]
    if all(map(is_power_of_two, scales)):
        return 0  # Dividing by a power of two is exact, so its ties stay strict.
    return precision(operation.input_dtypes[1]).epsilon
