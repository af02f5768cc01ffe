"""Presents the nodes of an ONNX graph as operations, each with its kind of rounding."""

from collections.abc import Sequence

import numpy as np

from touchstone.cases import graphs
from touchstone.numerics.floats import DType, is_wide
from touchstone.numerics.operation import Operation, Rounding
from touchstone.numerics.runs import Visitor
from touchstone.numerics.values import Tensor, Value
from touchstone.oracle.graph.evaluator import Hook, Step
from touchstone.oracle.graph.operators.family import IN_STEPS, EvaluatedNode
from touchstone.oracle.graph.prepared import PreparedNode


def decides(step: Step) -> bool:
    """Whether the node's result changes only in jumps, as an index or a rounded number does."""
    rounding = step.operator and step.operator.rounding_of(_evaluated(step))
    jumps = rounding in (Rounding.STEP, Rounding.QUANTISER)
    return jumps or not any(map(is_wide, _tensors(step.outputs)))


def is_visited(node: Step | PreparedNode) -> bool:
    """Whether it may round or decide. The steps of a fused operator are visited in its place."""
    return node.operator is not None and node.operator.rounding not in (Rounding.PASSIVE, IN_STEPS)


def hook_for(visitor: Visitor) -> Hook:
    """A hook that calls `visitor` on each node that rounds or decides, at any depth."""

    def hook(step: Step) -> list[Value]:
        if not is_visited(step):
            return step.outputs
        if not any(map(is_wide, _tensors([*step.inputs, *step.outputs]))):
            return step.outputs
        return _with_tensors(step.outputs, visitor(as_operation(step)))

    return hook


def as_operation(step: Step) -> Operation:
    assert step.operator, "a function's nodes are operations, but its call is not"
    evaluated = _evaluated(step)
    return Operation(
        name=f"{step.depth} {next(filter(None, step.node.output), '')}",
        rounding=step.operator.rounding_of(evaluated),
        inputs=evaluated.inputs,
        outputs=evaluated.outputs,
        input_dtypes=evaluated.input_dtypes,
        output_dtypes=evaluated.output_dtypes,
        compute=lambda tensors: _tensors(step.compute(_with_tensors(step.inputs, tensors))),
        label=graphs.describe(step.node),
        domain=step.operator.edges_of(evaluated),
        ranks=step.operator.ranks,
        bounds=step.operator.bounds,
        convolves=step.operator.convolves,
        is_inner=step.operator.is_inner,
    )


def _evaluated(step: Step) -> EvaluatedNode:
    return EvaluatedNode(
        step.node,
        _tensors(step.inputs),
        _tensors(step.outputs),
        _dtypes(step.inputs, step.input_dtypes),
        _dtypes(step.outputs, step.output_dtypes),
    )


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    return [value for value in values if isinstance(value, np.ndarray)]


def _dtypes(values: Sequence[Value], dtypes: Sequence[DType | None]) -> list[DType]:
    pairs = zip(values, dtypes, strict=True)
    return [np.dtype(dtype) for value, dtype in pairs if isinstance(value, np.ndarray)]


def _with_tensors(values: Sequence[Value], tensors: Sequence[Tensor]) -> list[Value]:
    new = iter(tensors)
    return [np.asarray(next(new)) if isinstance(v, np.ndarray) else v for v in values]
