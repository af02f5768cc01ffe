"""Runs a float32 model as a backend does that computes it in bfloat16, float16 or TF32.

The first two may round every operand and every result. TF32 has float16's digits and float32's
range, and rounds only the operands of products. All three add up in float32.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from touchstone.numerics.floats import Precision, finite, is_wide
from touchstone.numerics.operation import Operation, Rounding
from touchstone.numerics.runs import Visitor
from touchstone.numerics.values import Tensor

_MULTIPLY = (Rounding.PRODUCT, Rounding.GENERAL)
# An output may be off by this many last places too: it may be stored so, or be a product whose
# operands were cut short, which leans one way as noise does not.
_ULPS = 2


class ReducedPrecision:
    """Wraps a visitor, so that the operations which it sees have the coarser types."""

    def __init__(self, kind: Precision) -> None:
        self._kind, self._dtype, self._is_tf32 = kind, kind.dtype, kind is Precision.TF32
        self._rounds = not self._is_tf32

    def __call__(self, visitor: Visitor) -> Visitor:
        def visit(operation: Operation) -> Sequence[Tensor]:
            if operation.is_inner or (self._is_tf32 and operation.rounding not in _MULTIPLY):
                return visitor(operation)
            self._rounds = True
            inputs = [
                self._stored(visitor, operation, index) for index in range(len(operation.inputs))
            ]
            if any(new is not old for new, old in zip(inputs, operation.inputs, strict=True)):
                outputs = operation.compute(inputs)
                operation = dataclasses.replace(operation, inputs=inputs, outputs=outputs)
            return visitor(operation if self._is_tf32 else self._narrowed(operation))

        return visit

    def last_places(self, output: Tensor) -> Tensor:
        """After the runs: what a float32 output is allowed beside their noise."""
        return np.asarray(self._rounds * _ULPS * self._kind.ulp(finite(output.astype(np.float64))))

    def _stored(self, visitor: Visitor, operation: Operation, index: int) -> Tensor:
        """Shows the visitor one operand's rounding, as an operation of its own."""
        x = operation.inputs[index]
        if not is_wide(x) or operation.input_dtypes[index] != np.float32:
            return x
        values, exponents = map(np.asarray, np.frexp(x)) if self._is_tf32 else (x, np.asarray(0))
        name, types = f"{operation.name} operand {index}", [self._dtype]
        storing = Operation(
            name, Rounding.ARITHMETIC, [values], [values], types, types, list, operation.label
        )
        (stored,) = visitor(storing)
        return x if stored is values else np.asarray(np.ldexp(stored, exponents))

    def _narrowed(self, operation: Operation) -> Operation:
        inputs, outputs = (
            [self._dtype if dtype == np.float32 else dtype for dtype in dtypes]
            for dtypes in (operation.input_dtypes, operation.output_dtypes)
        )
        return dataclasses.replace(operation, input_dtypes=inputs, output_dtypes=outputs)
