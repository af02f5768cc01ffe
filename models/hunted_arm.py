"""Faults that `touchstone hunt` finds in onnxruntime only on Arm CPUs.

Their known gaps describe them. Where a right value is stated, it was worked out apart from the
oracle.
"""

import numpy as np

from touchstone.authoring import Suite

suite = Suite()

# A sum over no channels is zero, so each output is its zero point.
for name, stride, length in (("conv_of_no_channels", 1, 2), ("strided_conv_of_no_channels", 3, 1)):
    suite.onnx(
        name,
        f"""{name} (uint8[2, 0, 3] x) => (uint8[2, 4, {length}] y)
        <float scale = {{0.5}}, uint8 zero = {{100}}, uint8[4, 0, 2] w = {{}}>
        {{
            y = QLinearConv <strides = [{stride}]> (x, scale, zero, w, scale, zero, scale, zero)
        }}""",
        opset=17,
        known={"y": np.full((2, 4, length), 100, np.uint8)},
        weak="The right output is constant.",
    )

suite.onnx(
    "average_pool_in_float16",
    """average_pool_in_float16 (float16[1, 1, 2, 2] x) => (float16[1, 1, 1, 1] y) {
        y = AveragePool <kernel_shape = [2, 2]> (x)
    }""",
    opset=22,
    inputs={"x": [[[[1, 2], [3, 6]]]]},
    known={"y": [[[[3]]]]},
)
# In float16, 2048 + 1 is 2048.
suite.onnx(
    "conv_sums_in_float16",
    """conv_sums_in_float16 (float16[1, 65, 1, 1] x, float16[1, 65, 1, 1] w)
    => (float16[1, 1, 1, 1] y) {
        y = Conv(x, w)
    }""",
    opset=17,
    inputs={
        "x": np.array([2048, *[1] * 64], np.float16).reshape(1, 65, 1, 1),
        "w": np.ones((1, 65, 1, 1), np.float16),
    },
    known={"y": [[[[2112]]]]},
)
suite.onnx(
    "erf_in_float16",
    "erf_in_float16 (float16[256] x) => (float16[256] y) { y = Erf(x) }",
    opset=20,
    inputs={"x": np.linspace(-1, 3, 256, dtype=np.float16)},
)
