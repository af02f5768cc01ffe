"""Takes a failure to its cause: shrinks its recipe, and finds the passes or the operator."""

import contextlib
import dataclasses
import operator
import re
from collections.abc import Callable, Sequence

import numpy as np

from touchstone.cases.case import Format
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Answer
from touchstone.cases.io import model_files
from touchstone.cases.verdict import Verdict
from touchstone.check import state
from touchstone.explain import deadline, optimizer, symptom
from touchstone.explain.backend_runner import BackendRunner, Options
from touchstone.explain.explanation import Explanation
from touchstone.hunt import screen
from touchstone.hunt.knobs import DATA, InvalidChoices, Knobs
from touchstone.hunt.outcome import Cause
from touchstone.hunt.trials import Source, Trial
from touchstone.numerics import judge
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Value, describe
from touchstone.oracle.answer import onnx_answer
from touchstone.reduce import search
from touchstone.reduce.onnx_graph import OnnxGraph
from touchstone.runtimes.description import Loss
from touchstone.verdicts.result import Result

# The gist of a mismatch.
VALUES, SHAPES, RANKS = "wrong values", "wrong sizes or types", "wrong rank"
OVERWRITES, KEEPS_STATE = "overwrites an input", "keeps state"

_LAST_WORDS = 12  # An error's first words tend to say where it was raised, and its last why.
_A_LIMIT = re.compile(
    r"(not|n't)( yet| currently)? (support|implement)|unsupported|only support", re.I
)


@dataclasses.dataclass(frozen=True)
class FailedTrial:
    """A trial that fails. It has `passes` to blame only once it is shrunk."""

    trial: Trial
    result: Result
    gist: str
    passes: tuple[str, ...] = ()

    @classmethod
    def of(cls, trial: Trial, result: Result) -> "FailedTrial":
        if result.verdict is Verdict.INCONCLUSIVE:
            return cls(trial, result, result.verdict.value)
        if result.verdict is not Verdict.MISMATCH:  # Operators often share their checks.
            names = {*trial.names(), *trial.draft.operators}
            words = symptom.Symptom(result, names).words.split()
            return cls(trial, result, " ".join(words[-_LAST_WORDS:]))
        if all("overwrote" in each.detail for each in result.differences):
            return cls(trial, result, OVERWRITES)
        if result.differences[0].detail.startswith(state.AFTER_ANOTHER_RUN):
            return cls(trial, result, KEEPS_STATE)
        if all(each.errors or not each.output for each in result.differences):
            return cls(trial, result, VALUES)
        (actual,), right = result.actual, trial.estimate
        ranks = ({n: getattr(x, "ndim", 0) for n, x in each.items()} for each in (actual, right))
        return cls(trial, result, SHAPES if operator.eq(*ranks) else RANKS)

    @property
    def severity(self) -> float:
        return symptom.severity_of(self.trial.complete(), self.result)


