"""Feeds and fetches the types that onnxruntime cannot convert to and from numpy by itself."""

# ruff: noqa: B905 - `strict` is new in Python 3.10, and this runs on the user's own.

from __future__ import annotations

import ctypes
import math
import re
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime as ort

from touchstone.runtimes import packing, protocol
from touchstone.runtimes.errors import Unsupported

if TYPE_CHECKING:
    from touchstone.numerics.values import Tensor, Value, Values

# By ONNX's number for the type.
_TYPES = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
    27: "float6_e2m3fn",
    28: "float6_e3m2fn",
}
_NUMBERS = {name: number for number, name in _TYPES.items()}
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
    content = packing.pack(value)
    try:
        fed = ort.OrtValue.ortvalue_from_shape_and_type(list(value.shape), number)
    except RuntimeError as error:
        if "Not a valid numpy type" not in str(error):
            raise
        raise Unsupported(f"this onnxruntime is too old to take {_TYPES[number]}") from error
    ctypes.memmove(fed.data_ptr(), content, len(content))
    return fed


def _fetch(value: ort.OrtValue) -> Tensor:
    if value.element_type() not in _TYPES:
        return np.array(value.numpy())
    name = _TYPES[value.element_type()]
    size = math.ceil(math.prod(value.shape()) * packing.bits(name) / 8)
    content = ctypes.string_at(value.data_ptr(), size) if size else b""
    return packing.unpack(content, name, value.shape())
