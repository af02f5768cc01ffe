"""One hunt's loop: make trials, run them, and hand on those that fail."""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from touchstone.cases.case import Format
from touchstone.cases.errors import InputError, NothingToCompare
from touchstone.cases.verdict import Verdict
from touchstone.explain.backend_runner import BackendRunner, identity_model, pass_names
from touchstone.hunt import folder, knobs, screen
from touchstone.hunt.findings import Findings
from touchstone.hunt.knobs import InvalidChoices, Knobs
from touchstone.hunt.outcome import Known, Outcome
from touchstone.hunt.triage import FailedTrial
from touchstone.hunt.trials import NotExported, Source, Trial
from touchstone.numerics.refusals import Refused
from touchstone.runtimes.process import RunFailed

_SECONDS = 60
_SAMPLED = 32  # The passes are listed for one trial in this many.
_BATCH, _BATCH_SECONDS = 64, 1  # The most graphs to run at a time, and how long that should take.
_GIVE_UP = 300  # A hunt ends once this many trials in a row could not be judged.
# A generated graph is first given this many times what one node takes, and at least a second.
_PATIENCE = 200


@dataclasses.dataclass(frozen=True)
class Length:
    count: float = math.inf
    seconds: float = math.inf

    @classmethod
    def of(cls, count: int | None, seconds: float | None) -> "Length":
        if count is not None and seconds is not None:
            raise InputError("give seconds or a count, not both")
        if count is not None and not (isinstance(count, int) and count > 0):
            raise InputError(f"count must be a whole number above zero, not {count!r}")
        if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
            raise InputError(f"seconds must be a number above zero, not {seconds!r}")
        return cls(count=count) if count else cls(seconds=seconds or _SECONDS)


@dataclasses.dataclass(frozen=True)
class HuntSettings:
    """`timeout` is what a trial may take beyond the time to compile, within the runner's own."""

    out: Path
    seed: int
    length: Length
    known: Sequence[Known] = ()
    timeout: float = math.inf

    def __post_init__(self) -> None:
        if not isinstance(self.seed, int) or self.seed < 0:
            raise InputError(f"seed must be a whole number, zero or more, not {self.seed!r}")


def greet(runner: BackendRunner) -> Mapping[str, str]:
    """The engine's versions, once it has run a model. A wrong option must not become a finding."""
    try:
        versions = runner.greet()
        if runner.backend.format is Format.ONNX:
            runner.run(identity_model().draft(runner.new_folder()))
    except RunFailed as error:
        if error.verdict is not Verdict.UNSUPPORTED:
            raise InputError(f"{runner.backend.name} cannot run: {error}") from error
    return versions


class HuntSession:
    """One hunt. However it ends, `outcome` and the folder hold what it found."""

    def __init__(
        self, runner: BackendRunner, source: Source, settings: HuntSettings, outcome: Outcome
    ) -> None:
        self._runner, self._source, self._settings, self._outcome = (
            runner,
            source,
            settings,
            outcome,
        )
        self._timeout = settings.timeout + runner.description.compile_seconds
        self._findings = Findings(runner, source, outcome, settings.out, self._timeout)
        self._unjudged, self._why_unjudged = 0, ""

    def run(self, on_trial: Callable[[], None]) -> None:
        outcome, settings = self._outcome, self._settings
        outcome.seed, outcome.noun = settings.seed, self._source.noun
        outcome.known, outcome.untried = [*settings.known], [*self._source.cases]
        folder.write(settings.out, outcome)
        try:
            with self._runner.paced(reuses_fork=True, timeout=self._short_timeout()):
                self._search(on_trial)
        except KeyboardInterrupt:
            outcome.interrupted = True
            raise
        finally:
            folder.write(settings.out, outcome)
        if outcome.tried == outcome.unsupported:  # A hunt that judged nothing must not pass.
            raise NothingToCompare(f"no trial could be judged; of the last: {self._why_unjudged}")

    def _search(self, on_trial: Callable[[], None]) -> None:
        outcome, length, started = self._outcome, self._settings.length, time.monotonic()
        self._findings.ends = started + length.seconds
        for trial, ran in self._runs():
            if trial:
                self._judge(trial, ran)
            outcome.seconds = round(time.monotonic() - started, 3)
            on_trial()
            if outcome.tried >= length.count or outcome.seconds >= length.seconds:
                return
            if self._unjudged >= _GIVE_UP:
                outcome.gave_up = (
                    f"{_GIVE_UP} trials in a row could not be judged; "
                    f"of the last: {self._why_unjudged}"
                )
                return

    def _short_timeout(self) -> float:
        """A hang that is already known should not cost the whole timeout each time."""
        if not self._source.makes_graphs:
            return self._timeout
        started = time.monotonic()
        self._runner.outputs(identity_model())
        patience = max(_PATIENCE * (time.monotonic() - started), 1)
        return min(patience + self._runner.description.compile_seconds, self._timeout)

    def _runs(self) -> Iterator[tuple[Trial | None, screen.Sessions | None]]:
        """Each trial, with the backend's outputs for it if it was in a batch."""
        plans, batch = knobs.steer(self._source.plan, self._settings.seed), 2
        while True:
            some = itertools.islice(plans, batch if self._source.makes_graphs else 1)
            trials = [self._make(plan.choices) for plan in some]
            made = [trial for trial in trials if trial]
            started = time.monotonic()
            ran = iter(screen.run_batch(self._runner, made) if made[1:] else ())
            # A batch cannot be cut short, so a slow engine gets small ones.
            is_quick = time.monotonic() - started < _BATCH_SECONDS
            batch = min(2 * batch, _BATCH) if is_quick else max(batch // 2, 1)
            yield from ((trial, next(ran, None) if trial else None) for trial in trials)

    def _make(self, choices: Knobs) -> Trial | None:
        try:
            return self._source.make(choices)
        except (InvalidChoices, Refused) as error:
            self._pass_over(error)
        return None

    def _pass_over(self, error: Exception) -> None:
        self._outcome.refused += isinstance(error, Refused)
        if isinstance(error, NotExported):
            counts = self._outcome.not_exported
            counts[error.operator] = counts.get(error.operator, 0) + 1
        self._unjudged, self._why_unjudged = self._unjudged + 1, str(error)

    def _judge(self, trial: Trial, ran: screen.Sessions | None) -> None:
        outcome = self._outcome
        try:
            result = screen.failure(self._runner, trial, ran=ran)
            failure = FailedTrial.of(trial, result) if result else None
            is_declined = failure is not None and self._findings.triage.is_declined(failure)
        except (InvalidChoices, Refused) as error:
            self._pass_over(error)
            return
        outcome.tried += 1
        if result and is_declined:
            outcome.unsupported += 1
            self._pass_over(RunFailed(result.verdict, result.message))
            return
        self._unjudged = 0
        outcome.untried = [name for name in outcome.untried if name != trial.draft.name]
        for name in trial.draft.operators:
            outcome.operators[name] = outcome.operators.get(name, 0) + 1
        if failure:
            self._findings.add(failure)
        elif outcome.tried % _SAMPLED == 1:
            self._list_passes(trial)

    def _list_passes(self, trial: Trial) -> None:
        switches, passes = self._runner.description.optimizer, self._outcome.passes
        if switches and switches.list_applied:
            with contextlib.suppress(RunFailed):
                for name in {*pass_names(self._runner.run(trial.draft, switches.list_applied)[0])}:
                    passes[name] = passes.get(name, 0) + 1
