"""Workarounds for Clip's bounds and Pad's value, which PopART reads as float32 only."""

import functools

import numpy as np
from onnx import TensorProto

from touchstone.numerics.values import is_float
from touchstone.popart.draft import Draft


def clip(node: Draft) -> None:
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


def pad(node: Draft) -> None:
    value = node.parameter(2)
    if value is None or (value.dtype == np.float32 and value.size):
        return
    if not any(value.tobytes()) or node.attributes.get("mode", "constant") != "constant":
        del node.inputs[2:]
    elif _fits_float32(node):
        _in_float32(node, 2, value.item())
    else:
        _pad_and_replace(node)


def _pad_and_replace(node: Draft) -> None:
    """Pads with zeros, and then puts the value in their place."""
    value, starts = node.inputs.pop(), node.graph.constants[node.inputs[1]]
    places = np.ix_(*map(range, node.output_shape))
    axes = zip(places, starts, node.input_type.shape, strict=False)
    inside = ((place >= start) & (place < start + size) for place, start, size in axes)
    is_data = node.graph.constant(functools.reduce(np.logical_and, inside, np.True_), np.bool)
    node.then("Where")
    node.inputs = [is_data, *node.inputs, value]


def _fits_float32(node: Draft) -> bool:
    """Whether the input is of a narrower type, all of whose values float32 has."""
    return node.input_type.dtype.itemsize < 4


def _in_float32(node: Draft, position: int, *scalars: float) -> None:
    """Runs the node between two casts, with `scalars` for its inputs from `position` on."""
    element = node.input_type.element
    node.inputs[0] = node.graph.apply("Cast", node.inputs[0], to=TensorProto.FLOAT)
    node.inputs[position:] = [node.graph.constant(v, np.float32) for v in scalars]
    node.then("Cast", to=element)
