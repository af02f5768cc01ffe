"""Tensors to and from torch, for the parts of Touchstone that have it."""

import ml_dtypes
import numpy as np
import torch

from touchstone.cases.errors import InputError
from touchstone.cases.values import Tensor, Value, describe


def from_numpy(value: Value) -> torch.Tensor:
    """A copy, since a module may change its inputs in place."""
    if not isinstance(value, np.ndarray) or not hasattr(torch, value.dtype.name):
        raise InputError(f"torch has no tensor for {describe(value)}")
    if not hasattr(ml_dtypes, value.dtype.name):
        return torch.from_numpy(value.copy())
    bits = torch.from_numpy(value.view(f"i{value.itemsize}").copy())
    return bits.view(getattr(torch, value.dtype.name))


def to_numpy(result: torch.Tensor | float) -> Tensor:
    tensor = torch.as_tensor(result).detach().resolve_conj().resolve_neg().contiguous()
    name = str(tensor.dtype).removeprefix("torch.")
    if not hasattr(ml_dtypes, name):
        return tensor.numpy().copy()
    bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return np.array(bits.numpy().view(getattr(ml_dtypes, name)))
