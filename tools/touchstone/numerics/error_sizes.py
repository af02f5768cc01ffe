"""How much a correct kernel may round, for each kind of primitive. See docs/tolerances.md."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from touchstone.numerics import noise, pieces, sensitivity, sums
from touchstone.numerics.floats import finite, fits, is_power_of_two, is_wide, precision
from touchstone.numerics.operation import PROBABILITY, SHARED, SUMS, Operation, Rounding
from touchstone.numerics.pieces import Piece
from touchstone.numerics.values import Tensor

_HAVE_FACTORS = (Rounding.SCALING, Rounding.INTERPOLATION)


@dataclasses.dataclass(frozen=True)
class OperandStatistics:
    """What takes further calls of an operator to learn, and so is learned once, without noise.

    Attributes:
        sensitivities: For each output, how far a relative change of the operands moves it.
        sizes: The `error_size` of each large output, which noise changes too little to matter.
    """

    shapes: Sequence[tuple[int, ...]]
    sum: sums.Sum | None = None
    sensitivities: Sequence[Tensor] = ()
    sizes: Mapping[int, Tensor] = dataclasses.field(default_factory=dict)


def survey(operation: Operation, rounded: Sequence[int]) -> OperandStatistics:
    """`rounded` are the positions of the outputs that get noise."""
    found = OperandStatistics([y.shape for y in operation.outputs])
    if operation.rounding in SUMS and is_wide(operation.outputs[0]):
        found = dataclasses.replace(found, sum=sums.Sum.of(operation))
    elif operation.rounding is Rounding.GENERAL:
        found = dataclasses.replace(found, sensitivities=sensitivity.of_operands(operation))
    elif operation.rounding is Rounding.INTERPOLATION:
        found = dataclasses.replace(found, sensitivities=[sensitivity.of_coordinates(operation)])
    large = (index for index in rounded if operation.outputs[index].size >= noise.LARGE)
    return dataclasses.replace(found, sizes={i: error_size(operation, i, found) for i in large})


def error_size(
    operation: Operation, index: int, survey: OperandStatistics | None, *, keeps_small: bool = False
) -> Tensor:
    """The scale of the rounding error in each element of an operation's output `index`.

    Args:
        keeps_small: Leaves out the ways in which a small result is not rounded but lost: underflow,
            and a sigmoid that is good only in absolute terms.
    """
    shape = operation.outputs[index].shape
    if survey is None or survey.shapes[index] != shape:  # A near tie has changed a shape.
        survey = OperandStatistics(())
    if index in survey.sizes and not keeps_small:
        return survey.sizes[index]
    return pieces.joined(shape, functools.partial(_size, operation, index, survey, keeps_small))


def _size(
    operation: Operation, index: int, survey: OperandStatistics, keeps_small: bool, piece: Piece
) -> Tensor:
    result, dtype = piece(operation.outputs[index]), operation.output_dtypes[index]
    follows = piece(survey.sensitivities[index]) if index < len(survey.sensitivities) else 0
    limits = precision(dtype)
    magnitude = np.abs(result)
    stored = limits.epsilon * magnitude
    # Below the normal range the spacing stops shrinking.
    if not keeps_small and not magnitude.min() >= limits.smallest_normal:
        stored = np.maximum(stored, np.minimum(magnitude, limits.smallest))
    inner = limits.inner_epsilon
    size: Tensor
    match operation.rounding:
        case Rounding.ARITHMETIC | Rounding.SCALING | Rounding.JUMP:
            size = np.where(fits(result, dtype), 0, stored)
        case Rounding.SUM | Rounding.PRODUCT if index == 0 and survey.sum:
            total = survey.sum.part(piece)
            size = np.maximum(stored, inner * total.roundings(magnitude))
            # A kernel may store a partial sum in the result's type, as before it adds a bias.
            size = np.maximum(size, limits.epsilon * total.partial)
            size = np.where(total.is_exact(result, limits.epsilon), 0, size)
        case Rounding.FUNCTION:
            at_zero = (piece(operation.inputs[0]) == 0) & (result == 1)  # As Exp and Cos are.
            size = np.where(at_zero, 0, np.maximum(stored, 2 * inner * magnitude))
        case Rounding.DYNAMIC_QUANTISER:
            size = np.maximum(stored, 2 * inner * magnitude)
        case Rounding.OFFSET:
            is_lost = keeps_small and operation.bounds == PROBABILITY
            size = stored + 2 * inner * (magnitude if is_lost else 1)
        case Rounding.INTERPOLATION:
            size = stored + inner * follows
        case Rounding.STATED:
            size = 2 * np.broadcast_to(np.abs(piece(operation.inputs[-1])), result.shape)
        case _:  # Any of its steps may be stored in the result's type.
            roundings = (2 + math.sqrt(sums.terms(operation)) / 4) * magnitude + 2 * follows
            size = np.hypot(stored, limits.epsilon * follows / 2) + inner * roundings
    return finite(size)


def shared_factor(operation: Operation) -> tuple[Tensor, float] | None:
    """A factor or divisor that serves many elements, and its relative error, if that can matter.

    In a narrow type, a kernel may store its reciprocal, or fold it into another constant. Such an
    error does not average out.
    """
    if operation.rounding not in _HAVE_FACTORS or operation.output_dtypes[0].itemsize >= 4:
        return None
    error = SHARED * precision(operation.output_dtypes[0]).epsilon
    if operation.rounding is Rounding.INTERPOLATION:  # Its weights may not add up to 1.
        return np.ones(()), error
    factor = min(operation.inputs, key=np.size)
    is_shared = factor.size < operation.outputs[0].size and is_wide(factor)
    return (factor, error) if is_shared and not is_power_of_two(factor) else None


def may_be_approximate(operation: Operation) -> bool:
    """Whether it is a division or a root, which kernels may compute by way of a reciprocal."""
    if operation.rounding not in (Rounding.ARITHMETIC, Rounding.SCALING) or not operation.domain:
        return False
    divisors = operation.inputs[1:]
    return not (divisors and is_wide(divisors[0]) and is_power_of_two(divisors[0]))
