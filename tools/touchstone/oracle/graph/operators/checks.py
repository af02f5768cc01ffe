"""Checks and conversions of inputs and attributes, which several families share."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import onnx

from touchstone.numerics.floats import DType, limits
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.protos import dtype_of

_T = TypeVar("_T")


def choose(attribute: str, value: str, options: Mapping[str, _T]) -> _T:
    one_of(attribute, value, list(options))
    return options[value]


def one_of(attribute: str, value: str, options: Sequence[str]) -> None:
    require(value in options, f"{attribute} is {value!r}, not one of {', '.join(options)}")


def axis_of(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    require_defined(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Tensor | Sequence[int], rank: int) -> tuple[int, ...]:
    counted = tuple(axis_of(axis, rank) for axis in integers(axes))
    require_defined(len(set(counted)) == len(counted), "an axis is repeated")
    return counted


def integers(values: Tensor | Sequence[int]) -> list[int]:
    """A list that older versions take as an attribute and newer ones as an input."""
    return [int(value) for value in np.ravel(values)]


def is_integer(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "iu"


def require_ordered(x: Tensor) -> None:
    require(x.dtype.kind != "f" or not np.isnan(x).any(), "the spec does not say where NaN ranks")


def require_precision(element_type: int, dtype: DType | None) -> None:
    """Refuses a node that asks to compute in a narrow type that is not its input's own."""
    fine = element_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
    inner = dtype_of(element_type)
    require(fine or inner == dtype, f"it computes in {inner}, which is coarser than its input")


def truncate(x: Tensor, dtype: DType) -> Tensor:
    """Floats as integers, rounded toward zero."""
    whole = np.trunc(x)
    fits = (whole >= float(limits(dtype).min)) & (whole < float(limits(dtype).max + 1))
    require(fits.all(), f"converting NaN or a value out of its range to {dtype} is undefined")
    return np.asarray(whole).astype(dtype)
