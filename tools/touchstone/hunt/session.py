"""One hunt's loop: count what becomes of each trial, and hand on those that fail."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path

from touchstone.cases import cores
from touchstone.cases.case import Format
from touchstone.cases.errors import InputError, NothingToCompare
from touchstone.cases.verdict import Verdict
from touchstone.explain.backend_runner import BackendRunner, identity_model, pass_names
from touchstone.hunt import folder, knobs
from touchstone.hunt.attempts import Attempt, Unjudged, attempts
from touchstone.hunt.findings import Findings
from touchstone.hunt.graphs.source import Graphs
from touchstone.hunt.knobs import Knobs
from touchstone.hunt.outcome import Known, Outcome
from touchstone.hunt.trials import Source, Trial
from touchstone.hunt.workers import Workers, attempts_by
from touchstone.runtimes.process import RunFailed

_SECONDS = 60
_SAMPLED = 32  # The passes are listed for one trial in this many.
# A worker takes a second to start, so by default each has this many trials or seconds to make up.
_TRIALS_FOR_A_WORKER, _SECONDS_FOR_A_WORKER = 400, 5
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

    @property
    def usual_jobs(self) -> int:
        worthwhile = min(self.count / _TRIALS_FOR_A_WORKER, self.seconds / _SECONDS_FOR_A_WORKER)
        return max(int(min(worthwhile, cores.usable())), 1)


@dataclasses.dataclass(frozen=True)
class HuntSettings:
    """`timeout` is what a trial may take beyond the time to compile, within the runner's own."""

    out: Path
    seed: int
    length: Length
    known: Sequence[Known] = ()
    timeout: float = math.inf
    workers: Workers | None = None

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
            with (
                self._runner.paced(reuses_fork=True, timeout=self._short_timeout()),
                contextlib.closing(self._attempts()) as each,
            ):
                self._search(each, on_trial)
        except KeyboardInterrupt:
            outcome.interrupted = True
            raise
        finally:
            folder.write(settings.out, outcome)
        if outcome.tried == outcome.unsupported:  # A hunt that judged nothing must not pass.
            raise NothingToCompare(f"no trial could be judged; of the last: {self._why_unjudged}")

    def _search(self, each: Iterator[Attempt], on_trial: Callable[[], None]) -> None:
        outcome, length, started = self._outcome, self._settings.length, time.monotonic()
        self._findings.ends = started + length.seconds
        for attempt in each:
            self._count(attempt)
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

    def _attempts(self) -> Generator[Attempt, None, None]:
        runner, source, settings = self._runner, self._source, self._settings
        if settings.workers and settings.workers.count > 1 and isinstance(source, Graphs):
            yield from attempts_by(settings.workers, source, settings.seed, runner.timeout)
        else:
            plans = knobs.steer(source.plan, settings.seed)
            yield from attempts(runner, source, (plan.choices for plan in plans))

    def _count(self, attempt: Attempt) -> None:
        outcome = self._outcome
        if isinstance(attempt, Unjudged):
            outcome.refused += attempt.is_refused
            outcome.tried += attempt.is_declined
            outcome.unsupported += attempt.is_declined
            if name := attempt.not_exported:
                outcome.not_exported[name] = outcome.not_exported.get(name, 0) + 1
            self._unjudged, self._why_unjudged = self._unjudged + 1, attempt.why
            return
        outcome.tried += 1
        self._unjudged = 0
        outcome.untried = [name for name in outcome.untried if name != attempt.name]
        for name in attempt.operators:
            outcome.operators[name] = outcome.operators.get(name, 0) + 1
        if attempt.failure:
            self._findings.add(attempt.failure)
        elif outcome.tried % _SAMPLED == 1:
            self._list_passes(attempt.trial or self._source.make(Knobs(attempt.recipe)))

    def _list_passes(self, trial: Trial) -> None:
        switches, passes = self._runner.description.optimizer, self._outcome.passes
        if switches and switches.list_applied:
            with contextlib.suppress(RunFailed):
                for name in dict.fromkeys(
                    pass_names(self._runner.run(trial.draft, switches.list_applied)[0])
                ):
                    passes[name] = passes.get(name, 0) + 1
