"""Products, norms, recurrent layers and losses."""

import numpy as np

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators.family import (
    IMAGES,
    MATRICES,
    NOT_SCALAR,
    OperatorFamily,
    require_elements,
)

FAMILY = OperatorFamily()

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_HIDDEN = 3


@FAMILY.add("MatMul", ranks=NOT_SCALAR)
def matmul(g: Builder, op: str, x: Value) -> Value:
    inner = x.shape[-1]
    shape = g.pick(
        "right", (inner, 4), (inner,), (inner, 1), (*x.shape[:-2], inner, 3), (1, inner, 4)
    )
    is_input = g.flag("two inputs")
    return g.MatMul(x, (g.input if is_input else g.weights)(*shape, dtype=x.dtype))


@FAMILY.add("Gemm", ranks=[2])
def gemm(g: Builder, op: str, x: Value) -> Value:
    flips = {name: g.pick(name, None, 1) for name in ("transA", "transB")}
    rows, inner = x.shape[:: -1 if flips["transA"] else 1]
    right = g.weights(*(inner, 4)[:: -1 if flips["transB"] else 1], dtype=x.dtype)
    shape = g.pick("bias", (4,), (), (rows, 1), (rows, 4), *[None] * (g.opset >= 11))
    bias = None if shape is None else g.graph.constant(g.weights(*shape, dtype=x.dtype))
    factors = {name: g.pick(name, None, 2, 0, -1) for name in ("alpha", "beta")}
    return g.Gemm(x, right, bias, **flips, **factors)


@FAMILY.add("Einsum", ranks=MATRICES)
def einsum(g: Builder, op: str, x: Value) -> Value:
    equations = ("...ij,...kj->...ik", "...ij->...ji", "...ij->...i", "...ij,...ij", "...i,...j")
    equation = g.pick("equation", *equations, *["...ii->...i"] * (x.shape[-1] == x.shape[-2]))
    return g.Einsum(x, *[g.like(x)] * ("," in equation), equation=equation)


@FAMILY.add("Det", ranks=MATRICES)
def determinant(g: Builder, op: str, x: Value) -> Value:
    return g.Det(g.input(*x.shape[:-2], 3, 3, dtype=x.dtype))


@FAMILY.add("BatchNormalization", ranks=(4, 3, 2, 5))
def batch_norm(g: Builder, op: str, x: Value) -> Value:
    gain, shift, mean = (g.weights(x.shape[1], dtype=x.dtype) for _ in range(3))
    variance = g.positives(x.shape[1], dtype=x.dtype)
    return g.op(op, x, gain, shift, mean, variance, epsilon=g.pick("epsilon", None, 0.5))


@FAMILY.add("InstanceNormalization", "GroupNormalization", ranks=IMAGES)
def group_norm(g: Builder, op: str, x: Value) -> Value:
    require_elements(x)
    gain, shift = (g.weights(x.shape[1], dtype=x.dtype) for _ in range(2))
    groups = g.pick("groups", 1, x.shape[1]) if op == "GroupNormalization" else None
    return g.op(op, x, gain, shift, num_groups=groups, epsilon=g.pick("epsilon", None, 0.5))


@FAMILY.add("LayerNormalization", "RMSNormalization", ranks=NOT_SCALAR)
def layer_norm(g: Builder, op: str, x: Value) -> Value:
    axis = g.axis(x)
    shape = g.pick("gain", x.shape[axis:], x.shape[-1:], (1,), x.shape)
    count = g.pick("weights", 2, 1) if op == "LayerNormalization" else 1
    weights = [g.weights(*shape, dtype=x.dtype) for _ in range(count)]
    return g.op(op, x, *weights, axis=axis, epsilon=g.pick("epsilon", None, 0.5))


@FAMILY.add("LpNormalization", ranks=NOT_SCALAR)
def lp_norm(g: Builder, op: str, x: Value) -> Value:
    return g.op(op, x, axis=g.axis(x), p=g.pick("p", None, 1))


@FAMILY.add("MeanVarianceNormalization", ranks=[4])
def variance_norm(g: Builder, op: str, x: Value) -> Value:
    """On an input of its own: its function is for float32, and may divide by zero."""
    with g.exactly():
        axes = g.pick("axes", [0, 2, 3], [2, 3], [1, 2])
        return g.op(op, g.input(2, 3, 4, 2, dtype="float32"), axes=axes)


@FAMILY.add("LRN", ranks=[4])
def local_norm(g: Builder, op: str, x: Value) -> Value:
    return g.LRN(x, size=g.pick("size", 3, 1, 5), alpha=0.5, beta=g.pick("beta", None, 0.5))


@FAMILY.add(*_GATES, ranks=[3])
def recurrent(g: Builder, op: str, x: Value) -> Value:
    require_elements(x)
    direction = g.pick("direction", None, "reverse", "bidirectional")
    ways, rows = 1 + (direction == "bidirectional"), _GATES[op] * _HIDDEN
    steps, batch, width = x.shape
    y, last = g.several(
        op,
        2,
        x,
        g.weights(ways, rows, width, dtype=x.dtype),
        g.weights(ways, rows, _HIDDEN, dtype=x.dtype),
        g.pick("bias", None, g.weights(ways, 2 * rows, dtype=x.dtype)),
        g.pick("lengths", None, g.rng("lengths").integers(1, steps + 1, batch).astype(np.int32)),
        g.pick("state", None, g.weights(ways, batch, _HIDDEN, dtype=x.dtype)),
        hidden_size=_HIDDEN,
        direction=direction,
        linear_before_reset=g.pick("linear first", None, 1) if op == "GRU" else None,
    )
    g.shown.append(last)
    return y


@FAMILY.add("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", ranks=MATRICES)
def loss(g: Builder, op: str, x: Value) -> Value:
    require_elements(x)
    labels = g.rng("labels").integers(x.shape[1], size=(x.shape[0], *x.shape[2:]))
    weights = g.pick("weights", None, g.positives(x.shape[1], dtype=x.dtype))
    reduction = g.pick("reduction", "none", "sum", None)
    ignored = g.pick("ignored", None, 0) if reduction else None
    return g.op(op, x, labels, weights, reduction=reduction, ignore_index=ignored)
