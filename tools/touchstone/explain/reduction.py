"""Makes a failure smaller, or anonymous, without letting it turn into another."""

import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.explain import behaviour, deadline, symptom
from touchstone.explain.backend_runner import BackendRunner
from touchstone.numerics import derivation
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Tensor, is_identical, is_inexact
from touchstone.oracle.answer import GraphRunner
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.reduce.onnx_piece import OnnxPiece
from touchstone.reduce.pieces import Cuttable, Piece
from touchstone.reduce.shrinker import Best, Candidate, Shrinker
from touchstone.runtimes.process import RunFailed
from touchstone.verdicts.result import Result

_FEW_TENSORS, _SMALL_TENSOR = 3, 256

_MAX_STRUCTURE = 8  # An int64 tensor this small is a shape, an axis or the like.
_DRAWS = 4  # How often random values are tried in place of a model's own.


@dataclasses.dataclass(frozen=True)
class FailingCase:
    """A case that was seen to fail. It has no answers if the oracle refuses it.

    Attributes:
        piece: What the case was made from. None for the case as it was given.
    """

    case: Case
    result: Result
    piece: Piece | None = None

    @property
    def severity(self) -> float:
        return symptom.severity_of(self.case, self.result)


class Reduction:
    """Shrinks a failing case, and accepts only pieces that fail in the same way.

    Attributes:
        judge: Runs a case.
        is_cured: Tells the fault from others with the same symptom, by what cures it.
    """

    def __init__(
        self,
        runner: BackendRunner,
        first: FailingCase,
        symptom: symptom.Symptom,
        judge: Callable[[Case], Result],
    ) -> None:
        self.runner, self.symptom, self.judge = runner, symptom, judge
        self.is_cured: Callable[[Case], bool] = lambda case: True
        self._first = first
        self._shrinker = Shrinker(Best(first.piece, first) if first.piece else None)
        # The severity of the last cut. Altered pieces are held to it, so that it cannot dwindle.
        self._severity = first.severity if first.piece else 0

    @property
    def best(self) -> FailingCase:
        """The smallest failure so far."""
        return self._shrinker.best.proof if self._shrinker.best else self._first

    def attempt(self, piece: Piece) -> bool:
        """Whether an altered piece still fails in the same way. If so, it becomes the best."""
        return self._shrinker.attempt(Candidate(piece), self._fails_when_altered)

    def is_shown_by(self, piece: Piece) -> bool:
        """Whether another piece fails as the best does. It does not become the best."""
        folder = self.runner.new_folder()
        failure = self._failure(piece, folder, altered=False)
        shutil.rmtree(folder)
        return failure is not None and self._is_as_gross(failure)

    def cut(
        self,
        graph: Cuttable,
        whole: FailingCase,
        indices: Sequence[int],
        suspects: Sequence[int] = (),
    ) -> tuple[int, ...]:
        """The fewest of those nodes that still fail, or none if even all of them do not.

        Args:
            whole: The failure of the graph, which a piece's own must be large enough to cause.
            suspects: Nodes to try alone before any search.
        """
        least = whole.severity / symptom.SEVERITY_RATIO

        def is_cause(some: Sequence[int], failure: FailingCase) -> bool:
            if failure.severity >= least:
                return True
            # The rest of the model may amplify a small error.
            outputs = graph.outputs_after(some, failure.result.actual[0])
            return outputs is None or symptom.accounts_for([outputs], whole.case, whole.result)

        def fails(candidate: Candidate) -> FailingCase | None:
            some = candidate.indices
            if failure := self._accepted(candidate.piece, functools.partial(is_cause, some)):
                self._severity = failure.severity
                self.runner.tell(f"Still fails with {len(some)} of {len(graph.nodes)} nodes")
            return failure

        if kept := self._shrinker.cut(graph, fails, indices, suspects):
            self.complete()
        return kept

    def complete(self) -> None:
        """Gives the best piece its golden, which an error or a crash could be seen without."""
        if (piece := self.best.piece) and not self.best.case.answers:
            with contextlib.suppress(Refused):
                case = piece.complete(self.best.case)
                self._shrinker.best = Best(piece, dataclasses.replace(self.best, case=case))

    def shrink(self) -> None:
        """Halves the best piece's tensors for as long as it still fails."""
        self.runner.tell("Shrinking the tensors")
        if self.best.case.answers and not (
            self.runner.reuses_fork and _is_small_enough(self.best.piece)
        ):
            self._shrinker.halve(self._fails_when_altered)

    def _fails_when_altered(self, candidate: Candidate) -> FailingCase | None:
        """The failure of an altered piece, if it has a right answer and fails as clearly as before.

        Made-up tensors could be invalid, or show other faults.
        """
        return self._accepted(candidate.piece, self._is_faithful, altered=True)

    def _accepted(
        self, piece: Piece, accepts: Callable[[FailingCase], bool], *, altered: bool = False
    ) -> FailingCase | None:
        """The failure that is to be the best, if any. Only the best keeps its files."""
        folder = self.runner.new_folder()
        if not ((failure := self._failure(piece, folder, altered)) and accepts(failure)):
            shutil.rmtree(folder)
            return None
        if self.best.piece:
            shutil.rmtree(next(iter(self.best.case.models.values())).parent)
        return failure

    def _failure(self, piece: Piece, folder: Path, altered: bool) -> FailingCase | None:
        deadline.check()
        mismatch = self.symptom.result.verdict is Verdict.MISMATCH
        try:
            case = piece.draft(folder)
            if mismatch and self.runner.reuses_fork and self._is_surely_right(piece, case):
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
        return FailingCase(case, result, piece) if self.is_cured(case) else None

    def _is_surely_right(self, piece: Piece, draft: Case) -> bool:
        """A quick screen, which spares the goldens of the many pieces that pass.

        It looks only at the outputs of one run, so it cannot clear a piece of a session's fault.
        """
        if not isinstance(piece, OnnxPiece) or behaviour.session_faults(self.symptom.result):
            return False
        try:
            (actual,) = self.runner.run(draft)
        except RunFailed:
            return False
        return derivation.is_surely_right(GraphRunner(Evaluator(piece.model), piece.inputs), actual)

    def _is_faithful(self, failure: FailingCase) -> bool:
        valid = bool(failure.case.answers) or not self.best.case.answers
        return (
            valid
            and symptom.as_clear(failure.result, self.best.result)
            and self._is_as_gross(failure)
        )

    def _is_as_gross(self, failure: FailingCase) -> bool:
        return symptom.SEVERITY_RATIO * failure.severity >= self._severity


