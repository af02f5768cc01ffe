"""Brings a known-gap file in line with results, keeping its comments and its reasons."""

import dataclasses
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.cases.verdict import Verdict
from touchstone.verdicts import gap_file
from touchstone.verdicts.result import Result, StaleGap

_PATTERN_LENGTH = 100


class Ledger:
    """A known-gap file during one check. With `update`, `close` rewrites it from the results."""

    def __init__(self, path: str | os.PathLike[str] | None, cpu: str = "", *, update: bool) -> None:
        if update and not path:
            raise InputError("give the known-gap file that is to be updated")
        self._path, self._update = Path(path or ""), update
        is_new = update and not os.path.lexists(self._path)
        self.gaps = gap_file.read(self._path, cpu) if path and not is_new else {}
        self._unexpected: list[Result] = []

    def add(self, result: Result) -> None:
        if self._update and not result.expected:
            self._unexpected.append(result.without_tensors())

    def close(self, vanished: Sequence[str]) -> list[StaleGap]:
        """What is still wrong with the file, given the names in it that are no case's."""
        if not self._update:
            return [StaleGap(name, str(self._path)) for name in vanished]
        update(self._path, self._unexpected, vanished)
        return []


def update(path: Path, unexpected: Sequence[Result], vanished: Collection[str]) -> int:
    """Drops what no longer holds, and lists each failure. Gives the number of reasons to write.

    Args:
        unexpected: May also hold results with a predicted gap, which then stops being a prediction.
            Those of an emulated CPU change only what the file says of that CPU.
    """
    text, general = f"version = {gap_file.VERSION}\n", {}
    if path.exists():
        general = gap_file.read(path)  # Any other file is refused, and so never rewritten.
        text = files.read_text(path)
    document = tomlkit.parse(text)
    # A backend that could not run has shown nothing.
    unexpected = [result for result in unexpected if result.verdict is not Verdict.UNAVAILABLE]
    emulated = [result for result in unexpected if result.cpu]
    unexpected = [result for result in unexpected if not result.cpu]
    outdated = {*vanished, *(result.case for result in unexpected)}
    passes = [case for case in _listed(document, "passes") if case not in outdated]
    passes += [r.case for r in unexpected if r.verdict is Verdict.PASS and _was_predicted(r)]
    if passes:
        _set_cases(document, passes, "passes")
    else:
        document.pop("passes", None)
    entries = document.setdefault("gap", tomlkit.aot())
    for entry in entries:
        _drop(entry, vanished if "cpus" in entry else outdated)
    for result in unexpected:
        if result.verdict is not Verdict.PASS:
            _add(result.case, _fields(result), entries)
    for result in emulated:
        _forget_on_cpu(result.case, result.cpu, entries)
        if not dataclasses.replace(result, gap=general.get(result.case)).expected:
            _add(result.case, {"cpus": [result.cpu], **_fields(result)}, entries)
    for index in reversed(range(len(entries))):
        if not entries[index]["cases"]:
            del entries[index]
    # A comment above the version is about no entry, so it outlasts them, as a link does.
    if entries or passes or text.lstrip().startswith("#") or path.is_symlink():
        files.write_text(path, tomlkit.dumps(document))
    else:
        path.unlink(missing_ok=True)
    failures = (entry for entry in entries if entry["verdict"] != Verdict.PASS)
    return sum(not entry.get("reason", "").strip() for entry in failures)


def _was_predicted(result: Result) -> bool:
    return result.gap is not None and result.gap.predicted


def _forget_on_cpu(case: str, cpu: str, entries: Any) -> None:
    """Drops what is said of a case on one CPU, and keeps it for any other that the entry names."""
    for entry in list(entries):
        if case in _listed(entry, "cases") and cpu in (cpus := _listed(entry, "cpus")):
            _drop(entry, [case])
            if others := [each for each in cpus if each != cpu]:
                fields = {key: value for key, value in entry.unwrap().items() if key != "cases"}
                _add(case, fields | {"cpus": others}, entries)


def _fields(result: Result) -> dict[str, str]:
    """A new failure never joins an entry that has a reason: nobody has said that it applies."""
    if result.verdict is Verdict.PASS:
        return {"verdict": str(result.verdict)}
    reason = result.gap.reason if result.gap and result.expected else ""  # A prediction came true.
    message = "|".join(dict.fromkeys(map(_pattern, result.failures)))
    return {"verdict": str(result.verdict), "message": message, "reason": reason}


def _add(case: str, fields: Mapping[str, Any], entries: Any) -> None:
    """Lists a case in the entry that has those fields, which may be a new one."""
    wanted = {"cpus": None, **fields}.items()
    entry = next((e for e in entries if all(e.get(key) == value for key, value in wanted)), None)
    if entry is None:
        entries.append(tomlkit.table())
        (entry := entries[-1]).update({"cases": [], **fields})
        if (pattern := fields.get("message")) and not re.search("['\n]", pattern):
            entry["message"] = tomlkit.string(pattern, literal=True)
    _set_cases(entry, [*_listed(entry, "cases"), case])


def _drop(entry: Any, cases: Collection[str]) -> None:
    if any(case in cases for case in _listed(entry, "cases")):
        _set_cases(entry, [case for case in _listed(entry, "cases") if case not in cases])


def _pattern(message: str) -> str:
    """The end of a message's first line, where engines put the cause, without values or paths."""
    line = message.strip().partition("\n")[0].partition("; the worst")[0][-_PATTERN_LENGTH:]
    line = re.sub(r" in [\d.e+]+ s$", "", line)  # The time limit is the user's to change.
    escaped = re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", line)
    without_paths = re.sub(r"\S*/\S*", r"\\S+", escaped)
    return re.sub(r"['\x00-\x1f\x7f\ud800-\udfff]", ".", without_paths) or "."


def _listed(entry: Any, key: str) -> list[str]:
    listed = entry.get(key, [])
    return [str(item) for item in (listed if isinstance(listed, list) else [listed])]


def _set_cases(entry: Any, cases: Sequence[str], key: str = "cases") -> None:
    entry[key] = tomlkit.array().multiline(len(cases) > 1)
    entry[key].extend(sorted(cases))
