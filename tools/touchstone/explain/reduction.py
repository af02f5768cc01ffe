"""Makes a failure smaller, without letting it turn into another."""

import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.explain import behaviour, deadline, severity, symptom
from touchstone.explain.lab import Lab
from touchstone.numerics import derivation
from touchstone.numerics.refusals import Refused
from touchstone.oracle.answer import GraphRunner
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.reduce.onnx_piece import OnnxPiece
from touchstone.reduce.pieces import Cuttable, Piece
from touchstone.reduce.shrinker import Best, Candidate, Shrinker
from touchstone.runtimes.process import RunFailed
from touchstone.verdicts.result import Result

_FEW_TENSORS, _SMALL_TENSOR = 3, 256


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


class Reduction:
    """Tells a shrinker what it is to fail in the same way.

    Attributes:
        judge: Runs a case.
        is_cured: Tells the fault from others with the same symptom, by what cures it.
    """

    def __init__(
        self, lab: Lab, first: Failure, symptom: symptom.Symptom, judge: Callable[[Case], Result]
    ) -> None:
        self.lab, self.symptom, self.judge = lab, symptom, judge
        self.is_cured: Callable[[Case], bool] = lambda case: True
        self._first = first
        self._shrinker = Shrinker(Best(first.piece, first) if first.piece else None)
        # Of the best piece before its tensors are changed, or many small steps could lose it.
        self._severity = first.severity if first.piece else 0

    @property
    def best(self) -> Failure:
        """The smallest failure so far."""
        return self._shrinker.best.proof if self._shrinker.best else self._first

    def attempt(self, piece: Piece) -> bool:
        """Whether the best piece still fails in the same way once altered, and is now `piece`."""
        return self._shrinker.attempt(Candidate(piece), self._fails_when_altered)

    def is_shown_by(self, piece: Piece) -> bool:
        """Whether another piece fails as the best does. It does not become the best."""
        folder = self.lab.new_folder()
        failure = self._failure(piece, folder, altered=False)
        shutil.rmtree(folder)
        return failure is not None and self._is_as_gross(failure)

    def cut(
        self, graph: Cuttable, whole: Failure, indices: Sequence[int], suspects: Sequence[int] = ()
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
            # The rest may amplify it.
            outputs = graph.outputs_after(some, failure.result.actual[0])
            return outputs is None or severity.accounts_for([outputs], whole.case, whole.result)

        def fails(candidate: Candidate) -> Failure | None:
            some = candidate.indices
            if failure := self._accepted(candidate.piece, functools.partial(is_cause, some)):
                self._severity = failure.severity
                self.lab.tell(f"Still fails with {len(some)} of {len(graph.nodes)} nodes")
            return failure

        if kept := self._shrinker.cut(graph, fails, indices, suspects):
            self.complete()
        return kept

    def complete(self) -> None:
        """Asks the oracle about the best piece. To see an error or a crash, there was no need."""
        if (piece := self.best.piece) and not self.best.case.answers:
            with contextlib.suppress(Refused):
                case = piece.complete(self.best.case)
                self._shrinker.best = Best(piece, dataclasses.replace(self.best, case=case))

    def shrink(self) -> None:
        """Halves the best piece's tensors for as long as it still fails."""
        self.lab.tell("Shrinking the tensors")
        if self.best.case.answers and not (self.lab.reuses_fork and _will_do(self.best.piece)):
            self._shrinker.halve(self._fails_when_altered)

    def _fails_when_altered(self, candidate: Candidate) -> Failure | None:
        """Made-up tensors could be invalid, or show other faults.

        So the piece must have a right answer, and fail as clearly and as grossly as before.
        """
        return self._accepted(candidate.piece, self._is_faithful, altered=True)

    def _accepted(
        self, piece: Piece, accepts: Callable[[Failure], bool], *, altered: bool = False
    ) -> Failure | None:
        """The failure that is to be the best, if any. Only the best keeps its files."""
        folder = self.lab.new_folder()
        if not ((failure := self._failure(piece, folder, altered)) and accepts(failure)):
            shutil.rmtree(folder)
            return None
        if self.best.piece:
            shutil.rmtree(next(iter(self.best.case.models.values())).parent)
        return failure

    def _failure(self, piece: Piece, folder: Path, altered: bool) -> Failure | None:
        deadline.check()
        mismatch = self.symptom.result.verdict is Verdict.MISMATCH
        try:
            case = piece.draft(folder)
            if mismatch and self.lab.reuses_fork and self._is_surely_right(piece, case):
                return None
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

    def _is_surely_right(self, piece: Piece, draft: Case) -> bool:
        """A quick screen, which spares the goldens of the many pieces that pass.

        It looks only at the outputs of one run, so it cannot clear a piece of a session's fault.
        """
        if not isinstance(piece, OnnxPiece) or behaviour.session_faults(self.symptom.result):
            return False
        try:
            (actual,) = self.lab.run(draft)
        except RunFailed:
            return False
        return derivation.is_surely_right(GraphRunner(Evaluator(piece.model), piece.inputs), actual)

    def _is_faithful(self, failure: Failure) -> bool:
        valid = bool(failure.case.answers) or not self.best.case.answers
        return (
            valid
            and symptom.as_clear(failure.result, self.best.result)
            and self._is_as_gross(failure)
        )

    def _is_as_gross(self, failure: Failure) -> bool:
        return severity.SLACK * failure.severity >= self._severity


def _will_do(piece: Piece | None) -> bool:
    """Whether its tensors are small already, and so many that to halve them would take long."""
    sizes = [tensor.size for tensor in piece.tensors().values()] if piece else []
    return len(sizes) > _FEW_TENSORS and max(sizes) <= _SMALL_TENSOR
