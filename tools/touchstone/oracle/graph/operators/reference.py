"""The operators of `onnx.reference`, and the list of those that are right as they stand."""

import functools
from typing import Any

import onnx
from onnx.reference.ops import load_op

from touchstone.numerics.operation import (
    MAGNITUDE,
    NOT_NEGATIVE,
    NOT_ZERO,
    PROBABILITY,
    UNIT,
    Domain,
    Rounding,
)
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.family import Family, Kernel, NodeCall

OPERATORS = Family()


def run(name: str, version: int, *inputs: Any, **attributes: Any) -> Tensor:
    """The first output of the reference's operator."""
    first: Tensor = run_all(name, version, 1, *inputs, **attributes)[0]
    return first


def run_all(
    name: str, version: int, output_count: int, *inputs: Any, **attributes: Any
) -> tuple[Any, ...]:
    given = tuple(
        (key, tuple(value) if isinstance(value, list) else value)
        for key, value in attributes.items()
        if value not in (None, [])
    )
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    return tuple(_load(name, version, output_count, given).run(*inputs))


@functools.lru_cache(maxsize=1024)
def _load(
    name: str, version: int, output_count: int, attributes: tuple[tuple[str, Any], ...]
) -> Any:
    outputs = [f"y{index}" for index in range(output_count)]
    node = onnx.helper.make_node(name, [], outputs, **dict(attributes))
    context = {"opsets": {"": version}, "new_ops": None, "log": lambda *_: None}
    operator = load_op("", name, version)(node, context)
    for key, value in attributes:
        if isinstance(value, float):
            # The reference keeps these in float32, and so would round LRN's `alpha / size`.
            setattr(operator, key, value)
    return operator


def borrow(name: str) -> Kernel:
    def kernel(*inputs: Any, call: NodeCall, **attributes: Any) -> tuple[Any, ...]:
        return run_all(name, call.version, len(call.output_dtypes), *inputs, **attributes)

    return kernel


def _adopt(names: str, rounding: Rounding, edges: Domain | None = None, **more: Any) -> None:
    """Records the reference's own implementation of each of these operators."""
    for name in names.split():
        OPERATORS.add(name, rounding, borrow(name), edges=edges, **more)


# Each was read against every version of its spec since opset 7, and stays in float64.
_adopt("Max Min Neg ReduceMax ReduceMin Where", Rounding.PASSIVE)
_adopt("Abs Relu", Rounding.PASSIVE, bounds=MAGNITUDE)
_adopt("And BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Not Or Xor", Rounding.PASSIVE)
_adopt("Compress Concat DepthToSpace EyeLike Gather GatherElements", Rounding.PASSIVE)
_adopt("MaxUnpool Pack Shape Size SpaceToDepth Transpose Unpack", Rounding.PASSIVE)
_adopt("CenterCropPad Reshape", Rounding.PASSIVE, vector_inputs="shape")
_adopt("ConcatFromSequence SequenceConstruct SequenceEmpty SequenceLength", Rounding.PASSIVE)
_adopt("OptionalGetElement OptionalHasElement StringSplit", Rounding.PASSIVE)

_adopt("Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual NonZero", Rounding.EXACT)
_adopt("Ceil Floor Round", Rounding.STEP)
_adopt("ThresholdedRelu", Rounding.JUMP)

_adopt("Add Sub", Rounding.ARITHMETIC)
_adopt("Mul", Rounding.SCALING)
_adopt("Reciprocal", Rounding.ARITHMETIC, NOT_ZERO)
_adopt("Sqrt", Rounding.ARITHMETIC, NOT_NEGATIVE, bounds=MAGNITUDE)
_adopt("Asinh Atan Cosh Sinh Tan", Rounding.FUNCTION)
_adopt("Exp", Rounding.FUNCTION, bounds=MAGNITUDE)
_adopt("Acos Asin Atanh", Rounding.FUNCTION, Domain(-1, 1))
_adopt("Acosh", Rounding.FUNCTION, Domain(1))
_adopt("Log", Rounding.FUNCTION, NOT_NEGATIVE)
_adopt("Cos Sin Tanh", Rounding.FUNCTION, bounds=UNIT)
_adopt("Expm1 Log1p", Rounding.OFFSET)
_adopt("Sigmoid", Rounding.OFFSET, bounds=PROBABILITY)

_adopt("Col2Im Mean Sum", Rounding.SUM)
_adopt("Einsum MatMul", Rounding.PRODUCT)
_adopt("Det LogCumSumExp LRN MelWeightMatrix", Rounding.GENERAL)
