"""Convolutions, pools, normalisations and recurrent layers, at older opsets and rarer settings."""

from typing import Any

import numpy as np

from models.operator_versions_common import (
    INF,
    NAN,
    Nodes,
    any_integers,
    empty,
    floats,
    normal,
    uniform,
)
from touchstone.authoring import Suite

suite = Suite(adapt=True)
add = Nodes(suite).add

LINE, IMAGE, VOLUME = normal(2, 4, 9), normal(2, 4, 7, 6), normal(1, 4, 5, 4, 3)

for auto_pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
    label, padded = auto_pad.lower(), dict[str, Any](auto_pad=auto_pad, strides=[2, 1])
    add("Conv", label, 11, IMAGE, normal(3, 4, 2, 4), **padded)
    add("ConvTranspose", label, 11, IMAGE, normal(4, 2, 3, 2), **padded)
    add("MaxPool", label, [7, 12], IMAGE, kernel_shape=[2, 4], **padded)
    add("AveragePool", label, [7, 19], IMAGE, kernel_shape=[2, 4], **padded)
    add("LpPool", label, 11, IMAGE, kernel_shape=[2, 4], **padded)

add(
    "Conv",
    "groups",
    7,
    IMAGE,
    normal(6, 2, 3, 2),
    normal(6),
    group=2,
    pads=[2, 0, 1, 1],
    dilations=[2, 1],
)
add("Conv", "depthwise_1d", 7, LINE, normal(8, 1, 3), group=4, strides=[2])
add("Conv", "3d", 7, VOLUME, normal(2, 4, 2, 3, 1), pads=[0, 1, 0, 1, 0, 2])
add("Conv", "same_dilated", 11, IMAGE, normal(3, 4, 2, 2), auto_pad="SAME_UPPER", dilations=[3, 2])
add("Conv", "same_long_stride", 11, LINE, normal(3, 4, 1), auto_pad="SAME_UPPER", strides=[5])
add("Conv", "empty_batch", 11, empty(0, 4, 5), normal(3, 4, 2))
add("Conv", "float16", 11, normal(1, 2, 5, dtype=np.float16), normal(3, 2, 2, dtype=np.float16))
add("ConvTranspose", "groups", [7, 11], IMAGE, normal(4, 3, 2, 2), normal(6), group=2)
add(
    "ConvTranspose",
    "output_padding",
    7,
    LINE,
    normal(4, 2, 3),
    strides=[3],
    pads=[2, 1],
    output_padding=[2],
    dilations=[2],
)
add(
    "ConvTranspose",
    "output_shape",
    11,
    IMAGE,
    normal(4, 2, 3, 3),
    strides=[2, 2],
    output_shape=[14, 10],
)
add("ConvTranspose", "3d", 7, VOLUME, normal(4, 1, 2, 1, 2), strides=[1, 2, 2])
add(
    "DeformConv",
    "groups",
    19,
    normal(2, 4, 5, 4),
    normal(6, 2, 2, 2),
    normal(2, 16, 3, 2),
    normal(6),
    uniform(0, 1, 2, 8, 3, 2),
    group=2,
    offset_group=2,
    strides=[2, 1],
    dilations=[1, 2],
    pads=[1, 0, 0, 0],
)
add(
    "Col2Im",
    "dilated",
    18,
    normal(2, 8, 12),
    [5, 6],
    [2, 2],
    dilations=[2, 1],
    strides=[1, 2],
    pads=[1, 0, 0, 1],
)

UNEVEN: dict[str, Any] = {"kernel_shape": [3, 3], "pads": [0, 1, 2, 0]}
CEIL: dict[str, Any] = {
    "kernel_shape": [3, 3],
    "pads": [1, 1, 0, 1],
    "strides": [2, 2],
    "ceil_mode": 1,
}
add("MaxPool", "uneven_pads", 7, IMAGE, **UNEVEN)
add("MaxPool", "indices", [8, 12], IMAGE, outputs=2, **UNEVEN)
add("MaxPool", "column_major", 8, IMAGE, kernel_shape=[2, 3], storage_order=1, outputs=2)
add("MaxPool", "column_major_3d", 8, VOLUME, kernel_shape=[2, 2, 2], storage_order=1, outputs=2)
add("MaxPool", "ceil", 10, IMAGE, **CEIL)
add("MaxPool", "dilated", 10, LINE, kernel_shape=[3], dilations=[2], pads=[1, 2])
add("MaxPool", "same_dilated", 12, LINE, kernel_shape=[2], dilations=[3], auto_pad="SAME_UPPER")
add("MaxPool", "int8", 12, any_integers(np.int8, 1, 2, 4, 4), **UNEVEN)
add(
    "MaxPool",
    "infinities",
    12,
    floats([[-INF, -INF, 1, INF, -2]]),
    kernel_shape=[2],
    pads=[1, 1],
    known=[[[-INF, -INF, 1, INF, INF, -2]]],
)
for include in (0, 1):
    label = "with_pads" if include else "without_pads"
    add("AveragePool", f"uneven_{label}", [7, 19], IMAGE, count_include_pad=include, **UNEVEN)
    add("AveragePool", f"ceil_{label}", [10, 19], IMAGE, count_include_pad=include, **CEIL)
