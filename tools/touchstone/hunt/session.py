"""One hunt: try, screen, group, and explain what is new."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from touchstone.cases.case import Format
from touchstone.cases.errors import InputError, NothingToCompare
from touchstone.cases.verdict import Verdict
from touchstone.explain import deadline, optimizer, session, summary
from touchstone.explain.explanation import Culprit, Explanation
from touchstone.explain.investigation import Investigation
from touchstone.explain.lab import Lab, control, names_in
from touchstone.hunt import causes, folder, screen, steering
from touchstone.hunt.knobs import Invalid, Knobs
from touchstone.hunt.outcome import Cause, Finding, Known, Lossy, Outcome
from touchstone.hunt.triage import Failure, Triage
from touchstone.hunt.trials import Source, Trial
from touchstone.oracle.graph.errors import Refused
from touchstone.runtimes.description import Loss
from touchstone.runtimes.process import RunFailed

_SECONDS = 60
_SAMPLED = 16  # The passes are listed for one trial in this many.
_GIVE_UP = 300  # Trials in a row, of which none could be judged.
_MOST_SLIPS = 8
_MOST_CAUSES = 64  # For each finding. Further forms are recognised all the same, only later.
_SECONDS_TO_EXPLAIN = 120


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
class Settings:
    out: Path
    seed: int
    length: Length
    known: Sequence[Known] = ()


def greet(lab: Lab) -> Mapping[str, str]:
    """The engine's versions, once it is seen to run. A wrong option must not become a finding."""
    try:
        versions = lab.greet()
        if lab.backend.format is Format.ONNX:
            lab.run(control().draft(lab.new_folder()))
    except RunFailed as error:
        if error.verdict is not Verdict.UNSUPPORTED:
            raise InputError(f"{lab.backend.name} cannot run: {error}") from error
    return versions


