"""Norms as exporters spell them out, and what is fused around them."""

from collections.abc import Sequence

import numpy as np
import onnx

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.patterns.family import PatternFamily

FAMILY = PatternFamily()

_BATCH, _TOKENS, _WIDTH, _HEADS = 2, 4, 4, 2
_SIZES = ("batch", "tokens")


@FAMILY.add(weight=4)
def layer_norm(g: Builder) -> Value:
    x = g.input(ranks=(3, 2, 1, 4))
    wide = g.Cast(x, to=onnx.TensorProto.FLOAT) if g.flag("in float32") else x
    axes = g.axes(x)
    mean = _mean(g, wide, axes)
    centred = g.Sub(wide, mean)
    unit = g.Div(g.Sub(wide, mean) if g.flag("two Subs") else centred, _root(g, centred, axes))
    unit = unit if wide is x else g.Cast(unit, to=x.element)
    usual = x.shape[min(axis % x.rank for axis in axes) :]
    return g.Add(g.Mul(unit, g.beside(x, *usual)), g.beside(x, *usual))


@FAMILY.add(weight=3)
def rms_norm(g: Builder) -> Value:
    x = g.input(ranks=(3, 2, 1, 4))
    wide = g.Cast(x, to=onnx.TensorProto.FLOAT) if g.flag("in float32") else x
    root = _root(g, wide, g.axes(x))
    above = g.like(wide) if g.flag("of another") else wide
    unit = g.Mul(above, g.Reciprocal(root)) if g.flag("by Reciprocal") else g.Div(above, root)
    return g.Mul(unit if wide is x else g.Cast(unit, to=x.element), g.beside(x))


@FAMILY.add(since=17, weight=3)
def skip_norm(g: Builder) -> Sequence[Value]:
    x = g.input(ranks=(3, 2, 4))
    y = g.MatMul(x, g.weights(x.shape[-1], x.shape[-1])) if g.flag("after a product") else x
    y = g.Add(y, g.beside(y)) if g.flag("bias") else y
    skip = g.pick("skip", x.shape, x.shape[1:], (1, *x.shape[1:]), (*x.shape[:-1], 1))
    return _norm(g, g.Add(y, g.input(*skip)))


@FAMILY.add(opset=12, since=11, weight=0.2)
def embedded_attention(g: Builder) -> Value:
    """The start of BERT."""

    def fed(rows: int) -> Value:
        low = -rows if g.flag("negative ids") else 0
        ids = g.rng("ids").integers(low, rows, (_BATCH, _TOKENS))
        return g.graph.input(ids.astype(g.pick("ids' type", "int64", "int32")), _SIZES)

    def looked_up(ids: Value) -> Value:
        return g.Gather(g.weights(_WIDTH + 1, _WIDTH), ids)

    words = fed(_WIDTH)
    start, step = g.pick("first position", 0, 1), g.pick("positions' step", 1, 2)
    with g.exactly():
        length = g.Gather(g.Shape(words), 1)
        counted = g.Unsqueeze(g.Range(start, g.Add(length, 1) if start else length, step), axes=[0])
        places = g.Expand(counted, g.Shape(words)).sized(_BATCH, _TOKENS)
    total = g.Add(looked_up(words), looked_up(places))
    if not g.flag("no segments"):
        with g.scope("segments"):
            total = g.Add(total, looked_up(fed(_WIDTH)))
    with g.exactly():
        return _attend(g, total)


@FAMILY.add(opset=12, since=11, weight=0.6)
def attention(g: Builder) -> Value:
    """A layer of BERT."""
    return _attend(g, g.graph.input(g.weights(_BATCH, _TOKENS, _WIDTH), [*_SIZES, _WIDTH]))


def _attend(g: Builder, x: Value) -> Value:
    size = _WIDTH // _HEADS
    with g.exactly():
        centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
        root = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-5))
        x = g.Add(g.Mul(g.Div(centred, root), g.weights(_WIDTH)), g.weights(_WIDTH))

    def dense(y: Value) -> Value:
        with g.exactly():
            return g.Add(g.MatMul(y, g.weights(_WIDTH, _WIDTH)), g.weights(_WIDTH))

    def heads(*perm: int) -> Value:
        return g.Transpose(g.Reshape(dense(x), [0, 0, _HEADS, size]), perm=[*perm])

    scores = g.Div(g.MatMul(heads(0, 2, 1, 3), heads(0, 2, 3, 1)), size**0.5)
    kept = np.array(g.pick("mask", [1, 1, 1, 0], [0, 1, 0, 1], [1, 2, 1, 0], [0, 0, 0, 0]))
    mask = g.graph.input(
        np.stack([kept] * _BATCH).astype(g.pick("mask's type", "int64", "int32")), _SIZES
    )
    mask = g.Unsqueeze(g.Unsqueeze(mask, axes=[1]), axes=[g.pick("mask's axis", 2, 3)])
    penalty = g.Mul(g.Sub(1, g.Cast(mask, to=x.element)), g.pick("penalty", -10000.0, -1.0))
    shares = g.Softmax(g.Add(scores, penalty), axis=g.pick("axis", 3, -1, 2))
    mixed = g.Transpose(g.MatMul(shares, heads(0, 2, 1, 3)), perm=[0, 2, 1, 3])
    return g.Add(dense(g.Reshape(mixed, [0, 0, _WIDTH])), x)


@FAMILY.add()
def l2_norm(g: Builder) -> Value:
    x = g.input(ranks=(3, 2, 4))
    total = g.ReduceSum(g.Pow(x, 2.0), axes=g.axes(x), keepdims=g.pick("keepdims", 1, 0))
    return g.Div(x, g.Sqrt(g.op(g.pick("guard", "Add", "Max"), total, 0.01)))


def _mean(g: Builder, x: Value, axes: list[int]) -> Value:
    with g.scope("mean"):
        own = g.axes(x) if g.flag("other axes") else axes
        return g.ReduceMean(x, axes=own, keepdims=g.pick("keepdims", 1, 0))


def _root(g: Builder, x: Value, axes: list[int]) -> Value:
    square = g.Mul(x, x) if g.flag("squared by Mul") else g.Pow(x, 2.0)
    epsilon = g.pick("epsilon", 1e-5, 0.5, None)
    mean = _mean(g, square, axes)
    return g.Sqrt(g.Add(mean, epsilon or g.positives(*mean.shape[-2:], dtype=x.dtype)))


def _norm(g: Builder, x: Value) -> Sequence[Value]:
    axis = g.axis(x, "norm's axis")
    shape = g.pick("gain", x.shape[-1:], x.shape[axis:], (1,))
    weights = [g.weights(*shape) for _ in range(g.pick("weights", 2, 1))]
    count, epsilon = g.pick("outputs", 1, 3), g.pick("epsilon", 1e-5, None, 0.5)
    y, *rest = g.several("LayerNormalization", count, x, *weights, axis=axis, epsilon=epsilon)
    return g.Neg(y), *rest
