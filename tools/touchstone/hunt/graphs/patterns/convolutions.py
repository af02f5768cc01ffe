"""Convolutions and pools, and what is folded into them."""

from collections.abc import Sequence

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators import table
from touchstone.hunt.graphs.patterns.activations import any_activation
from touchstone.hunt.graphs.patterns.family import PatternFamily

FAMILY = PatternFamily()

_BLOCK = 16  # Engines lay channels out in blocks of up to this many.


@FAMILY.add(weight=2)
def convolution_and_constant(g: Builder) -> Value:
    y = _convolved(g)
    usual = (y.shape[1], *[1] * (y.rank - 2))
    return g.op(g.pick("by", "Add", "Mul", "Div"), y, g.beside(y, *usual))


@FAMILY.add()
def constant_and_convolution(g: Builder) -> Value:
    x = g.input(ranks=[4])
    x = g.op(g.pick("by", "Mul", "Add"), x, g.beside(x, x.shape[1], 1, 1))
    return table.apply(g, x, "Conv")


@FAMILY.add()
def convolution_and_batch_norm(g: Builder) -> Value:
    return table.apply(g, _convolved(g), "BatchNormalization")


@FAMILY.add(weight=3)
def activated_convolution(g: Builder) -> Value:
    y = _convolved(g)
    residual = g.pick("residual", None, y.shape, (1, *y.shape[1:]), (*y.shape[:-1], 1))
    return any_activation(g, g.Add(y, g.input(*residual)) if residual else y)


@FAMILY.add(weight=5)
def padded_window(g: Builder) -> Value:
    x = g.input(ranks=(4, 3))
    before, after = g.pick("before", 1, 0, 2, -1), g.pick("after", 1, 0, 3, -1)
    outer, sides = g.pick("outer", [0, 0], [0, 1], [1, 0]), x.rank - 2
    pads = [*outer, *[before] * sides, *outer, *[after] * sides]
    value = {"value" if g.opset < 11 else "constant_value": g.pick("value", None, 0, 1)}
    if g.opset >= 18 and g.flag("axes named"):
        value["axes"] = [*range(x.rank)][::-1]  # type: ignore[assignment]
    padded = g.Pad(x, pads=pads, mode=g.pick("mode", None, "constant", "edge"), **value)
    if g.flag("cast"):
        padded = g.Cast(padded, to=x.element)
    return table.apply(g, padded, "Conv", "MaxPool", "AveragePool")


@FAMILY.add(["float32"], weight=6)
def blocked_layout(g: Builder) -> Sequence[Value]:
    """What follows a wide convolution is kept in its layout."""
    channels = g.pick("channels", _BLOCK, 3, 20)
    x = g.input(g.pick("batch", 1, 2), channels, 4, 4)
    if g.flag("channels last"):
        x = g.Transpose(g.input(1, 4, 4, channels), perm=[0, 3, 1, 2])

    def convolved(kernel: int = 1) -> Value:
        return g.Conv(x, g.weights(g.pick("made", _BLOCK, 20), channels, kernel, kernel))

    pools = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
    joins = ("Add", "Mul", "Sum", "Concat")
    step = g.pick("next", *pools, *joins, "Conv", "BatchNormalization", "Resize", "Transpose", "")
    y = convolved()
    if step in joins:
        other = g.pick("other", convolved(), convolved(4), y, g.like(y))
        y = g.op(step, y, other, axis=g.axis(y) if step == "Concat" else None)
    elif step:
        y = table.OPERATORS[step].apply(g, y)
    return [any_activation(g, y) if not step or g.flag("activated") else y]


def _convolved(g: Builder) -> Value:
    return table.apply(g, g.input(ranks=(4, 3, 5)), "Conv", "ConvTranspose")
