"""Faults once seen in onnxruntime or in `onnx.reference`, each with its right value."""

import numpy as np

from touchstone.authoring import Suite

suite = Suite(adapt=True)

# microsoft/onnxruntime#30513. Without keepdims the means broadcast along rows, so this only looks
# like a layer norm.
suite.onnx(
    "layernorm_keepdims0",
    """
    layernorm_keepdims0 (float[3, 3] x) => (float[3, 3] y)
    <float two = {2}, float eps = {1e-5},
     float[3] gain = {1, 2, 3}, float[3] shift = {0.5, 0, -0.5}>
    {
        mean = ReduceMean <axes = [-1], keepdims = 0> (x)
        centred = Sub (x, mean)
        squared = Pow (centred, two)
        var = ReduceMean <axes = [-1], keepdims = 0> (squared)
        padded = Add (var, eps)
        std = Sqrt (padded)
        unit = Div (centred, std)
        scaled = Mul (unit, gain)
        y = Add (scaled, shift)
    }
    """,
    opset=17,
    inputs={"x": [[1, 2, 6], [10, 20, 60], [-3, 0, 9]]},
    known={
        "y": [
            [0.37783056, -1.6364758, 0.16225272],
            [0.92759305, -0.5844556, 9.102664],
            [0.13349168, -1.753367, 0.6589423],
        ]
    },
)

# microsoft/onnxruntime#31147. A true layer norm, of a vector.
suite.onnx(
    "layernorm_rank1",
    """
    layernorm_rank1 (float[3] x) => (float[3] y)
    <float two = {2}, float eps = {1e-5},
     float[3] gain = {1, 2, 3}, float[3] shift = {0.5, 0, -0.5}>
    {
        mean = ReduceMean <axes = [-1], keepdims = 1> (x)
        centred = Sub (x, mean)
        squared = Pow (centred, two)
        var = ReduceMean <axes = [-1], keepdims = 1> (squared)
        padded = Add (var, eps)
        std = Sqrt (padded)
        unit = Div (centred, std)
        scaled = Mul (gain, unit)
        y = Add (scaled, shift)
    }
    """,
    opset=17,
    inputs={"x": [1, 2, 6]},
    known={"y": [-0.4258191, -0.9258191, 3.666186]},
)

# microsoft/onnxruntime#10514. The spec defers to numpy, where NaN wins from any position.
suite.onnx(
    "reducemax_nan",
    """
    reducemax_nan (float[4, 4] x) => (float[4] y) {
        y = ReduceMax <axes = [1], keepdims = 0> (x)
    }
    """,
    opset=17,
    inputs={"x": [np.roll([np.nan, 1, 2, 3], shift) for shift in range(4)]},
    known={"y": [np.nan] * 4},
    weak="every row holds a NaN, and the fault is to lose it",
)

# openvinotoolkit/openvino#35838. Powers above 2**53 do not survive a detour through float64.
suite.onnx(
    "pow_int64",
    "pow_int64 (int64[3] base, int64[3] power) => (int64[3] y) { y = Pow (base, power) }",
    opset=17,
    inputs={"base": [11, 3, 7], "power": [8, 39, 21]},
    known={"y": [11**8, 3**39, 7**21]},
)

# pytorch/pytorch#147508. A sigmoid that is good only in absolute terms reaches 0 too early.
suite.onnx(
    "sigmoid_tail",
    """
    sigmoid_tail (float[4] x) => (float[4] y) {
        p = Sigmoid (x)
        y = Log (p)
    }
    """,
    opset=17,
    inputs={"x": [-2, -15, -17.5, -25]},
    known={"y": [-2.126928, -15, -17.5, -25]},
    weak="a sigmoid may be off by a small absolute error, so only the infinity shows the fault",
)

# microsoft/onnxruntime#18601.
suite.onnx(
    "split_unnamed_output",
    """
    split_unnamed_output (float[6] x) => (float[2] y) {
        "", y, "" = Split <num_outputs = 3> (x)
    }
    """,
    opset=18,
    inputs={"x": [0, 1, 2, 3, 4, 5]},
    known={"y": [2, 3]},
)

# openvinotoolkit/openvino#37823. Before opset 13, the axis and all that follow it count as one.
suite.onnx(
    "softmax_opset11",
    "softmax_opset11 (float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax <axis = 1> (x) }",
    opset=11,
    inputs={"x": np.log([[[1, 2], [3, 4]]]).astype(np.float32)},
    known={"y": [[[0.1, 0.2], [0.3, 0.4]]]},
)

# sonos/tract#2751. `onnx.reference` ignores the activations too.
suite.onnx(
    "gru_activations",
    """
    gru_activations (float[3, 1, 1] x) => (float[3, 1, 1, 1] y)
    <float[1, 3, 1] w = {0.5, -1, 2}, float[1, 3, 1] r = {0.25, 0.5, -0.75}>
    {
        y = GRU <activations = ["Sigmoid", "Relu"], hidden_size = 1> (x, w, r)
    }
    """,
    opset=14,
    inputs={"x": [[[1]], [[2]], [[3]]]},
    known={"y": [[[[0.75508136]]], [[[1.4909027]]], [[[2.0774887]]]]},
)

# microsoft/onnxruntime#32228. A Transpose that changes nothing was fused as one that does.
suite.onnx(
    "gemm_identity_transpose",
    """
    gemm_identity_transpose (float[2, 2] a) => (float[2, 2] y)
    <float[2, 2] w = {1, 10, 100, 1000}, float[2] b = {0.5, -0.5}>
    {
        same = Transpose <perm = [0, 1]> (a)
        prod = MatMul (same, w)
        y = Add (prod, b)
    }
    """,
    opset=17,
    inputs={"a": [[1, 2], [3, 4]]},
    known={"y": [[201.5, 2009.5], [403.5, 4029.5]]},
)

# microsoft/onnxruntime#24681. The pad at the end counts toward the divisor.
suite.onnx(
    "avgpool_end_pad",
    """
    avgpool_end_pad (float[1, 1, 4, 1] x) => (float[1, 1, 4, 1] y) {
        y = AveragePool <auto_pad = "SAME_LOWER", count_include_pad = 1, kernel_shape = [3, 1]> (x)
    }
    """,
    opset=19,
    inputs={"x": [[[[3], [6], [9], [12]]]]},
    known={"y": [[[[3], [6], [9], [7]]]]},
)

# microsoft/onnxruntime#13418. The first cast truncates, so it cannot be dropped.
suite.onnx(
    "cast_int_bool",
    """
    cast_int_bool (double[4] x) => (bool[4] y) {
        whole = Cast <to = 6> (x)
        y = Cast <to = 9> (whole)
    }
    """,
    opset=17,
    inputs={"x": [0.75, -0.25, 0, 2.5]},
    known={"y": [False, False, False, True]},
)
