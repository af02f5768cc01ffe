"""Why there is no right answer to give. The oracle is right, or it refuses."""

import contextlib
from collections.abc import Iterator


class Refused(Exception):
    """The oracle has no answer that it can stand by. The message names what it cannot answer."""

    @property
    def advice(self) -> str:
        return f"the oracle refuses the model: {self}"


class RandomModel(Refused):
    """The model draws random numbers, so no one answer is right."""

    @property
    def advice(self) -> str:
        return f"random model: {self}"


class Undefined(Refused):
    """By the spec, the model has no result on these inputs. That is no limit of the oracle."""


def require(condition: object, otherwise: str) -> None:
    """Refuses, giving the reason `otherwise`, unless `condition` holds."""
    if not condition:
        raise Refused(otherwise)


def require_defined(condition: object, otherwise: str) -> None:
    """As `require`, for a condition that the spec itself puts on a model."""
    if not condition:
        raise Undefined(otherwise)


@contextlib.contextmanager
def refusing(subject: str) -> Iterator[None]:
    """Turns any failure into a refusal that names its subject."""
    try:
        yield
    except Refused as refusal:
        raise type(refusal)(f"{subject}: {refusal}") from refusal
    except Exception as error:
        raise Refused(f"{subject}: {type(error).__name__}: {error}") from error
