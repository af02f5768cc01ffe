"""Workarounds for pools and convolutions. Each pad is placed as the oracle places it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from touchstone.cases.rewriting import Unfit
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.windows import Axis
from touchstone.popart.draft import Draft


def conv(node: Draft) -> None:
    """Where strides leave the last elements unread, SAME pads nothing, but PopART would crop."""
    axes = _sliding(node, node.graph.types[node.inputs[1]].shape[2:])
    if _is_same(node) and any(axis.same_pad < 0 for axis in axes):
        _set_pads(node, axes)


def pool(node: Draft) -> None:
    """As for Conv. PopART also never counts pads, and keeps a last window of nothing but pads."""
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


def conv_transpose(node: Draft) -> None:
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


def _cropped(node: Draft, axis: Axis, total: int) -> Axis:
    """With the pads that take `total` elements off a ConvTranspose's output."""
    if total % 2 and node.version < 11:
        raise Unfit("before opset 11, ONNX does not say which end has a ConvTranspose's odd pad")
    before = total // 2 if node.attributes.get("auto_pad") == "SAME_UPPER" else total - total // 2
    if before < 0:
        raise Unfit("this ConvTranspose has a negative pad, which ONNX does not place")
    return dataclasses.replace(axis, before=before, after=total - before)


def _as_conv(node: Draft, axes: Sequence[Axis], lengths: Sequence[int], weights: Tensor) -> None:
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


def _is_same(node: Draft) -> bool:
    return node.attributes.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _axes(node: Draft, kernel: Sequence[int]) -> list[Axis]:
    given, rank = node.attributes, len(kernel)
    steps = (given.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = given.get("pads") or [0] * 2 * rank
    columns = node.input_type.shape[2:], kernel, *steps, pads[:rank], pads[rank:]
    return [Axis(*row) for row in zip(*columns, strict=True)]


def _sliding(node: Draft, kernel: Sequence[int]) -> list[Axis]:
    """The axes of a Conv or a pool, with the pads that its auto_pad stands for."""
    axes = _axes(node, kernel)
    return [a.padded_same(node.attributes["auto_pad"]) for a in axes] if _is_same(node) else axes


def _set_pads(node: Draft, axes: Sequence[Axis]) -> None:
    node.attributes.pop("auto_pad", None)
    node.attributes["pads"] = [axis.before for axis in axes] + [axis.after for axis in axes]
