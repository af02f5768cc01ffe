"""The last test run: what the logs hold, checked against what Bazel says that it did."""

import dataclasses
import datetime
import re
from collections.abc import Collection, Sequence
from typing import TypeVar

from touchstone.cases.errors import InputError
from touchstone.cases.verdict import Verdict
from touchstone.report.build_events import Invocation, Target
from touchstone.report.inventory import (
    ConversionEntry,
    Entry,
    HuntEntry,
    Inventory,
    State,
    Status,
    Test,
)
from touchstone.report.log_folder import Logs
from touchstone.report.stored import ShardResults
from touchstone.runtimes.backend import ENGINES

_Found = TypeVar("_Found", Entry, HuntEntry, ConversionEntry)

_SKIPPED = "Bazel skipped its tests as incompatible with this machine."
_UNCONFIRMED = (
    "These results are unconfirmed ({}). Some may be left from earlier runs, and a test that "
    "failed to build would not show. Test again through `bazelw` or Touchstone's `tools/bazel`, "
    "which record each run: see docs/report.md."
)
_NO_RESULTS = {
    "": "the run ended before it did",
    "PASSED": (
        "Bazel passed it, but its results are not on this machine: `bazel clean` and `bazel run` "
        "remove them, and --remote_download_minimal does not fetch them"
    ),
    "FAILED": "it died; see its test.log",
    "TIMEOUT": "it timed out",
}


def unconfirmed(logs: Logs, why: str, found: Inventory) -> Inventory:
    """Adds the newest results of each test to `found`, when Bazel cannot vouch for them."""
    if not logs.parts and not logs.unreadable:
        raise InputError(f"{logs.root}: no backend test has left results here; run the tests first")
    found.sources.append(str(logs.root))
    found.warnings.append(_UNCONFIRMED.format(why))
    found.problems += logs.unreadable.values()
    for parts in logs.latest().values():
        present = [part for part in parts if part]
        faults = ["it did not finish" for part in parts if not (part and part.finished)]
        found.tests.append(_test(present[0].test, present[0], present, faults))
        _add(found, present, State.UNCONFIRMED)
    return found


def confirmed(logs: Logs, run: Invocation, found: Inventory) -> Inventory:
    """Adds the results of `run` to `found`, and whatever else the logs hold as stale."""
    ended = datetime.datetime.fromtimestamp(run.ended, datetime.UTC)
    found.sources.append(f"bazel test {' '.join(run.patterns)}, {ended:%Y-%m-%d %H:%M} UTC")
    if run.exit_name not in ("SUCCESS", "TESTS_FAILED"):
        how = f"ended with {run.exit_name}" if run.exit_name else "has not finished"
        found.problems += [f"The test run {how}.", *dict.fromkeys(run.errors)]
    names = _TestNames(found, logs)
    earlier = logs.latest()
    for target in run.targets.values():
        old = [part for part in earlier.get(target.folder, []) if part]
        # A target that fails analysis has no kind.
        if target.is_ours or (target.build_failed and old):
            earlier.pop(target.folder, None)
            _add_target(found, target, logs, old, old[0] if old else names.guess(target))
        elif {*target.statuses.values()} - {"PASSED", ""}:
            found.warnings.append(
                f"{target.label} failed too, but is not one of Touchstone's tests."
            )
    for parts in earlier.values():
        old = [part for part in parts if part]
        detail = "it was not in the last test run"
        found.tests.append(Test(old[0].test, old[0].suite, old[0].backend, Status.NOT_RUN, detail))
        _add(found, old, State.STALE)
    _add_unavailable(found)
    return found


