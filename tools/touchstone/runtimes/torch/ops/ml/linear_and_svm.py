"""Linear models and support vector machines."""

import itertools
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from touchstone.runtimes.torch.ops.ml.scores import (
    Transform,
    batch,
    both_sides,
    classify,
    ml,
    pick,
    post_transformed,
    vector,
)
from touchstone.runtimes.torch.tensors import AnyTensor

KernelType = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]


def _linear(x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float]) -> Tensor:
    weights = torch.tensor(coefficients).reshape(-1, x.shape[-1])
    return batch(x) @ weights.T + torch.tensor(intercepts or 0.0)


@ml("LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: list[float],
    intercepts: Sequence[float] = (),
    post_transform: Transform,
    targets: int,
) -> Tensor:
    scores = _linear(x, coefficients, intercepts)
    return post_transformed(scores.reshape(len(scores), targets), post_transform)


@ml("LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: list[float],
    intercepts: Sequence[float] = (),
    multi_class: int,
    post_transform: Transform,
) -> tuple[AnyTensor, Tensor]:
    del multi_class
    labels, scores = classlabels_ints or classlabels_strings, _linear(x, coefficients, intercepts)
    if scores.shape[1] == len(labels):
        return classify(scores, labels, post_transform)
    label, both = classify(both_sides(scores, post_transform), labels, post_transform)
    return label, both_sides(scores, "NONE", total=1) if post_transform == "NONE" else both


def _kernel(x: Tensor, flat: Sequence[float], kind: str, parameters: Sequence[float]) -> Tensor:
    gamma, coef0, degree = parameters or (0, 0, 0)
    x, supports = batch(x), torch.tensor(flat).reshape(-1, x.shape[-1])
    if kind == "RBF":
        return torch.stack([(x - each).square().sum(1) for each in supports], 1).mul(-gamma).exp()
    products = x @ supports.T
    if kind == "LINEAR":
        return products
    inner = gamma * products + coef0
    return inner.pow(degree) if kind == "POLY" else inner.tanh()


@ml("SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: list[float],
    kernel_params: Sequence[float] = (),
    kernel_type: KernelType,
    n_supports: int,
    one_class: int,
    post_transform: Transform,
    rho: list[float],
    support_vectors: Sequence[float] = (),
) -> Tensor:
    features = _kernel(x, support_vectors, kernel_type, kernel_params) if n_supports else x
    y = _linear(features, coefficients, rho[:1])
    return post_transformed((y > 0) * 2.0 - 1 if one_class else y, post_transform)


@ml("SVMClassifier")
def svm_classifier(
    x: Tensor,
    *,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: list[float],
    kernel_params: Sequence[float] = (),
    kernel_type: KernelType,
    post_transform: Transform,
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    rho: list[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[AnyTensor, Tensor]:
    labels = classlabels_ints or classlabels_strings
    if not sum(vectors_per_class):
        return classify(_linear(x, coefficients, rho[:1]), labels, post_transform)
    sizes = list(vectors_per_class)
    kernels = _kernel(x, support_vectors, kernel_type, kernel_params).split_with_sizes(sizes, 1)
    duals = torch.tensor(coefficients).reshape(len(labels) - 1, -1).split_with_sizes(sizes, 1)
    pairs = list(itertools.combinations(range(len(labels)), 2))
    margins = torch.stack(
        [kernels[i] @ duals[i][j - 1] + kernels[j] @ duals[j][i] for i, j in pairs], 1
    ) + torch.tensor(rho)
    votes = torch.zeros(len(margins), len(labels))
    for (i, j), wins in zip(pairs, (margins > 0).T, strict=True):
        votes[:, i] += wins
        votes[:, j] += ~wins
    scores = torch.cat([-margins, margins], 1) if len(labels) == 2 else margins
    if prob_a:
        odds = torch.sigmoid(-(margins * torch.tensor(prob_a) + torch.tensor(prob_b)))
        scores = _couple(odds.clamp(1e-7, 1 - 1e-7), pairs, len(labels))
    return pick(vector(labels), votes.argmax(1)), post_transformed(scores, post_transform)


def _couple(odds: Tensor, pairs: Sequence[tuple[int, int]], classes: int) -> Tensor:
    """The probability of each class, from those within each pair. It stops where libsvm does."""
    q = torch.zeros(len(odds), classes, classes)
    for (i, j), r in zip(pairs, odds.T, strict=True):
        q[:, i, i] += (1 - r).square()
        q[:, j, j] += r.square()
        q[:, i, j] = q[:, j, i] = -r * (1 - r)

    def residual(p: Tensor) -> Tensor:
        qp = torch.bmm(q, p.unsqueeze(2)).squeeze(2)
        return (p * qp).sum(1, keepdim=True) - qp

    p = torch.full((len(odds), classes), 1 / classes)
    for _ in range(100):
        unsettled = residual(p).abs().amax(1, keepdim=True) >= 0.005 / classes
        if not unsettled.any():
            break
        moved = p.clone()
        for i in range(classes):
            change = residual(moved)[:, i] / q[:, i, i]
            moved[:, i] += change
            moved /= 1 + change.unsqueeze(1)
        p = torch.where(unsettled, moved, p)
    return p
