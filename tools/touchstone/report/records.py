"""Results as JSON: what `--json` prints, and what each test leaves for the report."""

import dataclasses
from typing import Any

from touchstone.report import error_map
from touchstone.verdicts.result import Result

# Version 2 adds the verdict `inconclusive`.
VERSION = 2
FILE_NAME = "results.json"
COMPARISON_FILE_NAME = "comparison.json"

_PICTURES = 3


def record(result: Result) -> dict[str, Any]:
    measured = [(d.input_set, d.output, d.errors) for d in result.differences if d.errors]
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
        "log": result.log,
        "pictures": [
            {"input_set": input_set, "output": output, **error_map.draw(errors)}
            for input_set, output, errors in measured[:_PICTURES]
        ],
    }
