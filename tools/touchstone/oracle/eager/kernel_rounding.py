"""The places in which a correct kernel may round, though its reference does not."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from touchstone.numerics.floats import DType, finite, is_wide, precision
from touchstone.numerics.operation import Operation, Rounding
from touchstone.numerics.runs import Visitor
from touchstone.numerics.values import Tensor
from touchstone.oracle.eager.fused import VisitedSteps

# The deviation of a dot product of some thousand terms, in roundings of its result.
_DOT_ROUNDINGS = 4


def allowed(visitor: Visitor, narrow: DType | None) -> Visitor:
    """Shows `visitor` those places too. `narrow` is the inputs' 16-bit type, if any."""

    def visit(operation: Operation) -> Sequence[Tensor]:
        dtype = operation.output_dtypes[0]
        step = VisitedSteps(operation, visitor)
        if narrow and operation.rounding is Rounding.PRODUCT and dtype == np.float32:
            # Hardware multiplies matrices in the narrow type, whatever it adds them up in.
            step.dtype = narrow
            stored = [step.store(x) if is_wide(x) else x for x in operation.inputs]
            operation = dataclasses.replace(
                operation, inputs=stored, outputs=operation.compute(stored)
            )
        y, *rest = visitor(operation)
        x = operation.inputs[0] if operation.inputs else y
        if operation.rounding is Rounding.CAST and dtype.itemsize == 2:
            # A kernel that fuses the steps on either side of a cast leaves it out.
            y = y + step.error_of(x, Rounding.ARITHMETIC)
        elif operation.name in ("_softmax", "_safe_softmax", "_log_softmax"):
            # It may store the logarithm of the total, and subtract that from each element.
            peaks = finite(np.atleast_1d(x).max(-1, keepdims=True, initial=-np.inf))
            own, shared = (step.error_of(each / 2, is_inner=True) for each in (finite(x), peaks))
            error = (own + shared).reshape(x.shape)
            y = y + (error if "log" in operation.name else y * np.clip(error, -1, 1))
        elif operation.name == "_softmax_backward_data" and x.size and x.ndim:
            # Flash attention finds each row's total by another dot product, of its stored output.
            limits = precision(narrow or dtype)
            share = max(limits.epsilon / 2, _DOT_ROUNDINGS * limits.inner_epsilon)
            deviation = np.full((*x.shape[:-1], 1), share * np.median(np.abs(finite(x))))
            y = y + operation.inputs[1] * step.stated(np.zeros_like(deviation), deviation)
        return [y, *rest]

    return visit
