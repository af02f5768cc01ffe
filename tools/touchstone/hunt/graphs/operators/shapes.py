"""Operators that move elements, or make them from a shape."""

import numpy as np
from onnx import numpy_helper

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators.family import MATRICES, NOT_SCALAR, OperatorFamily
from touchstone.hunt.knobs import InvalidChoices

FAMILY = OperatorFamily()

END = 2**63 - 1


def permutation(g: Builder, x: Value) -> list[int] | None:
    """By default it swaps the last two axes."""
    same = [*range(x.rank)]
    to_last, to_second = same[:1] + same[2:] + same[1:2], same[:1] + same[1:][-1:] + same[1:-1]
    others = (same, same[1:] + same[:1], same[:2][::-1] + same[2:], to_last, to_second)
    return g.pick("perm", same[:-2] + same[-2:][::-1], None, *others) or None


@FAMILY.add("Transpose")
def transpose(g: Builder, op: str, x: Value) -> Value:
    with g.scope("perm"):
        return g.Transpose(x, perm=permutation(g, x))


@FAMILY.add("Reshape")
def reshape(g: Builder, op: str, x: Value) -> Value:
    shapes = ([-1], [*x.shape[::-1]], [0, -1], [*x.shape], [1, *x.shape], [-1, *x.shape[-1:]])
    allowzero = g.since(14, g.pick("allowzero", None, 1))
    return g.Reshape(x, g.pick("shape", *shapes), allowzero=allowzero)


@FAMILY.add("Flatten", ranks=NOT_SCALAR)
def flatten(g: Builder, op: str, x: Value) -> Value:
    return g.Flatten(x, axis=x.rank if g.flag("at the end") else g.axis(x))


@FAMILY.add("Unsqueeze")
def unsqueeze(g: Builder, op: str, x: Value) -> Value:
    from_the_end = [[-1], [-1, 0]] * (g.opset >= 11)
    return g.Unsqueeze(x, axes=g.pick("axes", [0], [x.rank], [x.rank + 1, 0], *from_the_end))


@FAMILY.add("Squeeze")
def squeeze(g: Builder, op: str, x: Value) -> Value:
    if 1 not in x.shape:
        x = g.Unsqueeze(x, axes=[g.pick("new axis", *range(x.rank + 1))])
    ones = [axis for axis, size in enumerate(x.shape) if size == 1] or [0]
    from_the_end = [[ones[-1] - x.rank]] * (g.opset >= 11)
    return g.Squeeze(x, axes=g.pick("axes", ones[:1], ones, None, *from_the_end))


@FAMILY.add("Concat", ranks=NOT_SCALAR)
def concat(g: Builder, op: str, x: Value) -> Value:
    axis, shape = g.axis(x), [*x.shape]
    shape[axis] = g.pick("constant's size", 1, 0, 3)
    others = {"input": [g.like(x)], "itself": [x, x], "nothing": []}
    others["constant"] = [g.graph.constant(g.weights(*shape, dtype=x.dtype))]
    return g.Concat(x, *others[g.pick("with", *others)], axis=axis)


