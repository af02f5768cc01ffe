"""`touchstone compare`."""

import argparse
import json
import os
from pathlib import Path

from touchstone import api
from touchstone.cli import console, keywords
from touchstone.report import records


def run(args: argparse.Namespace) -> int:
    with console.results() as out:
        inputs = [*args.files, *args.inputs] or None
        found = api.compare(args.original, args.converted, inputs, **keywords.from_flags(args))
        record = json.dumps(found.record() | {"strict": args.strict}, indent=2)
        print(record if args.json else found, file=out)
    if folder := _test_outputs():
        (folder / records.COMPARISON_FILE_NAME).write_text(record)
    return int(not found.ok or bool(args.strict and found.weak))


def _test_outputs() -> Path | None:
    """Where a `conversion_test` leaves its outcome for the report.

    `bazel run` shares the folder, but must not replace a test run's outcome.
    """
    is_test = (
        "TOUCHSTONE_CONVERSION_TEST" in os.environ and "BUILD_WORKSPACE_DIRECTORY" not in os.environ
    )
    folder = os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR")
    return Path(folder) if is_test and folder else None
