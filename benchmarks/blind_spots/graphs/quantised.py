"""Quantised layers, in QDQ and in operator form."""

from typing import Any

import numpy as np

from benchmarks.blind_spots.graphs.builder import (
    INT32,
    GraphFamily,
    Input,
    Term,
    cast,
    floats,
    ints,
    let,
    op,
    scores,
    w,
)

GRAPHS = add = GraphFamily("quantised")
X, IMAGE = floats(4, 16), floats(1, 3, 8, 8)
ZERO, MIDDLE = np.int8(0), np.uint8(128)


def fake(x: Term, scale: float = 0.02, zero: object = MIDDLE) -> Any:
    return op.DequantizeLinear(op.QuantizeLinear(x, scale, zero), scale, zero)


def narrow(*shape: int) -> Any:
    """Within 7 bits, so that no CPU's 16-bit partial sums saturate."""
    return np.clip(w(*shape) * 100, -63, 63).astype(np.int8)


def stored(*shape: int) -> Any:
    return op.DequantizeLinear(narrow(*shape), 0.01, ZERO)


def dynamic(x: Term, *shape: int) -> Any:
    q, scale, zero = op.DynamicQuantizeLinear(x, results=3)
    return cast(op.MatMulInteger(q, narrow(*shape), zero)) * (scale * 0.01)


add("linear", lambda x: fake(fake(x) @ stored(16, 8)), x=X)
add("two_layers", lambda x: fake(op.Relu(fake(fake(x) @ stored(16, 16)))) @ stored(16, 4), x=X)
add(
    "convolution",
    lambda x: fake(op.Relu(op.Conv(fake(x), stored(4, 3, 3, 3), pads=[1] * 4))),
    x=IMAGE,
)
add(
    "per_channel",
    lambda x: op.Conv(
        fake(x), op.DequantizeLinear(narrow(3, 3, 1, 1), [0.01, 0.02, 0.005], axis=0)
    ),
    x=IMAGE,
)
add(
    "blocks",
    lambda x: op.Tanh(
        x @ op.DequantizeLinear(narrow(16, 4), np.abs(w(2, 4)) / 50, axis=0, block_size=8)
    ),
    x=X,
)
add("residual", lambda x, y: fake(fake(x) + fake(y, 0.01), 0.03), x=X, y=X)
add(
    "gate",
    lambda x: let(fake(x), lambda q: fake(q * fake(op.Sigmoid(q), 1 / 256, np.uint8(0)))),
    x=X,
)
add(
    "pooled",
    lambda x: fake(op.AveragePool(fake(x), kernel_shape=[3, 3], strides=[2, 2]), 0.005),
    x=IMAGE,
)
add("joined", lambda x, y: fake(op.Concat(fake(x), fake(op.LeakyRelu(y), 0.01), axis=1)), x=X, y=X)
add(
    "probabilities", lambda x: fake(op.Softmax(fake(x @ w(16, 6), 0.05)), 1 / 256, np.uint8(0)), x=X
)
add("coarse", lambda x: fake(x, 4.0) @ stored(16, 4) + w(4), x=X)
add("saturating", lambda x: fake(x * 2.0, 1e-4, ZERO) @ w(16, 4), x=X)
add("dynamic", lambda x: dynamic(x, 16, 8) + w(8), x=X)
add("dynamic_twice", lambda x: dynamic(op.Gelu(dynamic(x, 16, 16)), 16, 4), x=X)
add(
    "operator_product",
    lambda x: op.DequantizeLinear(
        op.QLinearMatMul(
            op.QuantizeLinear(x, 0.01, MIDDLE),
            0.01,
            MIDDLE,
            narrow(16, 8),
            0.01,
            ZERO,
            0.02,
            MIDDLE,
        ),
        0.02,
        MIDDLE,
    ),
    x=X,
)
add(
    "operator_convolution",
    lambda x: op.MaxPool(
        op.QLinearConv(
            op.QuantizeLinear(x, 0.01, MIDDLE),
            0.01,
            MIDDLE,
            narrow(2, 3, 3, 3),
            0.01,
            ZERO,
            0.02,
            MIDDLE,
        ),
        kernel_shape=[2, 2],
    ),
    x=IMAGE,
)
add(
    "pixels",
    lambda x: op.Sigmoid(
        op.Conv(op.Min(op.DequantizeLinear(x, 1 / 255), 0.9) - 0.5, w(2, 3, 3, 3))
    ),
    x=Input(2, (1, 3, 6, 6), (0, 256)),
)
add(
    "integer_convolution",
    lambda x: (
        cast(op.Relu(op.ConvInteger(x, narrow(2, 3, 3, 3).view(np.uint8), MIDDLE) + np.int32(9000)))
        * 1e-4
    ),
    x=Input(2, (1, 3, 6, 6), (0, 256)),
)
add(
    "table",
    lambda i: op.LayerNormalization(op.DequantizeLinear(op.Gather(narrow(60, 8), i), 0.01), w(8)),
    ids=ints(60, 2, 5),
)
add(
    "attention",
    lambda x: let(
        fake(x), lambda q: fake(op.Softmax(fake(scores(q, q), 0.05)), 1 / 256, np.uint8(0)) @ q
    ),
    x=floats(1, 6, 8),
)
add("by_hand", lambda x: op.Clip(op.Round(x / 0.05), -128.0, 127.0) * 0.05 @ w(16, 4), x=X)
add(
    "fixed_point",
    lambda x: op.Clip(
        cast(x * 64.0, INT32) * np.int32(77) / np.int32(128), np.int32(-100), np.int32(100)
    ),
    x=X,
)
