"""Values as ONNX's `.pb` files hold them. A file does not say which kind it is: the model does."""

import enum
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.cases.io.model_files import MAX_PROTO_BYTES
from touchstone.numerics.values import Map, Tensor, Value, columns

Proto = onnx.TensorProto | onnx.SequenceProto | onnx.OptionalProto | onnx.MapProto


class Kind(enum.StrEnum):
    TENSOR = "tensor"
    SEQUENCE = "sequence"
    OPTIONAL = "optional"
    MAP = "map"

    @classmethod
    def of(cls, value: onnx.ValueInfoProto) -> "Kind":
        kind = (value.type.WhichOneof("value") or "tensor").removesuffix("_type")
        if kind not in list(cls):
            raise InputError(f"{value.name!r} is of a {kind} type, which is unsupported")
        return cls(kind)


_MESSAGES: dict[Kind, type[Proto]] = {
    Kind.TENSOR: onnx.TensorProto,
    Kind.SEQUENCE: onnx.SequenceProto,
    Kind.OPTIONAL: onnx.OptionalProto,
    Kind.MAP: onnx.MapProto,
}


def read(path: Path, kind: Kind = Kind.TENSOR) -> tuple[str, Value]:
    """A file's value, and the name stored with it, which may be empty."""
    content = files.read_bytes(path, MAX_PROTO_BYTES)
    with files.blame(path):
        try:
            proto = _MESSAGES[kind].FromString(content)
            return proto.name, to_value(proto)
        except (DecodeError, ValueError, TypeError, KeyError) as error:
            raise InputError(f"cut off, or not an ONNX {kind}: {error}") from error


def serialize(name: str, value: Value, kind: Kind) -> bytes:
    proto = _to_optional(value) if kind is Kind.OPTIONAL else _to_proto(value)
    proto.name = name
    return proto.SerializeToString()


def to_value(proto: Proto) -> Value:
    if isinstance(proto, onnx.TensorProto):
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            raise InputError("a tensor file must hold its own data, not point to external data")
        return numpy_helper.to_array(proto)
    if isinstance(proto, onnx.SequenceProto):
        items: list[Proto] = [*proto.tensor_values, *proto.sequence_values, *proto.map_values]
        return [to_value(item) for item in items]
    if isinstance(proto, onnx.MapProto):
        keys = [*proto.keys, *(key.decode() for key in proto.string_keys)]
        if len(set(keys)) < len(keys):
            raise ValueError("a map has a key twice")
        scalars = (np.asarray(to_value(x)).reshape(())[()] for x in proto.values.tensor_values)
        return dict(zip(keys, scalars, strict=True))
    if proto.HasField("map_value"):
        return to_value(proto.map_value)
    if proto.HasField("tensor_value"):
        return to_value(proto.tensor_value)
    return to_value(proto.sequence_value) if proto.HasField("sequence_value") else None


def normalize(array: Tensor) -> Tensor:
    """The same tensor in native byte order and C order, with text as `str` objects."""
    if array.dtype.kind in "USO":
        text = [item.decode() if isinstance(item, bytes) else str(item) for item in array.flat]
        return np.array(text, dtype=object).reshape(array.shape)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.asarray(array, dtype=native, order="C")


def _to_proto(value: Value) -> onnx.TensorProto | onnx.SequenceProto | onnx.MapProto:
    if value is None:
        raise InputError("only an optional can be empty")
    if isinstance(value, dict):
        return _to_map(value)
    if not isinstance(value, list):
        return numpy_helper.from_array(value)
    sequence = onnx.SequenceProto(elem_type=onnx.SequenceProto.TENSOR)
    for item in map(_to_proto, value):
        if isinstance(item, onnx.TensorProto):
            sequence.tensor_values.append(item)
        elif isinstance(item, onnx.MapProto):
            sequence.elem_type = onnx.SequenceProto.MAP
            sequence.map_values.append(item)
        else:
            sequence.elem_type = onnx.SequenceProto.SEQUENCE
            sequence.sequence_values.append(item)
    return sequence


def _to_map(entries: Map) -> onnx.MapProto:
    keys, values = columns(entries)
    proto = onnx.MapProto(key_type=onnx.helper.np_dtype_to_tensor_dtype(keys.dtype))
    if keys.dtype == object:
        proto.string_keys.extend(key.encode() for key in keys)
    else:
        proto.keys.extend(keys.tolist())
    proto.values.elem_type = onnx.SequenceProto.TENSOR
    proto.values.tensor_values.extend(
        numpy_helper.from_array(np.array(x, values.dtype)) for x in values
    )
    return proto


def _to_optional(value: Value) -> onnx.OptionalProto:
    if value is None:
        return onnx.OptionalProto(elem_type=onnx.OptionalProto.UNDEFINED)
    content = _to_proto(value)
    if isinstance(content, onnx.TensorProto):
        return onnx.OptionalProto(elem_type=onnx.OptionalProto.TENSOR, tensor_value=content)
    if isinstance(content, onnx.MapProto):
        return onnx.OptionalProto(elem_type=onnx.OptionalProto.MAP, map_value=content)
    return onnx.OptionalProto(elem_type=onnx.OptionalProto.SEQUENCE, sequence_value=content)
