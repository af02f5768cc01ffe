"""The quantised operators of `com.microsoft`, one node at a time.

Where a product has signed weights, they keep to 7 bits: on a CPU without VNNI, onnxruntime adds
pairs of products in 16 bits, and saturates.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
from onnx import helper

from touchstone.authoring import Normal, Suite, Uniform, single_node
from touchstone.cases.draws import Draw
from touchstone.numerics.values import Tensor

suite = Suite(adapt=True)

f16, f32, i8, i32, u8 = np.float16, np.float32, np.int8, np.int32, np.uint8


def add(
    op_type: str,
    label: str,
    *operands: Any,
    gives: Sequence[tuple[npt.DTypeLike, Sequence[int]]],
    **attributes: Any,
) -> None:
    """Draws are inputs, and arrays are stored. `gives` has the type and shape of each output."""
    inputs = {f"x{i}": x for i, x in enumerate(operands)}
    stored = [name for name, x in inputs.items() if not (x is None or isinstance(x, Draw))]
    names = [f"y{i}" for i in range(len(gives))]
    graph = single_node(
        op_type, inputs, names, constants=stored, domain="com.microsoft", **attributes
    )
    for info, (dtype, shape) in zip(graph.output, gives, strict=True):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        info.type.CopyFrom(helper.make_tensor_type_proto(element, shape))
    suite.onnx(f"{op_type}_{label}", graph, opset={"": 21, "com.microsoft": 1}, inputs=inputs)


def _rng(*key: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def codes(*shape: int, dtype: npt.DTypeLike = u8, low: int = 0, high: int = 256) -> Tensor:
    return _rng(shape, low).integers(low, high, shape).astype(dtype)


def signed(*shape: int) -> Tensor:
    return codes(*shape, dtype=i8, low=-64, high=64)


def scales(*shape: int, dtype: npt.DTypeLike = f32, size: float = 0.01) -> Tensor:
    return np.asarray(size * _rng(shape).uniform(0.5, 1.5, shape)).astype(dtype)


def floats(*shape: int) -> Tensor:
    return _rng(shape).normal(0, 0.5, shape).astype(f32)


def quantised(*shape: int, dtype: Any = u8, scale: float = 0.031) -> tuple[Any, ...]:
    """An input, with its scale and zero point."""
    low = np.iinfo(dtype).min
    return Uniform(low, low + 256, shape=shape, dtype=dtype), f32(scale), dtype(low + 117)


def n_bits(label: str, *others: Any, bits: int = 4, dtype: Any = f32, **attributes: Any) -> None:
    """The last of its three blocks is partly padding."""
    operands = codes(6, 3, 2 * bits), scales(6, 3, dtype=dtype, size=2.0**-bits), *others
    attributes |= {"K": 40, "N": 6, "bits": bits, "block_size": 16}
    x = Normal(shape=[2, 3, 40], dtype=dtype)
    add("MatMulNBits", label, x, *operands, gives=[(dtype, [2, 3, 6])], **attributes)


GROUPS = _rng("groups").permutation(np.arange(40, dtype=i32) // 16)
for width in (2, 4, 8):
    n_bits(f"{width}_bits", codes(6, math.ceil(3 * width / 8)), None, floats(6), bits=width)
n_bits("float16", dtype=f16)
n_bits("float_zero_points", scales(6, 3, size=8))
n_bits("groups", None, GROUPS)
n_bits("groups_and_zero_points", codes(6, 2), GROUPS)
n_bits("bfloat16_activations", accuracy_level=3)
n_bits("int8_activations", accuracy_level=4)

# microsoft/onnxruntime#29849. Rounded to int8 beside an outlier, the ones become zeros.
suite.onnx(
    "MatMulNBits_outlier",
    """
    outlier (float[1, 32] x) => (float[1, 2] y)
    <uint8[2, 1, 16] w = {168, %s, 152, %s}, float[2] scales = {1, 1}>
    {
        y = com.microsoft.MatMulNBits <K = 32, N = 2, block_size = 32, accuracy_level = 4>
            (x, w, scales)
    }
    """  # noqa: UP031 (the text has braces of its own)
    % (", ".join(["170"] * 15), ", ".join(["136"] * 15)),
    opset={"": 21, "com.microsoft": 1},
    inputs={"x": [[1000, 20, *[1] * 30]]},
    known={"y": [[100, 20]]},
    weak="The rounding that the node asks for explains an error as large as its result.",
)

for label, more in {"fp4": {}, "nf4": {"quant_type": 1}, "backward": {"transB": 0}}.items():
    add(
        "MatMulBnb4",
        label,
        Normal(shape=[3, 9]),
        codes(41),
        scales(6, size=1),
        gives=[(f32, [3, 9])],
        **{"K": 9, "N": 9, "block_size": 16, "quant_type": 0} | more,
    )

ROWS = Uniform(-7, 7, shape=[2, 3], dtype=np.int64)
for label, table, zero_points in (
    ("bytes", codes(7, 20), codes(7, 2)),
    ("int4", codes(7, 40, dtype=ml_dtypes.int4, low=-8, high=8), None),
):
    operands = table, ROWS, scales(7, 3), zero_points
    add("GatherBlockQuantized", label, *operands, gives=[(f32, [2, 3, 40])], block_size=16)

X, X_SCALE, X_ZERO = quantised(2, 5, 8)
ROW_OF_6 = [(f32, [2, 5, 6])]
add(
    "MatMulIntegerToFloat",
    "by_column",
    *(X, codes(8, 6), X_SCALE, scales(6), X_ZERO, codes(6), floats(6)),
    gives=ROW_OF_6,
)
add(
    "DynamicQuantizeMatMul",
    "signed",
    *(Normal(shape=[2, 5, 8]), signed(8, 6), scales(), None, floats(6)),
    gives=ROW_OF_6,
)
GEMM = *quantised(5, 8), codes(6, 8), scales(6), codes(6), codes(6, dtype=i32, low=-999, high=999)
add("QGemm", "to_float", *GEMM, gives=[(f32, [5, 6])], transB=1, alpha=0.3)
add("QGemm", "to_bytes", *GEMM, f32(0.13), u8(120), gives=[(u8, [5, 6])], transB=1)

for label, batch, direction, count in (("one", 1, "bidirectional", 2), ("batch", 3, "forward", 1)):
    weights = signed(count, 5, 16), signed(count, 4, 16), floats(count, 32)
    levels = scales(count, 16), np.zeros((count, 16), i8)
    add(
        "DynamicQuantizeLSTM",
        label,
        *(Normal(shape=[4, batch, 5]), *weights, None, None, None, None, *levels, *levels),
        gives=[(f32, [4, count, batch, 4]), *[(f32, [count, batch, 4])] * 2],
        direction=direction,
        hidden_size=4,
    )

add(
    "QAttention",
    "masked",
    *(
        X,
        codes(8, 24),
        floats(24),
        X_SCALE,
        scales(size=0.002),
        np.array([3, 5], i32),
        X_ZERO,
        u8(128),
    ),
    gives=[(f32, [2, 5, 8])],
    num_heads=2,
)
add(
    "QEmbedLayerNormalization",
    "segments",
    *(Uniform(0, n, shape=[2, 5], dtype=i32) for n in (9, 2)),
    *(codes(9, 8), codes(7, 8), codes(2, 8), codes(8), codes(8, low=1)),
    Uniform(0, 2, shape=[2, 5], dtype=i32),
    *scales(5),
    *codes(5),
    gives=[(f32, [2, 5, 8]), (i32, [2])],
)
for label, normalize in (("normalized", 1), ("unnormalized", 0)):
    add(
        "QMoE",
        label,
        *(Normal(shape=[5, 32]), Normal(shape=[5, 4])),
        *(codes(4, 32, 16), scales(4, 32, 2, size=0.05), floats(4, 32)),
        *(codes(4, 32, 8), scales(4, 32, 1, size=0.05)),
        gives=[(f32, [5, 32])],
        k=2,
        block_size=16,
        activation_type="swiglu",
        swiglu_fusion=1,
        normalize_routing_weights=normalize,
        weights_prepacked=0,
    )

CHANNELS = scales(4), codes(4, dtype=np.int16)
add("QuantizeLinear", "int16", Normal(shape=[3, 4]), *CHANNELS, gives=[(np.int16, [3, 4])], axis=1)
add(
    "DequantizeLinear",
    "int16",
    *(Uniform(-9999, 9999, shape=[3, 4], dtype=np.int16), *CHANNELS),
    gives=[(f32, [3, 4])],
    axis=1,
)

A, B, ROW = quantised(4, 9), quantised(9, scale=0.017), [(u8, [4, 9])]
WIDER = f32(0.043), u8(131)
add("QLinearAdd", "broadcast", *A, *B, *WIDER, gives=ROW)
add("QLinearMul", "int8", *quantised(4, 9, dtype=i8) * 2, f32(0.11), i8(3), gives=[(i8, [4, 9])])
add("QLinearWhere", "broadcast", Draw(shape=[4, 9], dtype=bool), *A, *B, *WIDER, gives=ROW)
add("QLinearConcat", "rows", *WIDER, *A, *quantised(2, 9), gives=[(u8, [6, 9])], axis=0)
add("QLinearSigmoid", "uint8", *A, f32(1 / 255), u8(0), gives=ROW)
add("QLinearLeakyRelu", "uint8", *A, *WIDER, gives=ROW, alpha=0.3)
for levels_ in (255, 256):
    add("QLinearSoftmax", f"in_{levels_}ths", *A, f32(1 / levels_), u8(0), gives=ROW, opset=13)
add("QLinearReduceMean", "rows", *A, *WIDER, gives=[(u8, [4])], axes=[1], keepdims=0)

IMAGE, FINER = quantised(1, 3, 5, 5), (f32(0.0173), u8(120))
WINDOW = {"kernel_shape": [2, 2], "strides": [2, 2], "count_include_pad": 1}
POOLED = [(u8, [1, 3, 3, 3])]
add("QLinearAveragePool", "padded", *IMAGE, *FINER, gives=POOLED, pads=[1, 1, 0, 0], **WINDOW)
add("QLinearAveragePool", "ceil_mode", *IMAGE, *FINER, gives=POOLED, ceil_mode=1, **WINDOW)
add(
    "QLinearGlobalAveragePool",
    "channels_last",
    *(*IMAGE, *FINER),
    gives=[(u8, [1, 1, 1, 5])],
    channels_last=1,
)
add(
    "QLinearConv",
    "channels_last",
    *(*IMAGE, codes(4, 5, 2, 2), scales(4), np.full(4, 128, u8), f32(0.21), u8(128)),
    gives=[(u8, [1, 2, 4, 4])],
    channels_last=1,
)
