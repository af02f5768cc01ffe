"""The types that an ONNX model declares, and wide values that carry theirs."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import onnx

from touchstone.numerics.floats import DType, widen
from touchstone.numerics.refusals import Refused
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
