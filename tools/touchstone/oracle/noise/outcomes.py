"""Gathers what the runs made of one output tensor into its allowance."""

from collections.abc import Sequence

import numpy as np

from touchstone.cases.golden import Allowance
from touchstone.cases.values import Tensor, is_inexact, repeated
from touchstone.oracle.graph.types import DType
from touchstone.oracle.noise import pooling
from touchstone.oracle.noise.rounding import precision

# An element is allowed this many times its noise, and this many units in the last place.
DEVIATIONS = 8
ULPS = 4
# Near ties make a golden weak when they widen most of it this many times.
BLUNTED = 100


class Output:
    """Noise widens the error that is allowed. Any other outcome is another right value."""

    def __init__(self, expected: Tensor, wide: Tensor) -> None:
        self.expected = expected
        self._wide = wide
        self._inexact = is_inexact(expected.dtype)
        self._centre = wide
        self._noise = _RootMeanSquare(wide)
        self._steadied: Tensor | None = None
        self._outcomes: list[Tensor] = []
        self._extremes: list[Tensor] = []
        self._on_edge: Tensor | None = None
        self._overflow: tuple[Tensor, str] | None = None

    def add_noisy(self, tensor: Tensor) -> None:
        self._steadied = None
        if self._inexact:
            self._noise.add(tensor)

    def steady(self) -> bool:
        """Makes do with the few noisy runs so far, if it can. A further one undoes that."""
        self._steadied = pooling.steadied(self._noise.value())
        return self._steadied is not None

    def add_outcome(self, tensor: Tensor) -> None:
        self._outcomes.append(tensor)

    def add_extreme(self, tensor: Tensor) -> None:
        """Of a run at a domain's edge, before any noise: it may give a NaN's noise its centre."""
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
        """Whether some element would be wrong, by what has been added so far."""
        error, others = self._error_and_others()
        rights = (self._as_declared(right) for right in (self._wide, *others))
        given = self._as_declared(tensor)
        return not np.any([agree(given, right, error) for right in rights], axis=0).all()

    def hides_overflow(self, unbounded: Tensor) -> bool:
        """Whether an overflow has changed this output, other than by making it infinite."""
        is_infinite = np.isinf(self._wide) if self._inexact else False
        return self.is_new(np.where(is_infinite, self._wide, unbounded))

    def allowance(self, may_select: bool) -> Allowance:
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
        return Allowance(error, alternatives, cause, self._on_edge, distinct)

    def is_blunted(self, allowance: Allowance) -> bool:
        if allowance.error is None or allowance.error.size <= 1:
            return False
        return bool(np.mean(allowance.error > BLUNTED * self._smooth_error()) > 0.5)

    def _distinct_axes(self) -> tuple[int, ...]:
        """Those along which near ties move values about, and yet never leave one twice."""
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
        error = self._smooth_error() if self._inexact else None
        if error is not None and len(ties := _other_values(self._wide, self._outcomes, error)) > 1:
            # Several ties reach these elements, in more combinations than the runs have shown.
            tangled = ~agree(ties[1], self._wide, error)
            jumps = _RootMeanSquare(self._wide)
            for tensor in self._outcomes:
                jumps.add(tensor)
            error = np.where(tangled, error + DEVIATIONS * jumps.value(), error)
        return error, _other_values(self._wide, [*self._outcomes, *self._extremes], error)

    def _smooth_error(self) -> Tensor:
        noise = self._noise.value() if self._steadied is None else self._steadied
        limits = precision(self.expected.dtype)
        # Hardware may flush to zero below the normal range of float32, or of float64.
        flushed = min(limits.smallest_normal, 2.0**-126)
        # A tensor that nothing rounds is exact, and 8-bit floats have no last places to spare.
        if not noise.any() or self.expected.dtype.itemsize == 1:
            return np.asarray(DEVIATIONS * noise + flushed)
        return np.asarray(DEVIATIONS * noise + ULPS * limits.ulp(self._centre) + flushed)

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

    def value(self) -> Tensor:
        return np.asarray(self._length / np.sqrt(np.maximum(self._count, 1), dtype=np.float64))


def agree(a: Tensor, b: Tensor, error: Tensor | None) -> Tensor:
    """Where two wide tensors are equal, or within `error` if they are floats."""
    if error is None:
        return np.asarray(a == b)
    return np.asarray((a == b) | (np.abs(a - b) <= error) | np.isnan(a) & np.isnan(b))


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
