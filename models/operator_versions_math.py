"""Elementwise operators, products and reductions, on edge values and at older opsets."""

import numpy as np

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

SPECIAL = floats(NAN, -INF, INF, 0, -0.0, 1, -1, 0.5, -2.5)
HUGE = floats(-3e38, -1e20, -100, 0.5, 100, 1e20, 3e38)
TINY = floats(-1e-4, -1e-10, -1e-30, 1e-30, 1e-10, 1e-4)
CUBE = normal(2, 3, 4)

for op in (
    "Abs",
    "Acos",
    "Acosh",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Ceil",
    "Cos",
    "Cosh",
    "Erf",
    "Exp",
    "Floor",
    "IsNaN",
    "Log",
    "Neg",
    "Reciprocal",
    "Sin",
    "Sinh",
    "Sqrt",
    "Tan",
    "Tanh",
):
    add(op, "special", 9, SPECIAL)
for op in ("Elu", "LeakyRelu", "Selu", "Sigmoid", "Softplus"):
    add(op, "special", 7, SPECIAL)
for op in ("Asinh", "Atan", "Elu", "Erf", "HardSigmoid", "Sigmoid", "Softplus", "Softsign", "Tanh"):
    add(op, "huge", 9, HUGE)
for op in ("Asinh", "Atanh", "Erf", "Sinh", "Softsign", "Tanh"):
    add(op, "tiny", 9, TINY)
for op in ("Erf", "Exp", "Sigmoid", "Softplus", "Softsign", "Tanh"):
    add(op, "float64", 13, normal(12, dtype=np.float64))
    add(op, "float16", 13, normal(12, dtype=np.float16))

add("Gelu", "huge", 20, HUGE)
add("Gelu", "tanh_huge", 20, HUGE, approximate="tanh")
add("HardSwish", "huge", 14, HUGE)
add("Mish", "huge", 18, HUGE)
add("Celu", "huge", 12, HUGE, alpha=2.0)
add("Relu", "infinities", 7, floats(-INF, INF, 0, -1, 2))
add("Relu", "int8", 14, extremes(np.int8))
add("LeakyRelu", "alpha_above_1", [7, 16], CUBE, alpha=2.5)
add("HardSigmoid", "negative_alpha", 7, CUBE, alpha=-0.4, beta=0.0)
add(
    "ThresholdedRelu",
    "at_alpha",
    10,
    floats(NAN, -INF, INF, 0.5, 0.75),
    alpha=0.5,
    known=[0, 0, INF, 0, 0.75],
)
add("Shrink", "at_lambd", 9, floats(-2, -1, 0, 1, 2, INF), lambd=1.0, bias=0.25)
add("Shrink", "float64", 9, normal(12, dtype=np.float64), bias=0.25)
add("Shrink", "int32", 9, uniform(-9, 9, 12, dtype=np.int32), lambd=2.0, bias=1.0)
add("PRelu", "per_channel", [7, 9], CUBE, normal(3, 1))
add("PRelu", "int32", 9, uniform(-9, 9, 3, 4, dtype=np.int32), uniform(-3, 3, 4, dtype=np.int32))
add("Round", "halves", 11, floats(-2.5, -0.5, 0.49999997, 0.5, 1.5, 8388607.5, 8388609, INF, NAN))
add("Sign", "infinities", 9, floats(-INF, -1e-30, -0.0, 0, 1e-30, INF))
add("Sign", "int64", 9, extremes(np.int64))
add("IsInf", "float64", 10, SPECIAL.astype(np.float64), detect_negative=0)
add("Dropout", "inference", [7, 10], CUBE, ratio=0.9)
add("Dropout", "training_ratio_0", 12, CUBE, stored(0), stored(True, bool))

add("Clip", "attributes", 7, CUBE, min=-0.5, max=0.25)
add("Clip", "default_bounds", [7, 11], floats(-INF, -1, 2, INF))
add("Clip", "max_only", [11, 12], CUBE, None, stored(0.25))
add(
    "Clip",
    "int64",
    12,
    extremes(np.int64),
    stored(-(2**62) - 1, np.int64),
    stored(2**62 + 1, np.int64),
)

for op in ("Add", "Sub", "Mul", "Div", "Greater", "Less"):
    add(op, "special", 7, SPECIAL[:, None], SPECIAL)
for op in ("Equal", "GreaterOrEqual", "LessOrEqual"):
    add(op, "special", 12, SPECIAL[:, None], SPECIAL)
for op in ("Equal", "Greater", "Max", "Min"):
    add(op, "int64", 12, extremes(np.int64)[:, None], extremes(np.int64))
for op in ("Max", "Min"):
    add(op, "uint64", 12, extremes(np.uint64)[:, None], extremes(np.uint64))
for op in ("Max", "Mean", "Min", "Sum"):
    add(op, "broadcast", 8, normal(4), normal(3, 1), normal(2, 1, 1))
