"""Ways in which a backend could get one node wrong."""

import dataclasses
import enum
from collections.abc import Iterator, Sequence

import numpy as np

from touchstone.cases.values import Tensor, Value, as_map, as_table, columns
from touchstone.oracle.graph.evaluator import Place, Step
from touchstone.oracle.graph.types import limits
from touchstone.oracle.noise.draws import LARGE
from touchstone.oracle.noise.onnx_operations import decides
from touchstone.oracle.noise.rounding import finite, is_wide
from touchstone.oracle.sight.flow import Site

_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
# Where one of these keeps its operand's shape, it is meant to do nothing.
_VIEWS = ("Cast", "Dropout", "Flatten", "Identity", "Reshape")
# Whatever one of these gives follows the size of each operand, unless it gives nothing.
_LINEAR = ("MatMul", "Reshape", "Transpose")
_SAMPLE = 1024

# A fault is gross where it moves an element by this share of its size.
GROSS = 0.03


class Kind(enum.Enum):
    GROSS = enum.auto()  # Each element of its result is off by more than its own size.
    MILD = enum.auto()  # The same, by a tenth or two.
    DEAF = enum.auto()  # It misreads the size of all that it is given.
    # The rest are no fault on inputs that give the node nothing to do. Better inputs show them.
    MISREADS = enum.auto()  # It misreads one operand, such as a bound.
    PASSES_ON = enum.auto()  # It gives one operand as its result.
    ZEROES = enum.auto()  # It takes 0 for one integer operand, such as an index.
    MIRRORS = enum.auto()  # It takes Abs for Neg, or Neg for Abs.
    STUCK = enum.auto()  # It always gives False, or always True.
    TIES = enum.auto()  # It compares equal integers the wrong way.


@dataclasses.dataclass(frozen=True)
class Fault:
    """`which` is an operand's position, the value at which it is stuck, or a direction."""

    place: Place
    kind: Kind
    which: int = 0

    def outputs(self, step: Step, site: Site) -> list[Value]:
        """What the faulty node gives."""
        rng = np.random.default_rng(0)
        inputs, outputs = list(step.inputs), list(step.outputs)
        match self.kind:
            case Kind.GROSS | Kind.MILD:
                share = (0.7 if self.kind is Kind.GROSS else 0.08) * (-1) ** self.which
                for index in site.used:
                    outputs[index] = _scrambled(outputs[index], share, rng)
                return outputs
            case Kind.DEAF | Kind.MISREADS:
                for index in site.varying if self.kind is Kind.DEAF else [self.which]:
                    inputs[index] = _rescaled(inputs[index], rng)
            case Kind.PASSES_ON:
                return [inputs[self.which]]
            case Kind.ZEROES:
                inputs[self.which] = np.zeros_like(inputs[self.which])
            case Kind.MIRRORS:
                x = np.asarray(inputs[0])
                return [np.asarray(-x if step.node.op_type == "Abs" else np.abs(x))]
            case Kind.STUCK:
                return [np.full_like(outputs[0], self.which)]
            case Kind.TIES:
                return [np.asarray((inputs[0] == inputs[1]) != outputs[0])]
        return step.compute(inputs)

    def moves(self, step: Step, site: Site) -> float:
        """The `distance` of the node's own results. For a large one, a gross part of it will do."""
        first = step.outputs[0]
        if not (isinstance(first, np.ndarray) and first.size >= LARGE and site.used == (0,)):
            outputs = self.outputs(step, site)
            return max(distance(step.outputs[i], outputs[i]) for i in site.used)
        misreads = self.kind is Kind.DEAF or (
            self.kind is Kind.MISREADS and self.which in site.varying
        )
        if misreads and step.node.op_type in _LINEAR and finite(_sample(first)).any():
            return 1
        other = np.asarray(self.outputs(step, site)[0])
        if other.shape == first.shape and (far := distance(_sample(first), _sample(other))) > GROSS:
            return far
        return distance(first, other)


def of_results(place: Place) -> Iterator[Fault]:
    """The faults that any node may have, which need no look at its values."""
    for kind in (Kind.GROSS, Kind.MILD):
        yield from (Fault(place, kind, direction) for direction in (0, 1))


