"""Ensembles of trees. Which leaf a row reaches is a decision, with near ties if it was rounded."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import choose
from touchstone.oracle.graph.operators.family import Call, Steps
from touchstone.oracle.graph.operators.ml import forest, parts

OPERATORS = parts.family()

# In the order of TreeEnsemble's numbers for them.
_AGGREGATES: dict[str, np.ufunc] = {
    "AVERAGE": np.add,
    "SUM": np.add,
    "MIN": np.fmin,
    "MAX": np.fmax,
}


@dataclasses.dataclass(frozen=True)
class _Ensemble:
    """A forest with its votes: each has a leaf, a target and a weight."""

    trees: forest.Forest
    leaves: Tensor
    targets: Tensor
    weights: Tensor
    target_count: int
    aggregate: str = "SUM"

    @functools.cached_property
    def _table(self) -> Tensor:
        """By leaf and target. Where a leaf has no vote, it holds what the aggregate ignores."""
        combine = choose("aggregate_function", self.aggregate, _AGGREGATES)
        require_defined(
            len(self.leaves) == len(self.targets) == len(self.weights) and self.targets.min() >= 0,
            "its weights do not fit their targets",
        )
        shape = (self.trees.leaf_count, self.target_count)
        table = np.full(shape, 0.0 if combine is np.add else np.nan)
        combine.at(table, (self.leaves, self.targets), self.weights)
        return table

    def scores(self, x: Tensor, base: Tensor, call: Call, step: Steps) -> Any:
        def descend(rows: Tensor) -> Tensor:
            return self.trees.leaves(parts.as_held(rows, call.input_dtype(0)))

        require_defined(len(base) in (0, self.target_count), "base_values does not fit its scores")
        votes = self._table[step(Rounding.EXACT, descend, parts.rows(x))]
        if self.aggregate == "SUM":
            if base.any():  # A kernel may start from it, or add it last.
                votes = np.hstack([votes, np.tile(base, (len(votes), 1, 1))])
            return step(Rounding.SUM, _total, votes)
        if self.aggregate == "AVERAGE":
            total = step(Rounding.SUM, _total, votes)
            scores = step(Rounding.ARITHMETIC, lambda total: total / votes.shape[1], total)
        else:
            scores = _AGGREGATES[self.aggregate].reduce(votes, axis=1)
            scores = np.where(np.isnan(scores), 0, scores)
        return step(Rounding.ARITHMETIC, np.add, scores, base if base.size else np.zeros(()))


@OPERATORS.define("TreeEnsemble", Rounding.IN_STEPS, since=5)
def tree_ensemble(
    x: Tensor,
    *,
    aggregate_function: int,
    leaf_targetids: Sequence[int],
    leaf_weights: Tensor,
    n_targets: int,
    post_transform: int,
    call: Call,
    step: Steps,
    **nodes: Any,
) -> Any:
    def build() -> _Ensemble:
        trees = forest.by_place(**nodes, leaf_count=len(leaf_weights))
        leaves, targets = np.arange(trees.leaf_count), np.array(leaf_targetids)
        aggregate = _named("aggregate_function", aggregate_function, [*_AGGREGATES])
        return _Ensemble(trees, leaves, targets, leaf_weights, n_targets, aggregate)

    scores = call.once(build).scores(x, np.zeros(0), call, step)
    transform = _named("post_transform", post_transform, parts.TRANSFORMS)
    return parts.transformed(scores, transform, step)


@OPERATORS.define("TreeEnsembleRegressor", Rounding.IN_STEPS)
@OPERATORS.define("TreeEnsembleRegressor", Rounding.IN_STEPS, since=3)
def tree_ensemble_regressor(
    x: Tensor,
    *,
    aggregate_function: str,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Tensor | None = None,
    n_targets: int,
    post_transform: str,
    target_ids: Sequence[int],
    target_nodeids: Sequence[int],
    target_treeids: Sequence[int],
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: Tensor | None = None,
    call: Call,
    step: Steps,
    **nodes: Any,
) -> Any:
    def build() -> _Ensemble:
        trees, leaves = forest.by_id(target_treeids, target_nodeids, **nodes)
        weights = forest.floats(target_weights, target_weights_as_tensor)
        targets = np.array(target_ids)
        return _Ensemble(trees, leaves, targets, weights, n_targets, aggregate_function)

    base = forest.floats(base_values, base_values_as_tensor)
    scores = call.once(build).scores(x, base, call, step)
    return parts.transformed(scores, post_transform, step)


@OPERATORS.define("TreeEnsembleClassifier", Rounding.IN_STEPS)
@OPERATORS.define("TreeEnsembleClassifier", Rounding.IN_STEPS, since=3)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Tensor | None = None,
    class_ids: Sequence[int],
    class_nodeids: Sequence[int],
    class_treeids: Sequence[int],
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: Tensor | None = None,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str,
    call: Call,
    step: Steps,
    **nodes: Any,
) -> tuple[Tensor, Tensor]:
    """With two classes, converters write one score, under id 0, and mean it for the second."""
    labels = parts.only(
        classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings
    )

    def build() -> _Ensemble:
        trees, leaves = forest.by_id(class_treeids, class_nodeids, **nodes)
        weights = forest.floats(class_weights, class_weights_as_tensor)
        targets = np.array(class_ids)
        require(
            len(labels) != 2 or not targets.all(),
            "only the second class has weights, and runtimes differ on the first one's score",
        )
        count = 1 if len(labels) == 2 and not targets.any() else len(labels)
        return _Ensemble(trees, leaves, targets, weights, count)

    ensemble, base = call.once(build), forest.floats(base_values, base_values_as_tensor)
    if ensemble.target_count == len(labels):
        scores = ensemble.scores(x, base, call, step)
        return labels[parts.top(scores, step)], parts.transformed(scores, post_transform, step)
    require(len(base) < 2, "runtimes differ on what two base values mean for one score")
    is_share = post_transform == "NONE" and bool(ensemble.weights.min() >= 0)
    score = ensemble.scores(x, base, call, step)
    winners, scores = parts.two_classes(
        score, post_transform, step, is_share=is_share, boundary=0.5 if is_share else 0
    )
    return labels[winners], scores


def _total(votes: Tensor) -> Any:
    return votes.sum(1)


def _named(attribute: str, number: int, names: Sequence[str]) -> str:
    require_defined(0 <= number < len(names), f"{attribute} is {number}")
    return names[number]
