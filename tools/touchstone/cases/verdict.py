"""What can become of a case on a backend, and which of those outcomes are expected."""

import dataclasses
import enum
import re


class Verdict(enum.StrEnum):
    PASS = "pass"
    MISMATCH = "mismatch"
    UNSUPPORTED = "unsupported"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"


@dataclasses.dataclass(frozen=True)
class Gap:
    """A verdict other than `pass` that is expected, because of someone else's fault or limit.

    Attributes:
        verdicts: One verdict, or all that are allowed when the outcome depends on the CPU.
        message: A regular expression to be found in the result's message.
        reason: Whose fault or limit it is.
        link: The upstream report, if there is one.
        predicted: Whether it was foreseen rather than seen, in which case a pass is no failure.
    """

    verdicts: tuple[Verdict, ...]
    message: str
    reason: str
    link: str = ""
    predicted: bool = False

    def covers(self, verdict: Verdict, message: str) -> bool:
        if verdict is Verdict.PASS:
            return self.predicted or verdict in self.verdicts
        return verdict in self.verdicts and re.search(self.message, message, re.DOTALL) is not None
