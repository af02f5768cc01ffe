"""What the terms of a sum say about its rounding."""

import contextlib
import dataclasses
import math

import numpy as np

from touchstone.numerics.floats import finite, fits, is_wide
from touchstone.numerics.noise import LARGE
from touchstone.numerics.operation import Operation, Rounding
from touchstone.numerics.values import Tensor

# A shorter sum's ordinary noise covers even errors that all lean one way.
_LONG = 48
# Past this many equal terms, a kernel that is free to choose must not add them one by one.
_MOST_IN_A_ROW = 2**16
_MUCH_ALIKE = 0.2
_SAMPLE = 2048


@dataclasses.dataclass(frozen=True)
class Sum:
    """For each element of a result.

    Attributes:
        uncancelled: Its value if none of its terms cancelled, which bounds every partial sum.
        quantum: A power of two that divides every term, or 0 if none is known.
        repeats: How many of its terms are alike, and so are rounded the same way.
    """

    uncancelled: Tensor
    quantum: float
    repeats: Tensor

    @classmethod
    def of(cls, operation: Operation) -> "Sum":
        is_norm = operation.rounding is Rounding.NORM
        uncancelled = np.abs((operation.outputs if is_norm else operation.on_floats(np.abs))[0])
        if operation.rounding is Rounding.PRODUCT and len(_operands(operation)) > 2:
            # A negative factor, such as Gemm's beta, sets the product against what is added to it.
            first, *rest = (np.abs(x).astype(x.dtype) for x in operation.inputs)
            uncancelled = np.maximum(uncancelled, np.abs(operation.compute([-first, *rest])[0]))
        return cls(uncancelled, _quantum(operation, uncancelled), _repeats(operation, uncancelled))

    def is_exact(self, result: Tensor, epsilon: float) -> Tensor:
        """Where every partial sum fits the type, in whatever order the terms are added."""
        exact: Tensor = result == np.rint(result)
        if exact.any():
            whole = self.uncancelled == np.rint(self.uncancelled)
            exact = exact & whole & (self.uncancelled * epsilon <= 2)
        if self.quantum:
            # The margin is for a mean, whose sum is larger than its result.
            fitting = self.uncancelled * epsilon <= self.quantum / 8
            exact = exact | (fitting & (result % self.quantum == 0))
        return exact


def terms(operation: Operation) -> float:
    """About how many terms go into each result, as the shapes suggest."""
    results = max(operation.outputs[0].size, 1)
    operands = sorted(_operands(operation), key=np.size, reverse=True)
    if not operands:
        return 1
    if _multiplies(operation) and len(operands) > 1:
        return math.sqrt(operands[0].size * operands[1].size / results)
    if operands[0].size > results:
        return operands[0].size / results
    return max(operands[0].shape, default=1)


def repeats_within(operation: Operation) -> float:
    """As `Sum.repeats`, for a softmax or a norm, which adds up its first operand on the way."""
    x = operation.inputs[0] if operation.inputs else np.zeros(0)
    if x.dtype != np.float64 or x.size <= _LONG:
        return 0
    is_softmax = operation.rounding in (Rounding.SOFTMAX, Rounding.LOG_SOFTMAX)
    # A masked score adds nothing.
    share = _likeness(x[x > finite(x).max() - 20] if is_softmax else x)
    if share < _MUCH_ALIKE:
        return 0
    marked = x.copy()
    marked.flat[0] = np.nan  # The NaN spreads to each result that shares a sum with that element.
    with contextlib.suppress(Exception):
        marks = np.isnan(operation.with_input(0, marked).outputs[0])
        count = np.count_nonzero(marks) * x.size / marks.size
        return float(share * min(count, _MOST_IN_A_ROW))
    return 0


def _quantum(operation: Operation, uncancelled: Tensor) -> float:
    result, operands = operation.outputs[0], _operands(operation)
    if operation.rounding not in (Rounding.SUM, Rounding.PRODUCT) or result.dtype.kind == "c":
        return 0
    if not fits(finite(uncancelled), operation.output_dtypes[0]).all():
        return 0  # As is usual, which spares a look at every weight.
    quanta = [min(_lowest_bit(x), 1) for x in operands]
    of_terms = math.prod(quanta) if _multiplies(operation) else min(quanta, default=1)
    return min(of_terms, _lowest_bit(result), _lowest_bit(uncancelled))


def _lowest_bit(values: Tensor) -> float:
    fraction, exponent = np.frexp(values[np.isfinite(values) & (values != 0)])
    digits = np.ldexp(fraction, 53).astype(np.int64)
    return float(np.ldexp((digits & -digits).astype(float), exponent - 53).min(initial=np.inf))


def _repeats(operation: Operation, uncancelled: Tensor) -> Tensor:
    result, count = np.abs(operation.outputs[0]), np.asarray(terms(operation))
    # Where the terms mostly cancel, the partial sums stay small beside `uncancelled`.
    if count <= _LONG or not (result > uncancelled / 2).any():
        return np.zeros(())
    share = np.asarray(
        math.prod(map(_likeness, _operands(operation)[: 1 + _multiplies(operation)]))
    )
    if _multiplies(operation) and not (result > 0.99 * uncancelled).any():
        return np.asarray(share * min(count, _MOST_IN_A_ROW))
    ones, squares = (np.abs(operation.on_floats(f)[0]) for f in (lambda x: x != 0, np.square))
    is_level = uncancelled**2 > 0.9999 * ones * squares  # All its terms are nearly equal.
    is_varied = not share and _operands(operation)[0].size >= LARGE  # Too large to sort.
    if operation.rounding in (Rounding.SUM, Rounding.MEAN) and not is_varied:
        common = operation.on_floats(lambda x: np.abs(x) * np.sqrt(_frequency(x)))[0]
        share = finite(np.abs(common) / uncancelled)
    share = np.where(is_level, 1, share)
    if operation.rounding is Rounding.SUM and _operands(operation)[0].size == result.size:
        return np.asarray(share * ones)  # A running sum has no better order to choose.
    return np.asarray(share * min(count, _MOST_IN_A_ROW))


def _likeness(values: Tensor) -> float:
    """About the share of a sum of such values whose rounding errors lean the same way."""
    places = np.random.default_rng(0).choice(values.size, min(values.size, _SAMPLE), False)
    sample = finite(values.flat[places])
    return math.sqrt(_frequency(sample[sample != 0]).mean()) if sample.any() else 0


def _frequency(values: Tensor) -> Tensor:
    """For each value, the share of the other non-zero ones that equal it."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts[which] - 1) / max(int(np.count_nonzero(values)), 1))


def _multiplies(operation: Operation) -> bool:
    return operation.rounding in (Rounding.PRODUCT, Rounding.CONVOLUTION)


def _operands(operation: Operation) -> list[Tensor]:
    return [x for x in operation.inputs if is_wide(x)]
