"""Presents a torch module for the planting of faults, with no export."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import torch

from touchstone.numerics import runs
from touchstone.numerics.fault_runs import Hook
from touchstone.numerics.faults import NodeRun, Place, Site
from touchstone.numerics.floats import is_wide
from touchstone.numerics.operation import Operation, Rounding
from touchstone.numerics.refusals import refusing
from touchstone.numerics.values import Tensor, Value, Values
from touchstone.oracle.eager.program import Program


class FaultyModule:
    """A `FaultyModel`, whose sites are the operators that run on `inputs`. Raises Refused."""

    def __init__(
        self, module: torch.nn.Module, output_names: Sequence[str], inputs: Values
    ) -> None:
        self._program = Program(module, output_names)
        with refusing("the module"):
            flow = self._program.trace(inputs)
        self.sites: Mapping[Place, Site] = dict(flow.sites())
        outputs = zip(output_names, flow.outputs, strict=False)
        self.fixed_outputs: Collection[str] = {name for name, y in outputs if not y.varies}
        self.weights = sum(weight.numel() for weight in module.parameters())

    def run_wide(self, inputs: Values, hook: Hook) -> Values:
        with refusing("the module"), np.errstate(all="ignore"):
            return self._program.run_wide(inputs, _Hooked(hook))

    def run_together(
        self, inputs: Values, hook: Hook | None, faulty: Sequence[tuple[Place, Hook]]
    ) -> tuple[Values, Sequence[Callable[[], Values]]]:
        """A module can only run whole, so the runs share nothing."""
        outputs = self.run_wide(inputs, hook or (lambda node: node.outputs))
        return outputs, [functools.partial(self.run_wide, inputs, each) for _, each in faulty]


class _Hooked(runs.KeyedRun):
    """Shows each operation to a hook. The operation's key is its place."""

    def __init__(self, hook: Hook) -> None:
        super().__init__()
        self._hook = hook

    def visit(self, key: runs.Key, operation: Operation) -> Sequence[Tensor]:
        def compute(inputs: Sequence[Value]) -> list[Value]:
            with refusing(operation.label):
                return list(operation.compute(list(map(np.asarray, inputs))))

        node = NodeRun(
            key,
            operation.inputs,
            operation.outputs,
            operation.input_dtypes,
            operation.output_dtypes,
            compute,
            lambda: operation.rounding is Rounding.STEP or not any(map(is_wide, operation.outputs)),
        )
        return list(map(np.asarray, self._hook(node)))
