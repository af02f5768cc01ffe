"""What the terms of a sum say about its rounding."""

import dataclasses
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from touchstone.numerics import pieces
from touchstone.numerics.floats import finite, fits, is_wide, precision
from touchstone.numerics.noise import LARGE
from touchstone.numerics.operation import Operation, Rounding
from touchstone.numerics.values import Tensor

# A shorter sum's ordinary noise covers even errors that all lean one way.
_LONG = 48
# Past this many equal terms, a kernel that is free to choose must not add them one by one.
_MOST_IN_A_ROW = 100_000
_SAMPLE = 2048
_PROBES = 8
# In a larger tensor, a sample says which values repeat.
_SORTED = 2**16
# In a shorter sum, the terms that a running total can absorb come to less than its other errors.
_ABSORBING = 512
# Winograd's F(6, 3), the largest that engines use, mixes the pixels of tiles this wide.
_TILE = 8
# Measured, its error is up to this many roundings of the sum's usual size, for each channel and for
# each pixel of a tile. They add up as a root. With fewer channels no engine gains by the transform.
_TRANSFORM_ROUNDINGS, _FEWEST_CHANNELS = 8, 8


@dataclasses.dataclass(frozen=True)
class Sum:
    """For each element of a result.

    Attributes:
        uncancelled: Its value if none of its terms cancelled, which bounds every partial sum.
        root: The square root of the number of its terms.
        drift: The error of its running total, as a multiple of the result and of epsilon.
        absorbed: The terms that a running total loses, as a multiple of epsilon.
        transformed: The error of Winograd's transform, as a multiple of epsilon.
        quantum: A power of two that divides every term, or 0 if none is known.
        may_be_exact: Whether no constant or transform rounds what would otherwise be exact.
    """

    uncancelled: Tensor
    root: float
    drift: Tensor
    absorbed: Tensor
    transformed: Tensor
    quantum: float
    may_be_exact: bool

    @classmethod
    def of(cls, operation: Operation) -> "Sum":
        uncancelled = np.asarray(np.abs(operation.on_floats(np.abs)[0]))
        if _multiplies(operation) and len(_operands(operation)) > 2 and not operation.convolves:
            # A negative factor, such as Gemm's beta, sets the product against what is added to it.
            first, *rest = (np.abs(x).astype(x.dtype) for x in operation.inputs)
            uncancelled = np.maximum(uncancelled, np.abs(operation.compute([-first, *rest])[0]))
        result, root = operation.outputs[0], math.sqrt(max(terms(operation), 1))
        # A running total's error grows with the root of its terms, but in step with those that
        # repeat, and with those that it absorbs.
        drift = np.maximum(root / 4, _repeats(operation, uncancelled) / 8)
        by_tiles = _may_be_winograd(operation)
        total = cls(
            uncancelled,
            root,
            drift,
            _absorbed(operation, uncancelled),
            _winograd_roundings(operation) if by_tiles else np.zeros(()),
            _quantum(operation, uncancelled),
            may_be_exact=True,
        )
        epsilon = precision(operation.output_dtypes[0]).epsilon
        parts = ((total.part(each), each(result)) for each in pieces.of(result.shape))
        seems_exact = any((x.is_exact(y, epsilon) & (x.uncancelled > 0)).any() for x, y in parts)
        is_plain = not by_tiles and (not seems_exact or _has_exact_constants(operation))
        return dataclasses.replace(total, may_be_exact=is_plain)

    def part(self, piece: pieces.Piece) -> "Sum":
        return dataclasses.replace(
            self,
            uncancelled=piece(self.uncancelled),
            drift=piece(self.drift),
            absorbed=piece(self.absorbed),
            transformed=piece(self.transformed),
        )

    @property
    def partial(self) -> Tensor:
        """The usual size of a partial sum."""
        return self.uncancelled / self.root

    def roundings(self, magnitude: Tensor) -> Tensor:
        """The error of a result of that size, as a multiple of the accumulator's epsilon."""
        own = self.uncancelled + np.maximum(self.drift * magnitude, self.absorbed)
        return np.asarray(np.maximum(own, self.transformed))

    def is_exact(self, result: Tensor, epsilon: float) -> Tensor:
        """Where every partial sum fits the type, in whatever order the terms are added."""
        exact: Tensor = (result == np.rint(result)) & self.may_be_exact
        if exact.any():
            whole = self.uncancelled == np.rint(self.uncancelled)
            exact = exact & whole & (self.uncancelled * epsilon <= 2)
        if self.quantum and self.may_be_exact:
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


