"""The report as data. `--json` prints it, and the page and the summary are views of it."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from touchstone.report import changes, records
from touchstone.report.findings import Entry, Inventory, Outcome, State, Status, Test, merge

Document = dict[str, Any]


def build(found: Inventory, earlier: Inventory | None = None) -> Document:
    entries = merge(found.entries)
    fresh = [entry for entry in entries if entry.state is not State.STALE]
    tests = sorted(found.tests, key=lambda test: test.label)
    suites = sorted({*found.suites, *(t.suite for t in tests), *(e.suite for e in entries)} - {""})
    names = {*found.backends, *(t.backend for t in tests), *(e.backend for e in entries)} - {""}
    backends = [_backend(name, entries, tests) for name in sorted(names)]
    backends.sort(key=lambda each: each["status"] in (Status.UNAVAILABLE, Status.NOT_RUN))
    ok, headline = _judge(fresh, tests, found.problems)
    return {
        "version": records.VERSION,
        "ok": ok,
        "headline": headline,
        "sources": found.sources,
        "problems": found.problems,
        "warnings": found.warnings,
        "backends": backends,
        "suites": suites,
        "suites_not_run": sorted({*suites} - {e.suite for e in fresh if e.ran}),
        "tests": [dataclasses.asdict(test) for test in tests],
        "since": _since(earlier, fresh) if earlier else None,
        "results": [entry.record() for entry in fresh],
        # Apart, so that a program that reads only `results` cannot take one for current.
        "stale_results": [entry.record() for entry in entries if entry.state is State.STALE],
    }


def _judge(fresh: Sequence[Entry], tests: Sequence[Test], problems: list[str]) -> tuple[bool, str]:
    statuses = collections.Counter(test.status for test in tests)
    unexpected = sum(not entry.expected for entry in fresh)
    failures = [_count(unexpected, "unexpected result")] if unexpected else []
    if statuses[Status.BROKEN]:
        failures.append(_count(statuses[Status.BROKEN], "broken test"))
    if failures or problems:
        return False, " and ".join(failures) or "The test run is incomplete"
    if not (ran := sum(entry.ran for entry in fresh)):
        return False, "No backend ran any case"
    kind = "unconfirmed " if any(entry.state is State.UNCONFIRMED for entry in fresh) else ""
    scope = " of a partial run" if statuses[Status.PARTIAL] or statuses[Status.NOT_RUN] else ""
    return True, f"Nothing unexpected in {_count(ran, kind + 'result')}{scope}"


def _backend(name: str, entries: Sequence[Entry], tests: Sequence[Test]) -> dict[str, Any]:
    own = [entry for entry in entries if entry.backend == name]
    fresh = [entry for entry in own if entry.state is not State.STALE]
    totals = collections.Counter(entry.outcome for entry in fresh)
    status, detail = _standing([t for t in tests if t.backend == name], fresh)
    return {
        "name": name,
        "status": status,
        "detail": detail,
        "versions": _versions(fresh),
        "suites": sorted({entry.suite for entry in fresh if entry.ran} - {""}),
        "totals": {outcome: totals[outcome] for outcome in Outcome},
        "verdicts": dict(collections.Counter(entry.verdict for entry in fresh).most_common()),
        "stale": len(own) - len(fresh),
    }


def _standing(tests: Sequence[Test], fresh: Sequence[Entry]) -> tuple[Status, str]:
    """A backend's status, from those of its tests."""
    counts = collections.Counter(test.status for test in tests)
    short = ", ".join(f"{n} {status}" for status, n in counts.items() if status != Status.COMPLETE)
    detail = f"Of {_count(len(tests), 'test')}: {short}." if short else ""
    if counts[Status.BROKEN]:
        return Status.BROKEN, detail
    if any(entry.ran for entry in fresh) or counts[Status.PARTIAL]:
        return (Status.PARTIAL if short else Status.COMPLETE), detail
    reasons = [test.detail for test in tests if test.status is Status.UNAVAILABLE]
    if reasons := reasons or [entry.evidence.get("message", "") for entry in fresh]:
        return Status.UNAVAILABLE, reasons[0]
    return Status.NOT_RUN, "None of its cases ran in the last test run."


def _versions(entries: Iterable[Entry]) -> list[str]:
    pairs = {pair for entry in entries for pair in entry.evidence.get("versions", {}).items()}
    return [f"{library} {version}" for library, version in sorted(pairs)]


def _since(earlier: Inventory, fresh: Sequence[Entry]) -> dict[str, Any]:
    before = [entry for entry in merge(earlier.entries) if entry.state is not State.STALE]
    found = changes.between(before, fresh)
    counts = collections.Counter(change["kind"] for change in found)
    upgrades = []
    for name in sorted({entry.backend for entry in before}):
        old, new = (_versions(e for e in side if e.backend == name) for side in (before, fresh))
        if old and new and old != new:
            upgrades.append({"backend": name, "before": old, "after": new})
    return {
        "sources": earlier.sources,
        "versions": upgrades,
        "totals": {kind: counts[kind] for kind in changes.Kind},
        "changes": found,
    }


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
