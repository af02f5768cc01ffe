"""The ways in which the oracle runs a model, each as a visitor of its operations.

Smooth rounding noise and the jumps of near ties are measured apart. A `NoisyRun` holds every
decision (a comparison, an ArgMax, a Floor) to the golden's, and records how far its noise pushed
the decision's inputs. A `TieFlipRun` has no noise, and pushes only the decisions.
"""

import abc
import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

import numpy as np

from touchstone.numerics import error_sizes, noise
from touchstone.numerics.floats import finite, is_wide, largest_size, precision, round_to
from touchstone.numerics.operation import (
    PROBABILITY,
    QUANTISERS,
    UNIT,
    Operation,
    Rounding,
    division_epsilon,
)
from touchstone.numerics.values import Tensor, Values, leaves

Visitor: TypeAlias = Callable[[Operation], Sequence[Tensor]]
# Runs a model on fixed inputs, going on with what the visitor returns; floats stay float64.
Run: TypeAlias = Callable[[Visitor], Values]
# An operation's name, and how often that name has run before.
Key: TypeAlias = tuple[str, int]
Watch: TypeAlias = Callable[[Key, Operation], Operation]
# For each input of a decision, how far noise moved it.
Push: TypeAlias = list["Tensor | None"]

# How much further than the noise a decision's inputs are pushed, to find all its near ties.
TIE_REACH = 4
# So many of the noisy runs show where the near ties are.
TIE_FLIP_PAIRS = 8
# A run is heavy once its operations have read and made this many elements.
HEAVY = 10**7

_SCRAMBLER = 0x9E3779B97F4A7C15  # Odd, so that a product's high bits depend on all of a value's.

_DISCONTINUOUS = QUANTISERS | {Rounding.STEP, Rounding.JUMP}
_NOISELESS = {Rounding.EXACT, Rounding.CAST, Rounding.STEP, Rounding.QUANTISER}

# For each run, a function that gives its wide outputs or raises what stopped it. It may run late.
Results: TypeAlias = Sequence[Callable[[], Values]]


