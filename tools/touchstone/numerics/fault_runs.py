"""Runs a model on one input set with one planted fault after another."""

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from touchstone.numerics import faults
from touchstone.numerics.faults import Fault, FaultKind, NodeRun, Place, Site
from touchstone.numerics.floats import is_wide, largest_size, precision
from touchstone.numerics.judge import Allowance, measure
from touchstone.numerics.refusals import Refused, require
from touchstone.numerics.values import Value, Values, is_inexact, leaves

# A node costs as much to start as this many elements do to compute.
_NODE_WORK = 10_000
# How many of a loop's turns are examined.
_TURNS = 8


# A hook is shown each node as it runs, and returns the outputs to go on with.
Hook: TypeAlias = Callable[[NodeRun], Sequence[Value]]


class FaultyModel(Protocol):
    """A model that can be run with planted faults. Each front end of the oracle has one.

    Attributes:
        sites: The nodes in which faults are planted, in the model's order.
        fixed_outputs: The outputs whose values are the same for all inputs of one size.
        weights: How many elements its weights have.
    """

    sites: Mapping[Place, Site]
    fixed_outputs: Collection[str]
    weights: int

    def run_wide(self, inputs: Values, hook: Hook) -> Values:
        """The outputs, with floats left in float64. Raises Refused."""

    def run_together(
        self, inputs: Values, hook: Hook | None, faulty: Sequence[tuple[Place, Hook]]
    ) -> tuple[Values, Sequence[Callable[[], Values]]]:
        """As `run_wide`; and for each further hook, a function that gives the outputs of its run.

        Such a hook changes only the node at its place, so the runs may share other work.
        """


@dataclasses.dataclass(frozen=True)
class Effect:
    """What a fault does to the model's outputs.

    Attributes:
        distance: See `faults.distance`.
        outputs: None at all if the fault stops the model.
    """

    distance: float
    outputs: Values = dataclasses.field(default_factory=dict)


