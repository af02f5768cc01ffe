"""Workarounds for the operators whose axes, ranks or steps PopART is particular about."""

import numpy as np

from touchstone.popart.draft import Draft


def slice_(node: Draft) -> None:
    """PopART steps only by 1 or -1, and does not clamp bounds that cross or start past an end."""
    if node.version < 10:  # It has no steps.
        return
    shape, cuts = node.input_type.shape, _cuts(node)
    if all(_is_plain(cut, shape[axis]) for axis, cut in cuts.items()):
        return
    result = node.inputs[0]
    for axis, cut in cuts.items():
        # Going backward from before the first element, Python gives nothing and ONNX starts at it.
        places = range(shape[axis])[max(cut.start, -shape[axis]) : cut.stop : cut.step]
        if places != range(shape[axis]):
            result = node.graph.take(result, places, axis)
    node.become("Identity", result)


def _cuts(node: Draft) -> dict[int, slice]:
    given = map(node.parameter, range(1, 5))
    starts, ends, axes, steps = (list(map(int, [] if each is None else each)) for each in given)
    rows = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    return {axis % len(node.input_type.shape): slice(*bounds) for axis, *bounds in rows}


def _is_plain(cut: slice, size: int) -> bool:
    start, stop, step = cut.indices(size)
    return (step == 1 and start <= stop) or (
        step == -1 and start >= stop and -size <= cut.start < size
    )


def batch_normalization(node: Draft) -> None:
    """PopART needs a rank of 3 or more."""
    axes = list(range(len(node.input_type.shape), 3))
    if axes and not any(node.outputs[1:]):
        node.attributes.pop("spatial", None)  # With no spatial axis, it made no difference.
        node.inputs[0] = node.graph.apply("Unsqueeze", node.inputs[0], axes=axes)
        node.then("Squeeze", axes=axes)


def top_k(node: Draft) -> None:
    """PopART refuses a negative axis, even the default."""
    if (axis := node.attributes.get("axis", -1)) < 0:
        node.attributes["axis"] = axis + len(node.input_type.shape)


def one_hot(node: Draft) -> None:
    """The only negative axis that PopART knows is -1."""
    if (axis := node.attributes.get("axis", -1)) < -1:
        node.attributes["axis"] = axis + len(node.output_shape)


def expand(node: Draft) -> None:
    """PopART writes past a shape that has fewer axes than the input."""
    if node.graph.constants[node.inputs[1]].size < len(node.output_shape):
        node.inputs[1] = node.graph.constant(node.output_shape, np.int64)