@FAMILY.add("Split", ranks=NOT_SCALAR)
def split(g: Builder, op: str, x: Value) -> Value:
    axis = g.axis(x)
    size = x.shape[axis]
    sizes = g.pick("sizes", [size // 2, size - size // 2], None, [size], [size, 0])
    count = 2 if sizes is None else len(sizes)
    even = g.since(18, count) if sizes is None else None
    first, *rest = g.several(op, count, x, axis=axis, split=sizes, num_outputs=even)
    g.shown += rest
    return first


@FAMILY.add("Slice", ranks=NOT_SCALAR)
def slice_(g: Builder, op: str, x: Value) -> Value:
    axes = g.axes(x)
    start, end = g.pick("start", 1, 0, -1, -9, 9), g.pick("end", END, -1, 3, 0, -END)
    step = g.since(10, g.pick("step", None, 1, 2, -1, -2))
    starts, ends, steps = [start] * len(axes), [end] * len(axes), step and [step] * len(axes)
    return g.Slice(x, starts=starts, ends=ends, steps=steps, axes=g.pick("named", axes, None))


@FAMILY.add("Tile")
def tile(g: Builder, op: str, x: Value) -> Value:
    first, last = g.pick("first", 1, 2, 0), g.pick("last", 2, 1, 3)
    return g.Tile(x, [first, *[1] * (x.rank - 2), last][: x.rank])


@FAMILY.add("Expand")
def expand(g: Builder, op: str, x: Value) -> Value:
    grown = [3 if size == 1 else size for size in x.shape]
    return g.Expand(x, g.pick("shape", [2, *x.shape], [*x.shape], grown, [1], [1, *x.shape], []))


@FAMILY.add("Pad", ranks=NOT_SCALAR)
def pad(g: Builder, op: str, x: Value) -> Value:
    mode = g.pick("mode", None, "edge", "reflect", *["wrap"] * (g.opset >= 19))
    before, after = g.pick("before", 1, 0, 2, -1), g.pick("after", 1, 0, 2, -1)
    axes = g.axes(x)
    if mode and (min(before, after) < 0 or min(x.shape[a] for a in axes) <= max(before, after)):
        raise InvalidChoices("the spec does not say what is repeated then")
    value = {"value" if g.opset < 11 else "constant_value": g.pick("value", None, 1)}
    if g.opset >= 18 and g.flag("named"):
        pads = [before] * len(axes) + [after] * len(axes)
        return g.Pad(x, pads=pads, mode=mode, axes=axes, **value)
    padded = [axis in axes or axis - x.rank in axes for axis in range(x.rank)]
    pads = [amount * is_padded for amount in (before, after) for is_padded in padded]
    return g.Pad(x, pads=pads, mode=mode, **value)


@FAMILY.add("CenterCropPad", ranks=NOT_SCALAR)
def center(g: Builder, op: str, x: Value) -> Value:
    axes = g.axes(x)
    return g.CenterCropPad(x, [g.pick("size", 3, 1, 6)] * len(axes), axes=axes)


@FAMILY.add("DepthToSpace", "SpaceToDepth", ranks=[4])
def blocks(g: Builder, op: str, x: Value) -> Value:
    _, channels, height, width = x.shape
    fits = channels % 4 == 0 if op == "DepthToSpace" else height % 2 == width % 2 == 0
    mode = g.since(11, g.pick("mode", None, "CRD")) if op == "DepthToSpace" else None
    return g.op(op, x, blocksize=2 if fits else 1, mode=mode)


@FAMILY.add("Trilu", ranks=MATRICES)
def triangle(g: Builder, op: str, x: Value) -> Value:
    with g.exactly():
        return g.Trilu(x, k=g.pick("k", None, 1, -1, 9), upper=g.pick("upper", None, 0))


@FAMILY.add("ReverseSequence", ranks=MATRICES)
def reverse(g: Builder, op: str, x: Value) -> Value:
    batch = g.pick("batch axis", 0, 1)
    lengths = g.rng("lengths").integers(0, x.shape[1 - batch] + 1, x.shape[batch])
    with g.exactly():
        return g.ReverseSequence(x, lengths, batch_axis=batch, time_axis=1 - batch)


@FAMILY.add("Shape")
def shape(g: Builder, op: str, x: Value) -> Value:
    start, end = g.pick("start", None, 1, -1, -9, 9), g.pick("end", None, -1, 1, 9, -9)
    return g.Shape(x, start=g.since(15, start), end=g.since(15, end))


@FAMILY.add("Size")
def size(g: Builder, op: str, x: Value) -> Value:
    return g.Size(x)


@FAMILY.add("ConstantOfShape", types_of="Shape")
def filled(g: Builder, op: str, x: Value) -> Value:
    value = g.pick("value", numpy_helper.from_array(np.ones(1, x.dtype)), None)
    return g.ConstantOfShape(g.Shape(x), value=value).sized(*x.shape)


@FAMILY.add("EyeLike", ranks=[2])
def eye(g: Builder, op: str, x: Value) -> Value:
    return g.EyeLike(x, k=g.pick("k", None, 1, -2, 9))


@FAMILY.add("Range", ranks=NOT_SCALAR, types_of="Size")
def count(g: Builder, op: str, x: Value) -> Value:
    start, delta = g.pick("start", 0, 1, -3), g.pick("delta", 1, 3, -1)
    with g.exactly():
        return g.Range(start, g.Size(x), delta).sized(len(range(start, x.size, delta)))
