"""What the operators of `ai.onnx.ml` share: features going in, and scores and labels coming out."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from touchstone.numerics import steps
from touchstone.numerics.floats import DType, round_to
from touchstone.numerics.operation import PROBABILITY, Domain, Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import one_of, require_ordered
from touchstone.oracle.graph.operators.family import Family, NodeCall

# In the order of TreeEnsemble's numbers for them.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
# SOFTMAX_ZERO leaves out a score up to this size. The spec is silent, and every kernel has this.
_ZERO = 1e-7


def family() -> Family:
    return Family(domain="ai.onnx.ml")


def rows(x: Tensor) -> Tensor:
    require_defined(x.ndim in (1, 2), f"its input has rank {x.ndim}, not 1 or 2")
    return np.atleast_2d(x)


def as_float(x: Tensor, call: NodeCall, step: Steps) -> Any:
    """`x` converted to float32 as a step, which an operator that gives float32 may do first."""
    if call.input_dtype(0) == np.float32:
        return x
    return step(Rounding.ARITHMETIC, np.positive, x.astype(float))


def as_held(x: Tensor, dtype: DType) -> Tensor:
    """`x` rounded to `dtype`. A computed value can equal a constant only once it is rounded."""
    return round_to(x, dtype).astype(float) if x.dtype == np.float64 else x


def only(**lists: Sequence[Any] | Tensor | None) -> Tensor:
    """The only one of these attributes that is given. Its name says whether it holds strings."""
    given = {name: x for name, x in lists.items() if x is not None and len(x)}
    require_defined(len(given) == 1, f"it needs exactly one of {', '.join(lists)}")
    ((name, items),) = given.items()
    return np.asarray(items, object if "string" in name else None)


def affine(x: Tensor, weights: Tensor, bias: Tensor, step: Steps) -> Any:
    return step(Rounding.PRODUCT, lambda x, w, b: x @ w + b, x, weights, bias)


def top(scores: Tensor, step: Steps) -> Any:
    """The column of each row's highest score. Of scores that are exactly equal, the first."""
    require_ordered(scores)
    return step(Rounding.EXACT, lambda scores: scores.argmax(1), scores)


def two_classes(
    score: Tensor, transform: str, step: Steps, *, is_share: bool, boundary: float = 0
) -> tuple[Tensor, Tensor]:
    """The class and both scores, from a column that scores only the second class.

    Args:
        is_share: Whether the scores add up to 1 if they are not transformed, and not to 0.
    """
    require(transform != "PROBIT", "the spec does not give the other class's score under PROBIT")
    require_ordered(score)
    is_second = step(Rounding.EXACT, lambda score: score[:, 0] > boundary, score)
    other = -score
    if is_share and transform == "NONE":
        other = step(Rounding.ARITHMETIC, lambda score: 1 - score, score)
    return is_second.astype(int), transformed(np.hstack([other, score]), transform, step)


def transformed(scores: Tensor, transform: str, step: Steps) -> Any:
    one_of("post_transform", transform, TRANSFORMS)
    match transform:
        case "LOGISTIC":
            return step(Rounding.OFFSET, logistic, scores, bounds=PROBABILITY)
        case "SOFTMAX":
            return steps.softmax(scores, 1, step)
        case "SOFTMAX_ZERO":
            counts = step(Rounding.EXACT, lambda scores: ~(np.abs(scores) <= _ZERO), scores)
            require(counts.any(1).all(), "the spec does not give SOFTMAX_ZERO of only zeros")
            return steps.softmax(np.where(counts, scores, -np.inf), 1, step)
        case "PROBIT":  # Kernels go by way of the inverse of erf, and so round 2p - 1.
            centred = step(Rounding.ARITHMETIC, lambda p: 2 * p - 1, scores)
            return step(Rounding.FUNCTION, _probit_of_centred, centred, edges=Domain(-1, 1))
    return scores


def logistic(x: Tensor) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def _probit_of_centred(centred: Tensor) -> Any:
    def size(tail: float) -> float:
        if tail > 0:
            return statistics.NormalDist().inv_cdf(tail)
        return math.inf if tail == 0 else math.nan

    return np.copysign(np.vectorize(size, [float])((1 - np.abs(centred)) / 2), centred)