def _is_small_enough(piece: Piece | None) -> bool:
    """Whether a piece's tensors are small, and so many that halving them would take long."""
    sizes = [tensor.size for tensor in piece.tensors().values()] if piece else []
    return len(sizes) > _FEW_TENSORS and max(sizes) <= _SMALL_TENSOR


def anonymize(reduction: Reduction, piece: Piece) -> str:
    """Replaces a model's names and numbers in the best piece, wherever the fault survives that.

    `piece` is the reduction's best piece. Returns a sentence on what is left of the model.
    """
    left = []
    if not reduction.attempt(piece.renamed()):
        left.append("all names")
    rng = np.random.default_rng(0)

    def best() -> Piece:
        return reduction.best.piece or piece

    def replaced(keys: Sequence[str]) -> bool:
        draws = ({key: _random_like(original[key], rng) for key in keys} for _ in range(_DRAWS))
        return any(reduction.attempt(best().with_tensors(each)) for each in draws)

    original = best().tensors()
    private = [key for key, tensor in original.items() if not _is_structure(tensor)]
    if not replaced(private):
        for key in private:
            replaced([key])
    now = best().tensors()
    same = [key for key, x in original.items() if x.size and is_identical({key: x}, now)]
    same += [
        key for key, x in reduction.best.case.input_sets[0].items() if isinstance(x, list | dict)
    ]
    left += [f"the values of {', '.join(map(repr, same))}"] if same else []
    kept = ", and ".join(["its operators with their attributes", *left])
    return f"Of the model, the repro keeps {'' if left else 'only '}{kept}."


def _is_structure(tensor: Tensor) -> bool:
    return tensor.dtype == np.int64 and tensor.size <= _MAX_STRUCTURE and tensor.ndim < 2


def _random_like(tensor: Tensor, rng: np.random.Generator) -> Tensor:
    """Random values that keep only a tensor's signs, its rough size, and any NaN or infinity."""
    if tensor.dtype.kind == "O":
        return np.array([f"s{n}" for n in range(tensor.size)], object).reshape(tensor.shape)
    if tensor.dtype == bool:
        return np.asarray(rng.random(tensor.shape) < 0.5)
    wide = np.real(tensor).astype(np.float64)
    finite = np.isfinite(wide)
    bound = 2 ** np.floor(np.log2(np.abs(wide[finite]).max(initial=0) or 1))
    low, high = (-bound if (wide < 0).any() else 0), (0 if (wide < 0).all() else bound)
    drawn = rng.uniform(low, high, tensor.shape)
    drawn = np.where(finite, drawn, wide) if is_inexact(tensor.dtype) else np.rint(drawn)
    return np.asarray(drawn).astype(tensor.dtype)
