"""Torch's types beside numpy's, and the wide types that the oracle computes in."""

import functools

import ml_dtypes
import numpy as np
import torch

from touchstone.cases.values import Tensor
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