def _has_exact_constants(operation: Operation) -> bool:
    """Whether small whole numbers give results that fit float32, as those of a mean of 3 do not."""
    rng = np.random.default_rng(0)
    probes = (operation.on_floats(lambda x: rng.integers(0, 3, x.shape))[0] for _ in range(_PROBES))
    return all(
        fits(finite(y), np.dtype(np.float32 if y.dtype == float else np.complex64)).all()
        for y in probes
    )


def _absorbed(operation: Operation, uncancelled: Tensor) -> Tensor:
    """The terms that are too small to change a running total, added up and divided by epsilon."""
    if _multiplies(operation) or terms(operation) < _ABSORBING:
        return np.zeros(())
    absorbed, result = np.zeros(uncancelled.shape), np.abs(operation.outputs[0])
    if not (leans := np.isfinite(uncancelled) & (result > uncancelled / 2)).any():
        return np.zeros(())
    epsilon = precision(operation.output_dtypes[0]).inner_epsilon
    # One call serves the totals that lie between the same powers of two.
    weight = min(np.abs(operation.on_floats(np.ones_like)[0]).max() / terms(operation), 1)
    exponents = np.frexp(uncancelled / weight)[1]  # A mean's total is larger than its result.
    for exponent in np.unique(exponents[leans])[-_PROBES:]:
        half_ulp = math.ldexp(epsilon, int(exponent) - 2)
        small = operation.on_floats(lambda x, most=half_ulp: np.where(np.abs(x) < most, x, 0))[0]  # type: ignore[misc]
        absorbed = np.where(leans & (exponents == exponent), np.abs(small) / epsilon, absorbed)
    return absorbed


def _may_be_winograd(operation: Operation) -> bool:
    """Whether it slides a small filter, one pixel at a time, over an image of several channels."""
    if not operation.convolves or len(operation.inputs) < 2:
        return False
    (image, weights, *_), result = operation.inputs, operation.outputs[0]
    sides = zip(image.shape[2:], result.shape[2:], weights.shape[2:], strict=True)
    is_dense = all(abs(old - new) < side for old, new, side in sides)
    is_deep = weights.shape[1] > 1 and max(weights.shape[:2]) >= _FEWEST_CHANNELS
    return is_dense and is_deep and image.ndim == 4 and max(weights.shape[2:]) == 3


def _winograd_roundings(operation: Operation) -> Tensor:
    """The transform's error follows the whole tile, also where an element's own pixels are 0."""
    image, weights, *rest = operation.inputs
    energy = finite(np.abs(image)) ** 2
    for axis in (2, 3):
        widths = [(_TILE - 3,) * 2 if each == axis else (0, 0) for each in range(4)]
        energy = sliding_window_view(np.pad(energy, widths, "edge"), 2 * _TILE - 5, axis).mean(-1)
    taps = np.broadcast_to((np.abs(weights) ** 2).mean((2, 3), keepdims=True), weights.shape)
    squares = operation.compute([energy, taps.copy(), *map(np.zeros_like, rest)])[0]
    return np.asarray(
        np.sqrt(np.abs(squares) * (_TILE**2 + weights.shape[1])) * _TRANSFORM_ROUNDINGS
    )


