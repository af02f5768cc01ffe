"""Keeps runtimes warm between calls, since an engine takes seconds to start and a case far less."""

import atexit
import contextlib
import os
import threading
from collections.abc import Hashable, Iterator
from pathlib import Path

from touchstone.runtimes.backend import Backend
from touchstone.runtimes.process import PATIENT_START, Process

_MOST_IDLE = 8
# pytest sets the first for each test, and torch the second when it first exports.
_PASSING_VARIABLES = ("PYTEST_CURRENT_TEST", "TORCHINDUCTOR_CACHE_DIR")

_lock = threading.Lock()
_idle: list[tuple[Hashable, Process, contextlib.ExitStack]] = []


@contextlib.contextmanager
def lease(
    backend: Backend, timeout: float, *, keep: bool, patient: bool = False
) -> Iterator[Process]:
    """A process that only the caller uses until the block ends.

    Args:
        keep: Whether to take a warm one, and to leave it warm.
        patient: Whether its start may take longer than `timeout`.
    """
    key = _identity(backend)
    with _lock:
        entry = next((each for each in _idle if keep and each[0] == key), None)
        if entry:
            _idle.remove(entry)
    with entry[2] if entry else contextlib.ExitStack() as running:
        if entry:
            process = entry[1]
            process.backend, process.timeout = backend, timeout
        else:
            new = Process(backend, timeout, PATIENT_START) if patient else Process(backend, timeout)
            process = running.enter_context(new)
        yield process
        if keep and process.versions:  # One that never started may start next time.
            with _lock:
                _idle.append((key, process, running.pop_all()))
    close(keeping=_MOST_IDLE)


@atexit.register
def close(keeping: int = 0) -> None:
    """Ends the idle runtimes, the oldest first."""
    with _lock:
        while len(_idle) > keeping:
            _idle.pop(0)[2].close()


def _identity(backend: Backend) -> Hashable:
    """All that a runtime took in when it started. Its options come with each request."""
    environment = {**os.environ, **backend.env, **dict.fromkeys(_PASSING_VARIABLES, "")}
    programs = map(Path, filter(os.path.isfile, backend.command))
    changed = tuple(path.stat().st_mtime_ns for path in programs)
    command = (*backend.emulator, *backend.command)
    return command, backend.unavailable, frozenset(environment.items()), Path.cwd(), changed


def _forget() -> None:
    """In a fork, the runtimes are still the parent's."""
    global _lock
    _lock = threading.Lock()
    _idle.clear()


os.register_at_fork(after_in_child=_forget)