class FaultRuns:
    """One run of a model with no fault, during which each node alone is tried with its faults.

    Attributes:
        all_kinds: Whether it also tries the faults that only better inputs would make real.
        at_node: For each fault of a node that ran, how far it moves that node's own result.
        work: What one run costs, in elements. It is a count so that goldens never depend on time.
        out_of_range: The nodes whose results are not all finite in their declared types.
        shapes: Of every value that a node read.
        constants: The single integers that nodes compared or combined with the inputs.
    """

    def __init__(
        self,
        model: FaultyModel,
        inputs: Values,
        *,
        all_kinds: bool,
        most_steps: float = np.inf,
        only: Collection[Place] | None = None,
        sample: Collection[Fault] = (),
    ) -> None:
        """Raises Refused.

        Args:
            only: Other nodes are not tried with faults in their operands.
            sample: Faults to `run_ahead` on the way.
        """
        self._only = only
        self.at_node: dict[Fault, float] = {}
        self.work = self.steps = 0
        self.out_of_range: set[Place] = set()
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.constants: set[int] = set()
        self._model, self.all_kinds = model, all_kinds
        self._inputs = inputs
        self._turns: collections.Counter[Place] = collections.Counter()
        self._effects: dict[Fault, Effect] = {}
        self.ran_ahead: dict[Fault, Callable[[], Values]] = {}
        self.outputs = self._run_together(_limited(self._examine, lambda: most_steps), sample)

    def moves(self, fault: Fault) -> float:
        """How far a fault moves its own node's result. A change of shape is infinitely far."""
        is_other_shape = (
            fault.kind is FaultKind.PASSES_ON
            and fault.place in self._turns
            and self._tries(fault.place)
        )
        return self.at_node.get(fault, np.inf if is_other_shape else 0)

    def has_run(self, fault: Fault) -> bool:
        return fault in self._effects

    def effect(self, fault: Fault) -> Effect:
        """Costs a run, the first time."""
        if fault not in self._effects:
            run = functools.partial(self._model.run_wide, self._inputs)
            result = self.ran_ahead.get(fault) or functools.partial(run, self._hook(fault))
            self._effects[fault] = Effect(np.inf)
            with contextlib.suppress(Refused), np.errstate(all="ignore"):
                outputs = result()
                far = max(map(faults.distance, self.outputs.values(), outputs.values()))
                self._effects[fault] = Effect(far, outputs)
        return self._effects[fault]

    def run_ahead(self, likely: Collection[Fault]) -> None:
        """Runs these faults now, sharing the work before each one's node. `effect` reads them."""
        if new := [f for f in likely if f not in self._effects and f not in self.ran_ahead]:
            self.outputs = self._run_together(None, new)  # Those that no fault moves are shared.

    def failures(self, effect: Effect, allowances: Mapping[str, Allowance]) -> float:
        """How many elements of the outputs leave their allowances."""
        right, given = dict(leaves(self.outputs)), dict(leaves(effect.outputs))
        if {k: y.shape for k, y in right.items()} != {k: y.shape for k, y in given.items()}:
            return np.inf
        count = 0
        for label, tensor in given.items():
            if tensor is right[label]:
                continue
            allowance = allowances.get(label, Allowance()).without_overflow()
            count += int(np.count_nonzero(measure(tensor, right[label], allowance).wrong))
        return count

    def _tries(self, place: Place) -> bool:
        return self._only is None or place in self._only

    def _run_together(self, hook: Hook | None, faults: Collection[Fault]) -> Values:
        followers = [(fault.place, self._hook(fault)) for fault in faults]
        outputs, results = self._model.run_together(self._inputs, hook, followers)
        self.ran_ahead.update(zip(faults, results, strict=True))
        return outputs

    def _hook(self, fault: Fault) -> Hook:
        def hook(node: NodeRun) -> Sequence[Value]:
            if node.place != fault.place:
                return node.outputs
            return fault.outputs(node, self._model.sites[fault.place])

        return _limited(hook, lambda: 4 * self.steps + 100)

    def _examine(self, node: NodeRun) -> Sequence[Value]:
        self._turns[node.place] += 1
        self.steps += 1
        values = (*node.inputs, *node.outputs)
        self.work += _NODE_WORK + sum(x.size for x in values if isinstance(x, np.ndarray))
        site = self._model.sites.get(node.place)
        if site is None or self._turns[node.place] > _TURNS:
            return node.outputs
        self._note_values(node, site.varying)
        can_move = any(_can_move(node.outputs[index]) for index in site.used)
        for fault in faults.of_results(node.place):
            self.at_node[fault] = max(self.at_node.get(fault, 0), np.inf if can_move else 0)
        if not self._tries(node.place):
            return node.outputs
        for fault in faults.of_operands(node, site, all_kinds=self.all_kinds):
            if self.at_node.get(fault, 0) < 1:
                moved = np.inf
                with contextlib.suppress(Refused):
                    moved = fault.moves(node, site)
                self.at_node[fault] = max(self.at_node.get(fault, 0), moved)
        return node.outputs

    def _note_values(self, node: NodeRun, varying: Collection[int]) -> None:
        for index, (name, x) in enumerate(zip(node.operand_names, node.inputs, strict=False)):
            if isinstance(x, np.ndarray):
                self.shapes[name] = min(self.shapes.get(name, x.shape), x.shape)
                if index not in varying and x.size == 1 and x.dtype.kind in "iu":
                    self.constants.add(x.item())
        for y, dtype in zip(node.outputs, node.output_dtypes, strict=True):
            if not (isinstance(y, np.ndarray) and dtype is not None and is_inexact(dtype)):
                continue
            if not largest_size(y) <= precision(dtype).largest:
                self.out_of_range.add(node.place)


def _limited(hook: Hook, most_steps: Callable[[], float]) -> Hook:
    steps = itertools.count(1)

    def counted(node: NodeRun) -> Sequence[Value]:
        require(next(steps) <= most_steps(), "a loop takes far more turns than it did")
        return hook(node)

    return counted


def _can_move(value: Value) -> bool:
    return any(
        np.isfinite(tensor).any() if is_wide(tensor) else tensor.size
        for _, tensor in leaves({"": value})
    )
