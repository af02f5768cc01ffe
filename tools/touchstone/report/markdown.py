"""The report as Markdown, short enough for a CI job's summary."""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from touchstone.report.document import Document
from touchstone.report.findings import Outcome, Status
from touchstone.verdicts.terminal import printable

MAX_ROWS = 50
MAX_CELL_CHARACTERS = 300


def render(report: Document) -> str:
    return "\n\n".join(filter(None, _blocks(report))) + "\n"


def _blocks(report: Document) -> Iterator[str]:
    yield f"## Touchstone: {report['headline']}"
    yield _text("; ".join(report["sources"]))
    yield from (f"**Problem:** {_text(text)}" for text in report["problems"][:MAX_ROWS])
    yield from (f"**Warning:** {_text(text)}" for text in report["warnings"][:MAX_ROWS])
    headings = ["Backend", *map(str.capitalize, Outcome), "Stale", "Status", "Versions"]
    yield _table("", headings, [_totals(backend) for backend in report["backends"]])
    if report["suites_not_run"]:
        yield f"Suites that did not run: {_text(', '.join(report['suites_not_run']))}"
    unexpected = [
        [_case(r), r["backend"], r["verdict"], r.get("gap_complaint") or r.get("message", "")]
        for r in report["results"]
        if not r["expected"]
    ]
    yield _table("Unexpected", ["Case", "Backend", "Verdict", "Message"], unexpected)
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
        if r["outcome"] == Outcome.KNOWN_GAP
    )
    gaps = [[backend, count, reason] for (backend, reason), count in reasons.most_common()]
    yield _table("Known gaps", ["Backend", "Cases", "Reason"], gaps)


def _totals(backend: Mapping[str, Any]) -> list[object]:
    status = f"{backend['status']}. {backend['detail']}" if backend["detail"] else backend["status"]
    counts = [*backend["totals"].values(), backend["stale"]]
    return [backend["name"], *counts, status, ", ".join(backend["versions"])]


def _since(since: Mapping[str, Any]) -> Iterator[str]:
    yield f"### Changes since {_text('; '.join(since['sources']))}"
    for upgrade in since["versions"]:
        before, after = ", ".join(upgrade["before"]), ", ".join(upgrade["after"])
        yield _text(f"{upgrade['backend']}: from {before} to {after}.")
    yield ", ".join(f"{count:,} {kind}" for kind, count in since["totals"].items()) + "."
    rows = [
        [c["kind"], _case(c), c["backend"], _side(c["before"]), _side(c["after"])]
        for c in since["changes"]
    ]
    yield _table("", ["Change", "Case", "Backend", "Before", "After"], rows)


def _side(side: Mapping[str, str] | None) -> str:
    if not side:
        return "no result"
    return side["verdict"] + (f" ({side['outcome']})" if side["outcome"] != Outcome.PASS else "")


def _case(record: Mapping[str, Any]) -> str:
    return "/".join(filter(None, (record["suite"], record["case"])))


def _table(title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    if not rows:
        return ""
    lines = [f"### {title}", ""] if title else []
    for row in [headings, ["---"] * len(headings), *rows[:MAX_ROWS]]:
        lines.append(f"| {' | '.join(_text(_shorten(str(cell))) for cell in row)} |")
    if len(rows) > MAX_ROWS:
        lines += ["", f"And {len(rows) - MAX_ROWS:,} more, in the full report."]
    return "\n".join(lines)


def _shorten(text: str) -> str:
    return text if len(text) <= MAX_CELL_CHARACTERS else text[:MAX_CELL_CHARACTERS] + "…"


def _text(text: str) -> str:
    """One line, with no markup. An underscore within a word is none."""
    markup = r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, r"\\\g<0>", printable(" ".join(text.split())))
