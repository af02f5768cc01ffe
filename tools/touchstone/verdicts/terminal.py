"""Results as text."""

import collections
import re
import textwrap
from collections.abc import Iterable, Sequence

from touchstone.cases.verdict import Verdict
from touchstone.verdicts.result import Result


def describe(result: Result, commands: Sequence[tuple[str, str]] = ()) -> str:
    """A headline, then the evidence, then `commands`, each with what it is for."""
    headline = f"{result.verdict.upper():<11} {result.case} on {result.backend}"
    if result.cpu:
        headline += f" (emulated {result.cpu})"
    lines = [] if result.is_known_gap else [result.message]
    if result.is_known_gap and result.gap:
        lines.append(f"known gap: {result.gap.reason} {result.gap.link}".strip())
    lines += [result.gap_complaint, *map(str, result.notes)]
    if result.verdict in (Verdict.CRASH, Verdict.TIMEOUT) or result.message.startswith("the "):
        lines.append("" if result.expected else textwrap.indent(result.log, "| "))
    lines += [f"{purpose}: {command}" for purpose, command in commands]
    details = textwrap.indent("\n".join(filter(None, lines)), " " * 4)
    return printable(f"{headline}\n{details}".rstrip())


def outcome(result: Result) -> str:
    """The heading under which a result is counted."""
    if result.is_known_gap:
        return f"known {result.verdict}"
    return (
        "unexpected pass"
        if result.verdict is Verdict.PASS and not result.expected
        else result.verdict
    )


def totals(outcomes: Iterable[str]) -> str:
    counts = collections.Counter(outcomes)
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "no cases"


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey and XML cannot hold."""
    forbidden = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
    return re.sub(forbidden, lambda found: ascii(found[0])[1:-1], text)