def _quantum(operation: Operation, uncancelled: Tensor) -> float:
    result, operands = operation.outputs[0], _operands(operation)
    if result.dtype.kind == "c":
        return 0
    dtype = operation.output_dtypes[0]
    if not all(fits(finite(piece(uncancelled)), dtype).all() for piece in pieces.of(result.shape)):
        return 0  # As is usual, which spares a look at every weight.
    quanta = [min(_lowest_bit(x), 1) for x in operands]
    of_terms = math.prod(quanta) if _multiplies(operation) else min(quanta, default=1)
    return min(of_terms, _lowest_bit(result), _lowest_bit(uncancelled))


def _lowest_bit(values: Tensor) -> float:
    fraction, exponent = np.frexp(values[np.isfinite(values) & (values != 0)])
    digits = np.ldexp(fraction, 53).astype(np.int64)
    return float(np.ldexp((digits & -digits).astype(float), exponent - 53).min(initial=np.inf))


def _repeats(operation: Operation, uncancelled: Tensor) -> Tensor:
    result, count = operation.outputs[0], np.asarray(terms(operation))

    def keeps(share: float) -> bool:
        """Whether that share of some element's terms is left, once they have cancelled."""
        each = pieces.of(result.shape)
        return any((np.abs(piece(result)) > share * piece(uncancelled)).any() for piece in each)

    # Where the terms mostly cancel, the partial sums stay small beside `uncancelled`.
    if count <= _LONG or not keeps(0.5):
        return np.zeros(())
    share = np.asarray(
        math.prod(map(_likeness, _operands(operation)[: 1 + _multiplies(operation)]))
    )
    if _multiplies(operation) and not keeps(0.99):
        return np.asarray(share * min(count, _MOST_IN_A_ROW))
    ones, squares = (np.abs(operation.on_floats(f)[0]) for f in (lambda x: x != 0, np.square))
    is_level = uncancelled**2 > 0.9999 * ones * squares  # All its terms are nearly equal.
    is_varied = not share and _operands(operation)[0].size >= LARGE  # Too large to sort.
    if operation.rounding is Rounding.SUM and not is_varied:
        least = 1e-7 * np.abs(finite(_operands(operation)[0])).max()  # The rest may be absorbed.
        common = operation.on_floats(lambda x: (np.abs(x) > least) * np.sqrt(_frequency(x)))[0]
        share = finite(np.abs(common) / ones)
    share = np.where(is_level, 1, share)
    if operation.rounding is Rounding.SUM and _operands(operation)[0].size == result.size:
        return np.asarray(share * ones)  # A running sum has no better order to choose.
    return np.asarray(share * min(count, _MOST_IN_A_ROW))


def _likeness(values: Tensor) -> float:
    """About the share of a sum of such values whose rounding errors lean the same way."""
    sample = _sample(values)
    return math.sqrt(_frequency(sample).mean()) if sample.size else 0


def _sample(values: Tensor) -> Tensor:
    """Some of the values that are finite and not 0."""
    places = np.random.default_rng(0).choice(values.size, min(values.size, _SAMPLE), False)
    sample = finite(values.flat[places])
    return np.asarray(sample[sample != 0])


def _frequency(values: Tensor) -> Tensor:
    """For each value, the share of the other non-zero ones that equal it."""
    if values.size > _SORTED and (sample := _sample(values)).size:
        kinds, counts = np.unique(sample, return_counts=True)
        kinds, shares = kinds[counts > 1], counts[counts > 1] / sample.size
        if kinds.size <= _PROBES:  # As in a softmax, whose peak is the one value that repeats.
            frequency = np.zeros(values.shape)
            for kind, share in zip(kinds, shares, strict=True):
                frequency[values == kind] = share
            return frequency
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts[which] - 1) / max(int(np.count_nonzero(values)), 1))


def _multiplies(operation: Operation) -> bool:
    return operation.rounding is Rounding.PRODUCT


def _operands(operation: Operation) -> list[Tensor]:
    return [x for x in operation.inputs if is_wide(x)]
