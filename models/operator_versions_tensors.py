"""Operators that move, cast or quantise elements, at older opsets and on edge values."""

import ml_dtypes
import numpy as np
from onnx import TensorProto, numpy_helper

from models.operator_versions_common import (
    INF,
    NAN,
    Nodes,
    any_integers,
    empty,
    extremes,
    floats,
    normal,
    stored,
    uniform,
)
from touchstone.authoring import Suite

suite = Suite(adapt=True)
add = Nodes(suite).add

CUBE = normal(2, 3, 4)
WORDS = np.array([["a", "bc"], ["", "déf"]], object)
FIRST, LAST = -(2**63), 2**63 - 1

add("Squeeze", "unsorted_axes", [7, 11], normal(1, 3, 1, 1), axes=[2, 0])
add("Squeeze", "negative_axes", 11, normal(1, 3, 1, 1), axes=[-2, -1])
add("Squeeze", "all", [7, 13], normal(1, 3, 1, 2))
add("Unsqueeze", "unsorted_axes", [7, 11], normal(2, 3), axes=[2, 0])
add("Unsqueeze", "negative_axes", 11, normal(2, 3), axes=[-2, -1])
add("Flatten", "last_axis", [7, 11], CUBE, axis=3)
add("Flatten", "empty", 11, empty(0, 3, 2), axis=-2)
add("Reshape", "copied_and_inferred", 7, CUBE, [0, -1, 2])
add("Reshape", "to_scalar", 7, normal(1, 1), [])
add("Transpose", "empty", 7, empty(2, 0, 3))
add("Expand", "smaller_shape", 8, normal(2, 1, 3), [4, 1])
add("Expand", "to_empty", 8, normal(2, 1), [1, 0])
add("Expand", "strings", 8, WORDS, [2, 1, 1])
add("Tile", "to_empty", 7, CUBE, [1, 0, 2])
add("Tile", "int64", 7, extremes(np.int64), [2])
add("Concat", "with_empty", [7, 11], CUBE, empty(2, 0, 4), normal(2, 1, 4), axis=1)
add("Shape", "empty", 7, empty(2, 0, 3))
add("Size", "scalar", 7, normal())
add("DepthToSpace", "default", 7, normal(2, 8, 2, 3), blocksize=2)
add("DepthToSpace", "crd", 11, normal(2, 8, 2, 3), blocksize=2, mode="CRD")
add("SpaceToDepth", "default", 7, normal(2, 2, 4, 6), blocksize=2)

add("Split", "attribute", [7, 11], CUBE, axis=2, split=[1, 3], outputs=2)
add("Split", "equal", [7, 11], CUBE, axis=1, outputs=3)
add("Split", "empty_part", 11, CUBE, axis=-1, split=[3, 0, 1], outputs=3)
add("Slice", "attributes", 7, CUBE, starts=[1, -3], ends=[1000, -1], axes=[0, 2])
add("Slice", "default_axes", 7, CUBE, starts=[0, 1], ends=[1, LAST])
add("Slice", "backward", [10, 11], CUBE, [LAST], [FIRST], [2], [-2])
add(
    "Slice",
    "backward_from_before",
    13,
    floats([1, 2, 3], [4, 5, 6]),
    [-9],
    [FIRST],
    [1],
    [-1],
    known=[[1], [4]],
)
add("Slice", "crossed", 11, CUBE, [2], [1], [-1])

for mode in ("constant", "reflect", "edge"):
    add("Pad", mode, 7, CUBE, pads=[0, 2, 1, 0, 0, 3], mode=mode, value=1.5)
    add("Pad", f"{mode}_cropping", 11, CUBE, [0, -1, 2, 0, 0, 1], mode=mode)
add(
    "Pad",
    "reflect_twice",
    13,
    floats([1, 2], [3, 4]),
    [0, 2, 0, 0],
    mode="reflect",
    known=[[1, 2, 1, 2], [3, 4, 3, 4]],
)
add("Pad", "wrap_twice", 19, normal(2, 3), [4, 7], None, [-1], mode="wrap")
add("Pad", "int64", 11, extremes(np.int64), [1, 1], stored(2**62 + 1, np.int64))
add("Pad", "from_empty", 11, empty(0, 1), [1, 0, 0, 0], stored(3))
add("Pad", "strings", 13, WORDS, [0, 1, 0, 0], known=[["", "a", "bc"], ["", "", "déf"]])
add(
    "Trilu",
    "special",
    14,
    floats([1, NAN, INF], [INF, 2, NAN]),
    upper=0,
    known=[[1, 0, 0], [INF, 2, 0]],
)
add(
    "ReverseSequence",
    "zero_length",
    10,
    CUBE,
    np.array([0, 3], np.int64),
    batch_axis=0,
    time_axis=1,
)
add("CenterCropPad", "odd", 18, CUBE, [1, 6], axes=[-1, 1])

