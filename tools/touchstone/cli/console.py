"""Standard output holds results and nothing else. Progress goes to standard error."""

import contextlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Self, TextIO

from touchstone.cases.progress import Meter, metered

BAD_INPUT = 2  # The exit status.

_QUIET_SECONDS = 3
_REPEAT_SECONDS = 15
_FIRST_GUESS = 0.02  # The share of the work from which the time left is worth guessing.
_LAST_GUESS = 0.95
_WIPE = "\r\x1b[K"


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
    """Says what is going on, if it takes long enough for anyone to wonder.

    A terminal gets one line, which is rewritten and at last wiped.
    """
    done, started, is_terminal = threading.Event(), time.monotonic(), os.isatty(2)

    def remind(meter: Meter) -> None:
        if done.wait(_QUIET_SECONDS):
            return
        while not done.is_set():
            _show(
                status(activity, time.monotonic() - started, meter.share), is_terminal=is_terminal
            )
            done.wait(1 if is_terminal else _REPEAT_SECONDS)
        _write(_WIPE * is_terminal)

    with metered() as meter:
        reminder = threading.Thread(target=remind, args=[meter], daemon=True)
        reminder.start()
        try:
            yield
        finally:
            done.set()
            reminder.join()


class Ticker:
    """A status line for long work. On a terminal it is rewritten in place, and wiped at the end."""

    def __init__(self) -> None:
        self._is_terminal = os.isatty(2)
        self._every = 0.25 if self._is_terminal else _REPEAT_SECONDS
        self._due = time.monotonic() + self._every

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _write(_WIPE * self._is_terminal)

    def show(self, line: Callable[[], str]) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._every
            _show(line(), is_terminal=self._is_terminal)

    def say(self, line: str) -> None:
        """Prints a line that stays when the status line is wiped."""
        _write(_WIPE * self._is_terminal + line + "\n")


def _show(line: str, *, is_terminal: bool) -> None:
    width = shutil.get_terminal_size().columns - 1  # A line that wraps cannot be wiped.
    _write(_WIPE + line[-width:] if is_terminal else line + "\n")


def _write(text: str) -> None:
    os.write(2, text.encode(errors="replace"))


def status(activity: str, seconds: float, share: float) -> str:
    # Near the end the guess is poor, since not all of the work is counted.
    if not _FIRST_GUESS <= share <= _LAST_GUESS:
        return f"{activity} ({seconds:.0f} s)"
    return (
        f"{activity} ({seconds:.0f} s, {share:.0%}, about {seconds * (1 / share - 1):.0f} s left)"
    )


def tell(message: str) -> None:
    print(message, file=sys.stderr)
