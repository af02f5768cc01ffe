"""Puts each failure with others of its cause, and explains a cause when it is first met."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import time
from pathlib import Path

from touchstone.cases.verdict import Verdict
from touchstone.explain import deadline, optimizer, session
from touchstone.explain.backend_runner import BackendRunner
from touchstone.explain.explanation import Culprit, Explanation
from touchstone.explain.investigation import Investigation
from touchstone.hunt import causes, folder, screen
from touchstone.hunt.knobs import InvalidChoices
from touchstone.hunt.outcome import Cause, Finding, Known, Lossy, Outcome
from touchstone.hunt.triage import FailedTrial, Triage
from touchstone.hunt.trials import Source
from touchstone.numerics.refusals import Refused

_MOST_SIDE_FAILURES = 8
# A finding keeps this many forms of its cause. Further ones are recognised only once shrunk.
_MOST_CAUSES = 64
_SECONDS_TO_EXPLAIN = 120
# How long after a hunt's end a failure may still be shrunk, and then explained.
_OVERTIME_TO_SHRINK, _OVERTIME_TO_EXPLAIN = 5, 15


class Findings:
    """Keeps the findings of `outcome`, and their repros in `out`.

    Attributes:
        ends: When the hunt's time is up, on the monotonic clock.
    """

    def __init__(
        self, runner: BackendRunner, source: Source, outcome: Outcome, out: Path, timeout: float
    ) -> None:
        self._runner, self._source, self._outcome, self._out = runner, source, outcome, out
        self._timeout = timeout
        self._side_failures = collections.deque[FailedTrial](maxlen=_MOST_SIDE_FAILURES)
        self.triage = Triage(runner, source, self._side_failures.append)
        self.ends = math.inf

    def add(self, failure: FailedTrial) -> None:
        """Adds a failure, and any others that turn up while it is shrunk. Only it is counted."""
        self._group(failure, counts=True)
        for _ in range(len(self._side_failures)):
            other = self._side_failures.popleft()
            if time.monotonic() < self.ends and not self.triage.is_declined(other):
                self._group(other, counts=False)

    @property
    def _groups(self) -> list[Known]:
        return [*self._outcome.known, *self._outcome.findings]

    def _group(self, failure: FailedTrial, *, counts: bool) -> None:
        if failure.result.verdict is Verdict.INCONCLUSIVE and not self._source.cases:
            # The model is unstable, which matters only if somebody ships that model.
            self._outcome.inconclusive += counts
            return
        with contextlib.suppress(
            InvalidChoices, Refused
        ):  # The oracle may run a model but give no golden.
            if group := self._recognise(failure) or self._loss(failure) or self._trace(failure):
                group.count += counts or not group.count

    def _recognise(self, failure: FailedTrial) -> Known | None:
        """Most failures repeat an earlier one, and need not be shrunk."""
        forms = [(group, cause) for group in self._groups for cause in group.causes]
        operator = functools.cache(lambda: self.triage.wrong_operator(failure))
        by_knobs = (g for g, cause in forms if causes.accounts_for(cause, failure))
        by_kernel = (g for g, cause in forms if causes.has_same_kernel(cause, failure, operator))
        return next(itertools.chain(by_knobs, by_kernel), None)

    def _loss(self, failure: FailedTrial) -> Lossy | None:
        listed, switches = self._outcome.lossy, self._runner.description.optimizer
        if not switches or not (loss := self.triage.loss(failure)):
            return None
        if not any(each.reason == loss.reason for each in listed):
            listed.append(Lossy(loss.reason, loss.switch, switches.spell(loss.switch)))
        return next(each for each in listed if each.reason == loss.reason)

    def _trace(self, failure: FailedTrial) -> Known | None:
        if failure.result.verdict is Verdict.TIMEOUT and not self._really_hangs(failure):
            return None
        try:
            with deadline.after(self._seconds(_OVERTIME_TO_SHRINK)):
                failure, cause = self.triage.shrink(failure)
        except deadline.OutOfTime:
            self._runner.restart()
            cause = self.triage.as_it_is(failure)
        group = self._alike(cause)
        if not group:
            investigation = self._investigate(failure)
            cause = dataclasses.replace(cause, blame=self._source.blame(investigation.found, cause))
            group = self._alike(cause) or self._publish(investigation, failure, cause)
        if not group:
            self._outcome.unconfirmed += 1
        elif len(group.causes) < _MOST_CAUSES and cause not in group.causes:
            group.causes.append(cause)
        return group

    def _seconds(self, overtime: float) -> float:
        return min(_SECONDS_TO_EXPLAIN, max(self.ends - time.monotonic(), 0) + overtime)

    def _investigate(self, failure: FailedTrial) -> Investigation:
        seconds = self._seconds(_OVERTIME_TO_EXPLAIN)
        investigation = session.investigate(
            failure.trial.complete, self._runner, seconds, failure.passes
        )
        # Lack of time must not lose a failure. Its repro will still have to fail again.
        investigation.found.result = investigation.found.result or failure.result
        return investigation

    def _alike(self, cause: Cause) -> Known | None:
        are_alike = self._source.are_alike
        return next((g for g in self._groups if any(are_alike(c, cause) for c in g.causes)), None)

    def _really_hangs(self, failure: FailedTrial) -> bool:
        with self._runner.paced(reuses_fork=True, timeout=self._timeout):
            result = screen.failure(self._runner, failure.trial)
        return result is not None and result.verdict is Verdict.TIMEOUT

    def _publish(
        self, investigation: Investigation, failure: FailedTrial, cause: Cause
    ) -> Known | None:
        runner, findings, found = self._runner, self._outcome.findings, investigation.found
        place = folder.place(self._out, len(findings) + 1, _title(found, cause))
        with runner.paced(reuses_fork=False, timeout=self._timeout):
            if not self._is_confirmed(investigation, failure):
                return None
            session.write_repro(investigation, session.ExplainSettings(out=place), math.inf)
        if not (found.repro and found.result and investigation.reduction):
            return None
        shrunk = investigation.reduction.best.result  # A finding tells what its repro shows.
        found.result = dataclasses.replace(found.result, message=shrunk.message)
        findings.append(Finding(name=place.name, causes=[cause], **session.as_record(found)))
        for name in found.passes:
            self._outcome.passes.setdefault(name, 1)
        folder.write(self._out, self._outcome)
        return findings[-1]

    def _is_confirmed(self, investigation: Investigation, failure: FailedTrial) -> bool:
        """Whether the failure came again. If so, the investigation now has a golden to publish."""
        runner, found = self._runner, investigation.found
        if not found.result or found.result.verdict is Verdict.PASS:
            return False
        if investigation.reduction:
            investigation.reduction.complete()
        if not (investigation.reduction and investigation.reduction.best.case.answers):
            investigation.keep_whole(failure.trial.complete(), found.result)
        assert investigation.reduction
        if found.result.verdict is Verdict.INCONCLUSIVE:  # `runner.check` would take it for a pass.
            investigation.reduction.judge = runner.judge
        off = optimizer.off(runner) if found.culprit is Culprit.OPTIMIZER else None
        return not off or optimizer.cured_by(runner, investigation.reduction.best.case, off)


def _title(found: Explanation, cause: Cause) -> str:
    if cause.verdict is Verdict.INCONCLUSIVE:
        return cause.verdict
    place = found.passes[:1] or [found.node.op_type if found.node else found.culprit]
    return f"{place[0]} {cause.verdict}"
