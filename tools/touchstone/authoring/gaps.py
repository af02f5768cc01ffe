"""Known gaps on a model: faults that every backend would show, recorded once.

`message` is a regular expression to be found in the failure's message.
"""

import re

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.cases.verdict import Gap, Verdict


def fails_to_export(message: str, reason: str, link: str = "") -> Gap:
    """The exporter raises, or writes an invalid model. The build fails once it no longer does."""
    return _gap(Verdict.UNSUPPORTED, message, reason, link)


def exports_wrong_values(message: str, reason: str, link: str = "") -> Gap:
    """The export is valid but computes something else, so every right backend mismatches."""
    return _gap(Verdict.MISMATCH, message, reason, link)


def wrong_expected_values(message: str, reason: str, link: str = "") -> Gap:
    """The values that came with the model are at fault, so every right backend mismatches."""
    return _gap(Verdict.MISMATCH, message, reason, link)


def _gap(verdict: Verdict, message: str, reason: str, link: str) -> Gap:
    if not (message.strip() and reason.strip()):
        raise InputError("a known gap needs a message pattern and a reason")
    with files.blame(f"the pattern {message!r}", re.error):
        re.compile(message)
    return Gap((verdict,), message, reason, link)