class KeyedRun:
    """Gives each operation a key that finds it again in another run of the same model."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()

    def __call__(self, operation: Operation) -> Sequence[Tensor]:
        self._counts[operation.name] += 1
        return self.visit((operation.name, self._counts[operation.name] - 1), operation)

    def visit(self, key: Key, operation: Operation) -> Sequence[Tensor]:
        raise NotImplementedError


class GoldenRun(KeyedRun):
    """Changes nothing, and keeps what the other runs need.

    Attributes:
        is_whole: Whether it has forgotten nothing, so that further runs can follow it.
        ranks: Whether any operation does.
        is_large: Whether an operation that rounds has a large tensor.
        stays_in_range: Whether no result is narrower than float32, overflows or vanishes.
    """

    def __init__(self) -> None:
        super().__init__()
        self.decisions: dict[Key, Operation] = {}
        self.cast_inputs: dict[Key, Tensor] = {}
        self.edge_operands: dict[Key, Tensor] = {}
        self.surveys: dict[Key, error_sizes.OperandStatistics] = {}
        self.overflowing_casts: list[str] = []
        self.rounds = self.ranks = self.is_large = False
        self.is_whole = self.stays_in_range = True
        self._work = 0
        self._passed: list[Key] = []

    @property
    def is_heavy(self) -> bool:
        return self._work > HEAVY

    def forget_passed(self) -> None:
        """In a large model, frees the statistics of operations that every run has passed."""
        for key in self._passed if self.is_heavy else ():
            self.surveys.pop(key, None)
            self.cast_inputs.pop(key, None)
            self.is_whole = False
        self._passed = [*self.surveys, *self.cast_inputs]

    def visit(self, key: Key, operation: Operation) -> Sequence[Tensor]:
        sizes = [x.size for x in (*operation.inputs, *operation.outputs)]
        self._work += sum(sizes)
        self.ranks |= operation.ranks
        # Torch overwrites tensors in place, so what is kept is copied.
        if _decides(operation):
            self.decisions[key] = dataclasses.replace(
                operation,
                inputs=[x.copy() for x in operation.inputs],
                outputs=[y.copy() for y in operation.outputs],
            )
        elif operation.rounding is Rounding.CAST:
            self.cast_inputs[key] = operation.inputs[0].copy()
            if overflows(operation.inputs[0], operation.outputs[0]).any():
                self.overflowing_casts.append(operation.label)
        if rounded := _rounded_outputs(operation):
            self.surveys[key] = error_sizes.survey(operation, rounded)
            self.is_large |= max(sizes) >= noise.LARGE
        self.stays_in_range = self.stays_in_range and _stays_in_range(operation, rounded)
        if (operand := edge_operand(operation)) is not None:
            self.edge_operands[key] = operand.copy()
        self.rounds |= operation.rounding in QUANTISERS or bool(rounded)
        return operation.outputs


class NoisyRun(KeyedRun):
    """Adds to each result the error that a correct kernel might make."""

    def __init__(
        self, golden: GoldenRun, seed: int, watch: Watch | None = None, *, gain: float = 1
    ) -> None:
        """`watch` sees each operation first, and may change it. `gain` magnifies the noise."""
        super().__init__()
        self._watch = watch
        self._gain = gain
        # An exact quotient may come out a last place off, but must not be floored to the wrong one.
        self._finds_ties = seed < TIE_FLIP_PAIRS
        self.pushes: dict[Key, Push] = {}
        self._golden, self._seed = golden, seed
        self._rng = np.random.default_rng(seed)

    def visit(self, key: Key, operation: Operation) -> Sequence[Tensor]:
        if operation.rounding is Rounding.CAST:
            return self._cast(key, operation)
        if self._watch:
            operation = self._watch(key, operation)
        outputs = list(operation.outputs)
        rounded = _rounded_outputs(operation)
        survey, is_magnified = self._golden.surveys.get(key), self._gain != 1
        sized = operation
        if not self._finds_ties and error_sizes.may_be_approximate(operation):
            sized, survey = dataclasses.replace(operation, rounding=Rounding.FUNCTION), None
        for index in rounded:
            size = error_sizes.error_size(sized, index, survey, keeps_small=is_magnified)
            noisy = noise.with_noise(self._rng, size, outputs[index], self._gain)
            if shared := error_sizes.shared_factor(operation):
                factor, share = shared
                change = noise.noise(self._rng, np.asarray(share), factor, self._gain)
                noisy = np.where(size > 0, noisy * (1 + change), noisy)
            # A Tanh that is good to its last places may pass 1, which matters only at an edge.
            if (
                operation.bounds in (PROBABILITY, UNIT)
                and noisy.dtype.kind == "f"
                and not is_magnified
            ):
                noisy = np.clip(noisy, *operation.bounds, out=noisy)
            outputs[index] = noisy
        decision = self._golden.decisions.get(key)
        if decision is not None and _same_shapes(decision.inputs, operation.inputs):
            self._record_push(key, decision, operation)
            for index in _decided_outputs(decision):
                outputs[index] = decision.outputs[index].copy()
        return outputs

    def _cast(self, key: Key, operation: Operation) -> Sequence[Tensor]:
        """Pushes near ties over, so that their one-step jumps count as noise."""
        values, *rest = operation.inputs
        golden = self._golden.cast_inputs.get(key)
        if golden is None or golden.shape != values.shape:
            return operation.outputs
        limit = precision(operation.output_dtypes[0]).ulp(finite(values)) / 2
        moved = finite(values - golden)  # Noise of half a step or more needs no help.
        push = np.clip(TIE_REACH * moved, -limit, limit) - np.clip(moved, -limit, limit)
        return operation.compute([np.where(push == 0, values, values + push), *rest])

    def _record_push(self, key: Key, golden: Operation, operation: Operation) -> None:
        epsilon = division_epsilon(operation)
        push: Push = []
        for x, x_golden in zip(operation.inputs, golden.inputs, strict=True):
            moved = finite(x - x_golden) if is_wide(x) else np.zeros(())
            if epsilon and is_wide(x):
                moved = moved + noise.noise(self._rng, _share(epsilon, x), x, self._gain)
            if moved.any() and _rounds_each_element(golden):
                moved = _alike_for_equal_values(x_golden, moved, self._seed)
            push.append(moved if moved.any() else None)
        if any(moved is not None for moved in push):
            self.pushes[key] = push


class TieFlipRun(KeyedRun):
    """Lets near ties fall the other way, by pushing the inputs of decisions."""

    def __init__(self, pushes: dict[Key, Push], reach: float) -> None:
        super().__init__()
        self._pushes = pushes
        self._reach = reach

    def visit(self, key: Key, operation: Operation) -> Sequence[Tensor]:
        push = self._pushes.get(key)
        if push is None or not _same_shapes(push, operation.inputs):
            return operation.outputs
        return tip(operation, push, self._reach)


def stepwise_run(operation: Operation) -> Sequence[Tensor]:
    """Rounds each result to its declared type, which shows overflow and ties that lean one way."""
    outputs = list(operation.outputs)
    for index in _rounded_outputs(operation):
        result = outputs[index]
        outputs[index] = round_to(result, operation.output_dtypes[index]).astype(result.dtype)
    return outputs


def overflows(exact: Tensor, rounded: Tensor) -> Tensor:
    return np.asarray(np.isfinite(exact) & ~np.isfinite(rounded))


def edge_operand(operation: Operation) -> Tensor | None:
    """The real operand that must stay within the operation's domain, if it has one."""
    if operation.domain is None or operation.domain.operand >= len(operation.inputs):
        return None  # Torch also divides by plain numbers.
    operand = operation.inputs[operation.domain.operand]
    return operand if operand.dtype == np.float64 else None


