"""Gathers what the runs made of one output tensor into its allowance."""

import math
from collections.abc import Sequence

import numpy as np

from touchstone.numerics import whole_limits
from touchstone.numerics.floats import DType, Precision, precision
from touchstone.numerics.judge import LOOSE, Allowance, agree, finite_sizes, measure
from touchstone.numerics.values import Tensor, is_float, is_inexact, repeated
from touchstone.numerics.whole_error import Limits

FEW_RUNS = 5

# The logarithm of an estimate from that many runs has a variance of 0.12 by chance alone.
_ALIKE_VARIANCE = 0.2
# Up to here the elements are alike enough, as after a rotary embedding, if each gets more room.
_MOST_VARIANCE, _ROOM = 0.5, 1.5
_FEWEST_ELEMENTS = 128
# Each row's typical noise rests on at least this many elements, from the rows beside it if need be.
_SAMPLES = 16
_LEAST_SHARE = 0.85
# No estimate is raised more than this, so an insensitive element stays sharp.
_MOST_RAISED = 8

# An element is allowed this many times its noise, and this many units in the last place.
DEVIATIONS = 8
ULPS = 4
# Near ties make a golden weak when they widen most of its allowances this many times.
WIDENED_BY_TIES = 100
# The other ways in which three near ties can fall. So few are each kept as a right value.
_FEW_WAYS = 7


def smoothed_noise(noise: Tensor) -> Tensor | None:
    """Noise from a few runs with its lowest estimates raised, or None if more runs are needed.

    A few runs now and then find far too little noise in one element, which would be a false alarm.
    But in a large output the noise mostly follows the row, the column and the neighbours, and they
    show how much is too little.
    """
    if not noise.any():
        return noise
    # A cache that is copied has no noise. Scattered elements with none may sit at a Relu's edge.
    axes = range(noise.ndim)
    block = np.ix_(*(noise.any(axis=tuple(a for a in axes if a != axis)) for axis in axes))
    part = noise[block]
    if part.size < _FEWEST_ELEMENTS or not part.all():
        return None
    residue = np.log(part)
    for axis in axes:
        residue -= _typical(residue, axis)
    if not (variance := np.mean(residue**2)) <= _MOST_VARIANCE:
        return None
    raised = noise.copy()
    raised[block] = part * np.clip(_LEAST_SHARE * np.exp(-residue), 1, _MOST_RAISED)
    return raised if variance <= _ALIKE_VARIANCE else _ROOM * raised


def _typical(values: Tensor, axis: int) -> Tensor:
    """The mean at each place along an axis."""
    means = values.mean(axis=tuple(a for a in range(values.ndim) if a != axis), keepdims=True)
    window = np.ones(min(math.ceil(_SAMPLES * means.size / values.size), means.size))
    sums, counts = (np.convolve(x, window, "same") for x in (means.ravel(), np.ones(means.size)))
    return np.reshape(sums / counts, means.shape)


