"""Spreads a hunt's generated graphs over several processes, each with a runtime of its own.

Every worker makes the same plans, and tries its share of them. The hunt takes their reports in the
order of the plans, and traces each failure itself. So what it finds does not depend on the number
of workers.

A worker is a new Python: a fork is unsafe beside the caller's threads, and `multiprocessing` would
run the caller's script again.
"""

import contextlib
import dataclasses
import itertools
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import IO

from touchstone.cases.errors import InputError
from touchstone.explain.backend_runner import BackendRunner
from touchstone.hunt import knobs
from touchstone.hunt.attempts import Attempt, Judged, attempts
from touchstone.hunt.graphs.source import Graphs
from touchstone.hunt.knobs import Knobs
from touchstone.hunt.triage import FailedTrial
from touchstone.runtimes.backend import Backend, own_libraries
from touchstone.runtimes.process import PATIENT_START
from touchstone.verdicts.result import Result


@dataclasses.dataclass(frozen=True)
class Workers:
    """`find_backend` must pickle, as a backend does not."""

    count: int
    find_backend: Callable[[], Backend]


@dataclasses.dataclass(frozen=True)
class _Share:
    """The plans from number `index` on, one for each round of the workers."""

    workers: Workers
    index: int
    seed: int
    timeout: float


def attempts_by(workers: Workers, source: Graphs, seed: int, timeout: float) -> Iterator[Attempt]:
    """As `attempts`, for all the plans of a hunt. The workers end when this is closed."""
    with contextlib.ExitStack() as stack:
        shares = (_Share(workers, i, seed, timeout) for i in range(workers.count))
        for reports in itertools.cycle([stack.enter_context(_worker(each)) for each in shares]):
            try:
                attempt, failed = pickle.load(reports)
            except EOFError:
                raise InputError("one of the hunt's processes has ended; try --jobs 1") from None
            if failed:
                trial = source.make(Knobs(attempt.recipe))
                attempt = dataclasses.replace(attempt, failure=FailedTrial.of(trial, failed))
            yield attempt


@contextlib.contextmanager
def _worker(share: _Share) -> Iterator[IO[bytes]]:
    with subprocess.Popen(
        [sys.executable, "-P", "-B", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **own_libraries(), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the hunt, which then ends its workers.
    ) as process:
        assert process.stdin and process.stdout
        try:
            with process.stdin:
                pickle.dump(share, process.stdin)
            yield process.stdout
        finally:
            process.terminate()


def _work(share: _Share, reports: IO[bytes]) -> None:
    """Writes a report on each trial until the pipe is full, and then keeps pace with the hunt."""
    source, backend = Graphs(), share.workers.find_backend()
    plans = itertools.islice(
        knobs.steer(source.plan, share.seed), share.index, None, share.workers.count
    )
    with BackendRunner(backend, share.timeout, start_timeout=PATIENT_START) as runner:
        runner.adapts = runner.reuses_fork = True
        for attempt in attempts(runner, source, (plan.choices for plan in plans)):
            pickle.dump(_report(attempt), reports)


def _report(attempt: Attempt) -> tuple[Attempt, Result | None]:
    """The attempt without its trial, which does not pickle; and its result, if it failed."""
    if not isinstance(attempt, Judged):
        return attempt, None
    failed = attempt.failure.result if attempt.failure else None
    return dataclasses.replace(attempt, trial=None, failure=None), failed


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its files are removed.
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        _work(pickle.load(sys.stdin.buffer), os.fdopen(sys.stdout.fileno(), "wb", buffering=0))
