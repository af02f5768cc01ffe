"""The report as Markdown, short enough for a CI job's summary."""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from touchstone.report import conversion_section, hunt_section, wording
from touchstone.report.document import Document
from touchstone.report.inventory import WORST_FIRST, Category, Status

MAX_ROWS = 50
MAX_CELL_CHARACTERS = 300


def render(report: Document) -> str:
    return "\n\n".join(filter(None, _blocks(report))) + "\n"


def _blocks(report: Document) -> Iterator[str]:
    yield f"## Touchstone: {report['headline']}"
    yield _text("; ".join(report["sources"]))
    yield from (f"**Problem:** {_text(text)}" for text in report["problems"][:MAX_ROWS])
    yield from (f"**Warning:** {_text(text)}" for text in report["warnings"][:MAX_ROWS])
    headings = ["Backend", *map(str.capitalize, Category), "Stale", "Status", "Versions"]
    yield _table("", headings, [_totals(backend) for backend in report["backends"]])
    if report["suites_not_run"]:
        yield f"Suites that did not run: {_text(', '.join(report['suites_not_run']))}"
    unexpected = [
        [_case(r), r["backend"], r["verdict"], r.get("gap_complaint") or r.get("message", "")]
        for r in report["results"]
        if not r["expected"]
    ]
    unexpected.sort(key=lambda row: WORST_FIRST.index(row[2]))
    yield _table("Unexpected", ["Case", "Backend", "Verdict", "Message"], unexpected)
    yield from _hunts_and_conversions(report)
    short = [
        [test["label"], test["status"], test["detail"]]
        for status in (Status.BROKEN, Status.PARTIAL, Status.NOT_RUN)
        for test in report["tests"]
        if test["status"] == status
    ]
    yield _table("Tests that fell short", ["Test", "Status", "Why"], short)
    if report["since"]:
        yield from _since(report["since"])
    reasons = collections.Counter(
        (r["backend"], r.get("known_gap", {}).get("reason", ""))
        for r in report["results"]
        if r["outcome"] == Category.KNOWN_GAP
    )
    gaps = [[backend, count, reason] for (backend, reason), count in reasons.most_common()]
    yield _table("Known gaps", ["Backend", "Cases", "Reason"], gaps)


def _hunts_and_conversions(report: Document) -> Iterator[str]:
    findings = [
        [wording.finding_name(each), each.backend, each.verdict, each.message]
        for _, _, each in hunt_section.findings(report["hunts"])
    ]
    yield _table("New findings", ["Finding", "Backend", "Verdict", "Message"], findings)
    hunts = [[each.source, wording.hunt_line(each)] for each in report["hunts"]]
    yield _table("Hunts", ["Hunt", "Outcome"], hunts)
    conversions = [
        [each.source, wording.conversion_outcome(each), wording.conversion_line(each)]
        for _, each in conversion_section.ordered(report["conversions"])
    ]
    yield _table("Conversions", ["Conversion", "Outcome", "Why"], conversions)


def _totals(backend: Mapping[str, Any]) -> list[object]:
    cpu = backend["cpu"] and f"It ran on an emulated {backend['cpu']}"
    status = wording.sentences(backend["status"], backend["detail"], backend["caveat"], cpu)
    counts = [*backend["totals"].values(), backend["stale"]]
    return [backend["name"], *counts, status, ", ".join(backend["versions"])]


def _since(since: Mapping[str, Any]) -> Iterator[str]:
    yield f"### Changes since {_text('; '.join(since['sources']))}"
    for upgrade in since["versions"]:
        before, after = ", ".join(upgrade["before"]), ", ".join(upgrade["after"])
        yield _text(f"{upgrade['backend']}: from {before} to {after}.")
    yield ", ".join(f"{count:,} {kind}" for kind, count in since["totals"].items()) + "."
    rows = [
        [c["kind"], _case(c), c["backend"], _side(c["before"]), _side(c["after"]), c["remark"]]
        for c in since["changes"]
    ]
    yield _table("", ["Change", "Case", "Backend", "Before", "After", "Known gap"], rows)


def _side(side: Mapping[str, str] | None) -> str:
    if not side:
        return "no result"
    outcome = f" ({side['outcome']})" if side["outcome"] != Category.PASS else ""
    return ": ".join(filter(None, [side["verdict"] + outcome, side["message"]]))


def _case(record: Mapping[str, Any]) -> str:
    return "/".join(filter(None, (record["suite"], record["case"])))


def _table(title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    if not rows:
        return ""
    lines = [f"### {title}", ""] if title else []
    for row in [headings, ["---"] * len(headings), *rows[:MAX_ROWS]]:
        lines.append(f"| {' | '.join(_text(_shorten(wording.plain(str(cell)))) for cell in row)} |")
    if len(rows) > MAX_ROWS:
        lines += ["", f"And {len(rows) - MAX_ROWS:,} more, in the full report."]
    return "\n".join(lines)


def _shorten(text: str) -> str:
    return text if len(text) <= MAX_CELL_CHARACTERS else text[:MAX_CELL_CHARACTERS] + "…"


def _text(text: str) -> str:
    """One line, with no markup. An underscore within a word is none."""
    markup = r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, r"\\\g<0>", " ".join(wording.plain(text).split()))
