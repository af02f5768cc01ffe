"""A time limit that also stops the oracle, which never looks at a clock."""

import contextlib
import signal
from collections.abc import Iterator
from typing import NoReturn

_AGAIN_SECONDS = 1  # An exception that lands in a finaliser is lost.


class OutOfTime(BaseException):
    """Not an Exception, since the oracle and the exporters take any of those for an answer."""


@contextlib.contextmanager
def after(seconds: float) -> Iterator[None]:
    """Raises OutOfTime in the block, which must run in the main thread, once `seconds` pass."""

    def expire(*_: object) -> NoReturn:
        raise OutOfTime

    before = signal.signal(signal.SIGALRM, expire)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, _AGAIN_SECONDS)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
