"""Attributes and stored tensors, read into Python values."""

import math
from typing import Any

import numpy as np
import onnx

from touchstone.cases.io import stored_weights
from touchstone.numerics.refusals import require
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.types import Typed


def read_constant(proto: onnx.TensorProto | onnx.SparseTensorProto) -> Typed:
    """A stored tensor, widened once. Every run shares it, so it cannot be written to."""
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
    """The node's attributes, over the defaults of its own version of the operator."""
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
    if isinstance(value, list):  # A forest has millions of numbers.
        return value if value and isinstance(value[0], int | float) else [*map(_plain, value)]
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return read_constant(value).value
    return value.decode() if isinstance(value, bytes) else value
