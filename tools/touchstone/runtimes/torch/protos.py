"""Reads ONNX's messages: attributes, constants, types and function bodies."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch import tensors


def domain_of(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def decode(value: Any) -> Any:
    """A tensor, or an attribute's value, in the form that operators take."""
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, list):
        return [decode(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return tensors.from_array(numpy_helper.to_array(value))
    if isinstance(value, onnx.SparseTensorProto):
        entries = numpy_helper.to_array(value.values)
        indices = numpy_helper.to_array(value.indices)
        dense = np.full(math.prod(value.dims), "" if entries.dtype == object else 0, entries.dtype)
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), value.dims)
        dense[flat] = entries
        return tensors.from_array(dense.reshape(value.dims))
    return value


def type_of(value: tensors.Value) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_of(value[0] if value else None))
    if isinstance(value, tensors.Map):
        raise Unsupported("maps are not implemented here")
    return helper.make_tensor_type_proto(tensors.elem_type_of(value), value.shape)


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """The node's inputs, and every name that its subgraphs may take from the scope around it."""
    yield from node.input
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield from (output.name for output in attribute.g.output)
            for inner in attribute.g.node:
                yield from names_read(inner)


def instantiate(
    function: onnx.FunctionProto, attributes: Mapping[str, AttributeProto]
) -> onnx.GraphProto:
    """A function's body as a graph, with a caller's attributes in place of references to them."""
    graph = helper.make_graph(
        function.node,
        function.name,
        [onnx.ValueInfoProto(name=name) for name in function.input],
        [onnx.ValueInfoProto(name=name) for name in function.output],
    )
    defaults = {attribute.name: attribute for attribute in function.attribute_proto}
    _substitute(graph, {**defaults, **attributes})
    return graph


def _substitute(graph: onnx.GraphProto, attributes: Mapping[str, AttributeProto]) -> None:
    for node in graph.node:
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[index]
            elif attribute.type == AttributeProto.GRAPH:
                _substitute(attribute.g, attributes)
