"""Reads the errors of engines that raise one type for their limits and their faults alike."""

from __future__ import annotations

import re

from touchstone.runtimes.errors import Failed, Unsupported

_MAX_MESSAGE_CHARACTERS = 400
_QUOTED = re.compile(r"""(?<!\w)'[^'\n]*'|"[^"\n]*"|`[^`\n]*`""")


def verdict(text: str, limits: re.Pattern[str]) -> Unsupported | Failed:
    """Unsupported if `limits` matches the engine's message, and otherwise Failed.

    Quoted names are not searched, since they come from the user's model.
    """
    return (Unsupported if limits.search(_QUOTED.sub("''", text)) else Failed)(ending(text))


def ending(text: str) -> str:
    """The last few lines of a message, which hold the cause, joined into one."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    while len(lines) > 1 and sum(map(len, lines)) > _MAX_MESSAGE_CHARACTERS:
        del lines[0]
    return " ".join(lines)