add(
    "AveragePool",
    "nan",
    11,
    floats([[1, NAN, 3, 5]]),
    kernel_shape=[2],
    pads=[1, 1],
    known=[[[1, NAN, NAN, 4, 5]]],
)
add("AveragePool", "same_dilated", 19, LINE, kernel_shape=[2], dilations=[3], auto_pad="SAME_LOWER")
add("LpPool", "uneven_pads", [7, 18], IMAGE, p=3, **UNEVEN)
add("LpPool", "ceil", 18, IMAGE, p=1, **CEIL)
add("GlobalLpPool", "cubes", 7, IMAGE, p=3)
add("GlobalAveragePool", "3d", 7, VOLUME)
add("GlobalMaxPool", "1d", 7, LINE)
add(
    "MaxUnpool",
    "pads",
    [9, 11],
    normal(1, 2, 2),
    np.array([[[0, 2], [4, 5]]], np.int64),
    kernel_shape=[3],
    strides=[2],
    pads=[1, 1],
)


def statistics(*shape: int) -> list[Any]:
    return [normal(*shape), normal(*shape), normal(*shape), uniform(0.5, 2, *shape)]


add(
    "BatchNormalization",
    "inference",
    [7, 9, 11, 14],
    IMAGE,
    *statistics(4),
    epsilon=0.01,
    momentum=0.5,
)
add("BatchNormalization", "per_activation", 7, LINE, *statistics(4, 9), spatial=0)
add("BatchNormalization", "matrix", 9, normal(5, 4), *statistics(4))
add("BatchNormalization", "vector", 9, normal(5), *statistics(1))
add(
    "BatchNormalization",
    "training",
    14,
    LINE,
    *statistics(4),
    training_mode=1,
    momentum=0.25,
    outputs=3,
)
add("InstanceNormalization", "1d", 7, LINE, normal(4), normal(4), epsilon=0.1)
add("LayerNormalization", "statistics", 17, LINE, normal(4, 9), axis=1, outputs=3)
add("LayerNormalization", "broadcast_scale", 17, LINE, normal(9), normal(4, 1), axis=1)
add("LayerNormalization", "offset", 17, uniform(99, 101, 3, 8), normal(8))
add(
    "LayerNormalization", "float16", 17, normal(3, 8, dtype=np.float16), normal(8, dtype=np.float16)
)
add("GroupNormalization", "1d", 21, LINE, normal(4), normal(4), num_groups=2)
add("RMSNormalization", "two_axes", 23, LINE, normal(4, 9), axis=-2, epsilon=0.1)
add("MeanVarianceNormalization", "axes", [9, 13], IMAGE, axes=[1, 3])
add("LpNormalization", "zeros", 7, floats([0, 0], [3, -4]), known=[[0, 0], [0.6, -0.8]])
add("LpNormalization", "l1", 7, LINE, axis=1, p=1)
add("LRN", "odd", 7, IMAGE, size=3, alpha=0.5, beta=0.6, bias=2.0)
add("LRN", "even", 7, IMAGE, size=2, alpha=0.5)
add("LRN", "1d", 13, LINE, size=3, alpha=0.5)

STEPS, BATCH, FEATURES, HIDDEN = 4, 3, 2, 5


def recurrent(op: str, label: str, opset: int, *, short: bool = False, **attributes: Any) -> None:
    """A recurrent layer with every input and output."""
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * HIDDEN
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    batch_first = attributes.get("layout")
    x = normal(BATCH, STEPS, FEATURES) if batch_first else normal(STEPS, BATCH, FEATURES)
    state = uniform(
        -0.2, 0.2, *((BATCH, directions) if batch_first else (directions, BATCH)), HIDDEN
    )
    weights = [
        uniform(-0.5, 0.5, directions, *shape)
        for shape in ([gates, FEATURES], [gates, HIDDEN], [2 * gates])
    ]
    inputs = [x, *weights, np.array([4, 1, 3], np.int32) if short else None, state]
    if op == "LSTM":
        inputs += [state, uniform(-0.5, 0.5, directions, 3 * HIDDEN)]
    add(
        op,
        label,
        opset,
        *inputs,
        outputs=3 if op == "LSTM" else 2,
        hidden_size=HIDDEN,
        **attributes,
    )


for op in ("RNN", "GRU", "LSTM"):
    for direction in ("forward", "reverse", "bidirectional"):
        recurrent(op, f"{direction}_lengths", 7, short=True, direction=direction)
    recurrent(op, "clip", 7, clip=1.0)
    recurrent(op, "batch_first", 14, layout=1, direction="bidirectional")
for activation in ("Relu", "Sigmoid", "Softsign", "Softplus", "LeakyRelu", "HardSigmoid", "Elu"):
    recurrent("RNN", activation.lower(), 7, activations=[activation])
recurrent(
    "RNN",
    "two_activations",
    7,
    direction="bidirectional",
    activations=["Affine", "ScaledTanh"],
    activation_alpha=[0.5, 1.5],
    activation_beta=[0.25, 0.75],
)
recurrent("GRU", "linear_before_reset", 7, linear_before_reset=1, short=True)
recurrent(
    "GRU",
    "activations",
    7,
    activations=["HardSigmoid", "LeakyRelu"],
    activation_alpha=[0.3, 0.2],
    activation_beta=[0.4],
)
recurrent(
    "LSTM", "activations", 7, activations=["Sigmoid", "Elu", "Softsign"], activation_alpha=[0.7]
)

QUERY, KEYS = normal(2, 4, 3, 8), normal(2, 2, 5, 8)
add("Attention", "softcap_scores", 23, QUERY, KEYS, KEYS, None, KEYS, KEYS, softcap=1.5, outputs=4)
add("Attention", "causal_row_mask", 23, QUERY, KEYS, KEYS, normal(1, 5), is_causal=1)
