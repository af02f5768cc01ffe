"""What the harness needs to know of an ONNX operator, short of computing it.

The oracle's record of an operator has these as its `traits`. They are kept here because a backend's
test reads them too, and importing the oracle would take longer than most such tests do.
"""

import dataclasses
from typing import Any

from touchstone.numerics.operation import Role


@dataclasses.dataclass(frozen=True)
class Traits:
    """The defaults are those of an operator that only computes on its operands.

    Attributes:
        gives_shape: Its result is a shape or a size, which no operand's values bear on.
        unread: The position of an operand of which only the shape or the type is read.
        moves_values: Its first result holds values of its first operand, unchanged.
        converts: Its result stands for the same numbers as its first operand, in another type.
        combines_elements: It combines its operands element by element, so that a constant among
            them is a bias, a scale or a mask, and not the weights of a layer.
        quantises: It rounds something to the codes of a quantised type.
        has_scales: It reads or writes codes, each followed by a scale and a zero point.
        code_operands: The positions of the operands that may be codes.
        zero_point_offset: If no scale follows its codes, how many operands later their zero point
            comes. Such an operator sums products of integers.
        scale_axis: The axis that a scale for each channel runs along, unless an attribute says.
        bits_attribute: If it packs several codes into a byte, the attribute that gives their width.
        has_fixed_range: Quantisers may give its result one fixed range, whatever the values are.
        rounds_to_whole: It rounds floats to whole numbers.
        floats_to_sizes: Through it, a float can come to decide a size or an index.
        sizing: The positions of the operands that set how much there is to compute.
    """

    gives_shape: bool = False
    unread: int | None = None
    moves_values: bool = False
    converts: bool = False
    combines_elements: bool = False
    quantises: bool = False
    has_scales: bool = False
    code_operands: tuple[int, ...] = (0,)
    zero_point_offset: int | None = None
    scale_axis: int = -1
    bits_attribute: str | None = None
    has_fixed_range: bool = False
    rounds_to_whole: bool = False
    floats_to_sizes: bool = False
    sizing: tuple[int, ...] = ()
    role: Role = Role.NONE


_PLAIN = Traits()
TABLE: dict[str, Traits] = {}


def of(op_type: str) -> Traits:
    return TABLE.get(op_type, _PLAIN)


def _add(op_types: str, role: Role = Role.NONE, **traits: Any) -> None:
    for name in op_types.split():
        TABLE[name] = dataclasses.replace(of(name), role=of(name).role | role, **traits)


_add("Shape Size", gives_shape=True, unread=0)
_add("EyeLike", unread=0)
_add("CastLike", unread=1)
_add("Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile", moves_values=True)
_add("Transpose Unsqueeze", moves_values=True)
_add("Cast DequantizeLinear QuantizeLinear", converts=True)
_add("Add Div Mul QLinearAdd QLinearMul Sub Where", combines_elements=True)
_add(
    "DynamicQuantizeLinear QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearConv "
    "QLinearGlobalAveragePool QLinearLeakyRelu QLinearMatMul QLinearMul QLinearReduceMean "
    "QLinearSigmoid QLinearSoftmax QLinearWhere QuantizeLinear",
    quantises=True,
    has_scales=True,
)
_add("DynamicQuantizeLSTM DynamicQuantizeMatMul", quantises=True)
_add("DequantizeLinear", has_scales=True)
_add("ConvInteger MatMulInteger", code_operands=(0, 1), zero_point_offset=2)
_add("MatMulIntegerToFloat", code_operands=(0, 1), zero_point_offset=4)
_add("DynamicQuantizeMatMul MatMulBnb4 MatMulNBits QAttention", code_operands=(1,))
_add("QGemm QLinearAdd QLinearConv QLinearMatMul QLinearMul", code_operands=(0, 3))
_add("DynamicQuantizeLSTM", code_operands=(1, 2))
_add("QEmbedLayerNormalization", code_operands=(2, 3, 4, 5, 6))
_add("QMoE", code_operands=(2, 5, 8), bits_attribute="expert_weight_bits")
_add("GatherBlockQuantized MatMulBnb4 MatMulNBits", bits_attribute="bits")
_add("DequantizeLinear QuantizeLinear", scale_axis=1)
_add("QLinearConv", scale_axis=0)
_add("BiasSoftmax LogSoftmax QLinearSoftmax Softmax", has_fixed_range=True)
_add("HardSigmoid QLinearSigmoid Sigmoid", has_fixed_range=True)
_add("Ceil Floor Round", rounds_to_whole=True)
_add("ArgMax ArgMin Cast CastLike NonMaxSuppression NonZero OneHot Range", floats_to_sizes=True)
_add("Equal Greater GreaterOrEqual Less LessOrEqual", floats_to_sizes=True)
_add("Resize TopK Unique Upsample", floats_to_sizes=True)
_add("ConstantOfShape HammingWindow HannWindow Loop", sizing=(0,))
_add("CenterCropPad Expand OneHot Pad Tile Upsample", sizing=(1,))
_add("MaxUnpool", sizing=(2,))
_add("BlackmanWindow MelWeightMatrix Range", sizing=(0, 1, 2))
_add("AffineGrid Col2Im DFT Resize STFT", sizing=(1, 2, 3))
_add("Cast Dropout Flatten Identity Reshape", Role.VIEW)
_add("MatMul Reshape Transpose", Role.LINEAR)
_add("Mul", Role.PRODUCT)
_add("Greater GreaterOrEqual Less LessOrEqual", Role.ORDERING)
_add("Abs", Role.ABS)
_add("Neg", Role.NEG)
