"""What a hook is shown as a model runs: each node, and each step inside a fused one."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from touchstone.numerics.faults import Place
from touchstone.numerics.floats import DType
from touchstone.numerics.operation import Bounds, Domain, Rounding
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor, Value, is_float
from touchstone.oracle.graph.operators.family import Kernel, NodeCall, Operator


@dataclasses.dataclass(frozen=True)
class Step:
    """A node that has just run. Its floats are in float64, and must not be changed in place.

    Attributes:
        node: For a step inside a fused operator, the whole node. Its values are then the step's.
        opset: The version imported for the node's domain.
        inputs: One value for each name in `node.input`, or None if the name is empty.
        outputs: The same for `node.output`.
        input_dtypes: The declared type of each input, or of its elements if it is a sequence.
        output_dtypes: The same for the outputs.
        depth: How many subgraphs and function bodies lie around the node.
        compute: Evaluates the same node on other inputs, calling no hook.
        operator: None for a call of one of the model's functions.
    """

    node: onnx.NodeProto
    opset: int
    inputs: list[Value]
    outputs: list[Value]
    input_dtypes: list[DType | None]
    output_dtypes: list[DType | None]
    depth: int
    compute: Callable[[Sequence[Value]], list[Value]]
    place: Place = ()
    operator: Operator | None = None


# Called after every node, also inside subgraphs and functions. Returns the outputs to go on with.
Hook: TypeAlias = Callable[[Step], list[Value]]


class InnerSteps(Steps):
    """The steps of one run of a fused node, in the type of its first float result or input."""

    def __init__(
        self, node: onnx.NodeProto, place: Place, call: NodeCall, hook: Hook | None, depth: int
    ) -> None:
        dtypes = (*call.output_dtypes, *call.input_dtypes)
        super().__init__(
            next((d for d in dtypes if d is not None and is_float(d)), np.dtype(np.float32))
        )
        self.node, self.place, self.call, self.hook, self.depth = node, place, call, hook, depth
        self.count = 0

    def __call__(
        self,
        rounding: Rounding,
        function: Kernel,
        *operands: Tensor,
        is_inner: bool = False,
        edges: Domain | None = None,
        bounds: Bounds | None = None,
        convolves: bool = False,
    ) -> Any:
        floats = self.inner if is_inner else self.dtype

        def compute(values: Sequence[Value]) -> list[Value]:
            with np.errstate(all="ignore"):
                result = function(*values)
            return [*map(np.asarray, result if isinstance(result, tuple) else (result,))]

        def declared(values: Sequence[Any]) -> list[DType | None]:
            return [floats if x.dtype == np.float64 else x.dtype for x in values]

        inputs: list[Value] = [*map(np.asarray, operands)]
        outputs = compute(inputs)
        if self.hook:
            self.count += 1
            step = Step(
                node=self.node,
                opset=self.call.version,
                inputs=inputs,
                outputs=outputs,
                input_dtypes=declared(inputs),
                output_dtypes=declared(outputs),
                depth=self.depth,
                compute=compute,
                place=(*self.place, self.count),
                operator=Operator(
                    self.node.op_type,
                    rounding,
                    function,
                    edges=edges,
                    bounds=bounds,
                    convolves=convolves,
                    is_inner=is_inner,
                ),
            )
            outputs = self.hook(step)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
