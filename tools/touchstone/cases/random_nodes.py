"""Finds the nodes of a model that draw random numbers, and what is known of their operands."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import onnx
import onnx.inliner
from onnx import helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from touchstone.cases import graphs

SHAPED = ("RandomNormal", "RandomUniform")
OPERATORS = frozenset(
    {*SHAPED, "RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial", "Dropout"}
)
_STANDARD = ("", "ai.onnx")
# No shape follows from the values of a larger tensor.
_SMALL = 1024


@dataclasses.dataclass(frozen=True)
class RandomNode:
    """A node that draws.

    Attributes:
        graph: The graph that holds the node.
        turns: The names of the turn counters of the loops around it.
        operand_type: The element type of its first input: float32, if nothing tells.
        shape: The shape of that input, or else of the result. None is what may differ by run.
        ratio: A Dropout's ratio, if it is a constant.
    """

    node: onnx.NodeProto
    graph: onnx.GraphProto
    turns: tuple[str, ...]
    operand_type: int
    shape: tuple[int | None, ...] | None
    ratio: float | None

    @property
    def label(self) -> str:
        return graphs.describe(self.node)

    @property
    def attributes(self) -> dict[str, Any]:
        return {each.name: helper.get_attribute_value(each) for each in self.node.attribute}

    @property
    def result_type(self) -> int:
        default = onnx.TensorProto.INT32 if self.node.op_type == "Multinomial" else None
        return int(self.attributes.get("dtype", default or self.operand_type))

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in self.shape or () if size is not None)
        return sizes if sizes == self.shape else None

    @property
    def parameters(self) -> tuple[float, float]:
        """A normal's mean and scale, or a uniform's low and high."""
        names = ("mean", "scale") if "Normal" in self.node.op_type else ("low", "high")
        return self.attributes.get(names[0], 0.0), self.attributes.get(names[1], 1.0)


def opset(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in _STANDARD), default=0)


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which no function draws, so that each call can have noise of its own."""
    drawing: set[tuple[str, str]] = set()
    for _ in model.functions:  # Each round finds the callers of those found before.
        for function in model.functions:
            nodes = graphs.all_nodes(onnx.ModelProto(functions=[function]))
            if any(_may_draw(node) or (node.domain, node.op_type) in drawing for node in nodes):
                drawing.add((function.domain, function.name))
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    if not drawing:
        return copy
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    for node in graphs.all_nodes(copy):  # ONNX's inliner leaves out a function's defaults.
        given = {each.name for each in node.attribute}
        offered = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(each for each in offered if each.name not in given)
    return onnx.inliner.inline_selected_functions(copy, sorted(drawing))


def find(model: onnx.ModelProto) -> list[RandomNode]:
    """The random nodes, with those of subgraphs. A Dropout counts unless it cannot drop."""
    if not any(map(_may_draw, graphs.all_nodes(model))):
        return []
    return list(_within(model.graph, _inferred(model).graph, {}, {}, ()))


def _may_draw(node: onnx.NodeProto) -> bool:
    can_train = node.op_type != "Dropout" or any(node.input[2:])
    return node.domain in _STANDARD and node.op_type in OPERATORS and can_train


def _within(
    graph: onnx.GraphProto,
    inferred: onnx.GraphProto,
    outer_types: Mapping[str, onnx.TypeProto],
    outer_scalars: Mapping[str, float],
    turns: tuple[str, ...],
) -> Iterator[RandomNode]:
    infos = (*inferred.output, *inferred.value_info, *inferred.input)
    types = {
        **outer_types,
        **{t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in graph.initializer},
        **{info.name: info.type for info in infos},
    }
    scalars = {**outer_scalars, **dict(_scalars(graph))}
    for node, twin in zip(graph.node, inferred.node, strict=True):
        for body, typed in zip(graphs.subgraphs(node), graphs.subgraphs(twin), strict=True):
            counter = [info.name for info in body.input[:1] if node.op_type == "Loop"]
            yield from _within(body, typed, types, scalars, (*turns, *counter))
        if not _may_draw(node):
            continue
        ratio = None
        if node.op_type == "Dropout":
            ratio = scalars.get(node.input[1]) if node.input[1] else 0.5
            if 0 in (ratio, scalars.get(node.input[2])):
                continue
        operand = types.get(next(iter(node.input), ""), onnx.TypeProto()).tensor_type
        sizes = tuple(d.dim_value if d.dim_value > 0 else None for d in operand.shape.dim)
        shape = sizes if operand.HasField("shape") else None
        if node.op_type in SHAPED:
            shape = next((tuple(a.ints) for a in node.attribute if a.name == "shape"), ())
        element = operand.elem_type or onnx.TensorProto.FLOAT
        yield RandomNode(node, graph, turns, element, shape, ratio)


def _scalars(graph: onnx.GraphProto) -> Iterator[tuple[str, float]]:
    fed = {info.name for info in graph.input}
    tensors = {each.name: each for each in graph.initializer if each.name not in fed}
    for node in graph.node:
        for attribute in node.attribute if node.op_type == "Constant" else ():
            if attribute.name == "value":
                tensors[node.output[0]] = attribute.t
            elif attribute.name == "value_float":
                yield node.output[0], attribute.f
    for name, tensor in tensors.items():
        is_number = tensor.data_type != tensor.STRING and not uses_external_data(tensor)
        if is_number and math.prod(tensor.dims) == 1:
            yield name, numpy_helper.to_array(tensor).real.item()


def _inferred(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with inferred types and shapes, since the stated shapes may be out of date."""
    graph, bare = model.graph, onnx.GraphProto(name="bare")
    bare.node.extend(graph.node)
    bare.input.extend(graph.input)
    fed = {info.name for info in graph.input}
    given = fed | {tensor.name for tensor in graph.initializer}  # Their shapes are certain.
    bare.value_info.extend(x for x in (*graph.value_info, *graph.output) if x.name not in given)
    for info in bare.value_info:
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    for tensor in (each for each in graph.initializer if each.name not in fed):
        if math.prod(tensor.dims) <= _SMALL and not uses_external_data(tensor):
            bare.initializer.append(tensor)
        else:
            info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            bare.input.append(info)
    skeleton = helper.make_model(bare, opset_imports=model.opset_import, functions=model.functions)
    try:
        return onnx.shape_inference.infer_shapes(skeleton, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return skeleton  # Whoever runs the model will say what is wrong with it.
