"""Presents the nodes of an ONNX graph as operations, each with its kind of rounding."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.cases.values import Tensor, Value
from touchstone.oracle.graph.evaluator import Hook, Step
from touchstone.oracle.graph.types import DType
from touchstone.oracle.noise.rounding import (
    DIVISOR,
    NOT_NEGATIVE,
    NOT_ZERO,
    Domain,
    Operation,
    Rounding,
    by_name,
    cast_rounding,
    is_wide,
    mean_rounding,
    power_domain,
)
from touchstone.oracle.noise.runs import Visitor

# Operators that round nothing and decide nothing. The nodes of subgraphs are visited themselves.
_PASSIVE = frozenset(
    """
    Abs BitCast CenterCropPad Clip Compress Concat ConcatFromSequence Constant ConstantOfShape
    DepthToSpace Dropout Expand EyeLike Flatten Gather GatherElements GatherND GlobalMaxPool
    Identity If Loop Max MaxRoiPool MaxUnpool Min Neg OneHot Optional OptionalGetElement
    OptionalHasElement Pad ReduceMax ReduceMin Relu Reshape ReverseSequence Scan Scatter SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap Shape
    Size Slice SpaceToDepth Split SplitToSequence Squeeze TensorScatter Tile Transpose Trilu
    Unsqueeze Where
    """.split()  # noqa: SIM905
)

_ROUNDING = by_name(
    {
        Rounding.EXACT: "MaxPool TopK Unique",
        Rounding.ARITHMETIC: "Add DequantizeLinear Div LeakyRelu Mul PRelu Reciprocal Sqrt Sub",
        Rounding.SUM: "Col2Im CumSum ReduceL1 ReduceSum ReduceSumSquare Sum",
        Rounding.MEAN: "AveragePool GlobalAveragePool Mean ReduceMean",
        Rounding.PRODUCT: "Einsum Gemm MatMul",
        Rounding.CONVOLUTION: "Conv ConvTranspose",
        Rounding.FUNCTION: "Acos Acosh Asin Asinh Atan Atanh Cosh Exp Log Pow Sinh Softsign Tan",
        Rounding.UNIT_FUNCTION: "Cos Erf Sin Tanh",
        Rounding.OFFSET: "Celu Elu Selu Softplus",
        Rounding.SIGMOID: "HardSigmoid Sigmoid",
        Rounding.GATE: "Gelu HardSwish Mish Swish",
        Rounding.NORM: "GlobalLpPool LpNormalization LpPool ReduceL2",
        Rounding.FACTORS: "CumProd ReduceProd",
        Rounding.RANGE: "Range",
        Rounding.SOFTMAX: "Softmax",
        Rounding.LOG_SOFTMAX: "LogSoftmax ReduceLogSum ReduceLogSumExp SoftmaxCrossEntropyLoss",
        Rounding.RECURRENT: "GRU LSTM RNN",
        Rounding.INTERPOLATION: "Resize Upsample",
        Rounding.SAMPLING: "DeformConv RoiAlign",
        Rounding.GRID_SAMPLING: "GridSample",
        Rounding.SPECTRUM: "DFT STFT",
        Rounding.STEP: "Ceil Floor Hardmax Round Sign",
        Rounding.EQUALITY: "Equal",
        Rounding.JUMP: "Mod Shrink ThresholdedRelu",
        Rounding.QUANTISER: "QLinearConv QLinearMatMul QuantizeLinear",
        Rounding.DYNAMIC_QUANTISER: "DynamicQuantizeLinear",
    }
)
_DOMAINS = by_name(
    {
        NOT_NEGATIVE: "Log Sqrt",
        NOT_ZERO: "Reciprocal",
        DIVISOR: "Div",
        Domain(-1, 1): "Acos Asin Atanh",
        Domain(1): "Acosh",
    }
)


def named_rounding(op_type: str) -> Rounding:
    """The kind of an operator whose attributes and types make no difference."""
    return _ROUNDING.get(op_type, Rounding.FUSED)


def decides(step: Step) -> bool:
    """Whether its result moves only by jumps."""
    jumps = named_rounding(step.node.op_type) in (Rounding.STEP, Rounding.QUANTISER)
    return jumps or not any(map(is_wide, _tensors(step.outputs)))


def hook_for(model: onnx.ModelProto, visitor: Visitor) -> Hook:
    """Shows `visitor` each node that rounds or decides; of a function, the nodes of its body."""
    functions = {(function.domain, function.name) for function in model.functions}

    def hook(step: Step) -> list[Value]:
        node = step.node
        if node.op_type in _PASSIVE or (node.domain, node.op_type) in functions:
            return step.outputs
        operation = as_operation(step)
        if not any(map(is_wide, [*operation.inputs, *operation.outputs])):
            return step.outputs
        return _with_tensors(step.outputs, visitor(operation))

    return hook


def as_operation(step: Step) -> Operation:
    inputs, op_type = step.inputs, step.node.op_type
    return Operation(
        name=f"{step.depth} {next(filter(None, step.node.output), '')}",
        rounding=_rounding(step),
        inputs=_tensors(inputs),
        outputs=_tensors(step.outputs),
        input_dtypes=_dtypes(inputs, step.input_dtypes),
        output_dtypes=_dtypes(step.outputs, step.output_dtypes),
        compute=lambda tensors: _tensors(step.compute(_with_tensors(inputs, tensors))),
        label=graphs.describe(step.node),
        domain=power_domain(_tensors(inputs)[1]) if op_type == "Pow" else _DOMAINS.get(op_type),
    )


def _rounding(step: Step) -> Rounding:
    attributes = {attribute.name: attribute for attribute in step.node.attribute}

    def text(name: str, default: str) -> str:
        return attributes[name].s.decode() if name in attributes else default

    match step.node.op_type:
        case "Cast" | "CastLike":
            return cast_rounding(np.dtype(step.input_dtypes[0]), np.dtype(step.output_dtypes[0]))
        case "Resize" | "Upsample" if text("mode", "nearest") == "nearest":
            return Rounding.EXACT
        case "ScatterElements" | "ScatterND":
            kinds = {"add": Rounding.SUM, "mul": Rounding.FACTORS}
            return kinds.get(text("reduction", "none"), Rounding.EXACT)
        case "Pow" if np.all(step.inputs[1] == 2):
            return Rounding.ARITHMETIC
        case "ReduceMean" | "GlobalAveragePool":
            return mean_rounding(
                _tensors(step.inputs)[0].size / max(_tensors(step.outputs)[0].size, 1)
            )
        case "AveragePool" if _has_only_whole_windows(attributes):
            return mean_rounding(math.prod(attributes["kernel_shape"].ints))
    return named_rounding(step.node.op_type)


def _has_only_whole_windows(attributes: Mapping[str, onnx.AttributeProto]) -> bool:
    given = [attributes[name] for name in ("auto_pad", "ceil_mode", "pads") if name in attributes]
    return not any(each.i or any(each.ints) or each.s.startswith(b"SAME") for each in given)


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    return [value for value in values if isinstance(value, np.ndarray)]


def _dtypes(values: Sequence[Value], dtypes: Sequence[DType | None]) -> list[DType]:
    pairs = zip(values, dtypes, strict=True)
    return [np.dtype(dtype) for value, dtype in pairs if isinstance(value, np.ndarray)]


def _with_tensors(values: Sequence[Value], tensors: Sequence[Tensor]) -> list[Value]:
    new = iter(tensors)
    return [np.asarray(next(new)) if isinstance(v, np.ndarray) else v for v in values]
