"""Reads from a graph which values its inputs can take, so that drawn ones are valid."""

import collections
import re
from collections.abc import Iterator

import onnx

from touchstone.cases import graphs, signature
from touchstone.cases.draws import Draw, Mask, Uniform
from touchstone.cases.values import is_inexact

# Operators whose first output holds values of their inputs, unchanged.
_MOVES = {
    *("Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice"),
    *("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
# Operators whose second input indexes their first, and along which axis by default.
_INDEXED_AXIS = {
    **dict.fromkeys(("Gather", "GatherElements", "Scatter", "ScatterElements"), 0),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), 1),
    **dict.fromkeys(("GatherND", "ScatterND"), None),
}
_MASK_NAME = re.compile(r"(?<![a-z])mask(?![a-z])|Mask(?![a-z])")


def default_draws(model: onnx.ModelProto) -> dict[str, Draw]:
    """A draw for each input that is a mask or an index."""
    uses = collections.defaultdict(list)
    for node in graphs.all_nodes(model):
        for position, name in enumerate(node.input):
            uses[name].append((node, position))
    shapes = _shapes(model)

    def index_bounds(start: str) -> Iterator[int]:
        pending, seen = [start], {start}
        while pending:
            for node, position in uses[pending.pop()]:
                if position == 1 and node.op_type in _INDEXED_AXIS:
                    yield from _indexed_sizes(node, shapes.get(node.input[0], ()))
                elif node.op_type == "Concat" or (position == 0 and node.op_type in _MOVES):
                    pending += set(node.output) - seen
                    seen.update(node.output)

    draws: dict[str, Draw] = {}
    for port in signature.inputs(model):
        if port.dtype is None or port.dtype.kind == "O":
            continue
        if _MASK_NAME.search(port.name):
            draws[port.name] = Mask()
        elif not is_inexact(port.dtype) and (bounds := list(index_bounds(port.name))):
            widest = 2 ** (8 * port.dtype.itemsize - 1)
            draws[port.name] = Uniform(0, min(*bounds, widest))
    return draws


def _indexed_sizes(node: onnx.NodeProto, shape: tuple[signature.Dimension, ...]) -> list[int]:
    """The sizes that a node's indices must stay below. Only index 0 is safe in an unknown size."""
    axis = next((a.i for a in node.attribute if a.name == "axis"), _INDEXED_AXIS[node.op_type])
    sizes = shape if axis is None else shape[axis:][:1]
    return [max(size, 1) if isinstance(size, int) else 1 for size in sizes or (None,)]


def _shapes(model: onnx.ModelProto) -> dict[str, tuple[signature.Dimension, ...]]:
    graph = model.graph
    shapes: dict[str, tuple[signature.Dimension, ...]] = {
        value.name: tuple(d.dim_value or None for d in value.type.tensor_type.shape.dim)
        for value in (*graph.value_info, *graph.input)
    }
    shapes |= {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    for node in graphs.all_nodes(model):
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            shapes[node.output[0]] = tuple(node.attribute[0].t.dims)
        elif node.op_type in ("Cast", "DequantizeLinear", "Identity") and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
    return shapes