class OutputNoise:
    """Noise widens the error that is allowed. Any other outcome is another right value."""

    def __init__(self, expected: Tensor, wide: Tensor) -> None:
        self.expected = expected
        self._wide = wide
        self._inexact = is_inexact(expected.dtype)
        self._centre = wide
        self._noise = _RootMeanSquare(wide)
        self._smoothed: Tensor | None = None
        # For tests of the whole error: each noisy run's errors, and those of the stepwise run.
        self._is_tested = (
            is_float(expected.dtype)
            and expected.dtype.itemsize > 1
            and expected.size >= whole_limits.FEWEST_ELEMENTS
        )
        self._errors: list[Tensor] = []
        self._stepwise: list[Tensor] = []
        self._outcomes: list[Tensor] = []
        self._extremes: list[Tensor] = []
        self._on_edge: Tensor | None = None
        self._overflow: tuple[Tensor, str] | None = None

    def add_noisy(self, tensor: Tensor) -> None:
        self._smoothed = None
        if self._inexact:
            self._noise.add(tensor)
        if self._is_tested:
            self._errors.append(self._errors_of(tensor))

    def smooth(self) -> bool:
        """Makes do with the few noisy runs so far, if their noise allows. Another undoes this."""
        self._smoothed = smoothed_noise(self._noise.value())
        return self._smoothed is not None

    def add_outcome(self, tensor: Tensor) -> None:
        self._outcomes.append(tensor)

    def add_stepwise(self, tensor: Tensor) -> None:
        """Adds the run that rounds each result to its type, as a plain backend does."""
        self.add_outcome(tensor)
        self._stepwise.append(tensor)

    def add_extreme(self, tensor: Tensor) -> None:
        """Adds a run at a domain's edge. Where the golden is NaN, noise is measured from this."""
        self._extremes.append(tensor)
        if self._inexact:
            self._centre = np.where(np.isfinite(self._centre), self._centre, tensor)
            self._noise = _RootMeanSquare(self._centre)

    def add_on_edge(self, tensor: Tensor) -> None:
        """Of a run that has NaN in place of each value that lies exactly on a domain's edge."""
        if self._inexact and (reached := np.isnan(tensor) & np.isfinite(self._wide)).any():
            self._on_edge = np.asarray(reached)

    def add_overflow(self, tensor: Tensor, cause: str) -> None:
        if self.is_new(tensor):
            self._overflow = tensor, cause

    def is_new(self, tensor: Tensor) -> bool:
        """Whether some element of `tensor` would be wrong, by the runs added so far."""
        error, others = self._error_and_others()
        allowance = Allowance(error, self._as_declared(np.stack(others)) if others else None)
        given, right = self._as_declared(tensor), self._as_declared(self._wide)
        return bool(measure(given, right, allowance).wrong.any())

    def is_surely_right(self, actual: Tensor, runs: int) -> bool:
        """Whether `actual` is within the least error that `runs` noisy runs can come to allow."""
        error = None
        if self._inexact:
            error = self._error_from(self._noise.least_after(runs))
            error = np.minimum(error, LOOSE * finite_sizes(self.expected) + self._last_places())
            if self._is_tested:
                margins, noise = (
                    whole_limits.Margins.of(self.expected.dtype),
                    self._noise.least_after(runs),
                )
                error = np.minimum(error, whole_limits.surely_passing(noise, self._ulp(), margins))
        return bool(agree(actual, self.expected, error).all())

    def hides_overflow(self, unbounded: Tensor) -> bool:
        """Whether an overflow has changed this output, other than by making it infinite."""
        is_infinite = np.isinf(self._wide) if self._inexact else False
        return self.is_new(np.where(is_infinite, self._wide, unbounded))

    def allowance(self, may_select: bool, coarser: Precision | None = None) -> Allowance:
        """`may_select` is whether the model sorts, so that this output may be a selection."""
        error, others = self._error_and_others()
        cause = ""
        if self._overflow:
            tensor, cause = self._overflow
            others.append(np.where(agree(tensor, self._wide, error), self._wide, tensor))
        dtype = self.expected.dtype
        if error is not None:
            error = _stored(np.where(np.isfinite(self._as_declared(self._centre)), error, 0), dtype)
        alternatives = np.stack(others).astype(dtype) if others else None
        distinct = self._distinct_axes() if may_select and others else ()
        whole = self._whole_limits(others, coarser) if self._errors else None
        return Allowance(error, alternatives, cause, self._on_edge, distinct, whole)

    def _whole_limits(self, others: Sequence[Tensor], coarser: Precision | None) -> Limits | None:
        noise = self._noise.value() if self._smoothed is None else self._smoothed
        if not noise.any():
            return None
        margins, ulp = whole_limits.Margins.of(self.expected.dtype), self._ulp()
        if coarser and self.expected.dtype == np.float32:
            ulp = coarser.ulp(self._centre)
            # Hardware cuts the operands of TF32 short, which leans one way.
            margins = (
                margins if coarser is Precision.TF32 else whole_limits.Margins.of(coarser.dtype)
            )
        spread = np.maximum(noise, whole_limits.LEAST_NOISE * ulp)
        # An element that a near tie or an edge moves has more than noise in its error.
        jumps = [
            y for y in (*self._outcomes, *self._extremes) if not any(y is s for s in self._stepwise)
        ]
        for tensor in (*jumps, *others):
            spread = np.where(np.abs(tensor - self._wide) <= spread / 16, spread, np.inf)
        limits = whole_limits.derive(
            self._wide,
            self.expected.astype(np.float64),
            np.where(np.isfinite(spread), _stored(spread, self.expected.dtype), np.inf),
            ulp,
            self._errors,
            [self._errors_of(tensor) for tensor in self._stepwise],
            margins,
        )
        return limits and Limits(limits.spread, _stored(limits.table, np.dtype(np.float32)))

    def _errors_of(self, tensor: Tensor) -> Tensor:
        kept = np.float64 if self.expected.dtype == np.float64 else np.float32
        return np.asarray(tensor - self.expected.astype(np.float64), kept)

    def _ulp(self) -> Tensor:
        return precision(self.expected.dtype).ulp(self._centre)

    def is_widened_by_ties(self, allowance: Allowance) -> bool:
        if allowance.error is None or allowance.error.size <= 1:
            return False
        return bool(np.mean(allowance.error > WIDENED_BY_TIES * self._smooth_error()) > 0.5)

    def _distinct_axes(self) -> tuple[int, ...]:
        """The axes along which near ties move values about, and yet never repeat one."""
        golden, outcomes = self.expected, [y.astype(self.expected.dtype) for y in self._outcomes]
        undecided = np.any([y != golden for y in outcomes], axis=0)

        def is_selection(axis: int) -> bool:
            if any((repeated(y, axis) & undecided).any() for y in (golden, *outcomes)):
                return False
            joined = (repeated(np.concatenate([y, golden], axis), axis) for y in outcomes)
            in_golden = (np.split(each, 2, axis)[0] for each in joined)
            return any((x & (y != golden)).any() for x, y in zip(in_golden, outcomes, strict=True))

        return tuple(filter(is_selection, range(golden.ndim))) if outcomes else ()

    def _error_and_others(self) -> tuple[Tensor | None, list[Tensor]]:
        seen = [*self._outcomes, *self._extremes]
        if not self._inexact:
            return None, _other_values(self._wide, seen, None)
        error = apart = self._smooth_error()
        if len(ties := _other_values(self._wide, self._outcomes, error)) > 1:
            # Several ties reach these elements, in more combinations than the runs have shown.
            tangled = ~agree(ties[1], self._wide, error)
            jumps = _RootMeanSquare(self._wide)
            for tensor in self._outcomes:
                jumps.add(tensor)
            error = np.where(tangled, error + DEVIATIONS * jumps.value(), error)
            apart = apart if len(ties) <= _FEW_WAYS else error
        # A backend rounds around another right value too, so one near the limit is kept apart.
        return error, _other_values(self._wide, seen, apart / 2)

    def _smooth_error(self) -> Tensor:
        return self._error_from(self._noise.value() if self._smoothed is None else self._smoothed)

    def _last_places(self) -> Tensor:
        return np.asarray(ULPS * self._ulp())

    def _error_from(self, noise: Tensor) -> Tensor:
        limits = precision(self.expected.dtype)
        # Hardware may flush to zero below the normal range of float32, or of float64.
        flushed = min(limits.smallest_normal, 2.0**-126)
        # A tensor that nothing rounds is exact, and 8-bit floats have no last places to spare.
        if not noise.any() or self.expected.dtype.itemsize == 1:
            return np.asarray(DEVIATIONS * noise + flushed)
        return np.asarray(DEVIATIONS * noise + self._last_places() + flushed)

    def _as_declared(self, wide: Tensor) -> Tensor:
        return np.asarray(wide).astype(self.expected.dtype).astype(self._wide.dtype)


