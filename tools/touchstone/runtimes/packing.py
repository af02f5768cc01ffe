"""Tensors as engines hold them, where types under 8 bits are packed with the lowest bits first."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from touchstone.runtimes import protocol

if TYPE_CHECKING:
    from touchstone.numerics.values import Tensor


def bits(name: str) -> int:
    """The number of bits in one element of a type, such as `float4_e2m1fn`."""
    return int(re.findall(r"\d+", name)[0])


def pack(tensor: Tensor) -> bytes:
    if (width := bits(protocol.name_of(tensor.dtype))) >= 8:
        return tensor.tobytes()
    codes = tensor.reshape(-1, 1).view(np.uint8)
    unpacked = np.unpackbits(codes, axis=1, count=width, bitorder="little")
    return np.packbits(unpacked, bitorder="little").tobytes()


def unpack(packed: bytes, name: str, shape: Sequence[int]) -> Tensor:
    content, count = np.frombuffer(packed, np.uint8), math.prod(shape)
    if (width := bits(name)) < 8:
        unpacked = np.unpackbits(content, count=count * width, bitorder="little")
        content = np.packbits(unpacked.reshape(count, width), axis=1, bitorder="little")
    return np.reshape(content.view(protocol.dtype_named(name)), shape)
