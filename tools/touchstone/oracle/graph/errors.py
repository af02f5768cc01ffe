"""The oracle is right, or it refuses."""


class Refused(Exception):
    """The oracle has no answer that it can stand by. The message names what it cannot answer."""


class RandomModel(Refused):
    """The model draws random numbers, so no one answer is right."""


def require(condition: object, otherwise: str) -> None:
    """Refuses, giving the reason `otherwise`, unless `condition` holds."""
    if not condition:
        raise Refused(otherwise)
