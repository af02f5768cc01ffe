"""Results as JSON: what `--json` prints, and what each test leaves for the report."""

import dataclasses
from typing import Any

from touchstone.compare.result import Result

VERSION = 1
FILE_NAME = "results.json"


def record(result: Result) -> dict[str, Any]:
    return {
        "case": result.case,
        "backend": result.backend,
        "verdict": result.verdict,
        "expected": result.expected,
        "message": result.message,
        "notes": [dataclasses.asdict(note) for note in result.notes],
        "known_gap": dataclasses.asdict(result.gap) if result.gap else None,
        "gap_complaint": result.gap_complaint,
        "operators": result.operators,
        "versions": result.versions,
        "seconds": round(result.seconds, 4),
    }
