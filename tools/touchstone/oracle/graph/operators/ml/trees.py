"""Ensembles of decision trees, held as arrays so that all rows go down all trees together.

Which leaf a row reaches is a decision, with near ties if the row's values were rounded.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import Undefined, require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import choose
from touchstone.oracle.graph.operators.family import IN_STEPS, NodeCall
from touchstone.oracle.graph.operators.ml import parts

# For each mode, in the order of TreeEnsemble's numbers: whether a node takes its true branch below,
# at and above its threshold.
_MODES = {
    "BRANCH_LEQ": (True, True, False),
    "BRANCH_LT": (True, False, False),
    "BRANCH_GTE": (False, True, True),
    "BRANCH_GT": (False, False, True),
    "BRANCH_EQ": (False, True, False),
    "BRANCH_NEQ": (True, False, True),
}
_MEMBER = len(_MODES)
_TAKES_TRUE = np.array([*_MODES.values(), (False, False, False)])

OPERATORS = parts.family()

# In the order of TreeEnsemble's numbers for them.
_AGGREGATES: dict[str, np.ufunc] = {
    "AVERAGE": np.add,
    "SUM": np.add,
    "MIN": np.fmin,
    "MAX": np.fmax,
}


@dataclasses.dataclass(frozen=True)
class _Forest:
    """Each array but `roots` has an entry for each node. A link is a node's place, or `~leaf`.

    Attributes:
        links: The false branch and the true one.
        members: For the nodes that test membership, each `place + 1j * member`.
    """

    roots: Tensor
    links: Tensor
    features: Tensor
    modes: Tensor
    thresholds: Tensor
    missing_is_true: Tensor
    leaf_count: int
    members: Tensor = dataclasses.field(default_factory=lambda: np.zeros(0, complex))

    def __post_init__(self) -> None:
        lists = (self.links, self.features, self.modes, self.thresholds, self.missing_is_true)
        require_defined(len(set(map(len, lists))) == 1, "its lists of nodes differ in length")
        require_defined(len(self.roots), "it has no trees")

    def leaves(self, x: Tensor) -> Tensor:
        """The leaf that each row reaches in each tree."""
        at = np.tile(self.roots, len(x))
        going = np.flatnonzero(at >= 0)
        for _ in range(len(self.links) + 1):
            if not going.size:
                return ~at.reshape(len(x), len(self.roots))
            nodes = at[going]
            values = x[going // len(self.roots), self.features[nodes]]
            at[going] = self.links[nodes, self._is_true(nodes, values).astype(int)]
            going = going[at[going] >= 0]
        raise Undefined("a tree has a cycle")

    def _is_true(self, nodes: Tensor, values: Tensor) -> Tensor:
        thresholds, modes = self.thresholds[nodes], self.modes[nodes]
        is_true = _TAKES_TRUE[modes, 1 + (values > thresholds) - (values < thresholds)]
        if self.members.size:
            tests = modes == _MEMBER
            is_true[tests] = np.isin(nodes[tests] + 1j * values[tests], self.members)
        return np.where(np.isnan(values), self.missing_is_true[nodes], is_true)


def _forest_by_position(
    *,
    tree_roots: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Tensor,
    nodes_splits: Tensor,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: object = None,
    membership_values: Tensor | None = None,
    leaf_count: int,
) -> _Forest:
    """The forest in TreeEnsemble's attributes, which refer to a node by its position."""
    del nodes_hitrates  # A hint for speed.
    places = np.transpose([nodes_falsenodeids, nodes_truenodeids])
    require_defined(min(places.min(), *tree_roots, *nodes_featureids) >= 0, "an index is negative")
    listed = np.zeros(0) if membership_values is None else membership_values
    ends = np.isnan(listed)
    tests = np.flatnonzero(nodes_modes == _MEMBER)
    sets = ends.sum() + (listed.size > 0 and not ends[-1])
    require_defined(sets == len(tests), f"it has {sets} sets of members for {len(tests)} nodes")
    return _Forest(
        roots=np.array(tree_roots),
        links=np.where(np.transpose([nodes_falseleafs, nodes_trueleafs]), ~places, places),
        features=np.array(nodes_featureids),
        modes=nodes_modes,
        thresholds=nodes_splits,
        missing_is_true=np.array(nodes_missing_value_tracks_true or [0] * len(places), bool),
        leaf_count=leaf_count,
        members=tests[ends.cumsum()[~ends]] + 1j * listed[~ends],
    )


