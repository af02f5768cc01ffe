"""The values that models take and give, in the one form that all of Touchstone uses.

A tensor is a numpy array: types that numpy lacks come from ml_dtypes, and strings are `str` in an
object array. A sequence is a list. An optional is its content, or None.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Tensor: TypeAlias = npt.NDArray[Any]
Value: TypeAlias = "Tensor | list[Value] | None"
Values: TypeAlias = "dict[str, Value]"


@functools.cache  # numpy works out a type's name in Python, each time.
def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` is a real floating-point type. Most of ml_dtypes' are not of kind "f"."""
    return dtype.name.startswith(("float", "bfloat"))


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return is_float(dtype) or dtype.kind == "c"


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OUS" else dtype.name


def describe(value: Value) -> str:
    """A value's type and shape, such as `float32[1, 8]`."""
    if value is None:
        return "an empty optional"
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return f"{dtype_name(value.dtype)}{list(value.shape)}"


def leaves(values: Mapping[str, Value]) -> Iterator[tuple[str, Tensor]]:
    """Every tensor in `values` with its label: its name, or `name[2]` inside a sequence."""
    for name, value in values.items():
        if isinstance(value, list):
            yield from leaves({f"{name}[{i}]": item for i, item in enumerate(value)})
        elif value is not None:
            yield name, value
