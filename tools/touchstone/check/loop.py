"""The one loop over cases: complete each golden, and judge it on every backend."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import itertools
import queue
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from touchstone.cases.case import Case, Format
from touchstone.cases.errors import NoAnswer
from touchstone.cases.verdict import Gap
from touchstone.check import harness, losses, own_inputs
from touchstone.check.subjects import Subject
from touchstone.runtimes.process import Process
from touchstone.verdicts.result import Refusal, Result

T = TypeVar("T")

# Is told what is going on, for as long as its block lasts.
Progress = Callable[[str], AbstractContextManager[object]]


@dataclasses.dataclass(frozen=True)
class Loop:
    """Where and how cases run.

    Attributes:
        crews: For each case that may run at once, a process of every backend.
        programs_only: Whether a backend of programs passes over cases that are not from torch.
    """

    crews: Sequence[Sequence[Process]]
    gaps: Mapping[str, Gap]
    progress: Progress = contextlib.nullcontext
    programs_only: bool = False

    def run(self, subjects: Iterable[Subject]) -> Generator[Result | Refusal, None, None]:
        """The outcomes, in the order of the cases. Only a few cases are in memory at a time."""
        if len(self.crews) == 1:
            for subject in subjects:
                yield from self._check(subject, self.crews[0])
            return
        free: queue.SimpleQueue[Sequence[Process]] = queue.SimpleQueue()
        for crew in self.crews:
            free.put(crew)

        def job(subject: Subject) -> list[Result | Refusal]:
            crew = free.get()
            try:
                return list(self._check(subject, crew))
            finally:
                free.put(crew)

        started = collections.deque[concurrent.futures.Future[list[Result | Refusal]]]()
        with concurrent.futures.ThreadPoolExecutor(len(self.crews)) as threads:
            try:
                for subject in subjects:
                    started.append(threads.submit(job, subject))
                    if len(started) > 2 * len(self.crews):
                        yield from started.popleft().result()
                while started:
                    yield from started.popleft().result()
            except BaseException:  # Such as Ctrl-C, which must not wait for a runtime that hangs.
                threads.shutdown(wait=False, cancel_futures=True)
                for process in itertools.chain(*self.crews):
                    process.abandon()
                raise

    def _check(self, subject: Subject, crew: Sequence[Process]) -> Iterator[Result | Refusal]:
        case, refusal = completed(subject, self.progress)
        gap, refusals = self.gaps.get(case.name), list[Refusal]()
        for process in crew:
            is_foreign = process.backend.format is Format.PT2 and not case.is_from_torch
            if is_foreign and self.programs_only and not gap:
                continue
            with self.progress(f"Running {case.name} on {process.backend.name}"):
                if refusal:
                    outcome = own_inputs.outcome(case, refusal, process)
                else:
                    outcome = losses.with_cure(harness.check(case, process, gap), case, process)
            if isinstance(outcome, Refusal):
                refusals.append(outcome)
            else:
                yield dataclasses.replace(outcome, gap=gap or outcome.gap)
        if refusals:
            yield max(refusals, key=lambda each: isinstance(each, own_inputs.BadDraw))


def completed(subject: Subject, progress: Progress) -> tuple[Case, Refusal | None]:
    """The golden; or the case with no answers, and why it has none."""
    try:
        with progress(f"Computing the golden of {subject.draft.name}"):
            return subject.complete(subject.draft), None
    except NoAnswer as error:
        refusal = own_inputs.refusal_of(subject.draft, error)
        return dataclasses.replace(subject.draft, answers=()), refusal


def while_waiting(items: Iterator[T], progress: Progress, activity: str) -> Iterator[T]:
    """`items`, with progress shown while the next is made."""
    while True:
        with progress(activity):
            item = next(items, None)
        if item is None:
            return
        yield item
