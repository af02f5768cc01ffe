"""How much a correct kernel may round, for each kind of operator.

ONNX nodes and torch operators are both presented as an `Operation`, so there is one rule for both.
"""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from touchstone.cases.values import Tensor, is_float, is_inexact
from touchstone.oracle.graph.types import DType


class Rounding(enum.Enum):
    """The ways in which operators round. docs/tolerances.md gives the size of each."""

    EXACT = enum.auto()  # Moves or selects values.
    ARITHMETIC = enum.auto()  # Correctly rounded, so exact when the result fits its type.
    SUM = enum.auto()  # Adds up the elements of one operand.
    MEAN = enum.auto()  # A sum that is not exact even on whole numbers.
    PRODUCT = enum.auto()  # Adds up products of two operands.
    CONVOLUTION = enum.auto()  # A product that may be computed through a transform.
    FUNCTION = enum.auto()  # Good to a few units in the last place.
    UNIT_FUNCTION = enum.auto()  # The same, with results in [-1, 1].
    OFFSET = enum.auto()  # Passes through a value near 1, as exp(x) - 1 does.
    SIGMOID = enum.auto()  # The same, with results in [0, 1].
    GATE = enum.auto()  # x times a sigmoid of x.
    NORM = enum.auto()  # Accumulates without cancelling.
    SOFTMAX = enum.auto()
    LOG_SOFTMAX = enum.auto()
    RECURRENT = enum.auto()
    INTERPOLATION = enum.auto()  # Rounds coordinates as well as values.
    FUSED = enum.auto()  # Several steps in one; also any operator that no table names.
    CAST = enum.auto()  # Really rounds, to a narrower float type.
    STEP = enum.auto()  # Constant between its jumps.
    EQUALITY = enum.auto()
    JUMP = enum.auto()  # Follows its input between its jumps.
    QUANTISER = enum.auto()  # Divides by a scale that it is given, and rounds to an integer.
    DYNAMIC_QUANTISER = enum.auto()  # Works out the scale too.


SUMS = frozenset({Rounding.SUM, Rounding.MEAN, Rounding.PRODUCT, Rounding.CONVOLUTION})
QUANTISERS = frozenset({Rounding.QUANTISER, Rounding.DYNAMIC_QUANTISER})
# These round an early step, whose error the later steps may magnify.
ROUNDS_INPUT = frozenset(
    {Rounding.SOFTMAX, Rounding.LOG_SOFTMAX, Rounding.RECURRENT, Rounding.FUSED}
)
BOUNDS = {Rounding.UNIT_FUNCTION: (-1, 1), Rounding.SIGMOID: (0, 1), Rounding.SOFTMAX: (0, 1)}


@dataclasses.dataclass(frozen=True)
class Operation:
    """One operator, just run in float64.

    Attributes:
        name: Tells it from other operators; how often it has run tells it from itself.
        inputs: Its tensor operands.
        input_dtypes: The types that the model declares, as are `output_dtypes`.
        compute: Runs it again on other inputs, and has no other effect.
    """

    name: str
    rounding: Rounding
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    input_dtypes: Sequence[DType]
    output_dtypes: Sequence[DType]
    compute: Callable[[Sequence[Tensor]], Sequence[Tensor]]


def by_name(table: dict[Rounding, str]) -> dict[str, Rounding]:
    """Inverts a table that lists each kind's operators in one string."""
    return {name: rounding for rounding, names in table.items() for name in names.split()}


def is_wide(tensor: Tensor) -> bool:
    return tensor.dtype.char in "dD"


@dataclasses.dataclass(frozen=True)
class Precision:
    """The limits of a float type, as Python floats so that arithmetic on them stays in float64."""

    epsilon: float
    smallest: float
    smallest_normal: float
    largest: float

    @property
    def inner_epsilon(self) -> float:
        """Kernels accumulate in float32 at least, however narrow their result."""
        return min(self.epsilon, 2.0**-23)

    def ulp(self, values: Tensor) -> Tensor:
        """The distance between neighbouring numbers of this type, at each of `values`."""
        _, exponent = np.frexp(np.maximum(np.abs(values), self.smallest_normal))
        spacing: Tensor = np.ldexp(self.epsilon, exponent - 1)
        return spacing


@functools.cache
def precision(dtype: DType) -> Precision:
    info = ml_dtypes.finfo(dtype)
    limits = (info.eps, info.smallest_subnormal, info.smallest_normal, info.max)
    return Precision(*map(float, limits))


def cast_rounding(source: DType, target: DType) -> Rounding:
    """The kind of a conversion. Those from integers are made once and for all, so have no noise."""
    if is_inexact(source) and is_float(target):
        wide, narrow = precision(source), precision(target)
        if narrow.epsilon > wide.epsilon or narrow.largest < wide.largest:
            return Rounding.CAST
    return Rounding.EXACT


