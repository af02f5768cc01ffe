"""Operators that select, fill in and rescale features."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import is_integer, one_of
from touchstone.oracle.graph.operators.family import IN_STEPS, NodeCall
from touchstone.oracle.graph.operators.ml import parts

OPERATORS = parts.family()


@OPERATORS.define("ArrayFeatureExtractor", Rounding.PASSIVE)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    """The spec gives no shape. Runtimes flatten the indices, and take a vector for one row."""
    require_defined(x.ndim and (indices >= 0).all(), "an index is negative, or X is a scalar")
    return np.atleast_2d(x)[..., indices.ravel()]


@OPERATORS.define("Binarizer", Rounding.STEP)
def binarizer(x: Tensor, *, threshold: float, call: NodeCall) -> Tensor:
    require(not np.isnan(x).any(), "runtimes differ on whether NaN is an error")
    return (parts.as_held(x, call.input_dtype(0)) > threshold).astype(x.dtype)


@OPERATORS.define("FeatureVectorizer", IN_STEPS)
def feature_vectorizer(
    *inputs: Tensor, inputdimensions: Sequence[int] = (), call: NodeCall, step: Steps
) -> Any:
    blocks = [parts.rows(x) for x in inputs]
    widths = [block.shape[1] for block in blocks]
    require(
        not inputdimensions or widths == list(inputdimensions),
        f"its inputs have {widths} columns, and not its inputdimensions, {inputdimensions}",
    )
    return parts.as_float(np.hstack(blocks), call, step)


@OPERATORS.define("Imputer", IN_STEPS)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float,
    replaced_value_int64: int,
    call: NodeCall,
    step: Steps,
) -> Tensor:
    def is_missing(x: Tensor, mark: Tensor) -> Any:
        return np.isnan(x) if math.isnan(mark) else parts.as_held(x, call.input_dtype(0)) == mark

    fill = imputed_value_int64s if is_integer(x) else imputed_value_floats
    mark = np.asarray(replaced_value_int64 if is_integer(x) else replaced_value_float)
    missing = step(Rounding.EXACT, is_missing, x, mark)
    return np.where(missing, _per_feature("the imputed values", fill, x).astype(x.dtype), x)


@OPERATORS.define("Normalizer", IN_STEPS)
def normalizer(x: Tensor, *, norm: str, call: NodeCall, step: Steps) -> Any:
    one_of("norm", norm, ("MAX", "L1", "L2"))
    rows = parts.as_float(parts.rows(x), call, step)
    if norm == "MAX":
        divisor = rows.max(1, keepdims=True)
    else:
        order = 1 if norm == "L1" else 2
        divisor = step(Rounding.SUM, lambda x: np.linalg.norm(x, order, 1, keepdims=True), rows)
    divisor = np.where(divisor == 0, 1, divisor)
    return step(Rounding.ARITHMETIC, np.divide, rows, divisor).reshape(x.shape)


@OPERATORS.define("Scaler", IN_STEPS)
def scaler(
    x: Tensor,
    *,
    offset: Sequence[float] = (),
    scale: Sequence[float] = (),
    call: NodeCall,
    step: Steps,
) -> Any:
    offsets, scales = _per_feature("offset", offset, x), _per_feature("scale", scale, x)
    centred = step(Rounding.ARITHMETIC, np.subtract, parts.as_float(x, call, step), offsets)
    return step(Rounding.ARITHMETIC, np.multiply, centred, scales)


def _per_feature(name: str, values: Sequence[float], x: Tensor) -> Tensor:
    if len(values) == 1:
        return np.asarray(values[0])
    require_defined(
        x.shape[-1:] == (len(values),), f"{name}: {len(values)} do not fit {list(x.shape)}"
    )
    return np.asarray(values)
