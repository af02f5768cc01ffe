"""Makes a model smaller for as long as something stays true of it."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from touchstone.numerics.values import Tensor
from touchstone.reduce import search
from touchstone.reduce.pieces import Cuttable, Piece

Proof = TypeVar("Proof")
Indices: TypeAlias = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A piece to try.

    Attributes:
        indices: Those of the piece's nodes in the graph. Empty if it was altered after the cut.
    """

    piece: Piece
    indices: Indices = ()


# Gives the proof that a candidate has the property to keep, or None if it does not have it.
Predicate: TypeAlias = Callable[[Candidate], Proof | None]


@dataclasses.dataclass(frozen=True)
class Best(Generic[Proof]):
    piece: Piece
    proof: Proof


class Shrinker(Generic[Proof]):
    """Searches for a small piece. It may be stopped at any moment, as by a predicate that raises.

    Attributes:
        best: The last piece of which a predicate was true.
    """

    def __init__(self, best: Best[Proof] | None = None) -> None:
        self.best = best

    def shrink(self, graph: Cuttable, holds: Predicate[Proof]) -> Best[Proof] | None:
        """Few nodes with small tensors, unless the predicate is false even of the whole graph."""
        if not self.cut(graph, holds, range(len(graph.nodes))):
            return None
        self.halve(holds)
        return self.best

    def attempt(self, candidate: Candidate, holds: Predicate[Proof]) -> bool:
        """Whether the predicate is true of the candidate, which is then the best."""
        if (proof := holds(candidate)) is not None:
            self.best = Best(candidate.piece, proof)
        return proof is not None

    def cut(
        self,
        graph: Cuttable,
        holds: Predicate[Proof],
        indices: Sequence[int],
        suspects: Sequence[int] = (),
    ) -> Indices:
        """A set of those nodes that has the property and can spare none. Empty if there is none.

        Args:
            suspects: Nodes to try alone before any search.
        """

        @functools.cache
        def will_do(some: Indices) -> bool:
            return bool(some) and self.attempt(Candidate(graph.cut(some), some), holds)

        def first_alone(some: Sequence[int]) -> Indices:
            return next(filter(will_do, ((index,) for index in some)), ())

        if kept := first_alone(suspects):
            return kept
        kept = search.minimize(indices, will_do)
        return (first_alone(kept) or kept) if will_do(kept) else ()

    def halve(self, holds: Predicate[Proof]) -> None:
        """Halves the best piece's tensors, for as long as the predicate stays true."""
        while self.best:
            smaller = map(self.best.piece.with_tensors, _halved(self.best.piece.tensors()))
            if not any(self.attempt(Candidate(piece), holds) for piece in smaller):
                return


def _halved(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """Ways to halve some tensors.

    Axes of one size often have to agree, so they are cut together first, and then one by one.
    """
    sizes = {size for tensor in tensors.values() for size in tensor.shape if size > 1}
    for size in sorted(sizes, reverse=True):
        axes = [(k, i) for k, x in tensors.items() for i, n in enumerate(x.shape) if n == size]
        for group in [axes, *([axis] for axis in axes if len(axes) > 1)]:
            for half in (range((size + 1) // 2), range(size // 2, size)):
                changed: dict[str, Tensor] = {}
                for key, axis in group:
                    changed[key] = np.take(changed.get(key, tensors[key]), half, axis)
                yield changed
