"""torch.nn's loss functions."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from models.nn_common import BATCH, adder, not_at_opset_11
from touchstone.authoring import Draw, Normal, Suite, Uniform, exports_wrong_values, fails_to_export
from touchstone.numerics.values import Tensor

suite = Suite(adapt=True)
add = adder(suite, batches=[3, 8])


class Signs(Draw):
    """1 and -1 in turn. Some losses are zero for any other target."""

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: Any) -> Tensor:
        return np.resize(np.array([1, -1], dtype), shape)


SCORES = Normal(shape=[BATCH, 2])
FOUR_SCORES = Normal(shape=[BATCH, 4])
PAIR = {"x": SCORES, "target": Uniform(0, 1, shape=[BATCH, 2])}
SIGNED = {"x": SCORES, "target": Signs(shape=[BATCH, 2])}
CLASSES = {"x": SCORES, "target": Uniform(0, 2, shape=[BATCH], dtype=np.int64)}
LABELS = {"x": [[0.1, 0.2, 0.4, 0.8]], "target": [[3, 0, -1, 1]]}

FLOAT_LABELS = fails_to_export(
    r"labels typestr: Tind, has unsupported type: tensor\(float\)",
    "The dynamo exporter gives class probabilities to an operator that takes class indices.",
)
WRONG_MARGIN = exports_wrong_values(
    r"1 of 1 elements differ; .* expected 0\.85 ",
    "The dynamo exporter's graph computes another value than torch does.",
)
DATA_DEPENDENT = fails_to_export(
    r"DynamicOutputShapeException: aten\._ctc_loss",
    "torch.export cannot trace it, since the size of its workspace depends on the lengths.",
)


def add_loss(name: str, inputs: dict[str, Any], **options: Any) -> None:
    add(f"F.{name}", lambda: getattr(functional, name), inputs, **options)


def after_sigmoid(loss: Any, x: torch.Tensor, target: torch.Tensor) -> Any:
    return loss(x.sigmoid(), target)


add_loss(
    "binary_cross_entropy", PAIR, call=after_sigmoid, gaps=not_at_opset_11("binary_cross_entropy")
)
add_loss(
    "binary_cross_entropy_with_logits",
    PAIR,
    call=after_sigmoid,
    gaps=not_at_opset_11("binary_cross_entropy_with_logits"),
)
add_loss("poisson_nll_loss", PAIR, gaps=not_at_opset_11("poisson_nll_loss"))
add_loss(
    "cross_entropy", PAIR, gaps=not_at_opset_11("cross_entropy_loss") | {"dynamo": FLOAT_LABELS}
)
add_loss("hinge_embedding_loss", SIGNED, gaps=not_at_opset_11("hinge_embedding_loss"))
add_loss("kl_div", PAIR)
add_loss("l1_loss", PAIR, gaps=not_at_opset_11("l1_loss"))
add_loss("mse_loss", PAIR)
add_loss("huber_loss", PAIR, gaps=not_at_opset_11("huber_loss"))
add_loss("smooth_l1_loss", PAIR, gaps=not_at_opset_11("smooth_l1_loss"))
add_loss("soft_margin_loss", SIGNED, gaps=not_at_opset_11("soft_margin_loss"))
add_loss(
    "triplet_margin_loss",
    {"anchor": SCORES, "positive": SCORES, "negative": SCORES},
    gaps=not_at_opset_11("triplet_margin_loss"),
)
add_loss(
    "cosine_embedding_loss",
    {"a": SCORES, "b": SCORES, "target": Signs(shape=[BATCH])},
    gaps=not_at_opset_11("cosine_embedding_loss"),
)
add_loss(
    "margin_ranking_loss",
    {"a": Normal(shape=[BATCH]), "b": Normal(shape=[BATCH]), "target": Signs(shape=[BATCH])},
    gaps=not_at_opset_11("margin_ranking_loss"),
)
add_loss("nll_loss", CLASSES, gaps=not_at_opset_11("nll_loss_nd"))
add_loss(
    "multi_margin_loss",
    {"x": FOUR_SCORES, "target": Uniform(0, 4, shape=[BATCH], dtype=np.int64)},
    dims={BATCH: [1, 8]},
    gaps=not_at_opset_11("multi_margin_loss"),
)
add_loss(
    "multilabel_soft_margin_loss",
    {"x": FOUR_SCORES, "target": Uniform(0, 2, shape=[BATCH, 4], dtype=np.int64)},
    dims={BATCH: [1, 8]},
)
add_loss(
    "multilabel_margin_loss",
    LABELS,
    dims={},
    gaps=not_at_opset_11("multilabel_margin_loss") | {"dynamo": WRONG_MARGIN},
)
add_loss(
    "ctc_loss",
    {
        "scores": Normal(shape=[50, 16, 20]),
        "targets": Uniform(1, 20, shape=[16, 30], dtype=np.int64),
        "lengths": np.full(16, 50),
        "target_lengths": Uniform(10, 30, shape=[16], dtype=np.int64),
    },
    call=lambda loss, scores, *rest: loss(scores.log_softmax(2), *rest),
    dims={},
    gaps=not_at_opset_11("ctc_loss") | {"pt2": DATA_DEPENDENT, "dynamo": DATA_DEPENDENT},
)
