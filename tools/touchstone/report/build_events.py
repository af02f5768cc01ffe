"""What Bazel says of a test run, in its build events or in tools/bazel's record of them.

The logs alone cannot tell: a cached test leaves its files untouched, and so does one that
failed to build or was never asked for.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from touchstone.cases.errors import InputError
from touchstone.cases.io import files

FILE_NAME = "bazel-test-events.json"
MAX_EVENT_BYTES = 64 << 20

_BACKEND_TEST = "_backend_test rule"
_OUR_TESTS = (_BACKEND_TEST, "_conversion_test rule", "_hunt_test rule", "_kernel_test rule")
_TEST_COMMANDS = ("test", "coverage")  # Others also take a bazelrc's `test` lines.
_START = b'{"id":{"started":'


@dataclasses.dataclass
class Target:
    """A target that the run asked for.

    Attributes:
        kind: The name of its rule, or "" if it failed analysis.
        statuses: Bazel's status for the last attempt of each (shard, run), or "" if it never ended.
        flaky: Whether it passed only on a second attempt.
    """

    label: str
    kind: str = ""
    skipped: bool = False
    build_failed: bool = False
    cached: bool = True
    flaky: bool = False
    statuses: dict[tuple[int, int], str] = dataclasses.field(default_factory=dict)

    @property
    def is_ours(self) -> bool:
        return self.kind in _OUR_TESTS

    @property
    def is_backend_test(self) -> bool:
        return self.kind == _BACKEND_TEST

    @property
    def folder(self) -> Path:
        """Its place in the test logs."""
        repository, _, rest = self.label.lstrip("@").partition("//")
        return Path(f"external/{repository}" if repository else "", *rest.split(":", 1))

    def parts(self) -> Iterator[tuple[Path, str]]:
        """The folder and status of each shard of each run."""
        for numbers, status in sorted(self.statuses.items()):
            counts = map(max, zip(*self.statuses, strict=True))
            words = zip(("shard", "run"), numbers, counts, strict=True)
            name = "_".join(f"{word}_{n}_of_{count}" for word, n, count in words if count > 1)
            yield self.folder / name, status


@dataclasses.dataclass
class Invocation:
    """One `bazel test`.

    Attributes:
        ended: When the run ended, in seconds since the epoch.
        exit_name: Bazel's name for its exit status, or "" if it never finished.
        errors: What Bazel could not load or analyse, without its reasons, which may hold secrets.
        holds_secrets: Whether the file has Bazel's command line, and so the whole environment.
    """

    ended: float
    patterns: list[str] = dataclasses.field(default_factory=list)
    logs: Path | None = None
    exit_name: str = ""
    holds_secrets: bool = False
    errors: list[str] = dataclasses.field(default_factory=list)
    targets: dict[str, Target] = dataclasses.field(default_factory=dict)


def is_event_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with files.blame(path), path.open("rb") as file:
        return file.read(len(_START)) == _START


def read(path: Path) -> Invocation:
    with files.blame(path, KeyError, TypeError, ValueError, AttributeError, RecursionError):
        run = Invocation(ended=path.stat().st_mtime)
        execution_root, bin_folders, configuration = None, {}, None
        for event in _events(path):
            ((kind, subject),) = event["id"].items()
            run.holds_secrets |= kind == "unstructuredCommandLine"
            if "label" in subject:
                _note_target(run, kind, subject, event)
            if kind == "started" and (command := event[kind]["command"]) not in _TEST_COMMANDS:
                raise InputError(f"it records `bazel {command}`, which runs no tests")
            if kind == "targetCompleted":
                configuration = subject["configuration"]["id"]
            elif kind == "pattern":
                run.patterns += subject["pattern"]
            elif "configuration" in event:
                variables = event["configuration"].get("makeVariable", {})
                bin_folders[subject["id"]] = variables.get("BINDIR")
            elif "workspaceInfo" in event:
                execution_root = Path(event["workspaceInfo"]["localExecRoot"])
            elif "finished" in event:
                run.exit_name = event["finished"]["exitCode"]["name"]
                run.ended = max(run.ended, int(event["finished"]["finishTimeMillis"]) / 1000)
            if name := _failed_early(subject, event):
                run.errors.append(f"Bazel could not load or analyse {name}.")
        if execution_root and (bin_folder := bin_folders.get(configuration)):
            run.logs = (execution_root / bin_folder).with_name("testlogs")
    return run


def _failed_early(subject: Mapping[str, Any], event: Mapping[str, Any]) -> str:
    """The patterns or the target that failed to load or analyse. Patterns may have no reason."""
    if (aborted := event.get("aborted")) is None:
        return ""
    if "pattern" in subject and aborted.get("reason") in (None, "LOADING_FAILURE"):
        return " ".join(subject["pattern"])
    return subject.get("label", "") if aborted.get("reason", "").endswith("_FAILURE") else ""


def _events(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        while line := file.readline(MAX_EVENT_BYTES):
            if len(line) == MAX_EVENT_BYTES:
                raise InputError(f"an event is longer than the limit of {MAX_EVENT_BYTES} bytes")
            if line.endswith(b"\n"):  # Else Bazel was stopped, or is still writing.
                try:
                    yield json.loads(line)
                except ValueError as error:
                    raise InputError("it is damaged") from error


def _note_target(
    run: Invocation, kind: str, subject: Mapping[str, Any], event: Mapping[str, Any]
) -> None:
    target = run.targets.setdefault(subject["label"], Target(subject["label"]))
    reason = event.get("aborted", {}).get("reason")
    target.build_failed |= reason == "ANALYSIS_FAILURE"
    if "configured" in event:
        target.kind = target.kind or event["configured"].get("targetKind", "")
    elif kind == "targetCompleted" and "aspect" not in subject:
        target.skipped = reason == "SKIPPED"
        target.build_failed |= "completed" in event and not event["completed"].get("success")
        for child in event.get("children", []):
            if announced := child.get("testResult"):
                target.statuses.setdefault((announced["shard"], announced["run"]), "")
    elif result := event.get("testResult"):  # Attempts come in order.
        target.statuses[subject["shard"], subject["run"]] = result.get("status", "")
        remote = result.get("executionInfo", {}).get("cachedRemotely", False)
        target.cached &= result.get("cachedLocally", remote)
    elif summary := event.get("testSummary"):
        target.flaky = summary.get("overallStatus") == "FLAKY"
