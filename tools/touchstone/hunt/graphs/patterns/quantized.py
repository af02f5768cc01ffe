"""Nodes between quantisers, which optimisers turn into integer kernels."""

import numpy as np
import onnx

from touchstone.hunt.graphs import quantizers
from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators import table, windows
from touchstone.hunt.graphs.patterns.family import PatternFamily
from touchstone.hunt.graphs.quantizers import Grid, rounded

FAMILY = PatternFamily()

_FLOAT32 = ["float32"]
_MOVES = (
    *("Transpose", "Reshape", "MaxPool", "Resize", "Gather", "Slice", "Split", "Squeeze"),
    *("Unsqueeze", "Flatten", "Expand", "Tile", "Pad", "DepthToSpace", "GatherElements"),
    *("ReduceMax", "ReduceMin", "Abs", "Relu", "Clip", "TopK", "ArgMax"),
)


@FAMILY.add(_FLOAT32, since=10, weight=6)
def quantized_move(g: Builder) -> Value:
    """A quantiser may be dropped here, or moved across."""
    x = g.input(ranks=(4, 3))
    grid, sides = Grid.pick(g, x), g.pick("sides", "both", "before", "after")
    y = table.apply(g, x if sides == "after" else grid.round(g, x), *_MOVES)
    if sides == "before" or y.dtype != x.dtype:
        return g.Neg(y)
    return rounded(g, y) if g.flag("another grid") else grid.round(g, y)


@FAMILY.add(_FLOAT32, since=10, weight=5)
def quantized_function(g: Builder) -> Value:
    x = rounded(g, g.input(ranks=(4, 3, 2)))
    functions = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
    return rounded(g, table.apply(g, x, *functions), 0.02)


@FAMILY.add(_FLOAT32, since=10, weight=4)
def quantized_pair(g: Builder) -> Value:
    x = g.input()
    op = g.pick("operator", "Add", "Mul", "Concat", "Where", "MatMul")
    shape = g.pick("other", x.shape, x.shape[-1:], (1,))
    pair = [rounded(g, x), rounded(g, g.input(*shape))]
    if op == "Where":
        chosen = g.pick("otherwise", pair[1], np.array(0.7, np.float32), np.array(-50, np.float32))
        return rounded(g, g.Where(g.input(*x.shape, dtype=bool), pair[0], chosen), 0.05)
    return rounded(g, g.op(op, *pair, axis=g.axis(x) if op == "Concat" else None), 0.05)


@FAMILY.add(_FLOAT32, since=10, weight=7)
def quantized_layer(g: Builder) -> Value:
    op = g.pick("operator", "Conv", "Gemm", "MatMul")
    x = g.input(*((1, 4, 4, 4) if op == "Conv" else (4, 4)))
    grid = Grid.pick(g, x)
    attributes = windows.window(g, x) if op == "Conv" else {}
    if op == "Gemm":
        attributes = {"transB": g.pick("transB", None, 1), "transA": g.pick("transA", None, 1)}
        attributes |= {name: g.pick(name, None, 2) for name in ("alpha", "beta")}
    shape = (4, 4, *attributes.get("kernel_shape", ()))
    weights, own = quantizers.weights(g, *shape, axis=int(op != "Conv"))
    operands = [grid.round(g, x), g.weights(*shape) if g.flag("float weights") else weights]
    bias = g.pick("bias", "", "integers", "of another scale", "floats") if op != "MatMul" else ""
    if bias == "floats":
        operands.append(g.weights(4))
    elif bias:
        scale = np.asarray(own.scale * grid.scale.flat[0] * (1 if bias == "integers" else 3))
        codes = 20 * quantizers.codes(g, 4, dtype="int32")
        operands.append(Grid(scale, None, 0 if scale.ndim else None).dequantize(g, codes))
    y = g.op(op, *operands, **attributes)
    y = g.Relu(y) if g.flag("Relu") else y
    return y if g.flag("float output") else rounded(g, y, 0.07)


@FAMILY.add(_FLOAT32, since=10, weight=3)
def clipped_quantizer(g: Builder) -> Value:
    x = g.Neg(g.input())
    if g.flag("Relu"):
        return rounded(g, g.Relu(x))
    low, high = g.pick("bounds", (-4, 4), (0, 6), (-1, 1), (None, 1), (0, None), (0.01, 7.6))
    return rounded(g, g.Clip(x, min=low, max=high))


@FAMILY.add(_FLOAT32, since=10, weight=0.7)
def quantizers_in_a_row(g: Builder) -> Value:
    x = g.input()
    if g.flag("mismatched"):
        return g.Neg(Grid.pick(g, x).dequantize(g, Grid.pick(g, x).quantize(g, x)))
    return g.Neg(rounded(g, rounded(g, x)))


@FAMILY.add(_FLOAT32, since=11, weight=3)
def dynamic_product(g: Builder) -> Value:
    x = g.input(ranks=(2, 3, 1))
    codes, scale, zero = g.several("DynamicQuantizeLinear", 3, x)
    if g.flag("other zero point"):
        zero = g.graph.input(np.array(100, np.uint8))
    dtype, each = g.pick("weights", "int8", "uint8"), g.pick("scales", (), (4,), (4, 1), (1, 1, 4))
    theirs = g.pick("zero point", np.array(3, dtype), None, np.arange(4).astype(dtype))
    total = g.MatMulInteger(codes, quantizers.codes(g, x.shape[-1], 4, dtype=dtype), zero, theirs)
    own = g.pick("scale", scale, g.graph.input(g.positives(4, 1)), g.graph.input(g.positives(4)))
    y = g.Mul(g.Cast(total, to=onnx.TensorProto.FLOAT), g.Mul(own, g.positives(*each)))
    return g.Add(y, g.beside(y)) if g.flag("bias") else y


@FAMILY.add(["float32", "float16"], opset=21, since=21, weight=0.7)
def low_bit_weights(g: Builder) -> Value:
    """Weights in blocks, which become a MatMulNBits."""
    rows, block = g.pick("rows", 32, 16, 40), g.pick("block", 16, 32, 8)
    dtype, axis = g.pick("weights", "int4", "uint4", "int8", "uint8"), g.pick("axis", 0, 1)
    shape = [rows, g.pick("columns", 4, 3, 16)]
    codes = (quantizers.codes(g, *shape, dtype="uint8") % 8).astype(dtype)
    shape[axis] = -(-shape[axis] // block)
    zero = g.pick(
        "zero point", None, (quantizers.codes(g, *shape, dtype="uint8") % 8).astype(dtype)
    )
    weights = g.DequantizeLinear(codes, g.positives(*shape), zero, axis=axis, block_size=block)
    y = g.MatMul(g.input(*g.pick("leading", (4,), (), (2, 3)), rows), weights)
    return g.Add(y, g.beside(y)) if g.flag("bias") else y
