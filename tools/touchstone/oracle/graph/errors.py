"""The oracle is right, or it refuses."""


class Refused(Exception):
    """The oracle has no answer that it can stand by. The message names what it cannot answer."""


class RandomModel(Refused):
    """The model draws random numbers, so no one answer is right."""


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