def absolute_sum(operation: Operation) -> Tensor:
    """A sum's result if none of its terms cancelled, which bounds every partial sum."""
    inputs = [np.abs(x).astype(x.dtype, copy=False) if is_wide(x) else x for x in operation.inputs]
    total: Tensor = np.abs(operation.compute([np.asarray(x) for x in inputs])[0])
    return total


def error_size(operation: Operation, index: int, uncancelled: Tensor | None) -> Tensor:
    """The scale of the rounding error in each element of an operation's output `index`.

    Args:
        uncancelled: For one of `SUMS`, its `absolute_sum`.
    """
    result, dtype = operation.outputs[index], operation.output_dtypes[index]
    limits = precision(dtype)
    magnitude = np.abs(result)
    # Storing the result costs this much; below the normal range the spacing stops shrinking.
    stored = np.maximum(limits.epsilon * magnitude, np.minimum(magnitude, limits.smallest))
    inner = limits.inner_epsilon
    size: Tensor
    match operation.rounding:
        case Rounding.ARITHMETIC | Rounding.JUMP:
            size = np.where(_fits(result, dtype), 0, stored)
        case rounding if rounding in SUMS and uncancelled is not None:
            size = np.maximum(stored, inner * (uncancelled + _drift(operation) * magnitude))
            # A kernel may store a partial sum in the result's type, as before it adds a bias.
            partial = uncancelled / math.sqrt(max(_terms(operation), 1))
            size = np.maximum(size, limits.epsilon * partial)
            if rounding in (Rounding.SUM, Rounding.PRODUCT):
                whole = (result == np.rint(result)) & (uncancelled == np.rint(uncancelled))
                size = np.where(whole & (uncancelled * limits.epsilon <= 2), 0, size)
        case Rounding.FUNCTION | Rounding.UNIT_FUNCTION | Rounding.DYNAMIC_QUANTISER:
            size = np.maximum(stored, 2 * inner * magnitude)
        case Rounding.NORM | Rounding.SOFTMAX:
            size = np.maximum(stored, (2 + _drift(operation)) * inner * magnitude)
        case Rounding.OFFSET | Rounding.SIGMOID:
            size = stored + 2 * inner
        case Rounding.RECURRENT:  # Its gates multiply the initial state, which follows the weights.
            size = stored + 2 * inner * max([1.0, *map(_largest, operation.inputs[3:])])
        case Rounding.LOG_SOFTMAX:
            size = stored + (2 + _drift(operation)) * inner
        case Rounding.GATE:
            gated = operation.inputs[0]  # A GLU gates one half of its input by the other.
            scale = np.abs(gated) if gated.shape == result.shape else _largest(gated)
            size = stored + 2 * inner * scale
        case Rounding.INTERPOLATION:
            image = operation.inputs[0]
            size = stored + inner * max(image.shape[2:], default=1) * _largest(image) / 2
        case _:  # It may store a step in the result's type, as LayerNormalization's spec does.
            step = limits.epsilon * _typical(magnitude)
            size = stored + step + inner * _drift(operation) * magnitude
    return np.where(np.isfinite(size), size, 0)


def division_epsilon(operation: Operation) -> float:
    """The relative error of a quantiser's own division, to be put on each of its float inputs."""
    if operation.rounding is Rounding.DYNAMIC_QUANTISER:
        return 2 * precision(operation.input_dtypes[0]).epsilon
    if operation.rounding is not Rounding.QUANTISER or not is_wide(operation.inputs[1]):
        return 0
    scales = [x for x in operation.inputs[1:] if is_wide(x)]
    if all(np.isin(np.frexp(scale)[0], (0, 0.5)).all() for scale in scales):
        return 0  # Dividing by a power of two is exact, so its ties stay strict.
    return precision(operation.input_dtypes[1]).epsilon


def _fits(values: Tensor, dtype: DType) -> Tensor:
    """Where `values` need no rounding. Float64 cannot show that of itself, so it asks for less."""
    narrow = {"d": np.dtype(np.float32), "D": np.dtype(np.complex64)}.get(dtype.char, dtype)
    fits: Tensor = values.astype(narrow).astype(values.dtype) == values
    return fits


def _drift(operation: Operation) -> float:
    """How a running total's error grows with the number of terms."""
    return math.sqrt(_terms(operation)) / 4


def _terms(operation: Operation) -> float:
    """About how many terms go into each result, as the shapes suggest."""
    results = max(operation.outputs[0].size, 1)
    operands = sorted((x for x in operation.inputs if is_wide(x)), key=np.size, reverse=True)
    if not operands:
        return 1
    if operation.rounding in (Rounding.PRODUCT, Rounding.CONVOLUTION) and len(operands) > 1:
        return math.sqrt(operands[0].size * operands[1].size / results)
    if operands[0].size > results:
        return operands[0].size / results
    return max(operands[0].shape, default=1)


def _typical(magnitude: Tensor) -> float:
    finite = magnitude[np.isfinite(magnitude)]
    return float(finite.mean()) if finite.size else 0.0


def _largest(values: Tensor) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0)) if is_wide(values) else 0.0
