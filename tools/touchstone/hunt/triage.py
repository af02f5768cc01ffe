"""Takes a failure to its cause: shrinks its recipe, and finds the passes or the operator."""

import contextlib
import dataclasses
import operator
import re
from collections.abc import Callable, Sequence

from touchstone.cases.case import Format
from touchstone.cases.errors import InputError
from touchstone.cases.io import model_files
from touchstone.cases.verdict import Verdict
from touchstone.explain import deadline, optimizer, severity, symptom
from touchstone.explain import screen as kernels
from touchstone.explain.explanation import Explanation
from touchstone.explain.lab import Lab, Options
from touchstone.hunt import screen
from touchstone.hunt.knobs import DATA, Invalid, Knobs
from touchstone.hunt.outcome import Cause
from touchstone.hunt.trials import Source, Trial
from touchstone.numerics.refusals import Refused
from touchstone.reduce import search
from touchstone.reduce.onnx_graph import OnnxGraph
from touchstone.runtimes.description import Loss
from touchstone.verdicts.result import Result

# The gist of a mismatch.
VALUES, SHAPES, RANKS = "wrong values", "wrong sizes or types", "wrong rank"

_LAST_WORDS = 12  # An error's first words tend to say where it was raised, and its last why.
_A_LIMIT = re.compile(
    r"(not|n't)( yet| currently)? (support|implement)|unsupported|only support", re.I
)


@dataclasses.dataclass(frozen=True)
class Failure:
    """A trial that fails. It has `passes` to blame only once it is shrunk."""

    trial: Trial
    result: Result
    gist: str
    passes: tuple[str, ...] = ()

    @classmethod
    def of(cls, trial: Trial, result: Result) -> "Failure":
        if result.verdict is not Verdict.MISMATCH:  # Operators often share their checks.
            names = {*trial.names(), *trial.draft.operators}
            words = symptom.Symptom(result, names).words.split()
            return cls(trial, result, " ".join(words[-_LAST_WORDS:]))
        if all(each.errors or not each.output for each in result.differences):
            return cls(trial, result, VALUES)
        (actual,), right = result.actual, trial.estimate
        ranks = ({n: getattr(x, "ndim", 0) for n, x in each.items()} for each in (actual, right))
        return cls(trial, result, SHAPES if operator.eq(*ranks) else RANKS)

    @property
    def severity(self) -> float:
        return severity.of(self.trial.complete(), self.result)


@dataclasses.dataclass(frozen=True)
class Triage:
    """`on_slip` is given each other failure that turns up while one is shrunk."""

    lab: Lab
    source: Source
    on_slip: Callable[[Failure], None]

    def is_declined(self, failure: Failure) -> bool:
        """A limit is no finding, unless the optimiser itself makes what the backend lacks."""
        result, off = failure.result, optimizer.off(self.lab)
        if result.verdict is Verdict.UNAVAILABLE:
            raise InputError(f"{self.lab.backend.name} is unavailable: {result.message}")
        if not off or result.verdict not in (Verdict.UNSUPPORTED, Verdict.ERROR):
            return _is_limit(result)
        try:
            plain = screen.failure(self.lab, failure.trial, off)
            return _is_limit(plain) if plain else not failure.trial.complete()
        except (Invalid, Refused):
            return True

    def is_optimizers(self, failure: Failure) -> bool:
        off = optimizer.off(self.lab)
        return off is not None and self._passes(failure.trial, off)

    def loss(self, failure: Failure) -> Loss | None:
        """The loss that the engine documents, if that is all that there is to a failure."""
        switches = self.lab.description.optimizer
        for loss in switches.losses if switches and failure.gist == VALUES else ():
            if self._passes(failure.trial, loss.beside(self.lab.backend.options)):
                return loss
        return None

    def shrink(self, failure: Failure) -> tuple[Failure, Cause]:
        blamed = self._blame(failure.trial) if self.is_optimizers(failure) else None
        least = failure.severity / severity.SLACK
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
                self.on_slip(found)
            return False

        turned = [knob for knob in failure.trial.recipe.turned if knob != DATA]
        if turned and not fails_alike(()):
            search.minimize(turned, fails_alike)
        if blamed and len(blamed.passes) != 1:  # It may have had two faults, and now has one.
            blamed = self._blame(best.trial, blamed.passes)
        best = dataclasses.replace(best, passes=blamed.passes if blamed else ())
        return best, self._cause(best, blamed)

    def as_it_is(self, failure: Failure) -> Cause:
        """For a failure that there was no time to shrink."""
        return self._cause(failure, None)

    def _attempt(self, choices: Knobs) -> Failure | None:
        with contextlib.suppress(Invalid, Refused):
            trial = self.source.make(choices)
            if result := screen.failure(self.lab, trial):
                return Failure.of(trial, result)
        return None

    def _passes(self, trial: Trial, options: Options) -> bool:
        return screen.failure(self.lab, trial, options) is None

    def _is_cured_alike(self, failure: Failure, blamed: Explanation | None) -> bool:
        if not blamed:
            return not self.is_optimizers(failure)
        return self._passes(failure.trial, blamed.workaround) and self.is_optimizers(failure)

    def _blame(self, trial: Trial, likely: Sequence[str] = ()) -> Explanation:
        optimizer.find_passes(self.lab, trial.complete(), found := Explanation(), likely)
        return found

    def _cause(self, failure: Failure, blamed: Explanation | None) -> Cause:
        trial, switches, passes = failure.trial, self.lab.description.optimizer, None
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

    def wrong_operator(self, failure: Failure) -> str:
        """The first that gives wrong values by itself. It may only have tripped a later one."""
        draft = failure.trial.draft
        if failure.result.verdict is Verdict.TIMEOUT or not self.source.makes_graphs:
            return ""
        model = model_files.load(draft.models[Format.ONNX])
        graph = OnnxGraph(model, draft.input_sets[0], self.lab.outputs)
        return next((graph.nodes[i].op_type for i in kernels.suspects(graph, self.lab)), "")


def _is_limit(result: Result) -> bool:
    is_said = result.verdict is Verdict.ERROR and _A_LIMIT.search(result.message)
    return result.verdict is Verdict.UNSUPPORTED or bool(is_said)