class _RootMeanSquare:
    """The typical distance of tensors from a centre. Infinite and NaN distances are left out."""

    def __init__(self, centre: Tensor) -> None:
        self._centre = centre
        self._length = np.zeros(centre.shape)
        self._count = np.zeros(centre.shape, np.int8)

    def add(self, tensor: Tensor) -> None:
        distance = np.abs(tensor - self._centre)
        finite = np.isfinite(distance)
        self._length = np.hypot(self._length, np.where(finite, distance, 0))  # Cannot overflow.
        self._count += finite

    def least_after(self, count: int) -> Tensor:
        """What `value` would be after `count` tensors, if all the further ones were the centre."""
        return np.asarray(self._length / math.sqrt(count))

    def value(self) -> Tensor:
        return np.asarray(self._length / np.sqrt(np.maximum(self._count, 1), dtype=np.float64))


def _other_values(golden: Tensor, seen: Sequence[Tensor], error: Tensor | None) -> list[Tensor]:
    """Each element's values in `seen` other than the golden's, packed into the fewest tensors."""
    layers: list[Tensor] = []
    for tensor in seen:
        new = ~agree(tensor, golden, error)
        for layer in layers:
            new = new & ~agree(tensor, layer, error)
            free = new & agree(layer, golden, error)
            np.copyto(layer, tensor, where=free)
            new = new & ~free
        if new.any():
            layers.append(np.where(new, tensor, golden))
    return layers


def _stored(error: Tensor, dtype: DType) -> Tensor:
    """Rounds up to 8 bits, so that the oracle's own last bits do not show in a golden's bytes."""
    storage = np.dtype(np.float64 if dtype.char in "dD" else np.float32)
    fraction, exponent = np.frexp(error)
    rounded = np.ldexp(np.abs(np.ceil(fraction * 256 - 1e-3)) / 256, exponent)
    return np.asarray(np.minimum(rounded, precision(storage).largest), storage)
