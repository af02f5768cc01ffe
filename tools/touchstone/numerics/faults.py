"""The faults that are planted in one node, to see whether any output would show them."""

import dataclasses
import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from touchstone.numerics.floats import DType, finite, is_wide, limits
from touchstone.numerics.noise import LARGE
from touchstone.numerics.operation import Role
from touchstone.numerics.values import Tensor, Value, as_map, as_table, columns

# Where a node is, in its front end's own terms. In a graph that is the node's index, after the
# place of the node around it and the name of its subgraph.
Place: TypeAlias = tuple[int | str, ...]

_SAMPLE = 1024
# Each fault in an operand costs a run of its node, so a long Sum or Concat gets them in so many.
_OPERANDS = 32
# A fault is gross where it moves an element by this share of its size.
GROSS = 0.03


@dataclasses.dataclass(frozen=True)
class Site:
    """A node that computes something of its own, on which an output depends.

    Attributes:
        varying: By position, the operands whose values depend on the model's inputs, each with the
            node that makes it, if one does.
        used: The positions of the results on which an output depends.
        is_last: Whether it gives one of the model's outputs.
        is_optional: Whether the inputs decide if it runs.
    """

    label: str
    varying: Mapping[int, Place | None]
    used: tuple[int, ...]
    is_last: bool
    is_optional: bool
    role: Role = Role.NONE


@dataclasses.dataclass(frozen=True)
class NodeRun:
    """A node that has just run on wide values. An ONNX node and a torch operator both give one.

    Attributes:
        compute: Runs the same node on other inputs, and has no other effect.
        decides: Says whether its result moves only by jumps, as a comparison's does.
        operand_names: What the model calls its inputs, if it names them.
    """

    place: Place
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    input_dtypes: Sequence[DType | None]
    output_dtypes: Sequence[DType | None]
    compute: Callable[[Sequence[Value]], list[Value]]
    decides: Callable[[], bool]
    operand_names: Sequence[str] = ()


class FaultKind(enum.Enum):
    GROSS = enum.auto()  # Each element of the result is off by more than its own size.
    MILD = enum.auto()  # The same, by a tenth or two.
    RESCALED_INPUTS = enum.auto()  # The node misreads the size of every operand.
    # The rest are no fault on inputs that give the node nothing to do. Better inputs show them.
    MISREADS = enum.auto()  # The node misreads one operand, such as a bound.
    PASSES_ON = enum.auto()  # The node gives one operand as its result.
    ZEROES = enum.auto()  # The node takes 0 for one integer operand, such as an index.
    MIRRORS = enum.auto()  # The node takes Abs for Neg, or Neg for Abs.
    STUCK = enum.auto()  # The node always gives False, or always True.
    TIES = enum.auto()  # The node compares equal integers the wrong way.


@dataclasses.dataclass(frozen=True)
class Fault:
    """One way for one node to be wrong.

    Attributes:
        which: By the kind of fault: an operand's position, the value that is stuck, or a direction.
    """

    place: Place
    kind: FaultKind
    which: int = 0

    def outputs(self, node: NodeRun, site: Site) -> list[Value]:
        """What the faulty node gives."""
        rng = np.random.default_rng(0)
        inputs, outputs = list(node.inputs), list(node.outputs)
        match self.kind:
            case FaultKind.GROSS | FaultKind.MILD:
                share = (0.7 if self.kind is FaultKind.GROSS else 0.08) * (-1) ** self.which
                for index in site.used:
                    outputs[index] = _scrambled(outputs[index], share, rng)
                return outputs
            case FaultKind.RESCALED_INPUTS | FaultKind.MISREADS:
                for index in (
                    site.varying if self.kind is FaultKind.RESCALED_INPUTS else [self.which]
                ):
                    inputs[index] = _rescaled(inputs[index], rng)
            case FaultKind.PASSES_ON:
                return [inputs[self.which]]
            case FaultKind.ZEROES:
                inputs[self.which] = np.zeros_like(inputs[self.which])
            case FaultKind.MIRRORS:
                x = np.asarray(inputs[0])
                return [np.asarray(-x if Role.ABS in site.role else np.abs(x))]
            case FaultKind.STUCK:
                return [np.full_like(outputs[0], self.which)]
            case FaultKind.TIES:
                return [np.asarray((inputs[0] == inputs[1]) != outputs[0])]
        return node.compute(inputs)

    def moves(self, node: NodeRun, site: Site) -> float:
        """The `distance` by which this moves the node's results. A large one is only sampled."""
        first = node.outputs[0]
        if not (isinstance(first, np.ndarray) and first.size >= LARGE and site.used == (0,)):
            outputs = self.outputs(node, site)
            return max(distance(node.outputs[i], outputs[i]) for i in site.used)
        misreads = self.kind is FaultKind.RESCALED_INPUTS or (
            self.kind is FaultKind.MISREADS and self.which in site.varying
        )
        if misreads and Role.LINEAR in site.role and finite(_sample(first)).any():
            return 1
        other = np.asarray(self.outputs(node, site)[0])
        if other.shape == first.shape and (far := distance(_sample(first), _sample(other))) > GROSS:
            return far
        return distance(first, other)


def of_results(place: Place) -> Iterator[Fault]:
    """The faults that any node may have, which need no look at its values."""
    for kind in (FaultKind.GROSS, FaultKind.MILD):
        yield from (Fault(place, kind, direction) for direction in (0, 1))


def of_operands(node: NodeRun, site: Site, *, all_kinds: bool) -> Iterator[Fault]:
    """The faults in how a node reads operands; unless `all_kinds`, only those for blind spots."""
    result, operands = node.outputs[0], _tensors(node.inputs[:_OPERANDS])
    if not isinstance(result, np.ndarray):
        return
    varying = {index: x for index, x in operands.items() if index in site.varying}
    can_saturate = not node.decides() and Role.PRODUCT not in site.role  # A 0 there is meant.
    if can_saturate and any(x.size and is_wide(x) for x in varying.values()):
        yield Fault(node.place, FaultKind.RESCALED_INPUTS)
    if len(varying) > 1 or not can_saturate:
        yield from (
            Fault(node.place, FaultKind.MISREADS, i) for i, x in varying.items() if is_wide(x)
        )
    if not all_kinds:
        return
    for index, x in operands.items():
        if is_wide(x) and index not in varying and x.size == 1:
            yield Fault(node.place, FaultKind.MISREADS, index)
        elif x.dtype.kind in "iu" and index in varying:
            yield Fault(node.place, FaultKind.ZEROES, index)
        is_alike = node.input_dtypes[index] == node.output_dtypes[0] and x.shape == result.shape
        if is_alike and index in varying and len(node.outputs) == 1 and Role.VIEW not in site.role:
            yield Fault(node.place, FaultKind.PASSES_ON, index)
    if site.role & (Role.ABS | Role.NEG):
        yield Fault(node.place, FaultKind.MIRRORS)
    if result.dtype == bool:
        yield from (Fault(node.place, FaultKind.STUCK, value) for value in (False, True))
    if Role.ORDERING in site.role and not is_wide(operands[0]):
        yield Fault(node.place, FaultKind.TIES)


def distance(right: Value, other: Value) -> float:
    """How far the worst element is off, as a share of its own size and the usual one."""
    if right is other:
        return 0
    if (ours := as_table(right)) and (theirs := as_table(other)):
        return max(map(distance, ours, theirs))
    if isinstance(right, list) and isinstance(other, list) and len(right) == len(other):
        return max(map(distance, right, other), default=0)
    if not (isinstance(right, np.ndarray) and isinstance(other, np.ndarray)):
        return np.inf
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
