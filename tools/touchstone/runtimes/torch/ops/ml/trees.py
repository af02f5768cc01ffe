"""Ensembles of trees. Each node splits the rows that reach it between its two branches."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.adapters import widen
from touchstone.runtimes.torch.ops.ml.scores import (
    Transform,
    both_sides,
    classify,
    ml,
    post_transformed,
)
from touchstone.runtimes.torch.tensors import AnyTensor

_TESTS: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "BRANCH_LEQ": torch.le,
    "BRANCH_LT": torch.lt,
    "BRANCH_GTE": torch.ge,
    "BRANCH_GT": torch.gt,
    "BRANCH_EQ": torch.eq,
    "BRANCH_NEQ": torch.ne,
    "BRANCH_MEMBER": lambda x, members: torch.isin(x, x.new_tensor(members)),
}


@dataclasses.dataclass(frozen=True)
class _Split:
    feature: int
    mode: str
    against: float | list[float]
    nan_passes: int
    if_true: Hashable
    if_false: Hashable


@dataclasses.dataclass(frozen=True)
class _Trees:
    """Whatever is not among `splits` is a leaf, whose `votes` are targets with their weights."""

    roots: Sequence[Hashable]
    splits: Mapping[Hashable, _Split]
    votes: Mapping[Hashable, Sequence[tuple[int, float]]]

    def predict(self, x: Tensor, targets: int, aggregate: str) -> Tensor:
        x = x.reshape(-1, x.shape[-1])
        dtype = torch.promote_types(x.dtype, torch.float32)
        adds = aggregate in ("SUM", "AVERAGE")
        merge = torch.add if adds else {"MIN": torch.fmin, "MAX": torch.fmax}[aggregate]
        y = torch.full((len(x), targets), 0 if adds else math.nan, dtype=dtype)
        for leaf, rows in self._arrivals(x.double()):
            for target, weight in self.votes.get(leaf, ()):
                y[rows, target] = merge(y[rows, target], y.new_tensor(weight))
        if adds:
            return y / len(self.roots) if aggregate == "AVERAGE" else y
        return y.masked_fill(y.isnan(), 0)

    def _arrivals(self, x: Tensor) -> Iterator[tuple[Hashable, Tensor]]:
        waiting = [(root, torch.arange(len(x)), 0) for root in reversed(self.roots)]
        while waiting:
            name, rows, depth = waiting.pop()
            if depth > len(self.splits):
                raise ValueError("a tree has a cycle")
            if not (split := self.splits.get(name)):
                yield name, rows
                continue
            values = x[rows, split.feature]
            passes = _TESTS[split.mode](values, split.against)
            passes = passes.masked_fill(values.isnan(), bool(split.nan_passes))
            sides = ((split.if_true, rows[passes]), (split.if_false, rows[~passes]))
            waiting += [(side, part, depth + 1) for side, part in sides if len(part)]


def _numbers(attributes: Mapping[str, Any], name: str) -> list[float]:
    tensor = attributes.get(f"{name}_as_tensor")
    return list(attributes.get(name, ()) if tensor is None else tensor.flatten().tolist())


def _listed_by_id(attributes: Mapping[str, Any], role: str) -> _Trees:
    """`role` starts the names of the attributes that hold the votes."""
    roots: dict[int, Hashable] = {}
    splits: dict[Hashable, _Split] = {}
    names = ("treeids", "nodeids", "featureids", "modes", "truenodeids", "falsenodeids")
    nodes = zip(*(attributes[f"nodes_{name}"] for name in names), strict=True)
    thresholds = _numbers(attributes, "nodes_values")
    flags = attributes.get("nodes_missing_value_tracks_true") or [0] * len(thresholds)
    for (tree, node, feature, mode, yes, no), at, flag in zip(
        nodes, thresholds, flags, strict=True
    ):
        roots.setdefault(tree, (tree, node))
        if mode != "LEAF":
            splits[tree, node] = _Split(feature, mode, at, flag, (tree, yes), (tree, no))
    votes: dict[Hashable, list[tuple[int, float]]] = collections.defaultdict(list)
    voters = (attributes[f"{role}_{name}"] for name in ("treeids", "nodeids", "ids"))
    weights = _numbers(attributes, f"{role}_weights")
    for tree, node, target, weight in zip(*voters, weights, strict=True):
        votes[tree, node].append((target, weight))
    return _Trees(list(roots.values()), splits, votes)


def _plus_base(y: Tensor, attributes: Mapping[str, Any]) -> Tensor:
    return y + y.new_tensor(_numbers(attributes, "base_values") or 0)


@ml("TreeEnsembleRegressor", 1, 3)
def tree_ensemble_regressor(
    x: Tensor,
    *,
    aggregate_function: Literal["AVERAGE", "SUM", "MIN", "MAX"],
    n_targets: int,
    post_transform: Transform,
    **attributes: Any,
) -> Tensor:
    y = _listed_by_id(attributes, "target").predict(x, n_targets, aggregate_function)
    return post_transformed(_plus_base(y, attributes), post_transform).float()


@ml("TreeEnsembleClassifier", 1, 3)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: Transform,
    **attributes: Any,
) -> tuple[AnyTensor, Tensor]:
    labels, trees = classlabels_int64s or classlabels_strings, _listed_by_id(attributes, "class")
    voted = set(attributes["class_ids"])
    if len(labels) != 2 or len(voted) == 2:
        y = _plus_base(trees.predict(x, len(labels), "SUM"), attributes)
        return classify(y, labels, post_transform)
    if voted != {0} or len(_numbers(attributes, "base_values")) > 1:
        raise Unsupported("one score of two classes must have id 0, and one base value at most")
    y = _plus_base(trees.predict(x, 1, "SUM"), attributes)
    is_probability = post_transform == "NONE" and min(_numbers(attributes, "class_weights")) >= 0
    return classify(both_sides(y, post_transform, float(is_probability)), labels, post_transform)


@ml("TreeEnsemble", 5, 5)
def tree_ensemble(
    x: Tensor,
    *,
    aggregate_function: Literal[0, 1, 2, 3],
    leaf_targetids: list[int],
    leaf_weights: Tensor,
    membership_values: Tensor | None = None,
    n_targets: int,
    post_transform: Literal[0, 1, 2, 3, 4],
    tree_roots: list[int],
    **nodes: Any,
) -> Tensor:
    members = iter([] if membership_values is None else membership_values.tolist())
    thresholds = nodes["nodes_splits"].tolist()
    flags = nodes.get("nodes_missing_value_tracks_true") or [0] * len(thresholds)
    splits: dict[Hashable, _Split] = {}
    for i, number in enumerate(nodes["nodes_modes"].tolist()):
        mode, against = list(_TESTS)[number], thresholds[i]
        if mode == "BRANCH_MEMBER":
            against = list(itertools.takewhile(lambda value: not math.isnan(value), members))
        yes, no = (
            ("leaf" if nodes[f"nodes_{side}leafs"][i] else "node", nodes[f"nodes_{side}nodeids"][i])
            for side in ("true", "false")
        )
        splits["node", i] = _Split(nodes["nodes_featureids"][i], mode, against, flags[i], yes, no)
    votes = enumerate(zip(leaf_targetids, leaf_weights.tolist(), strict=True))
    trees = _Trees([("node", i) for i in tree_roots], splits, {("leaf", i): [v] for i, v in votes})
    y = trees.predict(widen(x), n_targets, ("AVERAGE", "SUM", "MIN", "MAX")[aggregate_function])
    transform = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")[post_transform]
    return post_transformed(y, transform).to(x.dtype)
