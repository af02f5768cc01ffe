"""Faults around quantisers that `touchstone hunt` finds in onnxruntime.

Their known gaps describe them. The right values were worked out apart from the oracle.
"""

from typing import Any

import numpy as np

from touchstone.authoring import Suite

suite = Suite(adapt=True)

# A grid on which each integer stands for half of itself.
HALVES = "float half = {0.5}, uint8 zero = {0}"


def add(name: str, text: str, y: Any, *, opset: int = 17, **inputs: Any) -> None:
    suite.onnx(name, f"{name} {text}", opset=opset, inputs=inputs, known={"y": y})


def between(node: str, constants: str = "") -> str:
    """A body that dequantises `x` as `a`, has the node make `b`, and quantises that as `y`."""
    return f"""<{HALVES} {constants}> {{
        a = DequantizeLinear(x, half, zero)
        {node}
        y = QuantizeLinear(b, half, zero)
    }}"""


add(
    "activations_scaled_per_axis",
    f"""(uint8[2] x) => (uint8[2] y)
    <{HALVES}, float[2] scales = {{1, 2}}, uint8[2] zeros = {{0, 0}}>
    {{
        a = DequantizeLinear <axis = 0> (x, scales, zeros)
        b = LeakyRelu(a)
        y = QuantizeLinear(b, half, zero)
    }}""",
    [2, 4],
    x=[1, 1],
)
add(
    "conv_weights_scaled_per_input_channel",
    "(uint8[1, 2, 1] x) => (uint8[1, 2, 1] y)"
    + between(
        "w = DequantizeLinear <axis = 1> (codes, scales, zeros)  b = Conv(a, w)",
        ", int8[2, 2, 1] codes = {1, 1, 2, 1}, float[2] scales = {1, 10}, int8[2] zeros = {0, 0}",
    ),
    [[[21], [22]]],
    x=[[[1], [2]]],
)
add(
    "gemm_bias_on_another_scale",
    "(uint8[1, 1] x) => (uint8[1, 1] y)"
    + between(
        """w = DequantizeLinear(codes, one, signed_zero)
        bias = DequantizeLinear(bias_codes, ten)
        b = Gemm(a, w, bias)""",
        """, int8[1, 1] codes = {1}, float one = {1}, int8 signed_zero = {0},
        int32[1] bias_codes = {1}, float ten = {10}""",
    ),
    [[24]],
    x=[[4]],
)
add(
    "float_bias_in_opset_10",
    "(uint8[1, 1, 1] x) => (uint8[1, 1, 1] y)"
    + between("b = Conv(a, w, bias)", ", float[1, 1, 1] w = {1}, float[1] bias = {1}"),
    [[[6]]],
    opset=10,
    x=[[[4]]],
)
add(
    "reduce_max_in_opset_11",
    "(uint8[2] x) => (uint8[1] y)" + between("b = ReduceMax(a)"),
    [7],
    opset=11,
    x=[7, 3],
)
add(
    "depth_to_space_in_opset_10",
    "(uint8[1, 4, 1, 1] x) => (uint8[1, 1, 2, 2] y)"
    + between("b = DepthToSpace <blocksize = 2> (a)"),
    [[[[1, 2], [3, 4]]]],
    opset=10,
    x=[[[[1]], [[2]], [[3]], [[4]]]],
)
add(
    "dilated_average_pool",
    "(uint8[1, 1, 3] x) => (uint8[1, 1, 1] y)"
    + between("b = AveragePool <kernel_shape = [2], dilations = [2]> (a)"),
    [[[4]]],
    opset=19,
    x=[[[2, 9, 6]]],
)
add(
    "max_pool_indices_before_a_quantiser",
    f"""(float[1, 1, 2] x) => (int64[1, 1, 1] y, uint8[1, 1, 1] z) <{HALVES}> {{
        largest, y = MaxPool <kernel_shape = [2]> (x)
        z = QuantizeLinear(largest, half, zero)
    }}""",
    [[[1]]],
    x=[[[1, 1.1]]],
)
add(
    "dequantised_and_read_in_a_branch",
    f"""(uint8[1, 2] x, bool always) => (float[2, 1] y, float[2, 1] z) <{HALVES}> {{
        a = DequantizeLinear(x, half, zero)
        y = Transpose(a)
        z = If (always) <
            then_branch = yes () => (float[2, 1] copy) {{ copy = Identity(y) }},
            else_branch = no () => (float[2, 1] copy) {{ copy = Identity(y) }}
        >
    }}""",
    [[1], [2]],
    x=[[2, 4]],
    always=True,
)
add(
    "signed_codes_unsqueezed",
    """(int8[2] x) => (float[1, 2] y) <float half = {0.5}, int8 zero = {0}, int64[1] axes = {0}> {
        a = DequantizeLinear(x, half, zero)
        y = Unsqueeze(a, axes)
    }""",
    [[-1, 2]],
    opset=21,
    x=[-2, 4],
)
add(
    "integer_product_raises_rank",
    """(uint8[1, 2] x, float scale) => (float[?, ?, ?] y)
    <int8[2, 2] w = {1, 2, 3, 4}, float[1, 1, 2] scales = {1, 10}>
    {
        total = MatMulInteger(x, w)
        real = Cast <to = 1> (total)
        both = Mul(scale, scales)
        y = Mul(real, both)
    }""",
    [[[2, 30]]],
    x=[[1, 1]],
    scale=0.5,
)
add(
    "blocks_of_weights_outside_a_branch",
    f"""(float[1, 16] x, bool always) => (float[1, 1] y)
    <int8[16, 1] codes = {{{", ".join(["2"] * 16)}}}, float[1, 1] scales = {{0.5}}>
    {{
        y = If (always) <
            then_branch = yes () => (float[1, 1] product) {{
                w = DequantizeLinear <axis = 0, block_size = 16> (codes, scales)
                product = MatMul(x, w)
            }},
            else_branch = no () => (float[1, 1] copy) {{ copy = Identity(scales) }}
        >
    }}""",
    [[16]],
    opset=21,
    x=np.ones((1, 16), np.float32),
    always=True,
)
