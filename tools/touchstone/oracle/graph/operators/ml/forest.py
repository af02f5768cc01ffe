"""Decision trees as arrays, so that all rows go down all trees together."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from touchstone.numerics.refusals import Undefined, require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import choose

# In the order of their numbers: whether it takes its true branch below, at and above its threshold.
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


@dataclasses.dataclass(frozen=True)
class Forest:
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


def by_place(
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
) -> Forest:
    """From TreeEnsemble's attributes."""
    del nodes_hitrates  # A hint for speed.
    places = np.transpose([nodes_falsenodeids, nodes_truenodeids])
    require_defined(min(places.min(), *tree_roots, *nodes_featureids) >= 0, "an index is negative")
    listed = np.zeros(0) if membership_values is None else membership_values
    ends = np.isnan(listed)
    tests = np.flatnonzero(nodes_modes == _MEMBER)
    sets = ends.sum() + (listed.size > 0 and not ends[-1])
    require_defined(sets == len(tests), f"it has {sets} sets of members for {len(tests)} nodes")
    return Forest(
        roots=np.array(tree_roots),
        links=np.where(np.transpose([nodes_falseleafs, nodes_trueleafs]), ~places, places),
        features=np.array(nodes_featureids),
        modes=nodes_modes,
        thresholds=nodes_splits,
        missing_is_true=np.array(nodes_missing_value_tracks_true or [0] * len(places), bool),
        leaf_count=leaf_count,
        members=tests[ends.cumsum()[~ends]] + 1j * listed[~ends],
    )


def by_id(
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
) -> tuple[Forest, Tensor]:
    """From the older operators' attributes, with the leaf of each vote. A tree's root is first."""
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
    forest = Forest(
        roots=link_to[np.unique(trees, return_index=True)[1]],
        links=find(trees, branches).T,
        features=features,
        modes=modes,
        thresholds=floats(nodes_values, nodes_values_as_tensor),
        missing_is_true=np.array(nodes_missing_value_tracks_true or [0] * len(modes), bool),
        leaf_count=int(is_leaf.sum()),
    )
    return forest, ~voters


def floats(listed: Sequence[float], tensor: Tensor | None) -> Tensor:
    """An attribute that has a twin for float64."""
    require_defined(tensor is None or not listed, "an attribute is given also as a tensor")
    return np.array(listed, float) if tensor is None else tensor.ravel()
