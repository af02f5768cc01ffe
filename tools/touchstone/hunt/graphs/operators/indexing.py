"""Operators that take or give indices."""

import numpy as np

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators.family import MATRICES, NOT_SCALAR, OperatorFamily
from touchstone.hunt.knobs import InvalidChoices
from touchstone.numerics.values import Tensor

FAMILY = OperatorFamily()


@FAMILY.add("Gather", ranks=NOT_SCALAR)
def gather(g: Builder, op: str, x: Value) -> Value:
    axis = g.axis(x)
    indices = _indices(g, x.shape[axis], *g.pick("indices", (3,), (), (1,), (2, 2), (0,)))
    with g.exactly():
        return g.Gather(x, indices.astype(g.pick("type", "int64", "int32")), axis=axis)


@FAMILY.add("GatherElements", ranks=NOT_SCALAR)
def gather_elements(g: Builder, op: str, x: Value) -> Value:
    axis = g.axis(x)
    shape = g.pick("indices", x.shape, tuple(min(size, 2) for size in x.shape))
    return g.GatherElements(x, _indices(g, x.shape[axis], *shape), axis=axis)


@FAMILY.add("GatherND", ranks=MATRICES)
def gather_nd(g: Builder, op: str, x: Value) -> Value:
    batch = g.since(12, g.pick("batch_dims", None, 1))
    shape = (*x.shape[: batch or 0], 2, g.pick("depth", *range(1, x.rank + 1 - (batch or 0))))
    return g.GatherND(x, _indices(g, min(x.shape), *shape), batch_dims=batch)


@FAMILY.add("ScatterElements", "ScatterND", ranks=NOT_SCALAR)
def scatter(g: Builder, op: str, x: Value) -> Value:
    """Only with a reduction may an index come twice."""
    newer = ["add", "mul"] * (g.opset >= 16) + ["max", "min"] * (g.opset >= 18)
    reduction = g.pick("reduction", None, *newer * (x.dtype.kind != "b"))
    count, axis = 3 if reduction else 1, g.axis(x) if op == "ScatterElements" else 0
    shape = [*x.shape]
    shape[axis] = count
    updates = g.input(*shape, dtype=x.dtype)
    with g.exactly():
        if op == "ScatterND":
            return g.ScatterND(x, _indices(g, x.shape[0], count, 1), updates, reduction=reduction)
        return g.op(
            op, x, _indices(g, x.shape[axis], *shape), updates, axis=axis, reduction=reduction
        )


@FAMILY.add("OneHot", ranks=(2, 1, 3), types_of="ArgMax")
def one_hot(g: Builder, op: str, x: Value) -> Value:
    values = np.array([0, 1], g.pick("type", "float32", "int64"))
    with g.exactly():
        indices, depth = g.ArgMax(x, axis=0), g.pick("depth", 4, 2)
    return g.OneHot(indices, np.array([depth]), values, axis=g.pick("axis", None, 0, 1))


@FAMILY.add("Compress", ranks=NOT_SCALAR)
def compress(g: Builder, op: str, x: Value) -> Value:
    axis = None if g.flag("flat") else g.axis(x)
    size = x.size if axis is None else x.shape[axis]
    return g.Compress(x, g.weights(g.pick("length", size, size // 2), dtype=bool), axis=axis)


@FAMILY.add("NonZero", ranks=NOT_SCALAR)
def non_zero(g: Builder, op: str, x: Value) -> Value:
    return g.NonZero(x)


@FAMILY.add("Unique", ranks=(1, 2))
def unique(g: Builder, op: str, x: Value) -> Value:
    """On an input of its own, since rounding decides which computed floats are equal."""
    x = g.input(*x.shape, dtype=x.dtype)
    axis, is_sorted = None if g.flag("flat") else g.axis(x), g.pick("sorted", None, 0)
    y, *rest = g.several(op, g.pick("outputs", 1, 4), x, axis=axis, sorted=is_sorted)
    g.shown += rest
    return y


def _indices(g: Builder, end: int, *shape: int) -> Tensor:
    if not end:
        raise InvalidChoices("there is nothing to index")
    low = -end if g.opset >= 11 and g.flag("negative") else 0
    return np.asarray(g.rng("indices").integers(low, end, shape))
