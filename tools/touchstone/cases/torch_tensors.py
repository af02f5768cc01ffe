"""Tensors to and from torch, for the parts of Touchstone that have it."""

import functools
from typing import Any

import ml_dtypes
import numpy as np
import torch

from touchstone.cases.errors import InputError
from touchstone.numerics.values import Tensor, Value, describe


@functools.cache
def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))


def from_numpy(value: Value) -> torch.Tensor:
    """A copy, since a module may change its inputs in place."""
    if not isinstance(value, np.ndarray) or not hasattr(torch, value.dtype.name):
        raise InputError(f"torch has no tensor for {describe(value)}")
    if not hasattr(ml_dtypes, value.dtype.name):
        return torch.from_numpy(value.copy())
    bits = torch.from_numpy(value.view(f"i{value.itemsize}").copy())
    return bits.view(getattr(torch, value.dtype.name))


def to_numpy(result: torch.Tensor | float) -> Tensor:
    """A copy, of any type that numpy or ml_dtypes has."""
    tensor = torch.as_tensor(result).detach().resolve_conj().resolve_neg().contiguous()
    dtype = numpy_dtype(tensor.dtype)
    if not hasattr(ml_dtypes, dtype.name):
        return tensor.numpy().copy()
    bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return np.array(bits.numpy().view(dtype))
