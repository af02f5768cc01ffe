"""Leaves a model's large tensors in their files, and reads them one at a time.

Protobuf can only parse a whole file. So this walks the file's fields, by their lengths, and puts a
reference in place of each large initializer's bytes.
"""

import math
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from touchstone.numerics.values import Tensor

LARGE_BYTES = 2**16

# The key of a reference. No model can know it, and so name a file outside its own folder.
_FILE = secrets.token_hex()
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5  # Protobuf's wire types.


class _Field(NamedTuple):
    number: int
    start: int
    content: int
    end: int


def parse_without(path: Path) -> onnx.ModelProto:
    """The model, with references in place of its large initializers. Raises DecodeError."""
    model = onnx.ModelProto()
    with path.open("rb") as file:
        for field in _fields(file, 0, path.stat().st_size):
            if not _is_large(field, model.GRAPH_FIELD_NUMBER):
                model.MergeFromString(_bytes(file, field))
                continue
            for part in _fields(file, field.content, field.end):
                if _is_large(part, model.graph.INITIALIZER_FIELD_NUMBER):
                    _parse_tensor(file, part, model.graph.initializer.add(), path)
                else:
                    model.graph.MergeFromString(_bytes(file, part))
    return model


def refer(tensor: onnx.TensorProto, path: Path, offset: int, length: int) -> None:
    """Says where a tensor's bytes are. The caller has checked that they may be read."""
    tensor.data_location = onnx.TensorProto.EXTERNAL
    del tensor.external_data[:]
    name = os.fsencode(
        path.absolute()
    ).hex()  # Protobuf takes only UTF-8, which a path need not be.
    for key, value in {_FILE: name, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def is_reference(tensor: onnx.TensorProto) -> bool:
    return any(entry.key == _FILE for entry in tensor.external_data)


def read(tensor: onnx.TensorProto) -> Tensor:
    """The values of a reference. They may be mapped from the file, and cannot be written to."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = os.fsdecode(bytes.fromhex(entries[_FILE]))
    data = np.memmap(path, np.uint8, "r", int(entries["offset"]), int(entries["length"]))
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
    if data.size == math.prod(tensor.dims) * dtype.itemsize:
        return np.asarray(data).view(dtype).reshape(tensor.dims)
    packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
    return onnx.numpy_helper.to_array(packed)


def _parse_tensor(file: BinaryIO, whole: _Field, tensor: onnx.TensorProto, path: Path) -> None:
    # Packed floats are stored just as raw ones are.
    numbers = (tensor.RAW_DATA_FIELD_NUMBER, tensor.FLOAT_DATA_FIELD_NUMBER)
    stores = []
    for field in _fields(file, whole.content, whole.end):
        if field.number in numbers:
            stores.append(field)
        else:
            tensor.MergeFromString(_bytes(file, field))
    if len(stores) == 1 and _is_large(stores[0], stores[0].number):
        refer(tensor, path, stores[0].content, stores[0].end - stores[0].content)
    else:
        tensor.MergeFromString(b"".join(_bytes(file, store) for store in stores))


def _is_large(field: _Field, number: int) -> bool:
    return field.number == number and field.end - field.content >= LARGE_BYTES


def _bytes(file: BinaryIO, field: _Field) -> bytes:
    file.seek(field.start)
    return file.read(field.end - field.start)


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        file.seek(start)
        number, kind = divmod(_varint(file), 8)
        value = _varint(file) if kind in (_VARINT, _DELIMITED) else 0
        length = {_VARINT: 0, _DELIMITED: value, _FIXED_64: 8, _FIXED_32: 4}.get(kind, end)
        field = _Field(number, start, file.tell(), file.tell() + length)
        if field.end > end:
            raise DecodeError("a field runs past its end")
        yield field
        start = field.end


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        for byte in file.read(1):
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
    raise DecodeError("a number runs past its end")
