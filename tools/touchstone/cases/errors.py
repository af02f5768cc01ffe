"""The errors that need no traceback."""

from collections.abc import Sequence
from typing import Any


class InputError(Exception):
    """A file or an argument is wrong. The message names which, and why."""


class NothingToCompare(InputError):
    """A case has no expected values, and the oracle refuses it. `results` are the other cases'."""

    def __init__(self, message: str, results: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.results = results


def missing_extra(error: Exception) -> str | None:
    """What to install, if that is what `error` comes to."""
    if isinstance(error, ModuleNotFoundError) and error.name in ("torch", "onnxscript", "onnx_ir"):
        return f"{error}; install Touchstone with its torch extra"
    if isinstance(error, ModuleNotFoundError) and error.name in ("huggingface_hub", "transformers"):
        return f"{error}; install Touchstone with its hub extra"
    return None