add("Gather", "scalar_index", 7, CUBE, np.int32(2), axis=1)
add("Gather", "negative", 11, CUBE, np.array([[-4, 3], [-1, 0]], np.int64), axis=-1)
add("Gather", "no_indices", 11, CUBE, empty(0, dtype=np.int64), axis=1)
add("Gather", "strings", 11, WORDS, np.array([1, 0, 1], np.int64))
add("GatherElements", "smaller_indices", 11, CUBE, uniform(-3, 3, 1, 5, 2, dtype=np.int32), axis=1)
add("GatherND", "negative", 11, CUBE, np.array([[-1, 2], [0, -3]], np.int64))
add("GatherND", "batch", 12, CUBE, uniform(-3, 3, 2, 5, 1, dtype=np.int64), batch_dims=1)
add("Compress", "short_condition", 11, CUBE, np.array([False, True]), axis=2)
add("NonZero", "scalar", 13, np.float32(2))
add("NonZero", "special", 9, floats([NAN, 0, -0.0], [0, -INF, 1e-30]))
add("Scatter", "columns", 9, normal(2, 4), np.array([[3, 0]], np.int32), normal(1, 2), axis=1)
add(
    "ScatterElements",
    "negative",
    11,
    normal(2, 4),
    np.array([[-1, 0], [1, -2]], np.int64),
    normal(2, 2),
    axis=-1,
)
add("ScatterND", "negative", 11, CUBE, np.array([[-1, 0], [0, -2]], np.int64), normal(2, 4))
for reduction, opset in (("add", 16), ("mul", 16), ("max", 18), ("min", 18)):
    add(
        "ScatterElements",
        reduction,
        opset,
        normal(2, 4),
        np.array([[1, -3, 1]], np.int64),
        normal(1, 3),
        axis=1,
        reduction=reduction,
    )
    add(
        "ScatterND",
        reduction,
        opset,
        CUBE,
        np.array([[1], [-1]], np.int64),
        normal(2, 3, 4),
        reduction=reduction,
    )
add(
    "OneHot",
    "out_of_range",
    9,
    np.array([1, 3], np.int64),
    stored(3, np.int64),
    floats(0, 1),
    known=[[0, 1, 0], [0, 0, 0]],
)
add(
    "OneHot",
    "negative",
    11,
    np.array([-4, -1], np.int64),
    stored(3, np.int64),
    floats(0, 1),
    known=[[0, 0, 0], [0, 0, 1]],
)
add(
    "OneHot",
    "fractions",
    11,
    floats(0.9, 2.5),
    stored(3),
    floats(-1, 4),
    axis=0,
    known=[[4, -1], [-1, -1], [-1, 4]],
)

add(
    "Range", "int64", 11, stored(2**62, np.int64), stored(2**62 - 7, np.int64), stored(-2, np.int64)
)
add("Range", "fractions", 11, stored(-1), stored(1), stored(0.3))
add("Range", "empty", 11, stored(3), stored(1), stored(1))
add("EyeLike", "below", 9, normal(4, 3), k=-2, dtype=TensorProto.INT64)
add("ConstantOfShape", "scalar", 9, [], value=numpy_helper.from_array(np.array([LAST], np.int64)))
for op in ("HannWindow", "HammingWindow", "BlackmanWindow"):
    add(op, "odd", 17, stored(9, np.int64), periodic=0)
add("DFT", "padded", [17, 20], normal(2, 5, 1), stored(8, np.int64), onesided=1)

EDGES = floats(NAN, -INF, INF, 0, -0.0, 1e-30, 65519, 65520, 1 + 2**-11, 1 + 3 * 2**-11, -3e38)
for target in ("BOOL", "FLOAT16", "DOUBLE"):
    add("Cast", f"float_to_{target.lower()}", 7, EDGES, to=getattr(TensorProto, target))
for target in ("BOOL", "INT8", "UINT16", "INT32", "UINT64", "FLOAT", "FLOAT16"):
    add(
        "Cast", f"int64_to_{target.lower()}", 7, extremes(np.int64), to=getattr(TensorProto, target)
    )
