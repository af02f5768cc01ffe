"""What changed since an earlier report."""

import dataclasses
import enum
from collections.abc import Iterable
from typing import Any

from touchstone.cases.verdict import Verdict
from touchstone.report.inventory import Category, Entry, Key, State


class ChangeKind(enum.StrEnum):
    """How a result has changed, in the order in which changes are listed."""

    REGRESSED = "regressed"
    CHANGED = "changed"
    FIXED = "fixed"
    MISSING = "missing"
    NEW = "new"


MEANINGS = {
    ChangeKind.REGRESSED: "It passed, and now does not.",
    ChangeKind.CHANGED: "It still fails, but in another way or with no known gap.",
    ChangeKind.FIXED: "It failed, and now passes.",
    ChangeKind.MISSING: "It had a result, and now has none.",
    ChangeKind.NEW: "It had no result, and now has one.",
}


def between(before: Iterable[Entry], after: Iterable[Entry]) -> list[dict[str, Any]]:
    """Stale and unavailable results are no evidence, so they count as absent."""
    old, new = _evidence(before), _evidence(after)
    changes = [
        {
            "kind": kind,
            **dict(zip(("suite", "case", "backend"), key, strict=True)),
            "remark": _remark(old.get(key), new.get(key)),
            "before": _side(old.get(key)),
            "after": _side(new.get(key)),
        }
        for key in sorted(old.keys() | new.keys())
        if (kind := _kind(old.get(key), new.get(key)))
    ]
    order = list(ChangeKind)
    return sorted(changes, key=lambda change: order.index(change["kind"]))


def _evidence(entries: Iterable[Entry]) -> dict[Key, Entry]:
    return {entry.key: entry for entry in entries if entry.state is not State.STALE and entry.ran}


def _kind(old: Entry | None, new: Entry | None) -> ChangeKind | None:
    if not (old and new):
        return ChangeKind.NEW if new else ChangeKind.MISSING
    if old.verdict is new.verdict:
        # A known gap that no longer fits is a new failure under the same verdict.
        differs = old.expected and not new.expected and new.verdict is not Verdict.PASS
        return ChangeKind.CHANGED if differs else None
    if old.verdict is Verdict.PASS:  # Even if a known gap has been added for it since.
        return ChangeKind.REGRESSED
    return ChangeKind.FIXED if new.verdict is Verdict.PASS else ChangeKind.CHANGED


def _remark(old: Entry | None, new: Entry | None) -> str:
    """A sentence on what became of the case's known gap."""
    if not (old and new):
        return ""
    was_known, is_known = (each.outcome is Category.KNOWN_GAP for each in (old, new))
    if is_known:
        return "A known gap covers the new failure, so its test passes."
    if new.expected:
        return ""
    if new.verdict is Verdict.PASS:
        return "A known gap still lists it, so its test fails until the gaps are updated."
    if was_known and _side(old) == _side(dataclasses.replace(new, expected=True)):
        return "The failure is the same, but no known gap covers it any more, so its test fails."
    if was_known:
        return "A known gap covered the old failure. None covers this one, so its test now fails."
    return ""


def _side(entry: Entry | None) -> dict[str, str] | None:
    if not entry:
        return None
    message = entry.evidence.get("message", "")
    return {"verdict": entry.verdict, "outcome": entry.outcome, "message": message}
