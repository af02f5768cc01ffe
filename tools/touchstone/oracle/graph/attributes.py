"""Reads ONNX's messages for the oracle: types, stored tensors, attributes and function bodies.

The torch runtime has code of its own for this, so that it cannot share a mistake with the oracle.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from touchstone.cases.io import stored_weights
from touchstone.numerics.refusals import require
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.types import Typed


def read_constant(proto: onnx.TensorProto | onnx.SparseTensorProto) -> Typed:
    """A stored tensor, widened once. It is read-only, because every run shares it."""
    constant = Typed.of(read_tensor(proto))
    constant.value.flags.writeable = False
    return constant


def read_tensor(proto: onnx.TensorProto | onnx.SparseTensorProto) -> Tensor:
    if isinstance(proto, onnx.TensorProto):
        if stored_weights.is_reference(proto):
            return stored_weights.read(proto)
        require(
            proto.data_location != onnx.TensorProto.EXTERNAL,
            f"the external data of tensor {proto.name!r} is not loaded",
        )
        return onnx.numpy_helper.to_array(proto)
    values, indices = read_tensor(proto.values), read_tensor(proto.indices)
    shape = tuple(proto.dims)
    dense = np.full(math.prod(shape), "" if values.dtype == object else 0, values.dtype)
    dense[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
    return dense.reshape(shape)


def read_attributes(node: onnx.NodeProto, schema: onnx.defs.OpSchema) -> dict[str, Any]:
    """The node's attributes, with the defaults of its version of the operator for the rest."""
    protos = {
        name: attribute.default_value
        for name, attribute in schema.attributes.items()
        if attribute.default_value.type
    }
    for proto in node.attribute:
        require(proto.name in schema.attributes, f"it has no attribute {proto.name!r}")
        protos[proto.name] = proto
    return {name: plain_value(proto) for name, proto in protos.items()}


def plain_value(attribute: onnx.AttributeProto) -> Any:
    return _plain(onnx.helper.get_attribute_value(attribute))


def _plain(value: Any) -> Any:
    if isinstance(value, list):  # Numbers need no conversion, and trees have millions.
        return value if value and isinstance(value[0], int | float) else [*map(_plain, value)]
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return read_constant(value).value
    return value.decode() if isinstance(value, bytes) else value


def instantiate(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.GraphProto:
    """The function's body, with the call's attributes in place of the references to them."""
    given = {
        attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)
    }
    graph = onnx.GraphProto(
        node=function.node,
        input=[onnx.ValueInfoProto(name=name) for name in function.input],
        output=[onnx.ValueInfoProto(name=name) for name in function.output],
    )
    _bind(graph.node, given)
    return graph


def named_subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g


def _bind(nodes: Iterable[onnx.NodeProto], given: Mapping[str, onnx.AttributeProto]) -> None:
    for node in nodes:
        for _, graph in named_subgraphs(node):
            _bind(graph.node, given)
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[index]
