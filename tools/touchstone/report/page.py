"""The report as one HTML file that needs nothing else.

Results can be many, so the script in assets/ draws them. The rest is written here.
"""

import base64
import hashlib
import json
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from touchstone.cases.verdict import Verdict
from touchstone.conversions.comparison import Comparison
from touchstone.report import (
    changes,
    conversion_section,
    document,
    hunt_section,
    markup,
    records,
    wording,
)
from touchstone.report.document import Document
from touchstone.report.inventory import (
    WORST_FIRST,
    ConversionEntry,
    HuntEntry,
    Inventory,
    State,
    Status,
)
from touchstone.report.markup import text

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
    *("copy", "dom", "table", "data", "picture", "kernel", "details", "overview"),
    *("views", "folds", "changes", "main"),
)
_FOR_THE_SCRIPT = ("backends", "suites", "suites_not_run", "tests", "since")


def render(report: Document) -> str:
    hunts = report["hunts"] + report["stale_hunts"]
    conversions = report["conversions"] + report["stale_conversions"]
    # With one conversion there is nothing to search, so its page needs only Copy buttons.
    is_static = len(conversions) == 1 and not (hunts or report["backends"])
    script = "".join(_asset(f"{name}.js") for name in (["copy"] if is_static else _SCRIPTS))
    explorer = "" if is_static else _explorer(_data(report, hunts, conversions))
    kind = "unexpected" if not report["ok"] else "pass" if report["conclusive"] else "known gap"
    return string.Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        sources=text("; ".join(report["sources"])),
        kind=kind.replace(" ", "-"),
        headline=markup.sign(kind) + text(report["headline"]),
        attention="".join(_attention(report)),
        explorer=explorer,
        script=script,
        hunts=hunt_section.render(hunts),
        conversions=conversion_section.render(conversions),
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _attention(report: Document) -> Iterator[str]:
    for kind in ("problem", "warning"):
        for said in report[f"{kind}s"]:
            yield f'<p class="notice {kind}"><strong>{kind}</strong>{text(said)}</p>'
    broken = (test for test in report["tests"] if test["status"] == Status.BROKEN)
    rows = ([markup.name(test["label"]), text(test["detail"])] for test in broken)
    yield markup.table(["Broken test", "Why"], rows, "alarming")


def _explorer(data: Mapping[str, Any]) -> str:
    # With no `<` left, no name can close the element that holds it.
    packed = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return string.Template(_asset("explorer.html")).substitute(data=packed)


def _data(
    report: Document, hunts: Sequence[HuntEntry], conversions: Sequence[ConversionEntry]
) -> dict[str, Any]:
    return {
        **{key: report[key] for key in _FOR_THE_SCRIPT},
        **_pack(report["results"] + report["stale_results"]),
        "other_failures": [*_other_failures(hunts, conversions)],
        "bounds": records.ERROR_BOUNDS,
        "meanings": changes.MEANINGS,
        "signs": markup.SIGNS,
        "terminal_code": wording.TERMINAL_CODE,
        "worst_first": WORST_FIRST,
    }


def _other_failures(
    hunts: Sequence[HuntEntry], conversions: Sequence[ConversionEntry]
) -> Iterator[dict[str, str]]:
    """Findings and failed conversions, which the page sorts among results by `verdict`."""
    for key, hunt, finding in hunt_section.findings(hunts):
        if hunt.state is not State.STALE:
            yield {
                "view": "hunts",
                "open": key,
                "name": wording.finding_name(finding),
                "suite": "hunt",
                "backend": finding.backend,
                "verdict": finding.verdict,
                "words": wording.marked(finding.verdict, hunt.state),
                "message": finding.message,
            }
    for key, conversion in conversion_section.ordered(conversions):
        if conversion.state is not State.STALE and not conversion.ok:
            yield {
                "view": "conversions",
                "open": key,
                "name": conversion.source,
                "suite": "conversion",
                "backend": "",
                "verdict": Verdict.MISMATCH,
                "words": wording.marked(wording.conversion_outcome(conversion), conversion.state),
                "message": wording.conversion_line(conversion),
            }


def _pack(results: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Most results differ in little but their case, so what they share is stored once."""
    cases: dict[tuple[str, str], list[Any]] = {}
    places: dict[str, int] = {}
    shared: list[dict[str, Any]] = []
    operators: dict[tuple[str, ...], int] = {}
    for record in results:
        rest = dict(record)
        key, seconds = (rest.pop("suite"), rest.pop("case")), rest.pop("seconds", 0)
        uses = operators.setdefault(tuple(rest.pop("operators", ())), len(operators))
        place = places.setdefault(repr(rest), len(shared))
        if place == len(shared):
            shared.append(rest)
        cases.setdefault(key, []).append([place, uses, seconds])
    rows = [[*key, cases[key]] for key in sorted(cases)]
    return {"cases": rows, "shared": shared, "operators": list(operators)}


def render_comparison(found: Comparison) -> str:
    """The page that `compare --html` writes, which is the report of one conversion."""
    return render(document.build(Inventory(conversions=[ConversionEntry(found, found.converted)])))
