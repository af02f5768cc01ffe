"""What can become of a case on a backend, and which of those outcomes are expected."""

import dataclasses
import enum
import re
from collections.abc import Sequence


class Verdict(enum.StrEnum):
    PASS = "pass"
    MISMATCH = "mismatch"
    INCONCLUSIVE = "inconclusive"
    UNSUPPORTED = "unsupported"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"

    @property
    def has_differences(self) -> bool:
        """Whether it is a failure of the outputs, whose message has a line for each difference."""
        return self in (Verdict.MISMATCH, Verdict.INCONCLUSIVE)


@dataclasses.dataclass(frozen=True)
class Gap:
    """A verdict other than `pass` that is expected, because of someone else's fault or limit.

    Attributes:
        verdicts: One verdict, or all that are allowed when the outcome depends on the CPU.
        message: A regular expression to be found in the result's message; for a mismatch, in
            each of its differences.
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
        """For a mismatch, `message` must tell of every difference, each on a line."""
        if verdict is Verdict.PASS:
            return self.predicted or verdict in self.verdicts
        if verdict not in self.verdicts:
            return False
        if verdict.has_differences:
            return not self.uncovered(message.split("\n"))
        return re.search(self.message, message, re.DOTALL) is not None

    def uncovered(self, differences: Sequence[str]) -> list[str]:
        """The differences that the pattern does not account for."""
        if "\n" not in self.message and r"\n" not in self.message:
            return [each for each in differences if not re.search(self.message, each)]
        # It spells out several in a row, and accounts for those that its matches reach into.
        text = "\n".join(differences)
        marked = re.sub(self.message, lambda found: re.sub(".", "\0", found[0]), text)
        return [line for line in marked.split("\n") if "\0" not in line]