add("Add", "empty", 7, empty(0, 3), normal(3))
add("Mul", "scalars", 7, normal(), normal())
add(
    "Div",
    "signs",
    7,
    np.array([7, -7, 7, -7], np.int32),
    np.array([2, 2, -2, -2], np.int32),
    known=[3, -3, -3, 3],
)
add("Div", "int64", 7, extremes(np.int64), stored(3, np.int64))
add("Mod", "int64", 10, extremes(np.int64)[:, None], [7, -7])
add("Mod", "int64_fmod", 10, extremes(np.int64)[:, None], [7, -7], fmod=1)
add("Mod", "special", 13, SPECIAL[:, None], floats(2, -0.75, 0, INF), fmod=1)
add("Pow", "special", 7, SPECIAL[:, None], floats(0, 1, 2, 3, -1, -2, 0.25))
add("Pow", "square_root", 7, floats(0, 4, 2, -1, INF), stored(0.5))
add("Pow", "integer_exponent", 12, uniform(-2, 2, 6), np.array([-3, -2, 0, 1, 2, 5], np.int64))
add(
    "Pow",
    "int32",
    12,
    np.array([-2, -3, 0, 7, 46340], np.int32),
    np.array([31, 3, 0, 11, 2], np.int32),
)
add(
    "BitShift",
    "uint64",
    11,
    extremes(np.uint64)[:, None],
    stored([0, 1, 63], np.uint64),
    direction="RIGHT",
)
add(
    "BitShift",
    "uint8",
    11,
    extremes(np.uint8)[:, None],
    stored([0, 1, 7], np.uint8),
    direction="LEFT",
)
add("Where", "special", 9, np.array([[True], [False]]), SPECIAL, SPECIAL[::-1])
add("Where", "int64", 9, np.array([[True], [False]]), extremes(np.int64), [5])

add(
    "Gemm",
    "transposed",
    [7, 9],
    normal(4, 3),
    normal(5, 4),
    normal(3, 1),
    transA=1,
    transB=1,
    alpha=0.5,
    beta=-2.0,
)
add("Gemm", "no_bias", 11, normal(3, 4), normal(4, 5), alpha=2.0)
add("Gemm", "no_terms", 11, empty(3, 0), empty(0, 5), normal(5), beta=2.0)
add("Gemm", "int32", 9, *(uniform(-9, 9, 3, 3, dtype=np.int32) for _ in range(3)), alpha=2.0)
add("MatMul", "vector_first", 7, normal(4), normal(2, 4, 3))
add(
    "MatMul",
    "int64",
    9,
    uniform(-(2**30), 2**30, 3, 4, dtype=np.int64),
    uniform(-(2**30), 2**30, 4, dtype=np.int64),
)
add("MatMul", "no_terms", 9, empty(2, 0), empty(0, 3), weak="an empty sum is zero")
add("Einsum", "implicit_output", 12, normal(2, 3), normal(3, 4), equation="ca,ab")
add("Einsum", "upper_case", 12, normal(2, 3), equation="aB")
add("Einsum", "trace", 12, normal(2, 3, 3), equation="...ii->...")
add("Det", "batch", 11, normal(4, 3, 3))

for op in ("Softmax", "LogSoftmax", "Hardmax"):
    add(op, "default_axis", [7, 11, 13], CUBE)
    add(op, "first_axis", 11, CUBE, axis=0)
    add(op, "negative_axis", 11, CUBE, axis=-2)
    add(op, "empty", 11, empty(0, 3, 2))
for op in ("Softmax", "LogSoftmax"):
    add(op, "masked", 11, floats([0, -INF, 1], [-1e4, -10001, -10002], [200, 199, -INF]))
add("Hardmax", "ties", 11, floats([1, 3, 3], [2, 2, 2]), known=[[0, 1, 0], [1, 0, 0]])

for op in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"):
    add(f"Reduce{op}", "two_axes", 7, uniform(0.5, 2, 2, 3, 4), axes=[2, 0], keepdims=0)
    add(f"Reduce{op}", "negative_axis", 11, uniform(0.5, 2, 2, 3, 4), axes=[-2])
    add(f"Reduce{op}", "no_axes", 18, uniform(0.5, 2, 2, 3), noop_with_empty_axes=1)
    add(
        f"Reduce{op}", "infinities", 11, floats([INF, 1], [-INF, 1], [-INF, -INF], [1, 2]), axes=[1]
    )
for op in ("L1", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"):
    add(f"Reduce{op}", "int32", 11, uniform(-20, 20, 5, 4, dtype=np.int32), axes=[1])
for op in ("Max", "Min", "Sum"):
    add(f"Reduce{op}", "int64", 12, uniform(-(2**60), 2**60, 5, 4, dtype=np.int64), axes=[1])
for op in ("Max", "Min"):
    add(f"Reduce{op}", "int8", 12, any_integers(np.int8, 5, 4), axes=[0])
    add(f"Reduce{op}", "empty_int32", 13, empty(1, 0, dtype=np.int32), axes=[1])
add("ReduceMin", "nan", 11, floats([NAN, 1, 2], [1, NAN, 2], [1, 2, NAN], [3, 2, 1]), axes=[1])
add("ReduceLogSumExp", "huge", 11, floats([1000, 999], [-1000, -1001]), axes=[1])
add("ReduceSum", "scalar", 11, normal())
add("CumSum", "exclusive_reverse", 11, CUBE, stored(-2, np.int32), exclusive=1, reverse=1)
add("CumSum", "int64", 11, uniform(-(2**59), 2**59, 8, dtype=np.int64), stored(0, np.int64))

TIES = floats([1, 3, 3, 1], [INF, -INF, INF, -INF], [0, 2, 0, 2])
for op in ("ArgMax", "ArgMin"):
    add(op, "ties", [7, 11], TIES, axis=1, keepdims=0)
    add(op, "last_tie", 12, TIES, axis=-1, select_last_index=1)
add("TopK", "attribute", 7, CUBE, k=2, axis=1, outputs=2)
add("TopK", "ties", [10, 11], TIES, [3], outputs=2)
add("TopK", "smallest_int64", 11, extremes(np.int64)[::-1], [3], largest=0, outputs=2)
add(
    "Unique",
    "unsorted_rows",
    11,
    np.array([[3, 1], [0, 2], [3, 1], [0, 1]], np.int64),
    axis=0,
    sorted=0,
    outputs=4,
)

TARGETS = np.array([[0, 2], [-1, 1], [2, 2]], np.int64)
for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
    add(op, "ignored", 12, normal(3, 3, 2), TARGETS, uniform(0.5, 2, 3), ignore_index=-1)
