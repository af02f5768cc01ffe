"""The one error that is the user's to fix."""


class InputError(Exception):
    """A file or an argument is wrong. The message names which, and why, and needs no traceback."""
