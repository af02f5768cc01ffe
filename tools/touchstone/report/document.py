"""The report as data. `--json` prints it, and the page and the summary are views of it."""

import collections
import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any

from touchstone.cases.golden import NoteKind
from touchstone.report import changes, records
from touchstone.report.inventory import Category, Entry, Inventory, State, Status, Test, merge
from touchstone.report.wording import counted, listed

# All of it is JSON but the hunts and the conversions, which `as_json` turns into their records.
Document = dict[str, Any]


def build(found: Inventory, earlier: Inventory | None = None) -> Document:
    entries = merge(found.entries)
    tests = sorted(found.tests, key=lambda test: test.label)
    fresh = dataclasses.replace(
        found,
        entries=[each for each in entries if each.state is not State.STALE],
        hunts=[each for each in found.hunts if each.state is not State.STALE],
        conversions=[each for each in found.conversions if each.state is not State.STALE],
    )
    suites = sorted({*found.suites, *(t.suite for t in tests), *(e.suite for e in entries)} - {""})
    names = {*found.backends, *(t.backend for t in tests), *(e.backend for e in entries)} - {""}
    backends = [_backend(name, entries, tests) for name in sorted(names)]
    backends.sort(key=lambda each: each["status"] in (Status.UNAVAILABLE, Status.NOT_RUN))
    failure = _failure(fresh)
    is_weak = any(each.comparison.weak for each in fresh.conversions)
    return {
        "version": records.VERSION,
        "ok": not failure,
        "conclusive": not (failure or _is_unconfirmed(fresh) or _is_partial(fresh) or is_weak),
        "headline": failure or _success(fresh),
        "sources": found.sources,
        "problems": found.problems,
        "warnings": found.warnings,
        "backends": backends,
        "suites": suites,
        "suites_not_run": sorted({*suites} - {e.suite for e in fresh.entries if e.ran}),
        "tests": [dataclasses.asdict(test) for test in tests],
        "since": _since(earlier, fresh.entries) if earlier else None,
        "results": [entry.record() for entry in fresh.entries],
        "hunts": fresh.hunts,
        "conversions": fresh.conversions,
        # Apart, so that a program that reads only the above cannot take one for current.
        "stale_results": [entry.record() for entry in entries if entry.state is State.STALE],
        "stale_hunts": [each for each in found.hunts if each.state is State.STALE],
        "stale_conversions": [each for each in found.conversions if each.state is State.STALE],
    }


def as_json(report: Document) -> str:
    return json.dumps(report, default=lambda each: each.record())


def _failure(fresh: Inventory) -> str:
    counts = {
        "unexpected result": sum(not entry.expected for entry in fresh.entries),
        "new finding": sum(len(hunt.outcome.findings) for hunt in fresh.hunts),
        "failed conversion": sum(not conversion.ok for conversion in fresh.conversions),
        "broken test": sum(test.status is Status.BROKEN for test in fresh.tests),
    }
    if any(counts.values()) or fresh.problems:
        return _in_words(counts) or "The test run is incomplete"
    return "" if any(_ran(fresh).values()) else "No backend ran any case"


def _success(fresh: Inventory) -> str:
    kind = "unconfirmed " * _is_unconfirmed(fresh)
    ran = _in_words({kind + noun: count for noun, count in _ran(fresh).items()})
    return f"Nothing unexpected in {ran}{' of a partial run' * _is_partial(fresh)}"


def _ran(fresh: Inventory) -> dict[str, int]:
    return {
        "result": sum(entry.ran for entry in fresh.entries),
        "hunt": sum(hunt.ran for hunt in fresh.hunts),
        "conversion": len(fresh.conversions),
    }


def _in_words(counts: dict[str, int]) -> str:
    return listed([counted(count, noun) for noun, count in counts.items() if count])


def _is_unconfirmed(fresh: Inventory) -> bool:
    kinds = fresh.entries, fresh.hunts, fresh.conversions
    return any(each.state is State.UNCONFIRMED for kind in kinds for each in kind)


def _is_partial(fresh: Inventory) -> bool:
    is_short = any(test.status in (Status.PARTIAL, Status.NOT_RUN) for test in fresh.tests)
    return is_short or not all(hunt.is_complete for hunt in fresh.hunts)


def _backend(name: str, entries: Sequence[Entry], tests: Sequence[Test]) -> dict[str, Any]:
    own = [entry for entry in entries if entry.backend == name]
    fresh = [entry for entry in own if entry.state is not State.STALE]
    totals = collections.Counter(entry.outcome for entry in fresh)
    status, detail = _backend_status([t for t in tests if t.backend == name], fresh)
    return {
        "name": name,
        "status": status,
        "detail": detail,
        "caveat": _caveat(own),
        "cpu": next((entry.evidence["cpu"] for entry in own if "cpu" in entry.evidence), ""),
        "versions": _versions(fresh),
        "suites": sorted({entry.suite for entry in fresh if entry.ran} - {""}),
        "totals": {outcome: totals[outcome] for outcome in Category},
        "verdicts": dict(collections.Counter(entry.verdict for entry in fresh).most_common()),
        "stale": len(own) - len(fresh),
    }


def _caveat(entries: Iterable[Entry]) -> str:
    """The note that a backend only stands in for another, which its name may not show."""
    notes = (note for entry in entries for note in entry.evidence.get("notes", ()))
    return next((note["detail"] for note in notes if note["kind"] == NoteKind.CONVERSION_CHECK), "")


def _backend_status(tests: Sequence[Test], fresh: Sequence[Entry]) -> tuple[Status, str]:
    """A backend's status, from those of its tests."""
    counts = collections.Counter(test.status for test in tests)
    short = ", ".join(f"{n} {status}" for status, n in counts.items() if status != Status.COMPLETE)
    detail = f"Of {counted(len(tests), 'test')}: {short}." if short else ""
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
        "totals": {kind: counts[kind] for kind in changes.ChangeKind},
        "changes": found,
    }
