"""Loss functions."""

from typing import Literal

import torch
from torch import Tensor

from touchstone.runtimes.torch.adapters import rounded_once
from touchstone.runtimes.torch.ops.activations import log_softmax
from touchstone.runtimes.torch.registry import operator

Reduction = Literal["none", "sum", "mean"]


@operator("NegativeLogLikelihoodLoss", 12, 22)
@rounded_once
def negative_log_likelihood_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction,
) -> Tensor:
    target = target.long()
    counts = torch.ones_like(target).bool() if ignore_index is None else target != ignore_index
    target = target * counts
    weights = counts.to(x.dtype) if weight is None else torch.where(counts, weight[target], 0)
    losses = torch.where(counts, -x.gather(1, target.unsqueeze(1)).squeeze(1) * weights, 0)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / weights.sum()


@operator("SoftmaxCrossEntropyLoss", 12, 13)
@rounded_once
def softmax_cross_entropy_loss(
    scores: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction,
) -> tuple[Tensor, Tensor]:
    log_probabilities = log_softmax(scores, axis=1)
    loss = negative_log_likelihood_loss(
        log_probabilities, labels, weight, ignore_index=ignore_index, reduction=reduction
    )
    return loss, log_probabilities
