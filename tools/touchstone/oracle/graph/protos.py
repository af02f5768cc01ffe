"""Reads ONNX's messages for the oracle: types, stored tensors, attributes and function bodies.

The torch runtime has code of its own for this, so that it cannot share a mistake with the oracle.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from touchstone.cases.io import stored_weights
from touchstone.numerics.floats import DType, widen
from touchstone.numerics.refusals import Refused, require
from touchstone.numerics.values import Tensor


@dataclasses.dataclass(frozen=True)
class Type:
    """An ONNX type without its shape: `containers` wrap a tensor of `dtype`, outermost first.

    If `keys` is an element type, they wrap a map from such keys to values of `dtype` instead.
    """

    dtype: DType
    containers: tuple[str, ...] = ()
    keys: int | None = None

    @classmethod
    def from_proto(cls, proto: onnx.TypeProto) -> "Type":
        kind = proto.WhichOneof("value")
        if kind == "tensor_type" and proto.tensor_type.elem_type:
            return cls(dtype_of(proto.tensor_type.elem_type))
        if kind == "map_type":
            return cls(cls.from_proto(proto.map_type.value_type).dtype, (), proto.map_type.key_type)
        if kind in ("sequence_type", "optional_type"):
            return cls.from_proto(getattr(proto, kind).elem_type).inside(kind)
        if kind in (None, "tensor_type"):
            raise Refused("a value's type is not declared")
        raise Refused(f"values of {kind} are not supported")

    def inside(self, container: str) -> "Type":
        return Type(self.dtype, (container, *self.containers), self.keys)

    def to_proto(self) -> onnx.TypeProto:
        element = onnx.helper.np_dtype_to_tensor_dtype(self.dtype)
        proto = onnx.helper.make_tensor_type_proto(element, None)
        if self.keys:
            proto = onnx.helper.make_map_type_proto(self.keys, proto)
        for container in reversed(self.containers):
            if container == "sequence_type":
                proto = onnx.helper.make_sequence_type_proto(proto)
            else:
                proto = onnx.helper.make_optional_type_proto(proto)
        return proto


class Typed(NamedTuple):
    """A value, with its floats widened to float64, and the type that the model declares for it."""

    value: Any
    type: Type | None

    @classmethod
    def of(cls, tensor: Tensor) -> "Typed":
        return cls(widen(tensor), Type(tensor.dtype))

    @property
    def dtype(self) -> DType | None:
        return self.type.dtype if self.type else None


ABSENT = Typed(None, None)


def dtype_of(element_type: int) -> DType:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))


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
