"""Runs that tell what comes of rounding from what comes of a value leaving its type's range."""

from collections.abc import Collection, Sequence

import numpy as np

from touchstone.cases.values import Tensor
from touchstone.oracle.noise import runs
from touchstone.oracle.noise.rounding import Operation, Rounding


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
        outputs = list(runs.stepwise_run(operation))
        if operation.label in self._bounded:
            return outputs
        for index, (exact, rounded) in enumerate(zip(operation.outputs, outputs, strict=True)):
            if rounded is exact:
                continue
            over, under = runs.overflows(exact, rounded), (exact != 0) & (rounded == 0)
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
    return [np.where(runs.overflows(x, y), x, y)]
