"""Feeds and fetches the types that onnxruntime cannot convert to and from numpy by itself."""

# ruff: noqa: B905 - `strict` is new in Python 3.10, and this runs on the user's own.

from __future__ import annotations

import ctypes
import math
import re
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime as ort

from touchstone.runtimes import protocol
from touchstone.runtimes.errors import Unsupported

if TYPE_CHECKING:
    from touchstone.cases.values import Tensor, Value, Values

# By ONNX's number for the type. Those under 8 bits are packed, lowest bits first.
_TYPES = {
    16: ("bfloat16", 16),
    17: ("float8_e4m3fn", 8),
    18: ("float8_e4m3fnuz", 8),
    19: ("float8_e5m2", 8),
    20: ("float8_e5m2fnuz", 8),
    21: ("uint4", 4),
    22: ("int4", 4),
    23: ("float4_e2m1fn", 4),
    24: ("float8_e8m0fnu", 8),
    25: ("uint2", 2),
    26: ("int2", 2),
    27: ("float6_e2m3fn", 6),
    28: ("float6_e3m2fn", 6),
}
_NUMBERS = {name: number for number, (name, _) in _TYPES.items()}
_NOT_IN_NUMPY = re.compile(r"tensor\((bfloat16|float[468]e.*|u?int[24])\)")


def run(session: ort.InferenceSession, inputs: Values) -> Values:
    outputs = session.get_outputs()
    names = [output.name for output in outputs]
    feeds = {name: _feed(value) for name, value in inputs.items()}
    if not any(_NOT_IN_NUMPY.fullmatch(output.type) for output in outputs):
        return dict(zip(names, session.run(names, feeds)))
    wrapped = {
        name: feed if isinstance(feed, ort.OrtValue) else ort.OrtValue.ortvalue_from_numpy(feed)
        for name, feed in feeds.items()
    }
    return dict(zip(names, map(_fetch, session.run_with_ort_values(names, wrapped))))


def _feed(value: Value) -> object:
    if isinstance(value, dict):
        if any(isinstance(x, str) and not isinstance(key, str) for key, x in value.items()):
            raise Unsupported("onnxruntime's Python binding takes no map from int64 to string")
        return {key: np.asarray(x).item() for key, x in value.items()}
    if not isinstance(value, np.ndarray) or protocol.name_of(value.dtype) not in _NUMBERS:
        return value
    number = _NUMBERS[protocol.name_of(value.dtype)]
    content = _pack(value, _TYPES[number][1])
    try:
        fed = ort.OrtValue.ortvalue_from_shape_and_type(list(value.shape), number)
    except RuntimeError as error:
        if "Not a valid numpy type" not in str(error):
            raise
        raise Unsupported(f"this onnxruntime is too old to take {_TYPES[number][0]}") from error
    ctypes.memmove(fed.data_ptr(), content, len(content))
    return fed


def _fetch(value: ort.OrtValue) -> Tensor:
    if value.element_type() not in _TYPES:
        return np.array(value.numpy())
    name, bits = _TYPES[value.element_type()]
    count = math.prod(value.shape())
    size = math.ceil(count * bits / 8)
    content = np.frombuffer(ctypes.string_at(value.data_ptr(), size) if size else b"", np.uint8)
    if bits < 8:
        unpacked = np.unpackbits(content, count=count * bits, bitorder="little")
        content = np.packbits(unpacked.reshape(count, bits), axis=1, bitorder="little")
    return np.reshape(content.view(protocol.dtype_named(name)), value.shape())


def _pack(tensor: Tensor, bits: int) -> bytes:
    if bits >= 8:
        return tensor.tobytes()
    codes = tensor.reshape(-1, 1).view(np.uint8)
    unpacked = np.unpackbits(codes, axis=1, count=bits, bitorder="little")
    return np.packbits(unpacked, bitorder="little").tobytes()
