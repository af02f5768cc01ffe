"""Operators that read or write at indices. numpy's error on a bad index becomes a refusal."""

import math
from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import axis_of, choose, is_integer, truncate
from touchstone.oracle.graph.operators.family import EvaluatedNode, Family, NodeCall

OPERATORS = Family()

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@OPERATORS.define("GatherND", Rounding.PASSIVE)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require_defined(
        x.shape[:batch_dims] == indices.shape[:batch_dims], "the batch dimensions differ"
    )
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[*batch, *np.moveaxis(indices, -1, 0), ...]


def _scatter_rounding(evaluated: EvaluatedNode) -> Rounding:
    kinds = {"add": Rounding.SUM, "mul": Rounding.SUM}
    return kinds.get(evaluated.attribute("reduction", "none"), Rounding.EXACT)


@OPERATORS.define("Scatter", Rounding.PASSIVE)
@OPERATORS.define("ScatterElements", _scatter_rounding)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    require_defined(indices.ndim == x.ndim, "data and indices differ in rank")
    index: list[Tensor] = list(np.indices(indices.shape, sparse=True))
    index[axis_of(axis, x.ndim)] = indices
    return _scatter(x, _places(x)[tuple(index)], updates, reduction)


@OPERATORS.define("ScatterND", _scatter_rounding)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    shape = indices.shape[:-1] + x.shape[indices.shape[-1] :]
    places = np.broadcast_to(_places(x)[*np.moveaxis(indices, -1, 0), ...], shape)
    return _scatter(x, places, updates, reduction)


def _places(x: Tensor) -> Tensor:
    return np.arange(x.size).reshape(x.shape)


def _scatter(x: Tensor, places: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Writes each update at its place in the flattened x."""
    require_defined(places.shape == updates.shape, f"updates must have shape {places.shape}")
    places, updates, y = places.ravel(), updates.ravel(), x.flatten()
    if reduction == "none":
        y[places] = updates
        require_defined(
            np.array_equal(y[places], updates, equal_nan=x.dtype.kind in "fc"),
            "different updates go to one element, in an undefined order",
        )
    elif reduction == "mean":
        exact: Any = object if is_integer(x) else x.dtype
        totals, counts = y.astype(exact), (1 + np.bincount(places, minlength=x.size)).astype(exact)
        np.add.at(totals, places, updates.astype(exact))
        y = (totals // counts if is_integer(x) else totals / counts).astype(x.dtype)
    else:
        choose("reduction", reduction, _REDUCTIONS).at(y, places, updates)
    return y.reshape(x.shape)


@OPERATORS.define("OneHot", Rounding.PASSIVE, scalar_inputs="depth values")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int, call: NodeCall) -> Tensor:
    int64 = np.dtype(np.int64)
    classes = indices.astype(int64) if is_integer(indices) else truncate(indices, int64)
    count = math.trunc(depth.item())
    require_defined(call.version >= 11 or (classes >= 0).all(), "negative indices need opset 11")
    classes = np.where(classes < 0, classes + count, classes)
    hot = np.moveaxis(classes[..., None] == np.arange(count), -1, axis)
    return np.asarray(values.reshape(2)[hot.astype(np.intp)])
