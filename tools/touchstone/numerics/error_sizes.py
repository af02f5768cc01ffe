"""How much a correct kernel may round, for each kind of operator. See docs/tolerances.md."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from touchstone.numerics import noise, sensitivity, sums
from touchstone.numerics.floats import finite, fits, is_wide, precision
from touchstone.numerics.operation import SEVERAL_STEPS, SUMS, Operation, Rounding
from touchstone.numerics.values import Tensor

_SUMS_WITHIN = (Rounding.SOFTMAX, Rounding.LOG_SOFTMAX, *SEVERAL_STEPS)


@dataclasses.dataclass(frozen=True)
class OperandStatistics:
    """What takes further calls of an operator to learn, and so is learned once, without noise.

    Attributes:
        scales: For each output, the size of the values that its kernel handles on the way.
        repeats: See `sums.repeats_within`.
        sizes: The `error_size` of each large output, which noise changes too little to matter.
    """

    shapes: Sequence[tuple[int, ...]]
    sum: sums.Sum | None = None
    scales: Sequence[Tensor] = ()
    repeats: float = 0
    sizes: Mapping[int, Tensor] = dataclasses.field(default_factory=dict)


def survey(operation: Operation, rounded: Sequence[int]) -> OperandStatistics:
    """`rounded` are the positions of the outputs that get noise."""
    found = OperandStatistics([y.shape for y in operation.outputs])
    if operation.rounding not in SUMS and operation.rounding is not Rounding.NORM:
        repeats = sums.repeats_within(operation) if operation.rounding in _SUMS_WITHIN else 0
        found = dataclasses.replace(found, scales=_scales(operation), repeats=repeats)
    elif is_wide(operation.outputs[0]):
        found = dataclasses.replace(found, sum=sums.Sum.of(operation))
    large = (index for index in rounded if operation.outputs[index].size >= noise.LARGE)
    return dataclasses.replace(found, sizes={i: error_size(operation, i, found) for i in large})


def input_roundings(operation: Operation, survey: OperandStatistics | None) -> float:
    """How many roundings of noise an operation in `ROUNDS_INPUT` gets on its first operand.

    An error in a norm's mean has the same effect as one in its input.
    """
    return max(survey.repeats / 8, 1) if survey and operation.rounding in SEVERAL_STEPS else 1


def error_size(
    operation: Operation, index: int, survey: OperandStatistics | None, *, keeps_small: bool = False
) -> Tensor:
    """The scale of the rounding error in each element of an operation's output `index`.

    Args:
        keeps_small: Leaves out the ways in which a small result is not rounded but lost: underflow,
            and a sigmoid that is good only in absolute terms.
    """
    result, dtype = operation.outputs[index], operation.output_dtypes[index]
    if survey is None or survey.shapes[index] != result.shape:  # A near tie has changed a shape.
        survey = OperandStatistics(())
    if index in survey.sizes and not keeps_small:
        return survey.sizes[index]
    total = survey.sum if index == 0 else None
    scale = survey.scales[index] if survey.scales else 0
    limits = precision(dtype)
    magnitude = np.abs(result)
    stored = limits.epsilon * magnitude
    # Below the normal range the spacing stops shrinking.
    if not keeps_small and not magnitude.min() >= limits.smallest_normal:
        stored = np.maximum(stored, np.minimum(magnitude, limits.smallest))
    inner = limits.inner_epsilon
    # A running total's error grows with the root of its terms, but in step with those that repeat.
    drift = np.maximum(math.sqrt(sums.terms(operation)) / 4, (total or survey).repeats / 8)
    size: Tensor
    match operation.rounding:
        case Rounding.ARITHMETIC | Rounding.JUMP:
            size = np.where(fits(result, dtype), 0, stored)
        case rounding if rounding in SUMS and total:
            size = np.maximum(stored, inner * (total.uncancelled + drift * magnitude))
            # A kernel may store a partial sum in the result's type, as before it adds a bias.
            partial = total.uncancelled / math.sqrt(max(sums.terms(operation), 1))
            size = np.maximum(size, limits.epsilon * partial)
            if rounding in (Rounding.SUM, Rounding.PRODUCT):
                size = np.where(total.is_exact(result, limits.epsilon), 0, size)
        case Rounding.FUNCTION | Rounding.UNIT_FUNCTION:
            at_zero = (operation.inputs[0] == 0) & (result == 1)  # As Exp and Cos are.
            size = np.where(at_zero, 0, np.maximum(stored, 2 * inner * magnitude))
        case Rounding.DYNAMIC_QUANTISER:
            size = np.maximum(stored, 2 * inner * magnitude)
        case Rounding.NORM | Rounding.FACTORS | Rounding.SOFTMAX:
            size = np.maximum(stored, (2 + drift) * inner * magnitude)
        case Rounding.SIGMOID if keeps_small:
            size = stored + 2 * inner * magnitude
        case Rounding.OFFSET | Rounding.SIGMOID:
            size = stored + 2 * inner
        case Rounding.LOG_SOFTMAX:
            size = stored + (2 + drift) * inner
        case Rounding.GATE:
            size = stored + 2 * inner * np.abs(_gated(operation.inputs[0], result))
        case Rounding.RECURRENT:
            size = stored + 2 * inner * scale
        case Rounding.INTERPOLATION | Rounding.SAMPLING | Rounding.GRID_SAMPLING:
            size = stored + inner * scale
        case Rounding.RANGE:  # A kernel may add the step again and again.
            steps, peak = np.arange(result.size), np.maximum.accumulate(magnitude)
            size = stored + limits.epsilon * peak + inner * peak * steps / 8
            offsets = result - result.flat[0]  # The spec multiplies the step, and then adds.
            size = size * (not (fits(result, dtype) & fits(offsets, dtype)).all())
        case Rounding.STATED:
            size = 2 * np.broadcast_to(np.abs(operation.inputs[-1]), result.shape)
        case _:  # A kernel may store a step in the result's type, as LayerNormalization does.
            size = stored + limits.epsilon * scale + inner * drift * magnitude
    return finite(size)


def _scales(operation: Operation) -> list[Tensor]:
    """For each output, the size of the values that the kernel handles on the way to an element.

    That is the whole tensor's size, but never more than a few times the element's sensitivity.
    """
    match operation.rounding:
        case Rounding.RECURRENT:  # Its gates multiply the initial state, which follows the weights.
            return sensitivity.of_states(operation, first=3)
        case Rounding.INTERPOLATION | Rounding.SAMPLING | Rounding.GRID_SAMPLING:
            # A coordinate rounds by its length, and moves the result along the image's slope.
            image = np.abs(finite(operation.inputs[0]))
            side = max(image.shape[2:], default=1)
            if operation.rounding is Rounding.INTERPOLATION:
                leading = zip(image.shape[:2], operation.outputs[0].shape, strict=False)
                side = max([side, *(old for old, new in leading if old != new)])
                slope = side * sensitivity.of_resize(operation) / 2
            else:
                span = side if operation.rounding is Rounding.SAMPLING else 1
                (slope,) = sensitivity.by_nudging(operation, coordinates=span)
                slope = np.fmax(slope, side * sensitivity.of_pixels(operation, image) / 2)
            return [np.fmin(side * image.max(initial=0) / 2, 4 * slope)]
        case Rounding.SPECTRUM:
            (flow,) = sensitivity.by_nudging(operation)
            return [_step(operation.outputs[0], np.atleast_1d(flow).max(axis=-1, keepdims=True))]
        case Rounding.CHANNEL_NORM if math.prod(operation.inputs[0].shape[2:]) == 1:
            return [sensitivity.of_lone_pixels(operation)]
        case Rounding.FUSED | Rounding.CHANNEL_NORM:
            pairs = zip(operation.outputs, sensitivity.by_nudging(operation), strict=True)
            return [_step(y, flow) if is_wide(y) else np.zeros(()) for y, flow in pairs]
    return []


def _step(result: Tensor, flow: Tensor) -> Tensor:
    magnitude = np.abs(result)
    sizes = magnitude[np.isfinite(magnitude)]
    return np.asarray(np.fmin(sizes.mean() if sizes.size else 0, 4 * np.maximum(flow, magnitude)))


def _gated(x: Tensor, result: Tensor) -> Tensor:
    """A GLU gates the first half of its input by the second."""
    return x[tuple(map(slice, result.shape))]
