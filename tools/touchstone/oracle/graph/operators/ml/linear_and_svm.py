"""Linear models and support vector machines.

For support vector machines the spec names only the attributes, which are those of libsvm.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from touchstone.numerics.operation import PROBABILITY, UNIT, Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import one_of, require_ordered
from touchstone.oracle.graph.operators.family import IN_STEPS, NodeCall
from touchstone.oracle.graph.operators.ml import parts

OPERATORS = parts.family()


_ELEMENTS_AT_ONCE = 2**20
# libsvm's limits, which move the probabilities by far more than rounding does.
_LEAST_SHARE, _MOST_TURNS, _SETTLED = 1e-7, 100, 0.005


@OPERATORS.define("LinearRegressor", IN_STEPS)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str,
    targets: int,
    step: Steps,
) -> Any:
    scores = _linear_scores(x, coefficients, intercepts, step)
    require_defined(scores.shape[1] == targets, f"its coefficients are not for {targets} targets")
    return parts.transformed(scores, post_transform, step)


@OPERATORS.define("LinearClassifier", IN_STEPS)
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
    scores = _linear_scores(x, coefficients, intercepts, step)
    if (scores.shape[1], len(labels)) == (1, 2):
        winners, scores = parts.two_classes(scores, post_transform, step, is_share=True)
        return labels[winners], scores
    require_defined(scores.shape[1] == len(labels), "its coefficients do not fit its classes")
    return labels[parts.top(scores, step)], parts.transformed(scores, post_transform, step)


def _linear_scores(
    x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], step: Steps
) -> Any:
    rows = parts.rows(x).astype(float)
    weights = np.reshape(coefficients, (-1, rows.shape[1]))
    require_defined(len(intercepts) in (0, len(weights)), "its intercepts do not fit its weights")
    return parts.affine(rows, weights.T, np.array(intercepts or [0.0]), step)


@dataclasses.dataclass(frozen=True)
class _Kernel:
    kind: str
    vectors: Tensor
    gamma: float = 0
    coef0: float = 0
    degree: float = 0

    def __call__(self, x: Tensor, step: Steps) -> Any:
        """The kernel function of each row with each support vector."""
        one_of("kernel_type", self.kind, ("LINEAR", "POLY", "RBF", "SIGMOID"))
        require_defined(x.shape[1] == self.vectors.shape[1], "its vectors have another length")
        if self.kind == "RBF":
            exponent = step(Rounding.ARITHMETIC, lambda d: -self.gamma * d, self._squares(x, step))
            return step(Rounding.FUNCTION, np.exp, exponent)
        dots = step(Rounding.PRODUCT, np.matmul, x, self.vectors.T)
        if self.kind == "LINEAR":
            return dots
        scaled = step(Rounding.ARITHMETIC, lambda dots: self.gamma * dots, dots)
        shifted = step(Rounding.ARITHMETIC, lambda scaled: scaled + self.coef0, scaled)
        if self.kind == "POLY":
            return step(Rounding.FUNCTION, lambda base: base**self.degree, shifted)
        return step(Rounding.FUNCTION, np.tanh, shifted, bounds=UNIT)

    def _squares(self, x: Tensor, step: Steps) -> Tensor:
        def squared_length(differences: Tensor) -> Any:
            return np.einsum("nvf,nvf->nv", differences, differences)

        blocks = np.array_split(
            x, min(len(x) * self.vectors.size // _ELEMENTS_AT_ONCE, len(x)) or 1
        )
        return np.vstack(
            [step(Rounding.SUM, squared_length, b[:, np.newaxis] - self.vectors) for b in blocks]
        )


@OPERATORS.define("SVMRegressor", IN_STEPS)
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    kernel_params: Sequence[float] = (),
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    call: NodeCall,
    step: Steps,
) -> Any:
    terms = parts.as_float(parts.rows(x), call, step)
    if n_supports:
        vectors = call.once(lambda: np.reshape(support_vectors, (n_supports, -1)))
        terms = _Kernel(kernel_type, vectors, *kernel_params)(terms, step)
    score = parts.affine(terms, np.reshape(coefficients, (-1, 1)), np.array(rho[0]), step)
    if one_class:
        score = step(Rounding.STEP, lambda score: np.where(score > 0, 1.0, -1.0), score)
    return parts.transformed(score, post_transform, step)


@OPERATORS.define("SVMClassifier", IN_STEPS)
def svm_classifier(
    x: Tensor,
    *,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: Sequence[float],
    kernel_params: Sequence[float] = (),
    kernel_type: str,
    post_transform: str,
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    call: NodeCall,
    step: Steps,
) -> tuple[Tensor, Tensor]:
    """Each pair of classes has a score and a vote. The votes, never the scores, pick the label."""
    labels = parts.only(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    count, rows = len(labels), parts.as_float(parts.rows(x), call, step)
    if not any(vectors_per_class):
        scores = parts.affine(rows, np.reshape(coefficients, (count, -1)).T, np.array(rho[0]), step)
        return labels[parts.top(scores, step)], parts.transformed(scores, post_transform, step)

    first, second = np.triu_indices(count, 1)
    require_defined(len(vectors_per_class) == count > 1, "its vectors do not fit its classes")
    require_defined(len(rho) == len(first), "rho needs a value for each pair of classes")
    vectors = call.once(lambda: np.reshape(support_vectors, (sum(vectors_per_class), -1)))
    weights = call.once(lambda: _weights_by_pair(coefficients, vectors_per_class))
    likeness = _Kernel(kernel_type, vectors, *kernel_params)(rows, step)
    scores = parts.affine(likeness, weights, np.array(rho), step)
    require_ordered(scores)
    votes = step(Rounding.EXACT, lambda scores: np.where(scores > 0, first, second), scores)
    winners = (votes[..., np.newaxis] == np.arange(count)).sum(1).argmax(1)
    if prob_a:
        require_defined(len(prob_a) == len(prob_b) == len(rho), "prob_a or prob_b does not fit")
        scores = _probabilities(scores, np.array(prob_a), np.array(prob_b), count, step)
    elif count == 2:
        scores = np.hstack([-scores, scores])
    return labels[winners], parts.transformed(scores, post_transform, step)


def _weights_by_pair(coefficients: Sequence[float], vectors_per_class: Sequence[int]) -> Tensor:
    """Each vector has a coefficient against each class but its own."""
    count = len(vectors_per_class)
    owner = np.repeat(range(count), vectors_per_class)[:, np.newaxis]
    against = np.reshape(coefficients, (count - 1, len(owner))).T
    first, second = np.triu_indices(count, 1)
    of_second = np.where(owner == second, against[:, first], 0)
    return np.where(owner == first, against[:, second - 1], of_second)


def _probabilities(scores: Tensor, a: Tensor, b: Tensor, count: int, step: Steps) -> Any:
    """Platt's sigmoid for each pair of classes, and then pairwise coupling.

    The number of iterations that the coupling takes is a decision, which can have near ties.
    """

    def turns_taken(shares: Tensor) -> Tensor:
        turns, is_going = np.zeros(len(shares), int), np.ones(len(shares), bool)
        for _, error in itertools.islice(_pairwise_coupling(shares, count), _MOST_TURNS):
            is_going &= error >= _SETTLED / count
            if not is_going.any():
                break
            turns += is_going
        return turns

    def after(shares: Tensor, turns: Tensor) -> Any:
        guesses = itertools.islice(_pairwise_coupling(shares, count), turns.max(initial=0) + 1)
        return np.stack([guess for guess, _ in guesses])[turns, np.arange(len(turns))]

    scaled = step(Rounding.ARITHMETIC, np.multiply, scores, a)
    shares = step(
        Rounding.OFFSET,
        parts.logistic,
        -step(Rounding.ARITHMETIC, np.add, scaled, b),
        bounds=PROBABILITY,
    )
    return step(
        Rounding.OFFSET,
        after,
        shares,
        step(Rounding.EXACT, turns_taken, shares),
        bounds=PROBABILITY,
    )


def _pairwise_coupling(shares: Tensor, count: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields successive estimates of the probabilities, each with the error of every row.

    This is the second method of Wu, Lin and Weng (2004). It minimises p'Qp, for p that add up to
    1, one class at a time.
    """
    first, second = np.triu_indices(count, 1)
    beats = np.zeros((len(shares), count, count))
    beats[:, first, second] = np.clip(shares, _LEAST_SHARE, 1 - _LEAST_SHARE)
    beats[:, second, first] = 1 - beats[:, first, second]
    q = np.eye(count) * np.square(beats).sum(1, keepdims=True) - beats * beats.swapaxes(1, 2)

    def excess(p: Tensor) -> Any:
        slopes = np.einsum("nij,nj->ni", q, p)
        return slopes - (p * slopes).sum(1, keepdims=True)

    p = np.full((len(shares), count), 1 / count)
    while True:
        yield p.copy(), np.abs(excess(p)).max(1)
        for each in range(count):
            p[:, each] -= excess(p)[:, each] / q[:, each, each]
            p /= p.sum(1, keepdims=True)
