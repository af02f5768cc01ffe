"""Rewrites valid nodes that PopART would refuse into ones that it takes, where that is exact.

A workaround edits a draft that is already at PopART's opset. It leaves alone a node that PopART
takes, so that PopART's own faults still show, and one that it cannot mend, for `prediction`.
Each pad of a pool or a convolution is placed as the oracle places it.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from touchstone.cases.rewriting import Unfit
from touchstone.numerics.values import Tensor, is_float
from touchstone.oracle.graph.operators.windows import Axis
from touchstone.popart.graph import NodeDraft

# The position of a recurrent layer's sequence_lens. Every other input but X has a row per
# direction.
_LENGTHS = 4
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def apply(node: NodeDraft) -> bool:
    """Applies the operator's workaround, and says whether the node changed. Raises Unfit."""
    before = node.copy()
    if workaround := _WORKAROUNDS.get(node.operator):
        workaround(node)
    return node != before


def _slice(node: NodeDraft) -> None:
    """PopART steps only by 1 or -1, and does not clamp bounds that cross or start past an end."""
    if node.version < 10:  # These versions have no steps.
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


def _cuts(node: NodeDraft) -> dict[int, slice]:
    given = map(node.parameter, range(1, 5))
    starts, ends, axes, steps = (list(map(int, [] if each is None else each)) for each in given)
    rows = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    return {axis % len(node.input_type.shape): slice(*bounds) for axis, *bounds in rows}


def _is_plain(cut: slice, size: int) -> bool:
    start, stop, step = cut.indices(size)
    return (step == 1 and start <= stop) or (
        step == -1 and start >= stop and -size <= cut.start < size
    )


def _batch_normalization(node: NodeDraft) -> None:
    """PopART needs a rank of 3 or more."""
    axes = list(range(len(node.input_type.shape), 3))
    if axes and not any(node.outputs[1:]):
        node.attributes.pop("spatial", None)  # With no spatial axis, it made no difference.
        node.inputs[0] = node.graph.apply("Unsqueeze", node.inputs[0], axes=axes)
        node.then("Squeeze", axes=axes)


def _top_k(node: NodeDraft) -> None:
    """PopART refuses a negative axis, even the default."""
    if (axis := node.attributes.get("axis", -1)) < 0:
        node.attributes["axis"] = axis + len(node.input_type.shape)


def _one_hot(node: NodeDraft) -> None:
    """The only negative axis that PopART knows is -1."""
    if (axis := node.attributes.get("axis", -1)) < -1:
        node.attributes["axis"] = axis + len(node.output_shape)


def _expand(node: NodeDraft) -> None:
    """PopART writes past a shape that has fewer axes than the input."""
    if node.graph.constants[node.inputs[1]].size < len(node.output_shape):
        node.inputs[1] = node.graph.constant(node.output_shape, np.int64)


def _clip(node: NodeDraft) -> None:
    """PopART reads the bounds as float32 only."""
    dtype = node.input_type.on_device().dtype
    if dtype == np.float32 or not any(node.inputs[1:]):
        return
    limits = np.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
    low, high = (
        limit if bound is None else bound.item()
        for bound, limit in ((node.parameter(1), limits.min), (node.parameter(2), limits.max))
    )
    if _fits_float32(node):
        _in_float32(node, 1, low, high)
        return
    graph, result = node.graph, node.inputs[0]
    sides = [("Less", low, low > limits.min), ("Greater", high, high < limits.max)]
    for beyond, bound, binds in sides:
        if binds:
            edge = graph.constant(bound, node.input_type.dtype)
            result = graph.apply("Where", graph.apply(beyond, result, edge), edge, result)
    node.become("Identity", result)


def _pad(node: NodeDraft) -> None:
    """PopART reads the value to pad with as float32 only."""
    value = node.parameter(2)
    if value is None or (value.dtype == np.float32 and value.size):
        return
    if not any(value.tobytes()) or node.attributes.get("mode", "constant") != "constant":
        del node.inputs[2:]
    elif _fits_float32(node):
        _in_float32(node, 2, value.item())
    else:
        _pad_and_replace(node)


def _pad_and_replace(node: NodeDraft) -> None:
    """Pads with zeros, and then puts the value in their place."""
    value, starts = node.inputs.pop(), node.graph.constants[node.inputs[1]]
    places = np.ix_(*map(range, node.output_shape))
    axes = zip(places, starts, node.input_type.shape, strict=False)
    inside = ((place >= start) & (place < start + size) for place, start, size in axes)
    is_data = node.graph.constant(functools.reduce(np.logical_and, inside, np.True_), np.bool)
    node.then("Where")
    node.inputs = [is_data, *node.inputs, value]


def _fits_float32(node: NodeDraft) -> bool:
    """Whether the input is of a narrower type, all of whose values float32 has."""
    return node.input_type.dtype.itemsize < 4


