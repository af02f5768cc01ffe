"""ONNX's element types on torch, and the way in and out through numpy.

This repeats some of `cases.torch_tensors` on purpose. The oracle uses that module, so a fault in
it would otherwise be in the right answer and in this runtime's alike.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from onnx import TensorProto, helper
from torch import Tensor

from touchstone.numerics import values
from touchstone.runtimes.errors import Unsupported

_DTYPES: dict[int, torch.dtype] = {
    TensorProto.BOOL: torch.bool,
    TensorProto.INT8: torch.int8,
    TensorProto.INT16: torch.int16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
    TensorProto.UINT8: torch.uint8,
    TensorProto.UINT16: torch.uint16,
    TensorProto.UINT32: torch.uint32,
    TensorProto.UINT64: torch.uint64,
    TensorProto.FLOAT8E4M3FN: torch.float8_e4m3fn,
    TensorProto.FLOAT8E4M3FNUZ: torch.float8_e4m3fnuz,
    TensorProto.FLOAT8E5M2: torch.float8_e5m2,
    TensorProto.FLOAT8E5M2FNUZ: torch.float8_e5m2fnuz,
    TensorProto.FLOAT8E8M0: torch.float8_e8m0fnu,
    TensorProto.BFLOAT16: torch.bfloat16,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.FLOAT: torch.float32,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.COMPLEX64: torch.complex64,
    TensorProto.COMPLEX128: torch.complex128,
}
_ELEM_TYPES = {dtype: elem_type for elem_type, dtype in _DTYPES.items()}

# The numpy type that holds each numeric type that torch lacks, without loss.
_CARRIERS: dict[int, type] = {
    TensorProto.INT2: np.int8,
    TensorProto.UINT2: np.int8,
    TensorProto.INT4: np.int8,
    TensorProto.UINT4: np.int8,
    TensorProto.FLOAT4E2M1: np.float32,
    TensorProto.FLOAT6E2M3: np.float32,
    TensorProto.FLOAT6E3M2: np.float32,
}
_SIGNED_BY_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# Every string seen so far. The empty one is number 0, so that padding with zeros is right.
_strings = [""]
_string_numbers = {"": 0}


@dataclasses.dataclass(frozen=True)
class Emulated:
    """A tensor of a type that torch lacks: numbers held in a wider type, or numbered strings."""

    carrier: Tensor
    elem_type: int

    @property
    def shape(self) -> torch.Size:
        return self.carrier.shape


AnyTensor: TypeAlias = Tensor | Emulated


@dataclasses.dataclass(frozen=True)
class Map:
    """A map, with one element of `values` for each of its keys."""

    keys: Sequence[int] | Sequence[str]
    values: AnyTensor


Value: TypeAlias = "AnyTensor | Map | list[Value] | None"
# Many arguments were attributes in one opset and became inputs in a later one.
Ints: TypeAlias = Tensor | Sequence[int]


def ints(numbers: Ints) -> list[int]:
    return numbers.reshape(-1).tolist() if isinstance(numbers, Tensor) else list(numbers)


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """`vector` shaped to broadcast along one axis of a tensor of rank `rank`."""
    shape = [1] * rank
    shape[axis] = vector.numel()
    return vector.reshape(shape)


def type_name(elem_type: int) -> str:
    return TensorProto.DataType.Name(elem_type).lower()


def torch_dtype(elem_type: int) -> torch.dtype:
    if elem_type not in _DTYPES:
        raise Unsupported(f"type {type_name(elem_type)} is not implemented")
    return _DTYPES[elem_type]


def elem_type_of(x: AnyTensor) -> int:
    return x.elem_type if isinstance(x, Emulated) else _ELEM_TYPES[x.dtype]


def signed_view(x: Tensor) -> Tensor:
    """The bits of `x` as signed integers of the same width."""
    return x.view(_SIGNED_BY_SIZE[x.element_size()])


def from_strings(texts: Iterable[str], shape: Sequence[int]) -> Emulated:
    numbers = []
    for text in texts:
        if text not in _string_numbers:
            _string_numbers[text] = len(_strings)
            _strings.append(text)
        numbers.append(_string_numbers[text])
    return Emulated(torch.tensor(numbers, dtype=torch.int64).reshape(shape), TensorProto.STRING)


def to_strings(x: Emulated) -> list[str]:
    """The strings of `x` in row-major order."""
    return [_strings[number] for number in ints(x.carrier)]


def from_array(array: values.Tensor) -> AnyTensor:
    if array.dtype.kind in "OUS":
        texts = (text.decode() if isinstance(text, bytes) else str(text) for text in array.flat)
        return from_strings(texts, array.shape)
    elem_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    if elem_type in _CARRIERS:
        return Emulated(torch.from_numpy(array.astype(_CARRIERS[elem_type])), elem_type)
    dtype = torch_dtype(elem_type)
    array = np.array(array, order="C")  # torch needs writable memory and forward strides.
    if dtype.is_complex:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)


def to_array(x: AnyTensor) -> values.Tensor:
    """A copy of `x`, so that a caller who writes to it cannot change the model's constants."""
    dtype: np.dtype[Any] = helper.tensor_dtype_to_np_dtype(elem_type_of(x))
    if isinstance(x, Tensor):
        array = x.numpy(force=True) if x.is_complex() else signed_view(x).numpy().view(dtype)
        return array.copy()
    if x.elem_type == TensorProto.STRING:
        return np.array(to_strings(x), dtype=object).reshape(x.shape)
    return x.carrier.numpy().astype(dtype, order="C")


def from_numpy(value: values.Value) -> Value:
    if isinstance(value, list):
        return [from_numpy(item) for item in value]
    if isinstance(value, dict):
        return Map(list(value), from_array(np.array(list(value.values()))))
    return None if value is None else from_array(np.asarray(value))


def to_numpy(value: Value) -> values.Value:
    if isinstance(value, list):
        return [to_numpy(item) for item in value]
    if isinstance(value, Map):
        return dict(zip(value.keys, to_array(value.values), strict=True))
    return None if value is None else to_array(value)