def _forest_by_id(
    vote_trees: Sequence[int],
    vote_nodes: Sequence[int],
    *,
    nodes_treeids: Sequence[int],
    nodes_nodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Sequence[str],
    nodes_truenodeids: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_values: Sequence[float] = (),
    nodes_values_as_tensor: Tensor | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: object = None,
    nodes_hitrates_as_tensor: object = None,
) -> tuple[_Forest, Tensor]:
    """The forest in the older operators' attributes, and the leaf of each vote.

    These refer to a node by its tree and its id, and list each tree's root first.
    """
    del nodes_hitrates, nodes_hitrates_as_tensor  # Hints for speed.
    numbers = {mode: number for number, mode in enumerate(_MODES)} | {"LEAF": -1}
    for mode in set(nodes_modes):
        choose("a mode", mode, numbers)
    modes, trees = np.array([numbers[mode] for mode in nodes_modes]), np.array(nodes_treeids)
    is_leaf = modes < 0
    link_to = np.where(is_leaf, -is_leaf.cumsum(), np.arange(len(modes)))
    names = trees + 1j * np.array(nodes_nodeids)
    order = np.argsort(names)
    require_defined(np.diff(names[order]).all(), "two nodes of a tree have the same id")

    def find(trees: Any, ids: Any) -> Any:
        wanted = np.array(trees) + 1j * np.array(ids)
        places = order[np.searchsorted(names[order], wanted).clip(max=len(order) - 1)]
        require_defined((names[places] == wanted).all(), "it names a node that it does not have")
        return link_to[places]

    branches = np.where(is_leaf, nodes_nodeids, [nodes_falsenodeids, nodes_truenodeids])
    features = np.array(nodes_featureids)
    require_defined((features[~is_leaf] >= 0).all(), "a feature's index is negative")
    voters = find(vote_trees, vote_nodes)
    require_defined((voters < 0).all(), "a node that is no leaf has a weight")
    forest = _Forest(
        roots=link_to[np.unique(trees, return_index=True)[1]],
        links=find(trees, branches).T,
        features=features,
        modes=modes,
        thresholds=_list_or_tensor(nodes_values, nodes_values_as_tensor),
        missing_is_true=np.array(nodes_missing_value_tracks_true or [0] * len(modes), bool),
        leaf_count=int(is_leaf.sum()),
    )
    return forest, ~voters


def _list_or_tensor(listed: Sequence[float], tensor: Tensor | None) -> Tensor:
    """An attribute that is given either as a list or, for float64, as a tensor."""
    require_defined(tensor is None or not listed, "an attribute is given also as a tensor")
    return np.array(listed, float) if tensor is None else tensor.ravel()