@dataclasses.dataclass(frozen=True)
class Triage:
    """Finds causes. `on_side_failure` is given each unlike failure that shrinking turns up."""

    runner: BackendRunner
    source: Source
    on_side_failure: Callable[[FailedTrial], None]

    def is_declined(self, failure: FailedTrial) -> bool:
        """Whether the backend lacks an operator or a type, other than one its optimiser made."""
        result, off = failure.result, optimizer.off(self.runner)
        if result.verdict is Verdict.UNAVAILABLE:
            raise InputError(f"{self.runner.backend.name} is unavailable: {result.message}")
        if not off or result.verdict not in (Verdict.UNSUPPORTED, Verdict.ERROR):
            return _is_limit(result)
        try:
            plain = screen.failure(self.runner, failure.trial, off)
            return _is_limit(plain) if plain else not failure.trial.complete()
        except (InvalidChoices, Refused):
            return True

    def is_optimizers(self, failure: FailedTrial) -> bool:
        off = optimizer.off(self.runner)
        if off is None or failure.result.verdict is Verdict.INCONCLUSIVE:
            return False
        return self._passes(failure.trial, off)

    def loss(self, failure: FailedTrial) -> Loss | None:
        """The loss that the engine documents, if that is all that there is to a failure."""
        switches = self.runner.description.optimizer
        for loss in switches.losses if switches and failure.gist == VALUES else ():
            if self._passes(failure.trial, loss.beside(self.runner.backend.options)):
                # A fault that comes and goes may seem to be cured by any switch.
                return None if self._passes(failure.trial, {}) else loss
        return None

    def shrink(self, failure: FailedTrial) -> tuple[FailedTrial, Cause]:
        blamed = self._blame(failure.trial) if self.is_optimizers(failure) else None
        least = failure.severity / symptom.SEVERITY_RATIO
        best = failure

        def fails_alike(kept: Sequence[str]) -> bool:
            nonlocal best
            deadline.check()
            if not (found := self._attempt(Knobs(failure.trial.recipe.keeping([DATA, *kept])))):
                return False
            is_alike = (found.result.verdict, found.gist) == (failure.result.verdict, failure.gist)
            if is_alike and found.severity >= least and self._is_cured_alike(found, blamed):
                best = found
                return True
            if not is_alike:
                self.on_side_failure(found)
            return False

        turned = [knob for knob in failure.trial.recipe.turned if knob != DATA]
        if turned and not fails_alike(()):
            search.minimize(turned, fails_alike)
        if blamed and len(blamed.passes) != 1:  # It may have had two faults, and now has one.
            blamed = self._blame(best.trial, blamed.passes)
        best = dataclasses.replace(best, passes=blamed.passes if blamed else ())
        return best, self._cause(best, blamed)

    def as_it_is(self, failure: FailedTrial) -> Cause:
        """The cause of a failure that there was no time to shrink."""
        return self._cause(failure, None)

    def _attempt(self, choices: Knobs) -> FailedTrial | None:
        with contextlib.suppress(InvalidChoices, Refused):
            trial = self.source.make(choices)
            if result := screen.failure(self.runner, trial):
                return FailedTrial.of(trial, result)
        return None

    def _passes(self, trial: Trial, options: Options) -> bool:
        """Whether the trial shows no fault of the backend under those options."""
        result = screen.failure(self.runner, trial, options)
        return result is None or result.verdict is Verdict.INCONCLUSIVE

    def _is_cured_alike(self, failure: FailedTrial, blamed: Explanation | None) -> bool:
        if not blamed:
            return not self.is_optimizers(failure)
        return self._passes(failure.trial, blamed.workaround) and self.is_optimizers(failure)

    def _blame(self, trial: Trial, likely: Sequence[str] = ()) -> Explanation:
        optimizer.find_passes(self.runner, trial.complete(), found := Explanation(), likely)
        return found

    def _cause(self, failure: FailedTrial, blamed: Explanation | None) -> Cause:
        trial, switches, passes = failure.trial, self.runner.description.optimizer, None
        if blamed and switches:
            passes = tuple(sorted({re.sub(switches.stage, "", name) for name in blamed.passes}))
        return Cause(
            failure.result.verdict,
            failure.gist,
            passes,
            "" if blamed else self.wrong_operator(failure),
            trial.recipe.subject,
            trial.recipe.turned,
            tuple(sorted(trial.traits)),
            trial.draft.operators,
        )

    def wrong_operator(self, failure: FailedTrial) -> str:
        """The first operator that is wrong on right inputs. A later node may be the one to fail."""
        draft = failure.trial.draft
        if failure.result.verdict is Verdict.TIMEOUT or not self.source.makes_graphs:
            return ""
        model = model_files.load(draft.models[Format.ONNX])
        graph = OnnxGraph(model, draft.input_sets[0], self.runner.outputs)
        piece, nodes = graph.side_by_side()
        if not (actual := self.runner.outputs(piece)):
            return ""
        with contextlib.suppress(Refused):
            (answer,) = onnx_answer(piece.model, [piece.inputs])
            for name, (index, _) in nodes.items():
                if name in actual and _is_wrong(actual[name], answer, name):
                    return graph.nodes[index].op_type
        return ""


def _is_wrong(actual: Value, answer: Answer, name: str) -> bool:
    right = answer.expected[name]
    if describe(actual) != describe(right):
        return True
    errors = judge.measure(np.asarray(actual), np.asarray(right), answer.allowances[name])
    return bool(errors.wrong.any())


def _is_limit(result: Result) -> bool:
    is_said = result.verdict is Verdict.ERROR and _A_LIMIT.search(result.message)
    return result.verdict is Verdict.UNSUPPORTED or bool(is_said)
