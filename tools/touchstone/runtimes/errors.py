"""What a runtime raises to choose its verdict. Any other exception is the verdict `error`.

Some engines raise one type for their limits and their faults alike, so their messages are read.
"""

from __future__ import annotations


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
