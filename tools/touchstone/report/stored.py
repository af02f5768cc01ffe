"""Reads back a test's `results.json`, or what any command printed with `--json`.

Keys that the types below do not name are dropped, so that no page or summary meets a value that it
cannot show.
"""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.cases.verdict import Verdict
from touchstone.conversions import comparison
from touchstone.hunt import outcome
from touchstone.report import records
from touchstone.report.inventory import ConversionEntry, Entry, HuntEntry, Inventory, State, Test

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


class _SharedError(TypedDict):
    message: str
    alone: bool
    gain: float
    bias: float
    points: list[tuple[float, float]]


class _Call(TypedDict):
    variation: str
    outcome: str
    judged: list[str]
    wrong: list[str]


class _Picture(TypedDict):
    input_set: int
    output: str
    shape: list[int]
    counts: list[int]
    map: list[str]
    axes: list[str]
    worst: NotRequired[list[int]]
    shared: NotRequired[_SharedError]


class _Evidence(TypedDict, total=False):
    cpu: str
    message: str
    notes: list[_Note]
    known_gap: _Gap
    gap_complaint: str
    operators: list[str]
    versions: dict[str, str]
    seconds: Annotated[float, msgspec.Meta(ge=0, lt=1e9)]
    log: str
    calls: list[_Call]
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


class _Origin(msgspec.Struct):
    """What may stand beside a hunt's own keys, or a comparison's."""

    source: str = ""
    state: State = State.CURRENT
    strict: bool = False


class _Summary(msgspec.Struct):
    """What `check` and `report` print beside their results."""

    suite: str = ""
    sources: list[str] = []
    problems: list[str] = []
    warnings: list[str] = []
    suites: list[str] = []
    backends: list[_Backend] = []
    tests: list[Test] = []
    refusals: list[_Refusal] = []
    hunts: list[Any] = []
    stale_hunts: list[Any] = []
    conversions: list[Any] = []
    stale_conversions: list[Any] = []


class ShardResults(msgspec.Struct):
    """What one shard of one run of a test wrote."""

    test: str
    suite: str
    backend: str
    finished: bool
    left_out: list[str]
    problems: list[str]
    entries: list[Entry] = []
    hunts: list[HuntEntry] = []
    conversions: list[ConversionEntry] = []

    @property
    def passes(self) -> bool:
        return (
            not self.problems
            and all(entry.expected for entry in self.entries)
            and all(hunt.ok for hunt in self.hunts)
            and all(conversion.ok for conversion in self.conversions)
        )


def is_part(document: Any) -> bool:
    return _has(document, "test", "finished", "results")


def is_hunt(document: Any) -> bool:
    return _has(document, "version", "known")


def is_conversion(document: Any) -> bool:
    return _has(document, "outcome", "outputs")


def part(document: Any) -> ShardResults:
    _check_version(document, records.VERSION)
    found = msgspec.convert(document, ShardResults)
    found.entries = _entries(document, "results", found.suite)
    return found


def hunt(document: Any, source: str, folder: Path | None = None) -> HuntEntry:
    """Reads a hunt, and points its repros to `folder`, since it may have run in a sandbox."""
    origin = msgspec.convert(document, _Origin)
    _check_version(document, outcome.VERSION)
    found = msgspec.convert(document, outcome.Outcome)
    for finding in found.findings:
        if not finding.causes:
            raise InputError(f"the finding {finding.name!r} has no cause")
        if folder and (folder / finding.name).is_dir():
            finding.repro = str(folder.absolute() / finding.name)
    return HuntEntry(found, origin.source or source, origin.state)


def conversion(document: Any, source: str) -> ConversionEntry:
    origin = msgspec.convert(document, _Origin)
    _check_version(document, comparison.VERSION)
    found = msgspec.convert(document, comparison.Comparison)
    layers = set(range(len(found.layers)))
    if not all(share.layers and layers.issuperset(share.layers) for share in found.ranking):
        raise InputError('its "ranking" is not of its "layers"')
    return ConversionEntry(found, origin.source or source, origin.strict, origin.state)


def read(path: Path) -> Inventory:
    """What `check`, `compare`, `hunt` or `report` printed with `--json`."""
    document = files.read_json(path, MAX_BYTES)
    with files.blame(path, ValueError):
        if is_part(document):
            raise InputError("this is one part of a test's results; give the bazel-testlogs folder")
        if is_hunt(document):
            name = path.absolute().parent.name if path.name == outcome.FILE_NAME else path.name
            return Inventory(hunts=[hunt(document, name, path.parent)], sources=[name])
        if is_conversion(document):
            return Inventory(conversions=[conversion(document, path.name)], sources=[path.name])
        if not (_has(document, "results") or _has(document, "hunts")):
            raise InputError(
                'it has no "results" list, as `check --json` and `report --json` print, '
                "and is not the JSON of `hunt` or `compare`"
            )
        return _report({"results": [], "stale_results": []} | document, path.name)


def _report(document: dict[str, Any], name: str) -> Inventory:
    _check_version(document, records.VERSION)
    head = msgspec.convert(_present(document), _Summary)
    entries = _entries(document, "results", head.suite)
    stale = _entries(document, "stale_results", head.suite)
    refusals = [f"{each.case} has no verdict: {each.reason}" for each in head.refusals]
    return Inventory(
        entries + [dataclasses.replace(entry, state=State.STALE) for entry in stale],
        hunts=[hunt(each, name) for each in head.hunts + head.stale_hunts],
        conversions=[conversion(each, name) for each in head.conversions + head.stale_conversions],
        tests=head.tests,
        sources=head.sources or [name],
        problems=head.problems + refusals,
        warnings=head.warnings,
        backends=[backend.name for backend in head.backends],
        suites=head.suites,
    )


def _has(document: Any, *keys: str) -> bool:
    return isinstance(document, dict) and all(key in document for key in keys)


def _check_version(document: dict[str, Any], ours: int) -> None:
    if (version := document.get("version", ours)) not in range(1, ours + 1):
        raise InputError(f"this release reads up to version {ours}, not {version!r}")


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