def tip(decision: Operation, push: Push, reach: float) -> Sequence[Tensor]:
    """A decision's outputs when its inputs are pushed `reach` times as far as noise pushed them."""
    inputs = [
        x if moved is None else np.where(moved == 0, x, x + reach * moved)
        for x, moved in zip(decision.inputs, push, strict=True)
    ]
    tipped = list(decision.compute(inputs))
    if _compares(decision):  # Values that passed each other could have met.
        before, after = (np.sign(np.real(a - b)) for a, b in (decision.inputs, inputs))
        (met,) = decision.compute([np.where(before * after < 0, *inputs[::-1]), inputs[1]])
        return [np.where(tipped[0] != decision.outputs[0], tipped[0], met)]
    if decision.rounding is Rounding.JUMP or not _same_shapes(tipped, decision.outputs):
        return tipped
    decided = _decided_outputs(decision)
    return [tipped[i] if i in decided else y for i, y in enumerate(decision.outputs)]


def tips_over(decision: Operation, push: Push, reach: float) -> bool:
    pairs = zip(tip(decision, push, reach), decision.outputs, strict=True)
    return not all(np.array_equal(a, b, equal_nan=is_wide(b)) for a, b in pairs)


def _compares(decision: Operation) -> bool:
    is_pair = len(decision.inputs) == 2 and all(map(is_wide, decision.inputs))
    return is_pair and [y.dtype.kind for y in decision.outputs] == ["b"]


def _rounds_each_element(decision: Operation) -> bool:
    """As Floor does, or a cast to an integer."""
    x, *rest = (each for each in decision.inputs if is_wide(each))
    is_elementwise = [y.shape for y in decision.outputs if y.dtype != bool] == [x.shape]
    is_plain = not (rest or decision.ranks or decision.rounding in QUANTISERS)
    return is_elementwise and is_plain and x.dtype.kind == "f"


def _alike_for_equal_values(x: Tensor, moved: Tensor, seed: int) -> Tensor:
    """Equal values have been computed alike, and so fall the same way, in any operator of a run.

    A table of relative positions has the same near tie all along a diagonal.
    """
    values, _, which, counts = np.unique_all(x)
    furthest = np.zeros(len(values))
    np.maximum.at(furthest, which, np.abs(moved))
    scrambled = np.abs(values).view(np.uint64) * np.uint64(_SCRAMBLER)
    direction = np.where(scrambled >> np.uint64(63 - seed % 32) & np.uint64(1), 1, -1)
    return np.asarray(np.where(counts[which] > 1, (furthest * direction)[which], moved))


def _share(epsilon: float, values: Tensor) -> Tensor:
    return np.asarray(epsilon * np.abs(finite(values)))


def _stays_in_range(operation: Operation, rounded: Sequence[int]) -> bool:
    if operation.domain and (operand := edge_operand(operation)) is not None:
        normal = precision(operation.input_dtypes[operation.domain.operand]).smallest_normal
        if operand[np.abs(operand) < normal].any():
            return False
    for index in rounded:
        y, limits = operation.outputs[index], precision(operation.output_dtypes[index])
        if limits.epsilon > limits.inner_epsilon or not largest_size(y) <= limits.largest:
            return False
    return True


