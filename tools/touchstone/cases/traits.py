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
        quantises: It rounds something to the codes of a quantised type.
        rounds_to_whole: It rounds floats to whole numbers.
        floats_to_sizes: Through it, a float can come to decide a size or an index.
        sizing: The positions of the operands that set how much there is to compute.
    """

    gives_shape: bool = False
    unread: int | None = None
    moves_values: bool = False
    quantises: bool = False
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
_add("DynamicQuantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul QGemm", quantises=True)
_add("QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearMul", quantises=True)
_add("QLinearGlobalAveragePool QLinearLeakyRelu QLinearMatMul QLinearWhere", quantises=True)
_add("QLinearReduceMean QLinearSigmoid QLinearSoftmax QuantizeLinear", quantises=True)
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
