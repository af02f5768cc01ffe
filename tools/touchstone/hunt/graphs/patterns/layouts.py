"""Nodes that only move elements, which optimisers merge, cancel and push through others."""

import itertools
from collections.abc import Sequence

import numpy as np

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value, element_of
from touchstone.hunt.graphs.operators import shapes, table
from touchstone.hunt.graphs.patterns.family import PatternFamily
from touchstone.hunt.graphs.tensors import NUMBERS

FAMILY = PatternFamily()

_MOVES = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Concat", "Expand")
_WITH_AXES = (
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ArgMax", "Softmax", "Hardmax"),
    *("Add", "Max", "Where", "PRelu", "Pad", "Split", "Tile", "Gather", "Shape", "Resize"),
    *("MaxPool", "QuantizeLinear", "Clip", "Cast", "CastLike", "Trilu", "CumSum", *_MOVES),
)


@FAMILY.add(NUMBERS, weight=14)
def between_transposes(g: Builder) -> Value:
    x = g.input(ranks=(4, 3, 2))
    perm = shapes.permutation(g, x)
    y = table.apply(g, g.Transpose(x, perm=perm), *_WITH_AXES)
    if g.flag("left so"):
        return y
    is_undone = perm and y.rank == x.rank and not g.flag("reversed")
    return g.Transpose(y, perm=np.argsort(perm or []).tolist() if is_undone else None)


@FAMILY.add(NUMBERS, weight=4)
def moves_in_a_row(g: Builder) -> Value:
    y = g.input(ranks=(3, 2, 4, 1))
    for _ in range(g.pick("moves", 2, 3)):
        with g.scope("move"):
            y = table.apply(g, y, *_MOVES)
    return g.Neg(y)


@FAMILY.add(NUMBERS, weight=2)
def reshape_by_own_sizes(g: Builder) -> Value:
    x = g.input(ranks=(3, 4))
    measured = g.input(*x.shape[::-1]) if g.flag("of another") else x

    def size(axis: int) -> Value:
        sizes = g.Shape(measured, start=g.since(15, g.pick("start", None, 1)))
        with g.exactly():
            return g.Unsqueeze(g.Gather(sizes, np.array(axis), axis=0), axes=[0])

    first, second = g.pick("axes", (0, 1), (1, 0), (0, -1), (0, 0))
    last = g.pick("last", [-1], [x.shape[-1]], [0])
    target = g.Concat(size(first), size(second), last, axis=0)
    return g.Reshape(x, target, allowzero=g.since(14, g.pick("allowzero", None, 1))).sized(
        -1, -1, -1
    )


@FAMILY.add(NUMBERS)
def shape_of_a_node(g: Builder) -> Value:
    y = table.apply(g, g.input(), "Cast", "Transpose", "Reshape", "Unsqueeze")
    return table.apply(g, y, "Shape")


@FAMILY.add(NUMBERS)
def unsqueezed_constant(g: Builder) -> Value:
    x = g.input(ranks=(3, 2))
    return g.Add(x, table.apply(g, g.graph.constant(g.beside(x)), "Unsqueeze"))


@FAMILY.add(NUMBERS, since=11, weight=2)
def gathered_range(g: Builder) -> Value:
    x = g.input(ranks=(3, 2, 1))
    dtype = g.pick("indices", "int64", "int32")
    start, delta = g.pick("start", 0, 1, -2, 3), g.pick("delta", 1, 2, -1)
    limit = g.graph.input(np.array(g.pick("limit", 3, 0, -1, 1), dtype))
    with g.exactly():
        indices = g.Range(start, limit, delta)
    return g.Gather(x, indices, axis=g.axis(x))


@FAMILY.add(NUMBERS, since=10, weight=3)
def taken_apart(g: Builder) -> Sequence[Value]:
    """Gathers and slices that together make a split."""
    x = g.Neg(g.input(3, 3, 3))
    axis = g.axis(x)

    def part(index: int) -> Value:
        with g.scope("part"):
            how, at = g.pick("how", *ways), g.pick("place", index, index - 3, 0)
            own = g.axis(x) if g.flag("other axis") else axis
            if how == "slice":
                end, step = g.pick("end", at + 1 or 9, 9), g.pick("step", None, [2], [-1])
                return g.Slice(x, [at], [end], [own], step)
            with g.exactly():
                return g.Gather(x, np.array(at if how == "index" else [at]), axis=own)

    usual = g.pick("parts", "index", "list", "slice")
    ways = [usual, *(way for way in ("index", "list", "slice") if way != usual)]
    return [g.Neg(part(index)) for index in g.pick("order", (0, 1, 2), (2, 0, 1), (0, 1))]


@FAMILY.add(NUMBERS, since=10, weight=2)
def strided_quarters(g: Builder) -> Value:
    """YOLO's focus layer, which is a SpaceToDepth."""
    x = g.input(*g.pick("shape", (1, 2, 4, 4), (2, 1, 4, 6), (1, 3, 2, 2), (1, 2, 5, 5)))
    corners = [*itertools.product((0, 1), (0, 1))]
    order = g.pick("order", corners, [corner[::-1] for corner in corners], corners[:2] * 2)
    ends, axes = [g.pick("end", shapes.END, 4, 2)] * 2, g.pick("axes", [2, 3], [3, 2], [-2, -1])
    parts = [g.Slice(x, [*corner], ends, axes, [2, 2]) for corner in order]
    return g.Concat(*parts, axis=g.pick("axis", 1, 0, 2))


@FAMILY.add(NUMBERS)
def split_and_joined(g: Builder) -> Value:
    x = g.input(4, 4, 4)
    parts = g.several("Split", 2, x, axis=g.axis(x), split=g.pick("sizes", [2, 2], [1, 3]))
    return g.Concat(*g.pick("parts", parts, parts[::-1], parts[:1] * 2), axis=g.axis(x, "joint"))


@FAMILY.add(NUMBERS)
def shuffled_channels(g: Builder) -> Value:
    """With the second permutation it is a DepthToSpace."""
    x = g.Reshape(g.input(1, 8, 2, 2), [1, 2, 2, 2, 2, 2])
    perm = g.pick("perm", [0, 2, 1, 3, 4, 5], [0, 3, 4, 1, 5, 2], [0, 1, 4, 2, 5, 3])
    return g.Reshape(g.Transpose(x, perm=perm), g.pick("shape", [1, 2, 4, 4], [1, 8, 2, 2]))


@FAMILY.add(NUMBERS)
def expanded_operand(g: Builder) -> Value:
    x = g.input()
    wide = table.apply(g, g.Cast(x, to=element_of(g.dtype)), "Expand", "Tile")
    return g.Add(wide, g.beside(wide))