class Session:
    """However it ends, `outcome` and the folder hold what it found."""

    def __init__(self, lab: Lab, source: Source, settings: Settings, outcome: Outcome) -> None:
        self._lab, self._source, self._settings, self._outcome = lab, source, settings, outcome
        self._slips = collections.deque[Failure](maxlen=_MOST_SLIPS)
        self._triage = Triage(lab, source, self._slips.append)
        self._unjudged, self._why_unjudged = 0, ""

    def run(self, on_trial: Callable[[], None]) -> None:
        outcome, settings, started = self._outcome, self._settings, time.monotonic()
        outcome.seed, outcome.noun, outcome.known = (
            settings.seed,
            self._source.noun,
            [*settings.known],
        )
        self._lab.is_hurried = True
        try:
            for trial, ran in self._runs():
                if trial:
                    self._judge(trial, ran)
                outcome.seconds = round(time.monotonic() - started, 3)
                on_trial()
                length = settings.length
                is_over = outcome.tried >= length.count or outcome.seconds >= length.seconds
                if is_over or self._unjudged >= _GIVE_UP:
                    break
        except KeyboardInterrupt:
            outcome.interrupted = True
            raise
        finally:
            folder.write(settings.out, outcome)
        if outcome.tried == outcome.unsupported:  # To have judged nothing must not pass.
            raise NothingToCompare(f"no trial could be judged; of the last: {self._why_unjudged}")

    def _runs(self) -> Iterator[tuple[Trial | None, screen.Ran | None]]:
        """Each trial, with what came of running it if it was in a batch."""
        plans, batch = steering.steer(self._source.plan, self._settings.seed), self._source.batch
        while True:
            trials = [self._make(plan.choices) for plan in itertools.islice(plans, batch)]
            drafts = [trial.draft for trial in trials if trial]
            ran = iter(self._lab.run_all(drafts) if drafts[1:] else ())
            yield from ((trial, next(ran, None) if trial else None) for trial in trials)

    def _make(self, choices: Knobs) -> Trial | None:
        try:
            return self._source.make(choices)
        except (Invalid, Refused) as error:
            self._pass_over(error)
        return None

    def _pass_over(self, error: Exception) -> None:
        self._outcome.refused += isinstance(error, Refused)
        self._unjudged, self._why_unjudged = self._unjudged + 1, str(error)

    def _judge(self, trial: Trial, ran: screen.Ran | None) -> None:
        outcome = self._outcome
        try:
            result = screen.failure(self._lab, trial, ran=ran)
            failure = Failure.of(trial, result) if result else None
            is_declined = failure is not None and self._triage.is_declined(failure)
        except (Invalid, Refused) as error:
            self._pass_over(error)
            return
        outcome.tried += 1
        if result and is_declined:
            outcome.unsupported += 1
            self._pass_over(RunFailed(result.verdict, result.message))
            return
        self._unjudged = 0
        for name in trial.draft.operators:
            outcome.operators[name] = outcome.operators.get(name, 0) + 1
        if failure:
            self._group(failure, counts=True)
            for _ in range(len(self._slips)):
                if not self._triage.is_declined(slip := self._slips.popleft()):
                    self._group(slip, counts=False)
        elif outcome.tried % _SAMPLED == 1:
            self._list_passes(trial)

    def _group(self, failure: Failure, *, counts: bool) -> None:
        """`counts` is false for a failure that is not one of the hunt's own trials."""
        groups: list[Known] = [*self._outcome.known, *self._outcome.findings]
        group = self._recognise(failure, groups)
        if not group and (loss := self._triage.loss(failure)):
            self._lossy(loss).count += counts
            return
        if not group:
            try:
                with deadline.after(_SECONDS_TO_EXPLAIN):
                    failure, cause = self._triage.shrink(failure)
            except deadline.OutOfTime:
                self._lab.restart()
                cause = self._triage.as_it_is(failure)
            alike = (g for g in groups if any(causes.are_alike(c, cause) for c in g.causes))
            if not (group := next(alike, None) or self._explain(failure, cause)):
                self._outcome.unconfirmed += 1
                return
            if len(group.causes) < _MOST_CAUSES and cause not in group.causes:
                group.causes.append(cause)
        group.count += counts or not group.count

    def _recognise(self, failure: Failure, groups: Sequence[Known]) -> Known | None:
        """Most failures repeat an earlier one, and need not be shrunk."""
        forms = [(group, cause) for group in groups for cause in group.causes]
        operator = functools.cache(lambda: self._triage.wrong_operator(failure))
        by_knobs = (g for g, cause in forms if causes.accounts_for(cause, failure))
        by_kernel = (g for g, cause in forms if causes.has_its_kernel(cause, failure, operator))
        return next(itertools.chain(by_knobs, by_kernel), None)

    def _explain(self, failure: Failure, cause: Cause) -> Known | None:
        lab, findings = self._lab, self._outcome.findings
        investigation = session.investigate(
            failure.trial.complete, lab, _SECONDS_TO_EXPLAIN, failure.passes
        )
        found = investigation.found
        if self._source.has_fixed_models:
            for earlier in findings:
                if causes.blame_the_same(earlier, found, cause):
                    return earlier
        place = folder.place(self._settings.out, len(findings) + 1, _title(found, cause))
        lab.is_hurried = False
        try:
            if not self._is_confirmed(investigation, failure):
                return None
            session.write_repro(investigation, session.Settings(out=place))
        finally:
            lab.is_hurried = True
        if not found.repro:
            return None
        findings.append(Finding(name=place.name, causes=[cause], **summary.record(found)))
        for name in found.passes:
            self._outcome.passes.setdefault(name, 1)
        folder.write(self._settings.out, self._outcome)
        return findings[-1]

    def _is_confirmed(self, investigation: Investigation, failure: Failure) -> bool:
        """Also sees to it that there is a repro, which is a case with a right answer."""
        lab, found = self._lab, investigation.found
        if not found.result or found.result.verdict is Verdict.PASS:
            return False
        if investigation.reduction:
            investigation.reduction.complete()
        if not (investigation.reduction and investigation.reduction.best.case.answers):
            investigation.keep_whole(failure.trial.complete(), found.result)
        assert investigation.reduction
        off = optimizer.off(lab) if found.culprit is Culprit.OPTIMIZER else None
        return not off or optimizer.cured_by(lab, investigation.reduction.best.case, off)

    def _lossy(self, loss: Loss) -> Lossy:
        listed, switches = self._outcome.lossy, self._lab.description.optimizer
        assert switches
        if not any(each.reason == loss.reason for each in listed):
            listed.append(Lossy(loss.reason, loss.switch, switches.spell(loss.switch)))
        return next(each for each in listed if each.reason == loss.reason)

    def _list_passes(self, trial: Trial) -> None:
        switches, passes = self._lab.description.optimizer, self._outcome.passes
        if switches and switches.list_applied:
            with contextlib.suppress(RunFailed):
                for name in {*names_in(self._lab.run(trial.draft, switches.list_applied)[0])}:
                    passes[name] = passes.get(name, 0) + 1


def _title(found: Explanation, cause: Cause) -> str:
    place = found.passes[:1] or [found.node.op_type if found.node else found.culprit]
    return f"{place[0]} {cause.verdict}"
