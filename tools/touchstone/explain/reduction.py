"""Makes a failing model smaller, one experiment at a time."""

import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from touchstone.cases.case import Case
from touchstone.cases.values import Tensor
from touchstone.cases.verdict import Verdict
from touchstone.explain import search, severity, symptom
from touchstone.explain.lab import Lab
from touchstone.explain.pieces import Graph, Piece
from touchstone.oracle.graph.errors import Refused
from touchstone.verdicts.result import Result


@dataclasses.dataclass(frozen=True)
class Failure:
    """A case that was seen to fail. It has no answers if the oracle refuses it.

    Attributes:
        piece: What it was made from, unless it is the case as it was given.
    """

    case: Case
    result: Result
    piece: Piece | None = None

    @property
    def severity(self) -> float:
        return severity.of(self.case, self.result)


@dataclasses.dataclass
class Reduction:
    """Holds the smallest failure so far.

    Attributes:
        judge: Runs a case.
        is_cured: Tells the fault from others with the same symptom, by what cures it.
    """

    lab: Lab
    best: Failure
    symptom: symptom.Symptom
    judge: Callable[[Case], Result]
    is_cured: Callable[[Case], bool] = lambda case: True

    def __post_init__(self) -> None:
        # Of the best piece before its tensors are changed, or many small steps could lose it.
        self._severity = self.best.severity if self.best.piece else 0

    def attempt(self, piece: Piece) -> bool:
        """Whether the best piece still fails in the same way once altered, and is now `piece`.

        Made-up tensors could be invalid, or show other faults. So it must have a right answer, and
        fail as clearly and as grossly as before.
        """
        return self._adopt(piece, self._is_faithful, altered=True)

    def is_shown_by(self, piece: Piece) -> bool:
        """Whether another piece fails as the best does. It does not become the best."""
        folder = self.lab.new_folder()
        failure = self._failure(piece, folder, altered=False)
        shutil.rmtree(folder)
        return failure is not None and self._is_as_gross(failure)

    def cut(
        self, graph: Graph, whole: Failure, indices: Sequence[int], suspects: Sequence[int] = ()
    ) -> tuple[int, ...]:
        """The fewest of those nodes that still fail, or none if even all of them do not.

        Args:
            whole: The failure of the graph, which a piece's own must be large enough to cause.
            suspects: Nodes to try alone before any search.
        """
        least = whole.severity / severity.SLACK

        def is_cause(some: Sequence[int], failure: Failure) -> bool:
            if failure.severity >= least:
                return True
            outputs = graph.outputs_after(
                some, failure.result.actual[0]
            )  # The rest may amplify it.
            return outputs is None or severity.accounts_for([outputs], whole.case, whole.result)

        def fails(some: Sequence[int]) -> bool:
            if failed := self._adopt(graph.cut(some), functools.partial(is_cause, some)):
                self.lab.tell(f"Still fails with {len(some)} of {len(graph.nodes)} nodes")
            return failed

        def first_alone(some: Sequence[int]) -> tuple[int, ...]:
            return next(((index,) for index in some if fails([index])), ())

        if kept := first_alone(suspects):
            return kept
        kept = search.minimize(indices, fails)
        if not kept or (len(kept) == len(indices) and not fails(kept)):
            return ()
        if len(kept) > 1:
            kept = first_alone(kept) or kept
        self.complete()
        return kept

    def complete(self) -> None:
        """Asks the oracle about the best piece. To see an error or a crash, there was no need."""
        if self.best.piece and not self.best.case.answers:
            with contextlib.suppress(Refused):
                case = self.best.piece.complete(self.best.case)
                self.best = dataclasses.replace(self.best, case=case)

    def shrink(self) -> None:
        """Halves the best piece's tensors for as long as it still fails."""
        self.lab.tell("Shrinking the tensors")
        while (piece := self.best.piece) and self.best.case.answers:
            smaller = map(piece.with_tensors, _halved(piece.tensors()))
            if not any(map(self.attempt, smaller)):
                return

    def _adopt(
        self, piece: Piece, accepts: Callable[[Failure], bool], *, altered: bool = False
    ) -> bool:
        folder = self.lab.new_folder()
        if not ((failure := self._failure(piece, folder, altered)) and accepts(failure)):
            shutil.rmtree(folder)
            return False
        outdated, self.best = self.best, failure
        if not altered:
            self._severity = failure.severity
        if outdated.piece:
            shutil.rmtree(next(iter(outdated.case.models.values())).parent)
        return True

    def _failure(self, piece: Piece, folder: Path, altered: bool) -> Failure | None:
        mismatch = self.symptom.result.verdict is Verdict.MISMATCH
        try:
            case = piece.draft(folder)
            if mismatch:
                case = piece.complete(case)
            result = self.judge(case)
        except Refused:
            return None
        if not self.symptom.shown_by(result):
            return None
        if altered and not mismatch:
            with contextlib.suppress(Refused):
                case = piece.complete(case)
        return Failure(case, result, piece) if self.is_cured(case) else None

    def _is_faithful(self, failure: Failure) -> bool:
        valid = bool(failure.case.answers) or not self.best.case.answers
        return (
            valid
            and symptom.as_clear(failure.result, self.best.result)
            and self._is_as_gross(failure)
        )

    def _is_as_gross(self, failure: Failure) -> bool:
        return severity.SLACK * failure.severity >= self._severity


def _halved(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """Axes of one size often have to agree, so they are cut together first, and then one by one."""
    sizes = {size for tensor in tensors.values() for size in tensor.shape if size > 1}
    for size in sorted(sizes, reverse=True):
        axes = [(k, i) for k, x in tensors.items() for i, n in enumerate(x.shape) if n == size]
        for group in [axes, *([axis] for axis in axes if len(axes) > 1)]:
            for half in (range((size + 1) // 2), range(size // 2, size)):
                changed: dict[str, Tensor] = {}
                for key, axis in group:
                    changed[key] = np.take(changed.get(key, tensors[key]), half, axis)
                yield changed