@dataclasses.dataclass(frozen=True)
class _Ensemble:
    """A forest with its votes: each has a leaf, a target and a weight."""

    trees: _Forest
    leaves: Tensor
    targets: Tensor
    weights: Tensor
    target_count: int
    aggregate: str = "SUM"

    @functools.cached_property
    def _table(self) -> Tensor:
        """The votes by leaf and target. A missing vote is a value that the aggregate ignores."""
        combine = choose("aggregate_function", self.aggregate, _AGGREGATES)
        require_defined(
            len(self.leaves) == len(self.targets) == len(self.weights) and self.targets.min() >= 0,
            "its weights do not fit their targets",
        )
        shape = (self.trees.leaf_count, self.target_count)
        table = np.full(shape, 0.0 if combine is np.add else np.nan)
        combine.at(table, (self.leaves, self.targets), self.weights)
        return table

    def scores(self, x: Tensor, base: Tensor, call: NodeCall, step: Steps) -> Any:
        def descend(rows: Tensor) -> Tensor:
            return self.trees.leaves(parts.as_held(rows, call.input_dtype(0)))

        require_defined(len(base) in (0, self.target_count), "base_values does not fit its scores")
        votes = self._table[step(Rounding.EXACT, descend, parts.rows(x))]
        if self.aggregate == "SUM":
            if base.any():  # A kernel may add the base values first or last.
                votes = np.hstack([votes, np.tile(base, (len(votes), 1, 1))])
            return step(Rounding.SUM, _total, votes)
        if self.aggregate == "AVERAGE":
            total = step(Rounding.SUM, _total, votes)
            scores = step(Rounding.ARITHMETIC, lambda total: total / votes.shape[1], total)
        else:
            scores = _AGGREGATES[self.aggregate].reduce(votes, axis=1)
            scores = np.where(np.isnan(scores), 0, scores)
        return step(Rounding.ARITHMETIC, np.add, scores, base if base.size else np.zeros(()))


@OPERATORS.define("TreeEnsemble", IN_STEPS, since=5)
def tree_ensemble(
    x: Tensor,
    *,
    aggregate_function: int,
    leaf_targetids: Sequence[int],
    leaf_weights: Tensor,
    n_targets: int,
    post_transform: int,
    call: NodeCall,
    step: Steps,
    **nodes: Any,
) -> Any:
    def build() -> _Ensemble:
        trees = _forest_by_position(**nodes, leaf_count=len(leaf_weights))
        leaves, targets = np.arange(trees.leaf_count), np.array(leaf_targetids)
        aggregate = _named("aggregate_function", aggregate_function, [*_AGGREGATES])
        return _Ensemble(trees, leaves, targets, leaf_weights, n_targets, aggregate)

    scores = call.once(build).scores(x, np.zeros(0), call, step)
    transform = _named("post_transform", post_transform, parts.TRANSFORMS)
    return parts.transformed(scores, transform, step)


@OPERATORS.define("TreeEnsembleRegressor", IN_STEPS)
@OPERATORS.define("TreeEnsembleRegressor", IN_STEPS, since=3)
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
    call: NodeCall,
    step: Steps,
    **nodes: Any,
) -> Any:
    def build() -> _Ensemble:
        trees, leaves = _forest_by_id(target_treeids, target_nodeids, **nodes)
        weights = _list_or_tensor(target_weights, target_weights_as_tensor)
        targets = np.array(target_ids)
        return _Ensemble(trees, leaves, targets, weights, n_targets, aggregate_function)

    base = _list_or_tensor(base_values, base_values_as_tensor)
    scores = call.once(build).scores(x, base, call, step)
    return parts.transformed(scores, post_transform, step)


@OPERATORS.define("TreeEnsembleClassifier", IN_STEPS)
@OPERATORS.define("TreeEnsembleClassifier", IN_STEPS, since=3)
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
    call: NodeCall,
    step: Steps,
    **nodes: Any,
) -> tuple[Tensor, Tensor]:
    """With two classes, converters write one score, under id 0, and mean it for the second."""
    labels = parts.only(
        classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings
    )

    def build() -> _Ensemble:
        trees, leaves = _forest_by_id(class_treeids, class_nodeids, **nodes)
        weights = _list_or_tensor(class_weights, class_weights_as_tensor)
        targets = np.array(class_ids)
        require(
            len(labels) != 2 or not targets.all(),
            "only the second class has weights, and runtimes differ on the first one's score",
        )
        count = 1 if len(labels) == 2 and not targets.any() else len(labels)
        return _Ensemble(trees, leaves, targets, weights, count)

    ensemble, base = call.once(build), _list_or_tensor(base_values, base_values_as_tensor)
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
