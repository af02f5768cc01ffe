"""Reads whatever `touchstone report` is given."""

from collections.abc import Sequence
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.report import build_events, last_run, stored
from touchstone.report.findings import Findings

_LOGS_LINK = "bazel-testlogs"
_WORKSPACE_FILES = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel", "REPO.bazel")


def default(start: Path) -> Path:
    """The record of the last test run in the workspace that holds `start`, or else its logs."""
    for folder in (start, *start.parents):
        for path in (folder / build_events.FILE_NAME, folder / _LOGS_LINK):
            if path.exists():
                return path
        if any((folder / name).is_file() for name in _WORKSPACE_FILES):
            raise InputError(f"{folder}: no tests have run here; run `bazel test` first")
    raise InputError(f"{start} is in no Bazel workspace; name test logs or `check --json` files")


def read(path: Path, backends: Sequence[str] = (), suites: Sequence[str] = ()) -> Findings:
    """`backends` and `suites` are those that a full test run would have."""
    if path.is_dir():
        events = path.absolute().with_name(build_events.FILE_NAME) if path.name else path
        run = build_events.read(events) if events.is_file() else None
        if run and (run.logs or events.with_name(_LOGS_LINK)).resolve() != path.resolve():
            run = None
        return last_run.read(path, run, backends, suites)
    if path.name == build_events.FILE_NAME or build_events.is_event_file(path):
        run = build_events.read(path)
        return last_run.read(run.logs or path.with_name(_LOGS_LINK), run, backends, suites)
    return stored.read(path)
