"""What the terms of a sum say about its rounding."""

import dataclasses
import math

import numpy as np

from touchstone.cases.values import Tensor
from touchstone.oracle.rounding import Operation, Rounding, finite, fits, is_wide

# A shorter sum's ordinary noise covers even errors that all lean one way.
_LONG = 48
# Past this many equal terms, a kernel that is free to choose must not add them one by one.
_MOST_IN_A_ROW = 2**16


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
        return cls(uncancelled, _quantum(operation, uncancelled), _repeats(operation, uncancelled))

    def is_exact(self, result: Tensor, epsilon: float) -> Tensor:
        """Where every partial sum fits the type, in whatever order the terms are added."""
        whole = (result == np.rint(result)) & (self.uncancelled == np.rint(self.uncancelled))
        exact: Tensor = whole & (self.uncancelled * epsilon <= 2)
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
    one_signed = result > (0.99 if _multiplies(operation) else 0.5) * uncancelled
    if count <= _LONG or not one_signed.any():
        return np.zeros(())
    ones, squares = (np.abs(operation.on_floats(f)[0]) for f in (lambda x: x != 0, np.square))
    share = np.asarray(uncancelled**2 > 0.9999 * ones * squares, float)  # All are nearly equal.
    if operation.rounding in (Rounding.SUM, Rounding.MEAN):
        common = operation.on_floats(lambda x: np.abs(x) * np.sqrt(_frequency(x)))[0]
        share = np.fmax(share, finite(np.abs(common) / uncancelled))
    if operation.rounding is Rounding.SUM and _operands(operation)[0].size == result.size:
        return np.asarray(share * ones)  # A running sum has no better order to choose.
    return np.asarray(share * min(count, _MOST_IN_A_ROW))


def _frequency(values: Tensor) -> Tensor:
    """For each value, the share of the other non-zero ones that equal it."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts[which] - 1) / max(int(np.count_nonzero(values)), 1))


def _multiplies(operation: Operation) -> bool:
    return operation.rounding in (Rounding.PRODUCT, Rounding.CONVOLUTION)


def _operands(operation: Operation) -> list[Tensor]:
    return [x for x in operation.inputs if is_wide(x)]