def of_operands(step: Step, site: Site, *, all_kinds: bool) -> Iterator[Fault]:
    """Unless `all_kinds`, only those that can show where a fault is hidden."""
    result, operands = step.outputs[0], _tensors(step.inputs)
    if not isinstance(result, np.ndarray):
        return
    varying = {index: x for index, x in operands.items() if index in site.varying}
    can_saturate = not decides(step) and step.node.op_type != "Mul"  # A 0 there is meant.
    if can_saturate and any(x.size and is_wide(x) for x in varying.values()):
        yield Fault(step.place, Kind.DEAF)
    if len(varying) > 1 or not can_saturate:
        yield from (Fault(step.place, Kind.MISREADS, i) for i, x in varying.items() if is_wide(x))
    if not all_kinds:
        return
    for index, x in operands.items():
        if is_wide(x) and index not in varying and x.size == 1:
            yield Fault(step.place, Kind.MISREADS, index)
        elif x.dtype.kind in "iu" and index in varying:
            yield Fault(step.place, Kind.ZEROES, index)
        is_alike = step.input_dtypes[index] == step.output_dtypes[0] and x.shape == result.shape
        if (
            is_alike
            and index in varying
            and len(step.outputs) == 1
            and step.node.op_type not in _VIEWS
        ):
            yield Fault(step.place, Kind.PASSES_ON, index)
    if step.node.op_type in ("Abs", "Neg"):
        yield Fault(step.place, Kind.MIRRORS)
    if result.dtype == bool:
        yield from (Fault(step.place, Kind.STUCK, value) for value in (False, True))
    if step.node.op_type in _COMPARISONS and not is_wide(operands[0]):
        yield Fault(step.place, Kind.TIES)


def distance(right: Value, other: Value) -> float:
    """How far the worst element is off, as a share of its own size and the usual one."""
    if (ours := as_table(right)) and (theirs := as_table(other)):
        return max(map(distance, ours, theirs))
    if isinstance(right, list) and isinstance(other, list) and len(right) == len(other):
        return max(map(distance, right, other), default=0)
    if not (isinstance(right, np.ndarray) and isinstance(other, np.ndarray)):
        return 0 if right is other else np.inf
    if right.shape != other.shape:
        return np.inf
    if not is_wide(right):
        return 0 if np.array_equal(right, other) else np.inf
    shares = np.abs(other - right) / (np.abs(right) + _usual_size(right))
    if not np.isfinite(shares).all():
        same = (right == other) | (np.isnan(right) & np.isnan(other))
        shares = np.where(same, 0, np.nan_to_num(shares, nan=np.inf))
    return float(shares.max(initial=0))


def _scrambled(value: Value, share: float, rng: np.random.Generator) -> Value:
    """NaN and infinities stay, since all manner of wrong work gives them too."""
    if isinstance(value, dict):
        keys, values = columns(value)
        return as_map(keys, np.asarray(_scrambled(values, share, rng)))
    if not isinstance(value, np.ndarray):
        return value and [_scrambled(item, share, rng) for item in value]
    if value.dtype.kind == "O":
        return np.asarray(value + "?", object)
    if value.dtype == bool or not value.size:
        flips = rng.random(value.shape) < abs(share)
        flips.flat[: int(share > 0 or value.size == 1)] = True
        return np.where(flips, value == 0, value).astype(value.dtype)
    shares = share * rng.uniform(0.8, 1.2, value.shape) * rng.choice((-1, 1), value.shape)
    if is_wide(value):
        return np.asarray(value + shares * (np.abs(finite(value)) + _usual_size(value)))
    # Integers stay among their own values where they can, since they may be indices or sizes.
    wide, bounds = value.astype(float), limits(value.dtype)
    low, high = wide.min(), wide.max()
    if low == high:
        low, high = max(low - 1, bounds.min), min(high + 1, bounds.max)
    steps = np.sign(shares) * np.ceil(np.abs(shares) * (high - low) / 2)
    inside = (low <= wide + steps) & (wide + steps <= high)
    return np.asarray(np.clip(np.where(inside, wide + steps, wide - steps), low, high)).astype(
        value.dtype
    )


def _rescaled(value: Value, rng: np.random.Generator) -> Value:
    """Each element keeps its sign, so that a saturated function stays so."""
    if not (isinstance(value, np.ndarray) and is_wide(value)):
        return value
    shape = value.shape if value.size < LARGE else _SAMPLE - 3  # A prime, to miss any period.
    factors = rng.choice((0.6, 1.5), shape) * rng.uniform(0.9, 1.1, shape)
    factors = np.resize(factors, value.shape)
    if value.all():
        return np.asarray(value * factors)
    for_zeros = (factors - 1) * min(_usual_size(value), 1)
    return np.asarray(np.where(value == 0, for_zeros, value * factors))


def _usual_size(values: Tensor) -> float:
    sizes = np.abs(finite(_sample(values)))
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 1


def _sample(values: Tensor) -> Tensor:
    return values.flat[:: values.size // _SAMPLE + 1]


def _tensors(values: Sequence[Value]) -> dict[int, Tensor]:
    return {index: x for index, x in enumerate(values) if isinstance(x, np.ndarray)}
