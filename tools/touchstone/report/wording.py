"""Words that the page, the Markdown summary and the terminal share."""

import re

from touchstone.conversions import summary as conversions
from touchstone.hunt import summary as hunts
from touchstone.hunt.outcome import Finding
from touchstone.report.inventory import ConversionEntry, HuntEntry, State
from touchstone.verdicts.terminal import printable

# ECMA-48's control sequences, its command strings (titles and links), and its short escapes. It is
# written so that the page's script can use it too.
TERMINAL_CODE = (
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]"
)


def plain(text: str) -> str:
    """The text without terminal codes. NULs go first, as wide characters put them in a code."""
    return printable(re.sub(TERMINAL_CODE, "", text.replace("\0", "")).replace("\r\n", "\n"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def sentences(first: str, *more: str) -> str:
    rest = [each[:1].upper() + each[1:].removesuffix(".") + "." for each in more if each]
    return " ".join([first + "." * bool(rest), *rest])


def marked(words: str, state: State) -> str:
    return {State.STALE: f"stale ({words})", State.UNCONFIRMED: f"{words}?"}.get(state, words)


def hunt_line(hunt: HuntEntry) -> str:
    found = hunt.outcome
    status = f"{found.backend}, seed {found.seed}: {hunts.status(found)}."
    return " ".join([status, *hunts.remarks(found)])


def finding_name(finding: Finding) -> str:
    return f"{hunts.blame(finding)} ({counted(finding.repro_nodes, 'node')})"


def conversion_outcome(conversion: ConversionEntry) -> str:
    """The outcome, with why the conversion fails if the outcome alone does not say."""
    found = conversion.comparison
    return ", ".join(
        [found.outcome, *["missed"] * bool(found.missed), *["weak"] * bool(found.weak)]
    )


def conversion_line(conversion: ConversionEntry) -> str:
    found = conversion.comparison
    meaning = f"{found.converted} is {conversions.MEANINGS[found.outcome]}"
    return "; ".join([found.cause or meaning, *found.missed[:1], *found.weak[:1]])
