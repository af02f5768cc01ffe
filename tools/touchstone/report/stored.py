"""Reads back a test's `results.json`, or what `check --json` or `report --json` printed."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.cases.verdict import Verdict
from touchstone.report import records
from touchstone.report.findings import Entry, Findings, State, Status, Test

MAX_BYTES = 512 << 20

# A shape is a type, a list of one shape, or a dict of shapes by key, in which `str` is any key.
# Other keys are dropped, so that no page or summary meets a value that it cannot show.
_PICTURE = {
    "input_set": int,
    "output": str,
    "shape": [int],
    "counts": [int],
    "map": [str],
    "axes": [str],
}
_EVIDENCE = {
    "message": str,
    "notes": [{"kind": str, "detail": str}],
    "known_gap": {"verdicts": [str], "message": str, "reason": str, "link": str, "predicted": bool},
    "gap_complaint": str,
    "operators": [str],
    "versions": {str: str},
    "seconds": float,
    "log": str,
    "pictures": [_PICTURE],
    "commands": {str: str},
}
_NAMES = {"suite": str, "case": str, "backend": str, "verdict": str, "expected": bool, "state": str}
_TEST = {
    "label": str,
    "suite": str,
    "backend": str,
    "status": str,
    "detail": str,
    "cached": bool,
    "left_out": [str],
}
_TEST_HEAD = {
    "test": str,
    "suite": str,
    "backend": str,
    "finished": bool,
    "left_out": [str],
    "problems": [str],
}
_REPORT_HEAD = {
    "sources": [str],
    "problems": [str],
    "warnings": [str],
    "suites": [str],
    "backends": [{"name": str}],
    "tests": [_TEST],
}
_REFUSALS = {"refusals": [{"case": str, "reason": str}]}


@dataclasses.dataclass(frozen=True)
class Part:
    """What one shard of one run of a test wrote."""

    test: str
    suite: str
    backend: str
    finished: bool
    left_out: list[str]
    problems: list[str]
    entries: list[Entry]


def is_part(document: Any) -> bool:
    return isinstance(document, dict) and {"test", "finished", "results"} <= document.keys()


def part(document: Any) -> Part:
    entries = _entries(document, "results")
    return Part(**_conform(document, _TEST_HEAD, "the file"), entries=entries)


def read(path: Path) -> Findings:
    """The output of `check --json` or `report --json`."""
    document = files.read_json(path, MAX_BYTES)
    with files.blame(path, ValueError):
        if is_part(document):
            raise InputError("this is one part of a test's results; give the bazel-testlogs folder")
        entries = _entries(document, "results")
        stale = _entries(document, "stale_results") if "stale_results" in document else []
        entries += [dataclasses.replace(entry, state=State.STALE) for entry in stale]
        head: dict[str, Any] = {"sources": [path.name]} | _present(document, _REPORT_HEAD)
        head["backends"] = [backend["name"] for backend in head.get("backends", [])]
        for refusal in _present(document, _REFUSALS).get("refusals", []):
            problem = f"{refusal['case']} has no verdict: {refusal['reason']}"
            head.setdefault("problems", []).append(problem)
        head["tests"] = [
            Test(**test | {"status": Status(test["status"]), "left_out": tuple(test["left_out"])})
            for test in head.get("tests", [])
        ]
        return Findings(entries, **head)


def _entries(document: Any, key: str) -> list[Entry]:
    if not isinstance(document, dict) or not isinstance(document.get(key), list):
        raise InputError(f'it has no "{key}" list, as `check --json` and `report --json` print')
    if (version := document.get("version", records.VERSION)) != records.VERSION:
        raise InputError(f"this release reads version {records.VERSION}, not {version!r}")
    suite = _present(document, {"suite": str})
    entries: list[Entry] = []
    try:
        for record in document[key]:
            entries.append(_entry(record, suite))
    except (InputError, ValueError) as error:
        raise InputError(f"{key}[{len(entries)}]: {error}") from error
    return entries


def _entry(record: Any, defaults: Mapping[str, Any]) -> Entry:
    if not isinstance(record, dict):
        raise InputError("it is not an object")
    names = {**defaults, **_present(record, _NAMES)}
    for key in {"case", "backend", "verdict"} - names.keys():
        raise InputError(f"{key} is missing")
    verdict = Verdict(names["verdict"])
    evidence = _present(record, _EVIDENCE)
    if not 0 <= evidence.get("seconds", 0) < 1e9:
        raise InputError("seconds is out of range")
    return Entry(
        names.get("suite", ""),
        names["case"],
        names["backend"],
        verdict,
        names.get("expected", verdict is Verdict.PASS),
        State(names.get("state", State.CURRENT)),
        evidence,
    )


def _present(fields: Mapping[str, Any], shapes: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `shapes` that `fields` has, and that are not empty. False and 0 are not."""
    return {
        key: _conform(value, shapes[key], key)
        for key, value in fields.items()
        if key in shapes and (value or value == 0)
    }


def _conform(value: Any, shape: Any, name: str) -> Any:
    if type(value) is shape or (shape is float and type(value) is int):
        return value
    if isinstance(shape, list) and isinstance(value, list):
        return [_conform(item, shape[0], name) for item in value]
    if isinstance(shape, dict) and isinstance(value, dict):
        shapes = dict.fromkeys(value, shape[str]) if str in shape else shape
        return {key: _conform(value.get(key), inner, key) for key, inner in shapes.items()}
    raise InputError(f"{name} is missing" if value is None else f"{name} has the wrong type")
