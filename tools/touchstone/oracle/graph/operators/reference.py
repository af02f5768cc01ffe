"""The operators of `onnx.reference`, and the list of those that are right as they stand."""

import functools
from typing import Any

import onnx
from onnx.reference.ops import load_op

from touchstone.numerics.operation import NOT_NEGATIVE, NOT_ZERO, Domain, Rounding
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.family import Call, Family, Kernel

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
    def kernel(*inputs: Any, call: Call, **attributes: Any) -> tuple[Any, ...]:
        return run_all(name, call.version, len(call.output_dtypes), *inputs, **attributes)

    return kernel


def _right(names: str, rounding: Rounding, edges: Domain | None = None) -> None:
    for name in names.split():
        OPERATORS.add(name, rounding, borrow(name), edges=edges)


# Each was read against every version of its spec since opset 7, and stays in float64.
_right("Abs Max Min Neg ReduceMax ReduceMin Relu Where", Rounding.PASSIVE)
_right("And BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Not Or Xor", Rounding.PASSIVE)
_right("CenterCropPad Compress Concat DepthToSpace EyeLike Gather GatherElements", Rounding.PASSIVE)
_right("MaxUnpool Pack Reshape Shape Size SpaceToDepth Transpose Unpack", Rounding.PASSIVE)
_right("ConcatFromSequence SequenceConstruct SequenceEmpty SequenceLength", Rounding.PASSIVE)
_right("OptionalGetElement OptionalHasElement StringSplit", Rounding.PASSIVE)

_right("Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual NonZero", Rounding.EXACT)
_right("Equal", Rounding.EQUALITY)
_right("Ceil Floor Round", Rounding.STEP)
_right("ThresholdedRelu", Rounding.JUMP)

_right("Add Mul Sub", Rounding.ARITHMETIC)
_right("Reciprocal", Rounding.ARITHMETIC, NOT_ZERO)
_right("Sqrt", Rounding.ARITHMETIC, NOT_NEGATIVE)
_right("Asinh Atan Cosh Exp Sinh Tan", Rounding.FUNCTION)
_right("Acos Asin Atanh", Rounding.FUNCTION, Domain(-1, 1))
_right("Acosh", Rounding.FUNCTION, Domain(1))
_right("Log", Rounding.FUNCTION, NOT_NEGATIVE)
_right("Cos Sin Tanh", Rounding.UNIT_FUNCTION)
_right("Celu Elu Selu Softplus", Rounding.OFFSET)
_right("HardSigmoid Sigmoid", Rounding.SIGMOID)
_right("Swish", Rounding.GATE)

_right("Col2Im Sum", Rounding.SUM)
_right("Mean", Rounding.MEAN)
_right("Einsum MatMul", Rounding.PRODUCT)
_right("LpNormalization", Rounding.NORM)
_right("DFT", Rounding.SPECTRUM)
_right("Det Expm1 Log1p LogCumSumExp LRN", Rounding.FUSED)
_right("InstanceNormalization", Rounding.CHANNEL_NORM)
_right("MelWeightMatrix SwiGLU", Rounding.FUSED)
