"""The operators of `onnx.reference`, and the list of those that are right as they stand."""

import functools
from typing import Any

import onnx
from onnx.reference.ops import load_op

from touchstone.cases.values import Tensor
from touchstone.oracle.graph.operators.family import Call, Family, Kernel

OPERATORS = Family()

# Each was read against every version of its spec since opset 7, and stays in float64.
# fmt: off
_RIGHT = (
    "Abs", "Acos", "Acosh", "Add", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Exp",
    "Expm1", "Floor", "Log", "Log1p", "Max", "Mean", "Min", "Mul", "Neg", "Reciprocal", "Round",
    "Sin", "Sinh", "Sqrt", "Sub", "Sum", "Tan", "Tanh",

    "And", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Equal", "Greater",
    "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "Not", "Or", "Where", "Xor",

    "Celu", "Elu", "HardSigmoid", "Relu", "Selu", "Sigmoid", "Softplus", "SwiGLU", "Swish",
    "ThresholdedRelu",

    "LogCumSumExp", "ReduceMax", "ReduceMin",

    "Col2Im", "Conv", "Det", "Einsum", "GlobalAveragePool", "InstanceNormalization", "LRN",
    "LpNormalization", "MatMul", "MaxUnpool",

    "CenterCropPad", "Compress", "Concat", "DepthToSpace", "EyeLike", "Gather", "GatherElements",
    "NonZero", "Pack", "Reshape", "Shape", "Size", "SpaceToDepth", "Transpose", "Unpack",

    "ConcatFromSequence", "OptionalGetElement", "OptionalHasElement", "SequenceConstruct",
    "SequenceEmpty", "SequenceLength", "StringSplit",

    "DFT", "MelWeightMatrix", "STFT",
)
# fmt: on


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


def _borrow(name: str) -> Kernel:
    def kernel(*inputs: Any, call: Call, **attributes: Any) -> tuple[Any, ...]:
        return run_all(name, call.version, len(call.output_dtypes), *inputs, **attributes)

    return kernel


for _name in _RIGHT:
    OPERATORS.add(_name, _borrow(_name))
