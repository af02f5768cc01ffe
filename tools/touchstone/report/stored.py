"""Reads back a test's `results.json`, or what `check --json` or `report --json` printed.

Keys that the types below do not name are dropped, so that no page or summary meets a value that it
cannot show.
"""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.cases.verdict import Verdict
from touchstone.report import records
from touchstone.report.findings import Entry, Inventory, State, Test

MAX_BYTES = 512 << 20


class _Note(TypedDict):
    kind: str
    detail: str


class _Gap(TypedDict):
    verdicts: list[str]
    message: str
    reason: str
    link: str
    predicted: bool


class _Picture(TypedDict):
    input_set: int
    output: str
    shape: list[int]
    counts: list[int]
    map: list[str]
    axes: list[str]


class _Evidence(TypedDict, total=False):
    message: str
    notes: list[_Note]
    known_gap: _Gap
    gap_complaint: str
    operators: list[str]
    versions: dict[str, str]
    seconds: Annotated[float, msgspec.Meta(ge=0, lt=1e9)]
    log: str
    pictures: list[_Picture]
    commands: dict[str, str]


class _Record(msgspec.Struct):
    case: str
    backend: str
    verdict: Verdict
    suite: str = ""
    expected: bool | None = None
    state: State = State.CURRENT


class _Backend(msgspec.Struct):
    name: str


class _Refusal(msgspec.Struct):
    case: str
    reason: str


class _Head(msgspec.Struct):
    """What `check` and `report` print beside their results."""

    suite: str = ""
    sources: list[str] = []
    problems: list[str] = []
    warnings: list[str] = []
    suites: list[str] = []
    backends: list[_Backend] = []
    tests: list[Test] = []
    refusals: list[_Refusal] = []


class Part(msgspec.Struct):
    """What one shard of one run of a test wrote."""

    test: str
    suite: str
    backend: str
    finished: bool
    left_out: list[str]
    problems: list[str]
    entries: list[Entry] = []


def is_part(document: Any) -> bool:
    return isinstance(document, dict) and {"test", "finished", "results"} <= document.keys()


def part(document: Any) -> Part:
    _check_version(document)
    found = msgspec.convert(document, Part)
    found.entries = _entries(document, "results", found.suite)
    return found


def read(path: Path) -> Inventory:
    """The output of `check --json` or `report --json`."""
    document = files.read_json(path, MAX_BYTES)
    with files.blame(path, ValueError):
        if is_part(document):
            raise InputError("this is one part of a test's results; give the bazel-testlogs folder")
        _check_version(document)
        head = msgspec.convert(_present(document), _Head)
        entries = _entries(document, "results", head.suite)
        if "stale_results" in document:
            stale = _entries(document, "stale_results", head.suite)
            entries += [dataclasses.replace(entry, state=State.STALE) for entry in stale]
    refusals = [f"{each.case} has no verdict: {each.reason}" for each in head.refusals]
    return Inventory(
        entries,
        head.tests,
        sources=head.sources or [path.name],
        problems=head.problems + refusals,
        warnings=head.warnings,
        backends=[backend.name for backend in head.backends],
        suites=head.suites,
    )


def _check_version(document: Any) -> None:
    if not isinstance(document, dict) or "results" not in document:
        raise InputError('it has no "results" list, as `check --json` and `report --json` print')
    if (version := document.get("version", records.VERSION)) != records.VERSION:
        raise InputError(f"this release reads version {records.VERSION}, not {version!r}")


def _entries(document: dict[str, Any], key: str, suite: str) -> list[Entry]:
    if not isinstance(document[key], list):
        raise InputError(f'"{key}" is not a list')
    entries: list[Entry] = []
    try:
        for fields in document[key]:
            entries.append(_entry(_present(fields), suite))
    except ValueError as error:
        raise InputError(f"{key}[{len(entries)}]: {error}") from error
    return entries


def _entry(fields: dict[str, Any], suite: str) -> Entry:
    record = msgspec.convert(fields, _Record)
    return Entry(
        record.suite or suite,
        record.case,
        record.backend,
        record.verdict,
        record.verdict is Verdict.PASS if record.expected is None else record.expected,
        record.state,
        msgspec.convert(fields, _Evidence),
    )


def _present(fields: Any) -> dict[str, Any]:
    """An object without its empty values. False and 0 are not empty."""
    items = msgspec.convert(fields, dict).items()
    return {key: value for key, value in items if value or value == 0}
