"""What a runtime raises to choose its verdict. Any other exception is the verdict `error`.

Some engines raise one type for their limits and their faults alike, so their messages are read.
"""

from __future__ import annotations

import re

_MAX_MESSAGE_CHARACTERS = 400
_QUOTED = re.compile(r"""(?<!\w)'[^'\n]*'|"[^"\n]*"|`[^`\n]*`""")


class Unsupported(Exception):
    """The engine does not implement something that the model needs. The message names it."""


class TooNew(Unsupported):
    """The model's version is past the engine's.

    Attributes:
        accepts: The engine's newest, as `{"opsets": {domain: N}}` or `{"ir_version": N}`.
    """

    def __init__(self, message: str, accepts: dict[str, object]) -> None:
        super().__init__(message)
        self.accepts = accepts


class Failed(Exception):
    """The verdict `error`, with just this message."""


class Crashed(Exception):
    """A program that the engine started, such as its compiler, has died."""


class Unavailable(Exception):
    """The engine is not installed. The message says how to enable it."""


def from_message(text: str, limits: re.Pattern[str]) -> Unsupported | Failed:
    """Unsupported if `limits` matches the engine's message, and otherwise Failed.

    Quoted names are not searched, since they come from the user's model.
    """
    return (Unsupported if limits.search(_QUOTED.sub("''", text)) else Failed)(last_lines(text))


def last_lines(text: str) -> str:
    """The last few lines of a message, which hold the cause, joined into one."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    while len(lines) > 1 and sum(map(len, lines)) > _MAX_MESSAGE_CHARACTERS:
        del lines[0]
    return " ".join(lines)
