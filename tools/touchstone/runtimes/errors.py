"""What a runtime raises to choose its verdict. Any other exception is the verdict `error`."""


class Unsupported(Exception):
    """The engine does not implement something that the model needs. The message names it."""


class Unavailable(Exception):
    """The engine is not installed. The message says how to enable it."""
