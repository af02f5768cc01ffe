"""Standard output holds results and nothing else. Progress goes to standard error."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

BAD_INPUT = 2  # The exit status.

_QUIET_SECONDS = 3
_REPEAT_SECONDS = 15


@contextlib.contextmanager
def results() -> Iterator[TextIO]:
    """The real standard output. Whatever a model source or a library prints goes to stderr."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", buffering=1, errors="backslashreplace") as real:
        os.dup2(2, 1)
        try:
            yield real
        finally:
            sys.stdout.flush()
            os.dup2(real.fileno(), 1)


@contextlib.contextmanager
def progress(activity: str) -> Iterator[None]:
    """Says what is going on, if it takes long enough for anyone to wonder."""
    done, started = threading.Event(), time.monotonic()

    def remind() -> None:
        wait = _QUIET_SECONDS
        while not done.wait(wait):
            os.write(
                2, f"{activity} ({time.monotonic() - started:.0f} s)\n".encode(errors="replace")
            )
            wait = _REPEAT_SECONDS

    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def tell(message: str) -> None:
    print(message, file=sys.stderr)
