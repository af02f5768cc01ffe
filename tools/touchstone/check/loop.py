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

import numpy as np

from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.cases.io import tensor_files
from touchstone.cases.io.protos import Kind
from touchstone.cases.signature import Port
from touchstone.cases.verdict import Gap
from touchstone.check import harness, losses, rejected_draws
from touchstone.check.subjects import Subject
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Value, as_table
from touchstone.runtimes.process import Process
from touchstone.verdicts.result import Refusal, Result

T = TypeVar("T")

# Takes a line on a long step, and gives a context that is entered for as long as the step lasts.
Progress = Callable[[str], AbstractContextManager[object]]

NAME = "actual"


@dataclasses.dataclass(frozen=True)
class Loop:
    """Where and how cases run.

    Attributes:
        worker_sets: For each case that may run at once, a process of every backend.
        programs_only: Whether a backend of programs passes over cases that are not from torch.
        check_kernel: Checks a kernel, which takes the place of the backends.
    """

    worker_sets: Sequence[Sequence[Process]]
    gaps: Mapping[str, Gap]
    check_kernel: Callable[[Subject], Result | Refusal]
    progress: Progress = contextlib.nullcontext
    programs_only: bool = False

    def run(self, subjects: Iterable[Subject]) -> Generator[Result | Refusal, None, None]:
        """The outcomes, in the order of the cases. Only a few cases are in memory at a time."""
        if len(self.worker_sets) == 1:
            for subject in subjects:
                yield from self._check(subject, self.worker_sets[0])
            return
        free: queue.SimpleQueue[Sequence[Process]] = queue.SimpleQueue()
        for worker_set in self.worker_sets:
            free.put(worker_set)

        def job(subject: Subject) -> list[Result | Refusal]:
            worker_set = free.get()
            try:
                return list(self._check(subject, worker_set))
            finally:
                free.put(worker_set)

        started = collections.deque[concurrent.futures.Future[list[Result | Refusal]]]()
        with concurrent.futures.ThreadPoolExecutor(len(self.worker_sets)) as threads:
            try:
                for subject in subjects:
                    started.append(threads.submit(job, subject))
                    if len(started) > 2 * len(self.worker_sets):
                        yield from started.popleft().result()
                while started:
                    yield from started.popleft().result()
            except BaseException:  # Such as Ctrl-C, which must not wait for a runtime that hangs.
                threads.shutdown(wait=False, cancel_futures=True)
                for process in itertools.chain(*self.worker_sets):
                    process.abandon()
                raise

    def _check(self, subject: Subject, worker_set: Sequence[Process]) -> Iterator[Result | Refusal]:
        if subject.kernel:
            with self.progress(f"Checking {subject.kernel.backend} against {subject.kernel.name}"):
                found = self.check_kernel(subject)
            gap = self.gaps.get(subject.kernel.name)
            yield dataclasses.replace(found, gap=gap) if isinstance(found, Result) else found
            return
        case, refusal = completed(subject, self.progress)
        gap, refusals = self.gaps.get(case.name), list[Refusal]()
        for process in worker_set:
            is_foreign = process.backend.format is Format.PT2 and not case.is_from_torch
            if is_foreign and self.programs_only and not gap:
                continue
            with self.progress(f"Running {case.name} on {process.backend.name}"):
                if refusal:
                    outcome = rejected_draws.outcome(case, refusal, process)
                else:
                    outcome = losses.with_cure(harness.check(case, process, gap), case, process)
            if isinstance(outcome, Refusal):
                refusals.append(outcome)
            else:
                yield dataclasses.replace(outcome, gap=gap or outcome.gap)
        if refusals:
            yield max(refusals, key=lambda each: isinstance(each, rejected_draws.BadDraw))


def completed(subject: Subject, progress: Progress) -> tuple[Case, Refusal | None]:
    """The golden; or the case with no answers, and why it has none."""
    try:
        with progress(f"Computing the golden of {subject.draft.name}"):
            return subject.complete(subject.draft), None
    except Refused as error:
        refusal = rejected_draws.refusal_of(subject.draft, error)
        return dataclasses.replace(subject.draft, answers=()), refusal


def while_waiting(items: Iterator[T], progress: Progress, activity: str) -> Iterator[T]:
    """`items`, with progress shown while the next is made."""
    while True:
        with progress(activity):
            item = next(items, None)
        if item is None:
            return
        yield item


def check(
    subjects: Iterable[Subject],
    sources: Sequence[tensor_files.Source],
    gaps: Mapping[str, Gap],
    progress: Progress,
) -> Generator[Result | Refusal, None, None]:
    (subject,) = subjects
    case, refusal = completed(subject, progress)
    if refusal:
        yield refusal
        return
    ports = [_port(name, value) for name, value in case.answers[0].expected.items()]
    output_sets = tensor_files.read_sets(sources, ports, "output", as_they_are=True)
    if len(output_sets) != len(case.answers):
        raise InputError(
            f"{len(case.answers)} input sets, but actual outputs for {len(output_sets)}"
        )
    result = harness.check_outputs(case, output_sets, NAME)
    if result.differences and not case.has_supplied_values:
        subject.vet_outputs(case, output_sets)
    yield dataclasses.replace(result, gap=gaps.get(case.name, result.gap))


def _port(name: str, first: Value) -> Port:
    """A file of raw bytes is read in the type and shape of the right answer."""
    if isinstance(first, np.ndarray):
        return Port(name, dtype=first.dtype, shape=first.shape)
    if table := as_table(first):
        kind = Kind.MAP if isinstance(first, dict) else Kind.SEQUENCE
        return Port(name, kind, entries=(table[0].dtype, table[1].dtype))
    return Port(name, Kind.SEQUENCE if isinstance(first, list) else Kind.OPTIONAL)
