"""Converts between torch's tensors and Touchstone's values."""

import functools

import ml_dtypes
import numpy as np
import torch

from touchstone.cases.values import Tensor, Value
from touchstone.oracle.graph.types import DType


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


@functools.cache
def numpy_dtype(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))


def to_numpy(tensor: torch.Tensor) -> Tensor:
    """A view, where torch can give one, of a tensor of any type that numpy has."""
    return tensor.numpy(force=True)


def to_torch(value: Value) -> object:
    """A copy, which a module may overwrite."""
    if isinstance(value, list):
        return [to_torch(item) for item in value]
    if value is None:
        return None
    copy = np.array(value, order="C")
    if hasattr(ml_dtypes, copy.dtype.name):  # Torch reads only numpy's own types.
        bits = torch.from_numpy(copy.view(f"i{copy.itemsize}"))
        return bits.view(getattr(torch, copy.dtype.name))
    return torch.from_numpy(copy)