add("Cast", "float_to_bfloat16", 13, EDGES, to=TensorProto.BFLOAT16)
add(
    "Cast",
    "float_to_int32",
    7,
    floats(-(2**31), -2.9, -0.5, 0.9, 2.5, 2**31 - 128),
    to=TensorProto.INT32,
)
add(
    "Cast",
    "double_to_float",
    7,
    np.array([1e39, -1e39, 1e-50, 1 + 2**-24], np.float64),
    to=TensorProto.FLOAT,
)
add("Cast", "uint64_to_float", 7, extremes(np.uint64), to=TensorProto.FLOAT)
add("Cast", "int64_to_string", 9, extremes(np.int64), to=TensorProto.STRING)
add(
    "Cast",
    "string_to_int64",
    9,
    extremes(np.int64).astype(str).astype(object),
    to=TensorProto.INT64,
)
add(
    "Cast",
    "string_to_float",
    9,
    np.array(["1E8", "-2.5e-3", "+INF", "-inf", "NaN"], object),
    to=TensorProto.FLOAT,
)
add(
    "Cast",
    "infinity_to_fnuz",
    19,
    floats(INF, 1e6, 1),
    to=TensorProto.FLOAT8E4M3FNUZ,
    known=np.array([NAN, 240, 1], ml_dtypes.float8_e4m3fnuz),
)

HALVES = floats(-INF, -1e10, -3, -1, 0, 1, 3, 5, 1e10, INF)
add(
    "QuantizeLinear",
    "default_zero_point",
    10,
    HALVES,
    stored(2),
    known=[0, 0, 0, 0, 0, 0, 2, 2, 255, 255],
)
add("QuantizeLinear", "odd_zero_point", [10, 13], HALVES, stored(2), stored(-3, np.int8))
add(
    "QuantizeLinear",
    "int32",
    10,
    np.array([-9, 3, 5, 1000], np.int32),
    stored(2),
    stored(7, np.uint8),
)
add(
    "QuantizeLinear",
    "last_axis",
    13,
    CUBE,
    uniform(0.02, 0.1, 4),
    uniform(100, 150, 4, dtype=np.uint8),
    axis=-1,
)
for dtype in (np.int8, np.uint8):
    name = np.dtype(dtype).name
    add("DequantizeLinear", name, 10, extremes(dtype), stored(0.1), stored(100, dtype))
    add(
        "DequantizeLinear",
        f"{name}_first_axis",
        13,
        any_integers(dtype, 3, 4),
        uniform(0.1, 1, 3),
        any_integers(dtype, 3),
        axis=0,
    )
add("DequantizeLinear", "int32", 10, extremes(np.int32), stored(0.5))
add("DynamicQuantizeLinear", "negative", 11, uniform(-9, -1, 12), outputs=3)

BYTES = any_integers(np.uint8, 3, 4)
add(
    "MatMulInteger",
    "per_column",
    10,
    BYTES,
    any_integers(np.uint8, 4, 5),
    stored(9, np.uint8),
    any_integers(np.uint8, 5),
)
add(
    "MatMulInteger",
    "per_row",
    10,
    np.array([[1, 2], [3, 4]], np.uint8),
    np.array([[1, 0], [0, 1]], np.uint8),
    np.array([1, 3], np.uint8),
    known=[[0, 1], [0, 1]],
)
add("MatMulInteger", "int8", 10, any_integers(np.int8, 2, 3, 4), any_integers(np.int8, 4, 5))
add(
    "ConvInteger",
    "groups",
    10,
    any_integers(np.uint8, 1, 4, 6),
    any_integers(np.uint8, 4, 2, 3),
    stored(120, np.uint8),
    stored(130, np.uint8),
    group=2,
    pads=[1, 2],
)
add(
    "ConvInteger",
    "per_channel",
    10,
    any_integers(np.uint8, 1, 2, 6),
    any_integers(np.uint8, 3, 2, 3),
    None,
    any_integers(np.uint8, 3),
)

MIDDLE = stored(127, np.uint8)
add(
    "QLinearMatMul",
    "per_column",
    10,
    BYTES,
    stored(0.02),
    MIDDLE,
    any_integers(np.uint8, 4, 5),
    uniform(0.01, 0.03, 5),
    uniform(120, 130, 5, dtype=np.uint8),
    stored(0.1),
    MIDDLE,
)
add(
    "QLinearConv",
    "per_channel",
    10,
    any_integers(np.uint8, 1, 2, 6),
    stored(0.02),
    MIDDLE,
    any_integers(np.uint8, 3, 2, 3),
    uniform(0.01, 0.03, 3),
    MIDDLE,
    stored(0.1),
    MIDDLE,
    uniform(-999, 999, 3, dtype=np.int32),
    pads=[1, 1],
)
