"""Declared types, and the way between them and the wide types that the oracle computes in.

A wide value holds every float as float64 and every complex number as complex128. Other elements
keep their declared type, so that integers wrap as they do on a backend.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
import onnx

from touchstone.cases.values import Tensor, Value, as_map, columns, is_float
from touchstone.oracle.graph.errors import Refused

DType: TypeAlias = np.dtype[Any]


@dataclasses.dataclass(frozen=True)
class Type:
    """An ONNX type without its shape: `containers` wrap a tensor of `dtype`, outermost first.

    If it has a type of `keys`, they wrap a map to values of `dtype` instead.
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
    """A wide value with its declared type."""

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


def limits(dtype: DType) -> Any:
    """`finfo` or `iinfo`, for the types of numpy and of ml_dtypes."""
    info: Any = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    return info(dtype)


@functools.cache
def wide_dtype(dtype: DType) -> DType:
    if is_float(dtype):
        return np.dtype(np.float64)
    if dtype.kind == "c":
        return np.dtype(np.complex128)
    return np.dtype(object) if dtype.kind in "US" else dtype


def widen(value: Value) -> Value:
    if value is None:
        return None
    if isinstance(value, list):
        return [widen(item) for item in value]
    if isinstance(value, dict):
        return {
            key: x if isinstance(x, str | np.integer) else np.float64(x) for key, x in value.items()
        }
    tensor = np.asarray(value)
    with np.errstate(invalid="ignore"):  # Raised by signalling NaNs.
        return tensor.astype(wide_dtype(tensor.dtype), copy=False)


def narrow(value: Value, dtype: DType) -> Value:
    """Rounds a wide value to its declared type."""
    if value is None:
        return None
    if isinstance(value, list):
        return [narrow(item, dtype) for item in value]
    if isinstance(value, dict):
        keys, values = columns(value)
        return as_map(keys, round_to(values, dtype))
    return round_to(value, dtype)


def round_to(tensor: Tensor, dtype: DType) -> Tensor:
    """A new tensor of `dtype`. Floats go to the nearest value, and ties to the even one."""
    with np.errstate(all="ignore"):
        if tensor.dtype == np.float64 and is_float(dtype) and dtype.type.__module__ != "numpy":
            tensor = _round_to_odd_float32(tensor)
        return np.asarray(tensor).astype(dtype, order="C")


def _round_to_odd_float32(tensor: Tensor) -> Tensor:
    """ml_dtypes converts by way of float32. An odd last bit keeps that from making a false tie."""
    near = np.asarray(tensor, np.float32)
    toward = np.where(tensor > near, np.inf, -np.inf).astype(np.float32)
    inexact_and_even = (near != tensor) & np.isfinite(near) & (near.view(np.uint32) % 2 == 0)
    return np.where(inexact_and_even, np.nextafter(near, toward), near)
