"""Reads the errors of engines that raise one type for their limits and their faults alike."""

from __future__ import annotations

import re

from touchstone.runtimes.errors import Failed, Unsupported

_LENGTH = 400
_QUOTED = re.compile(r"""(?<!\w)'[^'\n]*'|"[^"\n]*"|`[^`\n]*`""")


def verdict(text: str, limits: re.Pattern[str]) -> Unsupported | Failed:
    """`limits` finds the engine's words for what it lacks. Quoted names are the user's words."""
    return (Unsupported if limits.search(_QUOTED.sub("''", text)) else Failed)(ending(text))


def ending(text: str) -> str:
    """The last few lines, where the cause is, as one. The log has the rest."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    while len(lines) > 1 and sum(map(len, lines)) > _LENGTH:
        del lines[0]
    return " ".join(lines)
