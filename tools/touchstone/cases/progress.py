"""How far a long computation has come, for whoever shows it. It counts runs of a model."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator


@dataclasses.dataclass
class Meter:
    done: float = 0
    expected: float = 0

    @property
    def share(self) -> float:
        return min(self.done / self.expected, 1) if self.expected else 0


_METER = contextvars.ContextVar[Meter | None]("meter", default=None)


@contextlib.contextmanager
def metered() -> Iterator[Meter]:
    token = _METER.set(meter := Meter())
    try:
        yield meter
    finally:
        _METER.reset(token)


def expect(runs: float) -> None:
    """At least this many are still to come."""
    if meter := _METER.get():
        meter.expected = max(meter.expected, meter.done + runs)


def advance(runs: float) -> None:
    if meter := _METER.get():
        meter.done += runs
