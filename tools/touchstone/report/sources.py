"""Reads whatever `touchstone report` is given."""

from collections.abc import Sequence
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.hunt import outcome
from touchstone.report import build_events, last_run, log_folder, stored
from touchstone.report.inventory import Inventory

_LOGS_LINK = "bazel-testlogs"
_SECRETS = (
    "{} holds all your environment variables, so do not publish it. Touchstone's `tools/bazel` "
    "records a run without them, in place of --build_event_json_file: see docs/report.md."
)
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


def read(path: Path, backends: Sequence[str] = (), suites: Sequence[str] = ()) -> Inventory:
    """`backends` and `suites` are those that a full test run would have."""
    known = Inventory(backends=[*backends], suites=[*suites])
    if (path / outcome.FILE_NAME).is_file():
        return stored.read(path / outcome.FILE_NAME)
    if path.is_dir():
        return _read_logs(path.absolute().parent / build_events.FILE_NAME, path, known)
    if path.name == build_events.FILE_NAME or build_events.is_event_file(path):
        return _read_logs(path, None, known)
    return stored.read(path)


def _read_logs(events: Path, given: Path | None, known: Inventory) -> Inventory:
    """The logs in `given`, or else wherever `events` says that they are."""
    link = events.with_name(_LOGS_LINK)
    try:
        run = build_events.read(events)
    except InputError as error:
        return last_run.unconfirmed(log_folder.read(given or link), str(error), known)
    if run.holds_secrets:
        known.warnings.append(_SECRETS.format(events.name))
    logs = log_folder.read(given or run.logs or link)
    if logs.root.resolve() != (run.logs or link).resolve():
        return last_run.unconfirmed(logs, f"{events} is about other logs", known)
    if max(logs.written.values(), default=0) > run.ended:
        return last_run.unconfirmed(logs, f"{events} is older than they are", known)
    return last_run.confirmed(logs, run, known)
