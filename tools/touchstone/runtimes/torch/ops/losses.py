"""Loss functions."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.torch.ops.activations import log_softmax
from touchstone.runtimes.torch.registry import operator

Reduction = Literal["none", "sum", "mean"]

_NO_CLASS = torch.iinfo(torch.int64).min


@operator("NegativeLogLikelihoodLoss", 12, 22)
def negative_log_likelihood_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction,
) -> Tensor:
    ignored = _NO_CLASS if ignore_index is None else ignore_index
    return F.nll_loss(x, target.long(), weight, ignore_index=ignored, reduction=reduction)


@operator("SoftmaxCrossEntropyLoss", 12, 13)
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
