"""Faults seen in OpenVINO, tract or IREE, each with its right value. `regressions` has more."""

import numpy as np

from touchstone.authoring import Suite

suite = Suite(adapt=True)

# OpenVINO computes int64 in 32 bits.
suite.onnx(
    "add_int64",
    "add_int64 (int64[2] a, int64[2] b) => (int64[2] y) { y = Add (a, b) }",
    opset=17,
    inputs={"a": [2**40, 1], "b": [1, 1]},
    known={"y": [2**40 + 1, 2]},
)

# OpenVINO starts from the lowest finite number.
suite.onnx(
    "reducemax_minus_infinity",
    """
    reducemax_minus_infinity (float[2, 2] x) => (float[2, 1] y) {
        y = ReduceMax <axes = [1]> (x)
    }
    """,
    opset=17,
    inputs={"x": [[-np.inf, -np.inf], [-1.5, 2.5]]},
    known={"y": [[-np.inf], [2.5]]},
)

# A signed number keeps its sign. OpenVINO makes -1 into 0.
suite.onnx(
    "bitshift_int8",
    """
    bitshift_int8 (int8[3] x, int8[3] by) => (int8[3] y) {
        y = BitShift <direction = "RIGHT"> (x, by)
    }
    """,
    opset=28,
    inputs={"x": [-8, -1, -128], "by": [1, 1, 1]},
    known={"y": [-4, -1, -64]},
)

# tract leaves out the factor alpha.
suite.onnx(
    "celu_alpha",
    "celu_alpha (float[3] x) => (float[3] y) { y = Celu <alpha = 2.0> (x) }",
    opset=17,
    inputs={"x": [-3, -0.5, 1.5]},
    known={"y": [-1.5537397, -0.44239843, 1.5]},
)
suite.onnx(
    "celu_alpha_float16",
    "celu_alpha_float16 (float16[3] x) => (float16[3] y) { y = Celu <alpha = 2.0> (x) }",
    opset=28,
    inputs={"x": [-3, -0.5, 1.5]},
    known={"y": [-1.554, -0.4424, 1.5]},
)

# A negative index counts from the end. tract panics.
suite.onnx(
    "gathernd_negative",
    "gathernd_negative (float[3] x, int64[1, 1] at) => (float[1] y) { y = GatherND (x, at) }",
    opset=17,
    inputs={"x": [1, 2, 3], "at": [[-1]]},
    known={"y": [3]},
)

# 95 * 0.0066 * 38 * 0.00705 / 0.0107 is 15.7, which with the zero point is 7. IREE gives 0,
# but only with a batch axis.
suite.onnx(
    "qlinearmatmul_batch",
    """
    qlinearmatmul_batch (
        int8[1, 1, 1] a, float16[1] a_scale, int8[1] a_zero,
        int8[1, 1, 1] b, float16[1] b_scale, int8[1] b_zero,
        float16[1] y_scale, int8[1] y_zero
    ) => (int8[1, 1, 1] y) {
        y = QLinearMatMul (a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)
    }
    """,
    opset=21,
    inputs={
        "a": [[[81]]],
        "a_scale": [0.0066],
        "a_zero": [-14],
        "b": [[[25]]],
        "b_scale": [0.00705],
        "b_zero": [-13],
        "y_scale": [0.0107],
        "y_zero": [-9],
    },
    known={"y": [[[7]]]},
)
