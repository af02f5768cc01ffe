"""Linear regression and classification."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.family import Steps
from touchstone.oracle.graph.operators.ml import parts

OPERATORS = parts.family()


@OPERATORS.define("LinearRegressor", Rounding.IN_STEPS)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str,
    targets: int,
    step: Steps,
) -> Any:
    scores = _scores(x, coefficients, intercepts, step)
    require_defined(scores.shape[1] == targets, f"its coefficients are not for {targets} targets")
    return parts.transformed(scores, post_transform, step)


@OPERATORS.define("LinearClassifier", Rounding.IN_STEPS)
def linear_classifier(
    x: Tensor,
    *,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    multi_class: int,
    post_transform: str,
    step: Steps,
) -> tuple[Tensor, Tensor]:
    del multi_class  # It tells how the model was trained.
    labels = parts.only(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    require(len(labels) > 1, "the spec does not say what is predicted with one class")
    scores = _scores(x, coefficients, intercepts, step)
    if (scores.shape[1], len(labels)) == (1, 2):
        winners, scores = parts.two_classes(scores, post_transform, step, is_share=True)
        return labels[winners], scores
    require_defined(scores.shape[1] == len(labels), "its coefficients do not fit its classes")
    return labels[parts.top(scores, step)], parts.transformed(scores, post_transform, step)


def _scores(
    x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], step: Steps
) -> Any:
    rows = parts.rows(x).astype(float)
    weights = np.reshape(coefficients, (-1, rows.shape[1]))
    require_defined(len(intercepts) in (0, len(weights)), "its intercepts do not fit its weights")
    return parts.affine(rows, weights.T, np.array(intercepts or [0.0]), step)
