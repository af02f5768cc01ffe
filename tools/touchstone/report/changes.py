"""What changed since an earlier report."""

import enum
from collections.abc import Iterable
from typing import Any

from touchstone.cases.verdict import Verdict
from touchstone.report.findings import Entry, Key, State


class Kind(enum.StrEnum):
    """In the order in which they are listed."""

    REGRESSED = "regressed"
    CHANGED = "changed"
    FIXED = "fixed"
    MISSING = "missing"
    NEW = "new"


def between(before: Iterable[Entry], after: Iterable[Entry]) -> list[dict[str, Any]]:
    """Stale and unavailable results are no evidence, so they count as absent."""
    old, new = _evidence(before), _evidence(after)
    changes = [
        {
            "kind": kind,
            **dict(zip(("suite", "case", "backend"), key, strict=True)),
            "before": _side(old.get(key)),
            "after": _side(new.get(key)),
        }
        for key in sorted(old.keys() | new.keys())
        if (kind := _kind(old.get(key), new.get(key)))
    ]
    order = list(Kind)
    return sorted(changes, key=lambda change: order.index(change["kind"]))


def _evidence(entries: Iterable[Entry]) -> dict[Key, Entry]:
    return {entry.key: entry for entry in entries if entry.state is not State.STALE and entry.ran}


def _kind(old: Entry | None, new: Entry | None) -> Kind | None:
    if not (old and new):
        return Kind.NEW if new else Kind.MISSING
    if old.verdict is new.verdict:
        # A known gap that no longer fits is a new failure under the same verdict.
        differs = old.expected and not new.expected and new.verdict is not Verdict.PASS
        return Kind.CHANGED if differs else None
    if old.verdict is Verdict.PASS:  # Even if a known gap has been added for it since.
        return Kind.REGRESSED
    return Kind.FIXED if new.verdict is Verdict.PASS else Kind.CHANGED


def _side(entry: Entry | None) -> dict[str, str] | None:
    return {"verdict": entry.verdict, "outcome": entry.outcome} if entry else None
