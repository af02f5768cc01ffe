"""The float operators that onnxruntime's optimisers write, in the forms that models have."""

from typing import Any

import numpy as np

from touchstone.authoring import Mask, Normal, Suite, Uniform, single_node

suite = Suite(adapt=True)

_OPSETS = {"": 14, "com.microsoft": 1}
_LOWEST = float(np.finfo(np.float32).min)


def normal(*shape: int, dtype: Any = np.float32) -> Normal:
    return Normal(std=0.7, shape=shape, dtype=dtype)


def int32(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def add(name: str, inputs: list[Any], outputs: list[Any], **attributes: Any) -> None:
    """`name` starts with the operator's. Each output is given by a draw of its shape and type."""
    op_type = name.partition("_")[0]
    domain = (
        "" if op_type in ("LayerNormalization", "SimplifiedLayerNormalization") else "com.microsoft"
    )
    fed = {f"x{index}": x for index, x in enumerate(inputs)}
    results = {f"y{index}": y for index, y in enumerate(outputs)}
    graph = single_node(op_type, fed, results, domain=domain, **attributes)
    suite.onnx(name, graph, opset=_OPSETS, inputs=fed)


X, ROW, HALF = normal(2, 3, 8), normal(8), normal(2, 3, 8, dtype=np.float16)
HALF_ROW = normal(8, dtype=np.float16)
PADDING = Mask(shape=[2, 3], dtype=np.int32)
QKV = [X, normal(8, 24), normal(24)]

add("Attention_bert", [*QKV, int32([3, 2])], [X], num_heads=2, mask_filter_value=_LOWEST)
add(
    "Attention_gpt2",
    [*QKV, int32([[0, 1, 1, 1, 1], [1, 1, 1, 1, 1]]), normal(2, 2, 2, 2, 4)],
    [X, normal(2, 2, 2, 5, 4)],
    num_heads=2,
    unidirectional=1,
)
add(
    "MultiHeadAttention_t5",
    [X, X, X, None, PADDING, normal(1, 2, 3, 3)],
    [X],
    num_heads=2,
    scale=1.0,
)
add("MultiHeadAttention_cross", [X, *[normal(2, 5, 8)] * 2, normal(24)], [X], num_heads=2)
WITH_PAST = [X, X, X, None, None, None, *[normal(2, 2, 2, 4)] * 2]
add("MultiHeadAttention_past", WITH_PAST, [X, *[normal(2, 2, 5, 4)] * 2], num_heads=2)

GROUPS: dict[str, Any] = {"num_heads": 2, "kv_num_heads": 1}
TURNS = [Uniform(shape=[8, 8])] * 2
add(
    "GroupQueryAttention_prompt",
    [normal(1, 4, 64), None, None, None, None, int32([3]), int32(4), *TURNS],
    [normal(1, 4, 32), *[normal(1, 1, 4, 16)] * 2],
    do_rotary=1,
    softcap=2.0,
    **GROUPS,
)
NEXT_TOKEN = [normal(2, 1, 32), *[normal(2, 1, 16)] * 2, *[normal(2, 1, 5, 16)] * 2]
for label, lengths, more in (("window", [5, 5], {"local_window_size": 3}), ("ragged", [5, 4], {})):
    add(
        f"GroupQueryAttention_{label}",
        [*NEXT_TOKEN, int32(lengths), int32(6)],
        [normal(2, 1, 32), *[normal(2, 1, 6, 16)] * 2],
        **GROUPS,
        **more,
    )
POSITIONS = Uniform(0, 6, shape=[2, 3], dtype=np.int64)
add("RotaryEmbedding", [X, POSITIONS, *[normal(6, 2)] * 2], [X])
add(
    "RotaryEmbedding_partial",
    [X, np.array([2]), *[normal(6, 2)] * 2],
    [X],
    interleaved=1,
    num_heads=1,
    rotary_embedding_dim=4,
)

IDS = [Uniform(0, end, shape=[2, 3], dtype=np.int32) for end in (9, 2)]
add(
    "EmbedLayerNormalization",
    [*IDS, normal(9, 8), normal(4, 8), normal(2, 8), ROW, ROW, PADDING],
    [X, int32([0, 0]), X],
)
add("LayerNormalization", [X, ROW, ROW], [X])
add("SimplifiedLayerNormalization", [X, ROW], [X], epsilon=0.01)
add("SkipLayerNormalization", [X, normal(3, 8), ROW, ROW, ROW], [X, None, None, X])
add("SkipLayerNormalization_float16", [HALF, HALF, HALF_ROW, HALF_ROW], [HALF])
add("SkipLayerNormalization_statistics", [X, X, ROW], [X, *[normal(2, 3, 1)] * 2])
add("SkipSimplifiedLayerNormalization", [X, X, ROW], [X, None, None, X])
add("GroupNorm", [normal(1, 2, 3, 8), ROW, ROW], [normal(1, 2, 3, 8)], groups=2, activation=1)

add("Gelu", [X], [X])
add("BiasGelu", [X, ROW], [X])
add("FastGelu", [X, ROW], [X])
add("QuickGelu", [X], [X])
add("BiasSplitGelu", [X, ROW], [normal(2, 3, 4)])

add("FusedMatMul", [X, X], [normal(2, 3, 3)], alpha=0.35, transB=1)
add("FusedMatMul_batches", [X, X], [normal(3, 8, 8)], transA=1, transBatchA=1, transBatchB=1)
add(
    "FusedGemm",
    [normal(3, 4), normal(8, 4), ROW],
    [normal(3, 8)],
    transB=1,
    activation="LeakyRelu",
    activation_alpha=0.1,
)
IMAGE = normal(1, 4, 3, 3)
add(
    "FusedConv",
    [IMAGE, normal(4, 2, 3, 3), normal(4), IMAGE],
    [IMAGE],
    group=2,
    pads=[1, 1, 1, 1],
    activation="Clip",
    activation_params=[-1.0, 2.0],
)
add(
    "MoE_swiglu",
    [X, normal(6, 4), normal(4, 12, 8), normal(4, 12), normal(4, 8, 6), normal(4, 8)],
    [X],
    k=2,
    normalize_routing_weights=1,
    activation_type="swiglu",
    swiglu_fusion=1,
)

# The optimiser makes a FusedMatMul of this.
suite.onnx(
    "transposed_times_vector",
    "g (float[2, 2] a, float[2] b) => (float[2] y) { t = Transpose(a) y = MatMul(t, b) }",
    opset=14,
    inputs={"a": [[1, 2], [3, 4]], "b": [1, 10]},
    known={"y": [31, 42]},
)
