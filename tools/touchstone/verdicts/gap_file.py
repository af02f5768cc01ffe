"""Reads known-gap files, and keeps account of one during a check."""

import difflib
import os
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.cases.verdict import Gap, Verdict
from touchstone.verdicts.result import Result, StaleGap

VERSION = 1
_TEXT_KEYS = ("message", "reason", "link")

# The gap of each case in `passes`. This replaces a predicted gap, so that a failure is unexpected.
SEEN_TO_PASS = Gap((Verdict.PASS,), "", "It passes, against the prediction.")


def read(path: Path) -> dict[str, Gap]:
    """The gaps, by case. An empty reason is kept, and fails the cases that it is for."""
    with files.blame(path, tomllib.TOMLDecodeError, RecursionError):
        document = tomllib.loads(files.read_text(path))
        _check_keys(document, ("version", "passes", "gap"))
        if document.get("version") != VERSION:
            raise InputError(f"this release reads files that start with `version = {VERSION}`")
        entries = document.get("gap", [])
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise InputError("start each entry with [[gap]], in double brackets")
        passes = _strings(document, "passes") if "passes" in document else []
        gaps = dict.fromkeys(passes, SEEN_TO_PASS)
        for number, entry in enumerate(entries, 1):
            with files.blame(f"gap {number}", KeyError, re.error):
                gap = _parse(entry)
                for case in _strings(entry, "cases"):
                    if case in gaps:
                        raise InputError(f"{case!r} is listed twice")
                    gaps[case] = gap
    return gaps


def _parse(entry: Mapping[str, Any]) -> Gap:
    _check_keys(entry, ("cases", "verdict", *_TEXT_KEYS))
    names = _strings(entry, "verdict")
    _check_keys(names, [v for v in Verdict if v is not Verdict.UNAVAILABLE], "verdict")
    if set(names) == {Verdict.PASS}:
        raise InputError("a gap expects something other than a pass")
    for key in _TEXT_KEYS:
        if not isinstance(entry.get(key, ""), str):
            raise InputError(f"{key} must be a string")
    if re.search(entry["message"], ""):
        raise InputError("the message pattern matches anything, so it would hide a new failure")
    verdicts = tuple(map(Verdict, names))
    return Gap(verdicts, entry["message"], entry.get("reason", ""), entry.get("link", ""))


def _strings(entry: Mapping[str, Any], key: str) -> list[str]:
    items = entry[key] if isinstance(entry[key], list) else [entry[key]]
    if not items or not all(isinstance(item, str) for item in items):
        raise InputError(f"{key} must be a string, or a list of at least one")
    return items


def _check_keys(given: Collection[str], known: Sequence[str], what: str = "key") -> None:
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"use {', '.join(known)}"
            raise InputError(f"unknown {what} {key!r}; {hint}")


class Ledger:
    """A known-gap file during one check. With `update`, `close` rewrites it from the results."""

    def __init__(self, path: str | os.PathLike[str] | None, *, update: bool) -> None:
        if update and not path:
            raise InputError("give the known-gap file that is to be updated")
        self._path, self._update = Path(path or ""), update
        is_new = update and not os.path.lexists(self._path)
        self.gaps = read(self._path) if path and not is_new else {}
        self._unexpected: list[Result] = []

    def add(self, result: Result) -> None:
        if self._update and not result.expected:
            self._unexpected.append(result.without_tensors())

    def close(self, vanished: Sequence[str]) -> list[StaleGap]:
        """What is still wrong with the file, given the names in it that are no case's."""
        if not self._update:
            return [StaleGap(name, str(self._path)) for name in vanished]
        from touchstone.verdicts import gap_update  # The TOML editor is slow to import.

        gap_update.update(self._path, self._unexpected, vanished)
        return []
