"""A time limit for this thread's experiments.

It is checked between steps: the oracle's nodes, a backend's runs and the pieces of a search. To
break in anywhere, as a signal does, could leave the caller's torch in the middle of an export.
"""

import contextlib
import contextvars
import math
import time
from collections.abc import Iterator

from touchstone.oracle.graph.evaluator import WATCHDOG

_ENDS = contextvars.ContextVar("ends", default=math.inf)


class OutOfTime(BaseException):
    """Not an Exception, since the oracle and the exporters take any of those for an answer."""


@contextlib.contextmanager
def after(seconds: float) -> Iterator[None]:
    """Has the block raise OutOfTime, at its next step, once `seconds` pass."""
    ends, watchdog = _ENDS.set(time.monotonic() + seconds), WATCHDOG.set(check)
    try:
        yield
    finally:
        WATCHDOG.reset(watchdog)
        _ENDS.reset(ends)


def check() -> None:
    if time.monotonic() >= _ENDS.get():
        raise OutOfTime


@contextlib.contextmanager
def waiting(timeout: float) -> Iterator[float]:
    """Gives how long the block may wait. A wait that the limit cuts short raises OutOfTime."""
    check()
    try:
        yield min(timeout, _ENDS.get() - time.monotonic())
    finally:
        check()