def _in_float32(node: NodeDraft, position: int, *scalars: float) -> None:
    """Runs the node between two casts, with `scalars` for its inputs from `position` on."""
    element = node.input_type.element
    node.inputs[0] = node.graph.apply("Cast", node.inputs[0], to=TensorProto.FLOAT)
    node.inputs[position:] = [node.graph.constant(v, np.float32) for v in scalars]
    node.then("Cast", to=element)


def _recurrent_layer(node: NodeDraft) -> None:
    """PopART runs RNN, GRU and LSTM only forward."""
    direction = node.attributes.get("direction", "forward")
    lengths = node.graph.constants.get(node.input(_LENGTHS))
    needs_no_lengths = lengths is not None and (lengths == node.input_type.shape[0]).all()
    if needs_no_lengths and (node.operator != "LSTM" or direction != "forward"):
        node.inputs[_LENGTHS] = ""
    if direction == "forward":
        _keep_activations(node, 0)
    elif not node.input(_LENGTHS) and direction in _BACKWARD and not _has_coefficients(node):
        _run_forward(node, _BACKWARD[direction])


def _has_coefficients(node: NodeDraft) -> bool:
    """PopART refuses an alpha or a beta in any direction, so no split would help."""
    return not node.attributes.keys().isdisjoint({"activation_alpha", "activation_beta"})


def _keep_activations(node: NodeDraft, row: int) -> None:
    """Keeps one direction's activations. PopART's GRU refuses even the defaults, if written out."""
    usual = _ACTIVATIONS[node.operator]
    if own := node.attributes.get("activations", [])[row * len(usual) :][: len(usual)]:
        node.attributes["activations"] = own
    if own == usual and node.operator == "GRU":
        del node.attributes["activations"]


def _run_forward(node: NodeDraft, backward: list[bool]) -> None:
    """A forward layer for each direction. To go backward, time is reversed before and after."""
    graph, rewind = node.graph, range(node.input_type.shape[0])[::-1]
    halves = []
    for row, is_backward in enumerate(backward):
        half = node.copy()
        del half.attributes["direction"]
        half.attributes["hidden_size"] = graph.types[node.inputs[2]].shape[-1]
        _keep_activations(half, row)
        if is_backward:
            half.inputs[0] = graph.take(node.inputs[0], rewind, axis=0)
        if len(backward) > 1:
            half.inputs[1:] = [name and graph.take(name, [row], axis=0) for name in node.inputs[1:]]
        half.outputs = [name and graph.fresh_name(name) for name in node.outputs]
        half.finish()
        if is_backward and half.outputs[0]:
            half.outputs[0] = graph.take(half.outputs[0], rewind, axis=0)
        halves.append(half.outputs)
    for position, (name, *parts) in enumerate(zip(node.outputs, *halves, strict=True)):
        joined = node.copy()
        joined.name, joined.outputs = "", [name]
        joined.become("Concat", *parts, axis=1 if position == 0 else 0)  # Y has time first.
        joined.finish()
    node.outputs = []


def _conv(node: NodeDraft) -> None:
    """Where strides leave the last elements unread, SAME pads nothing, but PopART would crop."""
    axes = _sliding(node, node.graph.types[node.inputs[1]].shape[2:])
    if _is_same(node) and any(axis.same_pad < 0 for axis in axes):
        _set_pads(node, axes)


def _pool(node: NodeDraft) -> None:
    """PopART crops as for Conv, never counts pads, and keeps a last window of nothing but pads."""
    axes = _sliding(node, node.attributes["kernel_shape"])
    shortfall = -min(axis.same_pad for axis in axes) if _is_same(node) else 0
    if shortfall > 1:
        raise Unfit(f"this {node.operator} has a negative SAME pad, which ONNX does not place")
    counts_pads = node.attributes.get("count_include_pad") and any(
        a.before or a.after for a in axes
    )
    if node.attributes.get("count_include_pad"):
        del node.attributes["count_include_pad"]
    rounds_up = node.attributes.get("ceil_mode", 0) and not _is_same(node)
    if not (counts_pads or shortfall > 0 or (rounds_up and any(map(_drops_a_window, axes)))):
        return

    # Pads that reach to the end of the last window say what ceil_mode did.
    ends = [max(_last_start(axis, rounds_up) + axis.span - axis.size, 0) for axis in axes]
    node.attributes.pop("ceil_mode", None)
    if counts_pads:
        zeros = [min(axis.after, end) for axis, end in zip(axes, ends, strict=True)]
        node.inputs[0] = node.graph.pad(node.inputs[0], [axis.before for axis in axes], zeros)
        ends = [end - counted for end, counted in zip(ends, zeros, strict=True)]
        axes = [dataclasses.replace(axis, before=0) for axis in axes]
    _set_pads(node, [dataclasses.replace(a, after=end) for a, end in zip(axes, ends, strict=True)])


def _last_start(axis: Axis, rounds_up: bool) -> int:
    """Where the last window starts in the input."""
    room = axis.before + axis.size + axis.after - axis.span
    start = room // axis.stride * axis.stride - axis.before
    if rounds_up and room % axis.stride:
        start += axis.stride
    return start - axis.stride if rounds_up and start >= axis.size else start


