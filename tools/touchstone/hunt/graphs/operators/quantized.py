"""Operators on quantised values, each in a group that takes floats and gives floats."""

import numpy as np
import onnx

from touchstone.hunt.graphs import quantizers
from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators import windows
from touchstone.hunt.graphs.operators.family import MATRICES, OperatorFamily
from touchstone.hunt.graphs.quantizers import Grid

FAMILY = OperatorFamily()

_FLOAT32 = "DynamicQuantizeLinear"  # An operator that takes float32 alone.


@FAMILY.add("QuantizeLinear", types_of=_FLOAT32)
def rounding(g: Builder, op: str, x: Value) -> Value:
    return quantizers.rounded(g, x)


@FAMILY.add("DynamicQuantizeLinear")
def dynamic(g: Builder, op: str, x: Value) -> Value:
    return g.DequantizeLinear(*g.several(op, 3, x))


@FAMILY.add("MatMulInteger", "QLinearMatMul", ranks=MATRICES, types_of=_FLOAT32)
@FAMILY.add("ConvInteger", "QLinearConv", ranks=(4, 3), types_of=_FLOAT32)
def integer_product(g: Builder, op: str, x: Value) -> Value:
    attributes = windows.window(g, x) if "Conv" in op else {}
    shape = (4, x.shape[1], *attributes["kernel_shape"]) if attributes else (x.shape[-1], 4)
    own, theirs = g.pick("type", "uint8", "int8"), g.pick("weights' type", "uint8", "int8")
    before = Grid(np.array(0.03, np.float32), np.array(g.pick("zero point", 100, 0), own))
    each = (4,) if g.flag("per channel") else ()
    weights, zero = quantizers.codes(g, *shape, dtype=theirs), np.full(each, 3, theirs)
    codes = before.quantize(g, x)
    with g.exactly():
        if op.endswith("Integer"):
            total = g.op(op, codes, weights, before.zero, zero, **attributes)
            return g.Mul(g.Cast(total, to=onnx.TensorProto.FLOAT), 0.001)
        scale = np.asarray(g.positives(*each, dtype="float32") / 64)
        after = Grid(np.array(0.07, np.float32), before.zero)
        operands = (codes, before.scale, before.zero, weights, scale, zero, after.scale, after.zero)
        return after.dequantize(g, g.op(op, *operands, **attributes))
