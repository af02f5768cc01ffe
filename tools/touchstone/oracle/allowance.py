"""Turns the runs of a model into the error that each of its outputs is allowed."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from touchstone.cases.golden import Allowance, Answer
from touchstone.cases.values import Tensor, Values, is_inexact, leaves
from touchstone.oracle import runs
from touchstone.oracle.graph.types import DType
from touchstone.oracle.rounding import precision
from touchstone.oracle.weakness import judged

NOISY_RUNS = 16
TIPPED_PAIRS = 8
# An element is allowed this many times its noise, and this many units in the last place.
DEVIATIONS = 8
ULPS = 4
# Near ties make a golden weak when they widen most of it this many times.
BLUNTED = 100


def derive_answer(
    expected: Values,
    run: runs.Run,
    on_noisy_run: Callable[[runs.NoisyRun], None] | None = None,
) -> Answer:
    """Measures how far from `expected`, the result of `run` in its declared types, is right."""
    with np.errstate(all="ignore"):
        golden = runs.GoldenRun()
        wide = dict(leaves(run(golden)))
        outputs = {label: _Output(tensor, wide[label]) for label, tensor in leaves(expected)}

        def record(visitor: runs.Visitor, add: Callable[[_Output, Tensor], None]) -> None:
            for label, tensor in leaves(run(visitor)):
                # A near tie can change a shape, which no allowance can express.
                if label in outputs and tensor.shape == outputs[label].expected.shape:
                    add(outputs[label], tensor)

        def explore(visitor: runs.Visitor) -> None:
            # Whatever stops the model on this path would stop a backend too: it gives no answer.
            with contextlib.suppress(Exception):
                record(visitor, _Output.add_outcome)

        for seed in range(NOISY_RUNS if golden.rounds else 0):
            noisy = runs.NoisyRun(golden, seed)
            record(noisy, _Output.add_noisy)
            if on_noisy_run:
                on_noisy_run(noisy)
            for reach in (runs.TIE_REACH, -runs.TIE_REACH) if seed < TIPPED_PAIRS else ():
                pushes = noisy.pushes.items()
                if any(runs.tips_over(golden.decisions[key], push, reach) for key, push in pushes):
                    explore(runs.TippedRun(noisy.pushes, reach))
        if golden.rounds:
            explore(runs.stepwise_run)
        allowances = {label: output.allowance() for label, output in outputs.items()}
        blunted = [label for label in outputs if outputs[label].is_blunted(allowances[label])]
        return judged(expected, allowances, blunted)


class _Output:
    """What the runs made of one output tensor."""

    def __init__(self, expected: Tensor, wide: Tensor) -> None:
        self.expected = expected
        self._wide = wide
        self._inexact = is_inexact(expected.dtype)
        self._noise = _RootMeanSquare(wide)
        self._outcomes: list[Tensor] = []

    def add_noisy(self, tensor: Tensor) -> None:
        if self._inexact:
            self._noise.add(tensor)

    def add_outcome(self, tensor: Tensor) -> None:
        self._outcomes.append(tensor)

    def allowance(self) -> Allowance:
        if not self._inexact:
            others = _other_values(self.expected, self._outcomes, None)
            return Allowance(alternatives=np.stack(others) if others else None)
        error = self._smooth_error()
        others = _other_values(self._wide, self._outcomes, error)
        if len(others) > 1:
            # Several ties reach these elements, in more combinations than the runs have shown.
            tangled = ~_agree(others[1], self._wide, error)
            jumps = _RootMeanSquare(self._wide)
            for tensor in self._outcomes:
                jumps.add(tensor)
            error = np.where(tangled, error + DEVIATIONS * jumps.value(), error)
            others = _other_values(self._wide, self._outcomes, error)
        dtype = self.expected.dtype
        return Allowance(
            _stored(np.where(np.isfinite(self.expected.astype(self._wide.dtype)), error, 0), dtype),
            np.stack(others).astype(dtype) if others else None,
        )

    def is_blunted(self, allowance: Allowance) -> bool:
        if allowance.error is None or not allowance.error.size:
            return False
        return bool(np.mean(allowance.error > BLUNTED * self._smooth_error()) > 0.5)

    def _smooth_error(self) -> Tensor:
        noise = self._noise.value()
        limits = precision(self.expected.dtype)
        # Hardware may flush to zero below the normal range of float32, or of float64.
        flushed = min(limits.smallest_normal, 2.0**-126)
        # A tensor that nothing rounds is exact, and 8-bit floats have no last places to spare.
        if not noise.any() or self.expected.dtype.itemsize == 1:
            return np.asarray(DEVIATIONS * noise + flushed)
        return np.asarray(DEVIATIONS * noise + ULPS * limits.ulp(self._wide) + flushed)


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


def _agree(a: Tensor, b: Tensor, error: Tensor | None) -> Tensor:
    if error is None:
        return np.asarray(a == b)
    return np.asarray((a == b) | (np.abs(a - b) <= error) | np.isnan(a) & np.isnan(b))


def _other_values(golden: Tensor, seen: Sequence[Tensor], error: Tensor | None) -> list[Tensor]:
    """Each element's values in `seen` other than the golden's, packed into the fewest tensors."""
    layers: list[Tensor] = []
    for tensor in seen:
        new = ~_agree(tensor, golden, error)
        for layer in layers:
            new = new & ~_agree(tensor, layer, error)
            free = new & _agree(layer, golden, error)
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
