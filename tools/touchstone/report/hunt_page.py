"""One or more hunts as one HTML page, with no script and nothing to fetch."""

import collections
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path

from touchstone.cases.verdict import Verdict
from touchstone.hunt import summary
from touchstone.hunt.outcome import Finding, Outcome
from touchstone.verdicts.terminal import printable

_TEMPLATE = Path(__file__).with_name("assets") / "hunt.html"
_WORST_FIRST = (Verdict.MISMATCH, Verdict.CRASH, Verdict.TIMEOUT)


def headline(hunts: Sequence[Outcome]) -> str:
    count = sum(len(hunt.findings) for hunt in hunts)
    return f"{count or 'No'} new finding{'s' * (count != 1)}"


def lines(hunts: Sequence[Outcome]) -> list[str]:
    return [
        " ".join(
            [f"{hunt.backend}, seed {hunt.seed}: {summary.status(hunt)}.", *summary.remarks(hunt)]
        )
        for hunt in hunts
    ]


def render(hunts: Sequence[Outcome]) -> str:
    return string.Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        headline=headline(hunts),
        state="clean" if all(hunt.ok for hunt in hunts) else "found",
        hunts=_items(map(_text, lines(hunts))),
        sections="".join(f"<h2>{title}</h2>\n{body}\n" for title, body in _sections(hunts) if body),
    )


def _sections(hunts: Sequence[Outcome]) -> Iterator[tuple[str, str]]:
    findings = sorted((each for hunt in hunts for each in hunt.findings), key=_rank)
    yield "Findings", "".join(map(_finding, findings))
    lossy = ({f"{x.reason} To turn it off: {x.spelled}": x.count for x in h.lossy} for h in hunts)
    yield "Precision that is lost on purpose", _counts(lossy, style="")
    yield "Known findings", _counts({x.name: x.count for x in h.known if x.count} for h in hunts)
    yield "Passes reached, in a sample of the trials", _counts(hunt.passes for hunt in hunts)
    yield "Operators reached", _counts(hunt.operators for hunt in hunts)


def _rank(finding: Finding) -> tuple[int, str]:
    place = (*_WORST_FIRST, finding.verdict).index(finding.verdict)
    return place, summary.blame(finding)


def _finding(finding: Finding) -> str:
    facts = {
        "Message": finding.message,
        "Trigger": summary.trigger(finding),
        "Evidence": "\n".join(finding.evidence),
        "Repro": finding.repro,
    }
    rows = "".join(f"<dt>{name}</dt><dd>{_text(fact)}</dd>" for name, fact in facts.items())
    title = f"{summary.headline(finding)} on {finding.backend}, in {finding.count:,}"
    return f"<details><summary>{_text(title)}</summary><dl>{rows}</dl></details>\n"


def _counts(parts: Iterable[Mapping[str, int]], style: str = "counts") -> str:
    totals = collections.Counter[str]()
    for part in parts:
        totals.update(part)
    items = _items(f"{_text(name)} <span>{n:,}</span>" for name, n in sorted(totals.items()))
    return items and f'<ul class="{style}">{items}</ul>'


def _items(items: Iterable[str]) -> str:
    return "".join(f"<li>{item}</li>\n" for item in items)


def _text(text: str) -> str:
    return escape(printable(text))
