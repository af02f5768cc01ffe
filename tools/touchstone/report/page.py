"""The report as one HTML file that needs nothing else."""

import base64
import hashlib
import json
import string
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from touchstone.report import error_map
from touchstone.report.document import Document

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("dom", "data", "picture", "details", "overview", "views", "main")


def render(report: Document) -> str:
    script = "".join(_asset(f"{name}.js") for name in _SCRIPTS)
    data = {key: value for key, value in report.items() if not key.endswith("results")}
    data |= _pack(report["results"] + report["stale_results"]) | {"bounds": error_map.BOUNDS}
    return string.Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no `<` left, no name can close the element that holds it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _pack(records: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Most results differ in little but their case, so what they share is stored once."""
    cases: dict[tuple[str, str], list[Any]] = {}
    places: dict[str, int] = {}
    shared: list[dict[str, Any]] = []
    for record in records:
        rest = dict(record)
        key = rest.pop("suite"), rest.pop("case")
        operators, seconds = rest.pop("operators", []), rest.pop("seconds", 0)
        place = places.setdefault(repr(rest), len(shared))
        if place == len(shared):
            shared.append(rest)
        row = cases.setdefault(key, [*key, [], []])
        row[2] = row[2] or operators
        row[3].append([place, seconds])
    return {"cases": [cases[key] for key in sorted(cases)], "shared": shared}