def _decides(operation: Operation) -> bool:
    return any(map(is_wide, operation.inputs)) and (
        operation.rounding in _DISCONTINUOUS or not all(map(is_wide, operation.outputs))
    )


def _decided_outputs(decision: Operation) -> list[int]:
    """The outputs that move only by jumping: TopK's indices, but not its values."""
    steps = decision.rounding in (Rounding.STEP, Rounding.QUANTISER)
    return [i for i, y in enumerate(decision.outputs) if steps or not is_wide(y)]


def _rounded_outputs(operation: Operation) -> list[int]:
    if operation.rounding in _NOISELESS:
        return []
    return [i for i, y in enumerate(operation.outputs) if is_wide(y) and y.size]


def _same_shapes(these: Sequence[Tensor | None], those: Sequence[Tensor]) -> bool:
    return len(these) == len(those) and all(
        a is None or a.shape == b.shape for a, b in zip(these, those, strict=True)
    )


class UnboundedRun:
    """As `stepwise_run`, but a result keeps its value where it would overflow or vanish.

    Attributes:
        losses: By its label, what each operation would have done.
    """

    def __init__(self, bounded: Collection[str] = ()) -> None:
        """The operations with the labels `bounded` do overflow."""
        self.losses: dict[str, str] = {}
        self._bounded = bounded

    def __call__(self, operation: Operation) -> Sequence[Tensor]:
        outputs = list(stepwise_run(operation))
        if operation.label in self._bounded:
            return outputs
        for index, (exact, rounded) in enumerate(zip(operation.outputs, outputs, strict=True)):
            if rounded is exact:
                continue
            over, under = overflows(exact, rounded), (exact != 0) & (rounded == 0)
            if over.any() or under.any():
                what = "overflows" if over.any() else "underflows"
                loss = f"{operation.label} {what} {operation.output_dtypes[index]}"
                self.losses.setdefault(operation.label, loss)
                outputs[index] = np.where(over | under, exact, rounded)
        return outputs


def unbounded_casts(operation: Operation) -> Sequence[Tensor]:
    """Lets a cast to a narrower type keep a value that is too large for it."""
    if operation.rounding is not Rounding.CAST:
        return operation.outputs
    x, y = operation.inputs[0], operation.outputs[0]
    return [np.where(overflows(x, y), x, y)]


class Runner(abc.ABC):
    """What a front end gives the derivation. `golden` is the exact run, which others follow."""

    def __init__(self) -> None:
        self.golden = GoldenRun()

    @abc.abstractmethod
    def start(self, visitors: Sequence[Visitor]) -> tuple[Values, Values, Results]:
        """Makes the exact run and the visitors' runs. The exact outputs come rounded, then wide."""

    @abc.abstractmethod
    def follow(self, visitors: Sequence[Visitor], golden: GoldenRun | None = None) -> Results:
        """After `start`. Visitors that need a golden run have one from `leader`."""

    def leader(self) -> GoldenRun:
        return self.golden if self.golden.is_whole else GoldenRun()

    def explore(
        self, visitors: Sequence[Visitor], golden: GoldenRun | None = None
    ) -> list[dict[str, Tensor]]:
        """Each run's tensors; or none for a run that fails, as a backend's would have too."""
        found: list[dict[str, Tensor]] = [{} for _ in visitors]
        for tensors, result in zip(found, self.follow(visitors, golden), strict=True):
            with contextlib.suppress(Exception):
                tensors.update(leaves(result()))
        return found


class OneByOne(Runner):
    """For a model that only runs whole, and gives `expected` in its own types."""

    def __init__(self, expected: Values, run: Run) -> None:
        super().__init__()
        self._expected, self._run = expected, run

    def start(self, visitors: Sequence[Visitor]) -> tuple[Values, Values, Results]:
        return self._expected, self._run(self.golden), self.follow(visitors)

    def follow(self, visitors: Sequence[Visitor], golden: GoldenRun | None = None) -> Results:
        return [functools.partial(self._run, visitor) for visitor in visitors]
