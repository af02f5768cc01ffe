"""The page's part on hunts."""

import collections
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from touchstone.hunt import summary
from touchstone.hunt.outcome import Finding
from touchstone.report import markup, wording
from touchstone.report.inventory import WORST_FIRST, HuntEntry, State
from touchstone.report.markup import text


def render(hunts: Sequence[HuntEntry]) -> str:
    return "".join(_parts(hunts)) if hunts else ""


def findings(hunts: Sequence[HuntEntry]) -> list[tuple[str, HuntEntry, Finding]]:
    """Each finding with its key in the page: the worst first, and stale ones last."""
    found = [(hunt, finding) for hunt in hunts for finding in hunt.outcome.findings]
    found.sort(key=lambda x: (x[0].state is State.STALE, WORST_FIRST.index(x[1].verdict)))
    return [(f"finding-{number}", *each) for number, each in enumerate(found, 1)]


def _parts(hunts: Sequence[HuntEntry]) -> Iterator[str]:
    yield "<p class='muted'>A finding is one cause of failures, shrunk to a small model.</p>"
    yield from (_finding(*each) for each in findings(hunts))
    yield markup.items(map(_line, hunts), "lines")
    fresh = [hunt.outcome for hunt in hunts if hunt.state is not State.STALE]
    lossy = ({f"{x.reason} To turn it off: {x.spelled}": x.count for x in h.lossy} for h in fresh)
    yield markup.fold("lossy", "Precision that is lost on purpose", _counts(lossy, style=""))
    known = ({x.name: x.count for x in hunt.known if x.count} for hunt in fresh)
    yield markup.fold("known", "Known findings", _counts(known))
    passes = _counts(hunt.passes for hunt in fresh)
    yield markup.fold("passes", "Passes reached, in a sample of the trials", passes)
    yield markup.fold("reached", "Operators reached", _counts(hunt.operators for hunt in fresh))


def _line(hunt: HuntEntry) -> str:
    kind, words = ("pass", "nothing new") if hunt.is_complete else ("known gap", "partial")
    if not hunt.ok:
        kind, words = "unexpected", wording.counted(len(hunt.outcome.findings), "finding")
    chip = markup.chip(kind, words, hunt.state)
    return f"{chip} <b>{markup.name(hunt.source)}</b> {text(wording.hunt_line(hunt))}"


def _finding(key: str, hunt: HuntEntry, finding: Finding) -> str:
    facts = {
        "Message": finding.message,
        "Trigger": summary.trigger(finding),
        "Evidence": "\n".join(finding.evidence),
        "Repro": finding.repro,
    }
    body = "".join(f"<h4>{name}</h4><pre>{text(fact)}</pre>" for name, fact in facts.items())
    if finding.script_fails:
        script = shlex.join(["python", str(Path(finding.repro, "repro.py"))])
        body += markup.command("See it fail, in a Python that has the engine", script)
    chip = markup.chip("unexpected", finding.verdict, hunt.state)
    seen = f"on {finding.backend}, seen {wording.counted(finding.count, 'time')}"
    return markup.fold(
        key, f"{chip} <b>{text(wording.finding_name(finding))}</b> {text(seen)}", body
    )


def _counts(parts: Iterable[Mapping[str, int]], style: str = "columns") -> str:
    totals = collections.Counter[str]()
    for part in parts:
        totals.update(part)
    return markup.items((f"{text(x)} <span>{n:,}</span>" for x, n in sorted(totals.items())), style)