def _add_target(
    found: Inventory,
    target: Target,
    logs: Logs,
    old: Sequence[ShardResults],
    name: "ShardResults | _TestName",
) -> None:
    if target.skipped or target.build_failed or not any(target.statuses.values()):
        status, detail = Status.NOT_RUN, "Bazel did not start it"
        if target.skipped:
            status, detail = Status.UNAVAILABLE, _why_skipped(name.backend)
        elif target.build_failed:
            status, detail = Status.BROKEN, "it failed to build"
        found.tests.append(Test(target.label, name.suite, name.backend, status, detail))
        _add(found, old, State.STALE)
        return
    sound, faults = [], []
    for folder, bazel_status in target.parts():
        part = logs.parts.get(folder)
        if part and part.finished and bazel_status == ("PASSED" if part.passes else "FAILED"):
            sound.append(part)
        else:
            why = logs.unreadable.get(folder) or _NO_RESULTS.get(
                bazel_status, f"Bazel says {bazel_status}"
            )
            faults.append(why if folder == target.folder else f"{folder.name}: {why}")
            _add(found, [part] if part else [], State.STALE)
    test = _test(target.label, name, sound, faults)
    found.tests.append(dataclasses.replace(test, cached=target.cached))
    _add(found, sound, State.CURRENT)
    if target.flaky:
        found.warnings.append(f"{target.label} is flaky: it failed some of its attempts.")


def _why_skipped(backend: str) -> str:
    # A backend's name tends to start with its engine's.
    engine = ENGINES.get(backend.split("_")[0])
    return f"{_SKIPPED} {engine.if_skipped if engine else ''}".strip()


def _test(
    label: str, name: "ShardResults | _TestName", parts: Sequence[ShardResults], faults: list[str]
) -> Test:
    faults = faults + [problem for part in parts for problem in part.problems]
    left_out = tuple(sorted({case for part in parts for case in part.left_out}))
    status, detail = Status.COMPLETE, ""
    if faults:
        status, detail = Status.BROKEN, "\n".join(dict.fromkeys(faults))
    elif left_out:
        status, detail = (
            Status.PARTIAL,
            f"a filter or an early stop left out {len(left_out)} of its cases",
        )
    return Test(label, name.suite, name.backend, status, detail, left_out=left_out)


def _add(found: Inventory, parts: Sequence[ShardResults], state: State) -> None:
    for part in parts:
        found.entries += _in_state(part.entries, state)
        found.hunts += _in_state(part.hunts, state)
        found.conversions += _in_state(part.conversions, state)


def _in_state(items: list[_Found], state: State) -> list[_Found]:
    return [x if x.state is state else dataclasses.replace(x, state=state) for x in items]


def _add_unavailable(found: Inventory) -> None:
    """Gives a skipped test the cases that its suite has on other backends."""
    skipped = {(t.suite, t.backend): t for t in found.tests if t.status is Status.UNAVAILABLE}
    cases: dict[str, dict[str, list[str]]] = {}
    for entry in found.entries:
        if entry.state is State.CURRENT:
            cases.setdefault(entry.suite, {})[entry.case] = entry.evidence.get("operators", [])
    for (suite, backend), test in skipped.items():
        for case, operators in cases.get(suite, {}).items():
            evidence = {"message": test.detail, "operators": operators}
            entry = Entry(suite, case, backend, Verdict.UNAVAILABLE, True, evidence=evidence)
            found.entries.append(entry)


@dataclasses.dataclass(frozen=True)
class _TestName:
    suite: str
    backend: str


class _TestNames:
    """Names a test that has never written results, from `<suite>[_<chunk>]_<backend>`."""

    def __init__(self, found: Inventory, logs: Logs) -> None:
        self._suites: Collection[str] = {*found.suites, *(p.suite for p in logs.parts.values())}
        self._backends = {*found.backends, *(p.backend for p in logs.parts.values())} - {""}

    def guess(self, target: Target) -> _TestName:
        if not target.is_backend_test:
            return _TestName("", "")
        package, _, name = target.label.rpartition(":")
        endings = [backend for backend in self._backends if name.endswith(f"_{backend}")]
        # A backend's name tends to start with its folder's.
        if named := re.fullmatch(rf".*_({re.escape(package.rpartition('/')[2])}(_.*)?)", name):
            endings.append(named[1])
        backend = max(endings, key=len, default=name.rpartition("_")[2])
        part = name.removesuffix(f"_{backend}")
        whole = re.sub(r"_\d+$", "", part)
        return _TestName(
            whole if whole in self._suites and part not in self._suites else part, backend
        )
