"""Reads known-gap files."""

import collections
import difflib
import itertools
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.cases.verdict import Gap, Verdict

VERSION = 1
_TEXT_KEYS = ("message", "reason", "link")

# The gap of each case in `passes`. This replaces a predicted gap, so that a failure is unexpected.
# On an emulated CPU, it can also replace the gap that holds on others.
SEEN_TO_PASS = Gap((Verdict.PASS,), "", "It passes, against the prediction.")


def read(path: Path, cpu: str = "") -> dict[str, Gap]:
    """The gaps, by case. An empty reason is kept, and fails the cases that it is for.

    Args:
        cpu: The emulated CPU. An entry that names it takes the place of one that names none.
    """
    with files.blame(path, tomllib.TOMLDecodeError, RecursionError):
        document = tomllib.loads(files.read_text(path))
        _check_keys(document, ("version", "passes", "gap"))
        if document.get("version") != VERSION:
            raise InputError(f"this release reads files that start with `version = {VERSION}`")
        entries = document.get("gap", [])
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise InputError("start each entry with [[gap]], in double brackets")
        passes = _strings(document, "passes") if "passes" in document else []
        by_cpu = collections.defaultdict(dict, {"": dict.fromkeys(passes, SEEN_TO_PASS)})
        for number, entry in enumerate(entries, 1):
            with files.blame(f"gap {number}", KeyError, re.error):
                gap = _parse(entry)
                cpus = _strings(entry, "cpus") if "cpus" in entry else [""]
                for each, case in itertools.product(cpus, _strings(entry, "cases")):
                    if case in by_cpu[each]:
                        raise InputError(f"{case!r} is listed twice")
                    by_cpu[each][case] = gap
    return by_cpu[""] | by_cpu[cpu]


def _parse(entry: Mapping[str, Any]) -> Gap:
    _check_keys(entry, ("cases", "cpus", "verdict", *_TEXT_KEYS))
    names = _strings(entry, "verdict")
    _check_keys(names, [v for v in Verdict if v is not Verdict.UNAVAILABLE], "verdict")
    if set(names) == {Verdict.PASS}:
        if "cpus" not in entry:
            raise InputError("a gap expects something other than a pass, unless it names cpus")
        return SEEN_TO_PASS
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