def _drops_a_window(axis: Axis) -> bool:
    return _last_start(axis, rounds_up=True) + axis.span < axis.size + axis.after


def _conv_transpose(node: NodeDraft) -> None:
    """PopART ignores auto_pad, reads output_shape only in two dimensions, and has no dilations."""
    axes = _axes(node, node.graph.types[node.inputs[1]].shape[2:])
    extras = node.attributes.get("output_padding") or [0] * len(axes)
    wholes = [
        (a.size - 1) * a.stride + a.span + extra for a, extra in zip(axes, extras, strict=True)
    ]
    sizes = node.attributes.pop("output_shape", None)
    if not sizes and _is_same(node):
        sizes = [axis.size * axis.stride for axis in axes]
    if sizes:
        totals = [whole - size for whole, size in zip(wholes, sizes[-len(axes) :], strict=True)]
        axes = [_cropped(node, axis, total) for axis, total in zip(axes, totals, strict=True)]
        # What the output lacks at its end is output padding, and no negative pad.
        node.attributes["output_padding"] = [
            extra - min(axis.after, 0) for axis, extra in zip(axes, extras, strict=True)
        ]
        _set_pads(node, [dataclasses.replace(axis, after=max(axis.after, 0)) for axis in axes])
    weights = node.graph.constants.get(node.inputs[1])
    is_dilated = any(axis.dilation > 1 for axis in axes)
    # The Conv multiplies the weights by zeros, which must then give zero.
    if is_dilated and weights is not None and np.isfinite(weights).all():
        lengths = [whole - a.before - a.after for whole, a in zip(wholes, axes, strict=True)]
        _as_conv(node, axes, lengths, weights)


def _cropped(node: NodeDraft, axis: Axis, total: int) -> Axis:
    """The axis with the pads that take `total` elements off a ConvTranspose's output."""
    if total % 2 and node.version < 11:
        raise Unfit("before opset 11, ONNX does not say which end has a ConvTranspose's odd pad")
    before = total // 2 if node.attributes.get("auto_pad") == "SAME_UPPER" else total - total // 2
    if before < 0:
        raise Unfit("this ConvTranspose has a negative pad, which ONNX does not place")
    return dataclasses.replace(axis, before=before, after=total - before)


def _as_conv(
    node: NodeDraft, axes: Sequence[Axis], lengths: Sequence[int], weights: Tensor
) -> None:
    """A ConvTranspose is a Conv, with its kernel flipped, of the input spread out among zeros."""
    graph, groups = node.graph, node.attributes.get("group", 1)
    spread = graph.pad(node.inputs[0], [0] * len(axes), [1] * len(axes))
    for number, (axis, length) in enumerate(zip(axes, lengths, strict=True), 2):
        reach = np.arange(1 - axis.span, length) + axis.before
        places, between = np.divmod(reach, axis.stride)
        is_element = (between == 0) & (places >= 0) & (places < axis.size)
        spread = graph.take(spread, np.where(is_element, places, axis.size), number)
    flipped = np.flip(weights, tuple(range(2, weights.ndim)))
    kernel = np.concatenate([group.swapaxes(0, 1) for group in np.split(flipped, groups)])
    inputs = spread, graph.constant(kernel, kernel.dtype), node.input(2)
    node.become("Conv", *inputs, group=groups, dilations=[axis.dilation for axis in axes])


def _is_same(node: NodeDraft) -> bool:
    return node.attributes.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _axes(node: NodeDraft, kernel: Sequence[int]) -> list[Axis]:
    given, rank = node.attributes, len(kernel)
    steps = (given.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = given.get("pads") or [0] * 2 * rank
    columns = node.input_type.shape[2:], kernel, *steps, pads[:rank], pads[rank:]
    return [Axis(*row) for row in zip(*columns, strict=True)]


def _sliding(node: NodeDraft, kernel: Sequence[int]) -> list[Axis]:
    """The axes of a Conv or a pool, with the pads that its auto_pad stands for."""
    axes = _axes(node, kernel)
    return [a.padded_same(node.attributes["auto_pad"]) for a in axes] if _is_same(node) else axes


def _set_pads(node: NodeDraft, axes: Sequence[Axis]) -> None:
    node.attributes.pop("auto_pad", None)
    node.attributes["pads"] = [axis.before for axis in axes] + [axis.after for axis in axes]


_WORKAROUNDS: dict[str, Callable[[NodeDraft], None]] = {
    "AveragePool": _pool,
    "BatchNormalization": _batch_normalization,
    "Clip": _clip,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Expand": _expand,
    "GRU": _recurrent_layer,
    "LSTM": _recurrent_layer,
    "MaxPool": _pool,
    "OneHot": _one_hot,
    "Pad": _pad,
    "RNN": _recurrent_layer,
    "Slice": _slice,
    "TopK": _top_k,
}
