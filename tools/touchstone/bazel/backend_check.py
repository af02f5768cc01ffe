"""The program behind `backend_test`: one suite's goldens on one backend.

It is also behind `kernel_test`, which gives it a source of kernels and no backend.
"""

import dataclasses
import json
import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

from touchstone import api
from touchstone.bazel import test_environment
from touchstone.cases.case import KERNEL, Chunk
from touchstone.cases.errors import InputError
from touchstone.cases.golden import NoteKind
from touchstone.cases.io import data_sets
from touchstone.cases.io.protos import Kind
from touchstone.cases.verdict import Verdict
from touchstone.report import records
from touchstone.report.junit import JUnitSuite
from touchstone.runtimes import backend
from touchstone.runtimes.process import DEFAULT_TIMEOUT
from touchstone.verdicts import gap_file, gap_update, terminal
from touchstone.verdicts.result import Result

_BACKEND = flags.DEFINE_string("backend", None, "The backend's file.")
_GOLDENS = flags.DEFINE_string(
    "goldens", None, "A folder of case folders, or a source.", required=True
)
_SUITE = flags.DEFINE_string("suite", "", "The suite's name.")
_CHUNK = flags.DEFINE_string("chunk", "0/1", "Which part of the suite the goldens are.")
_GAPS = flags.DEFINE_string("gaps", "", "The known-gap file, if there is one.")
_GAPS_SOURCE = flags.DEFINE_string("gaps_source", "", "Its place in the workspace.")
_LABEL = flags.DEFINE_string("label", "", "This test's label.")
_BAZEL = flags.DEFINE_string("bazel", "bazel {}", "How to run a Bazel command on this test.")
_TIMEOUT = flags.DEFINE_float("case_timeout", DEFAULT_TIMEOUT, "Seconds allowed for each case.")
_UPDATE = flags.DEFINE_bool("update_gaps", False, "Rewrite the known-gap file; use `bazel run`.")

# Every case of a converted suite has these, so they would bury a failure. The report shows them.
_ROUTINE_NOTES = {NoteKind.CONVERTED, NoteKind.CONVERSION_CHECK}


def _save_actual_outputs(result: Result, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    kind_of = {np.ndarray: Kind.TENSOR, list: Kind.SEQUENCE, dict: Kind.MAP}
    for index, values in enumerate(result.actual):
        kinds = {name: kind_of.get(type(value), Kind.OPTIONAL) for name, value in values.items()}
        data_sets.write(folder / data_sets.name(index), "output", values, kinds)


class _Log:
    """Sends results to the terminal, to JUnit XML and to the test's outputs.

    Attributes:
        left_out: The cases that a filter or an early stop kept from running.
    """

    def __init__(self, outputs: Path) -> None:
        self.unexpected: list[Result] = []
        self.problems: list[str] = []
        self.left_out: list[str] = []
        self._backend = ""
        self._outputs = outputs
        self._junit = JUnitSuite(_LABEL.value)
        self._records: list[str] = []
        self._outcomes: list[str] = []

    def start(self, backend_name: str) -> None:
        """Writes an unfinished record for the report, in case the test never finishes."""
        self._backend = backend_name
        self._write_records(finished=False)

    def add(self, result: Result) -> None:
        commands = [] if result.expected else _commands(result)
        if result.actual and not result.expected:
            _save_actual_outputs(result, self._outputs / result.case)
            commands.append(("actual tensors", f"{result.case}/ in this test's test.outputs"))
        details = terminal.describe(result, commands)
        caveats = {note.kind for note in result.notes} - _ROUTINE_NOTES
        if not result.expected or (caveats and not result.is_known_gap):
            print(details, flush=True)
        if not result.expected:
            self.unexpected.append(result.without_tensors())
        self._junit.add(result, details)
        self._records.append(json.dumps(records.record(result) | {"commands": dict(commands)}))
        self._outcomes.append(terminal.outcome(result))

    def add_problem(self, name: str, message: str) -> None:
        print(terminal.printable(message))
        self.problems.append(message)
        self._junit.add_failure(name, message)

    def finish(self) -> None:
        print(f"{_LABEL.value}: {terminal.totals(self._outcomes)}")
        self._write_records(finished=True)
        if xml := test_environment.path("XML_OUTPUT_FILE"):
            self._junit.write(xml)

    def _write_records(self, finished: bool) -> None:
        if "BUILD_WORKSPACE_DIRECTORY" in os.environ:
            return  # `bazel run` shares the folder, but must not replace a test run's results.
        head = {
            "version": records.VERSION,
            "test": _LABEL.value,
            "suite": _SUITE.value,
            "backend": self._backend,
            "finished": finished,
            "left_out": self.left_out,
            "problems": self.problems,
        }
        text = f'{json.dumps(head)[:-1]}, "results": [{", ".join(self._records)}]}}\n'
        (self._outputs / records.FILE_NAME).write_text(text)


def main(argv: Sequence[str]) -> int:
    if argv[1:]:
        raise app.UsageError(f"unexpected arguments {argv[1:]}; choose cases with --test_filter")
    with tempfile.TemporaryDirectory() as fallback:
        log = _Log(test_environment.path("TEST_UNDECLARED_OUTPUTS_DIR") or Path(fallback))
        try:
            vanished = _check_suite(log)
            if _UPDATE.value:
                return _update_gaps(log.unexpected, vanished)
        except InputError as error:
            log.add_problem("bad input", f"ERROR: {error}")
        log.finish()
    return int(bool(log.unexpected or log.problems))


def _check_suite(log: _Log) -> list[str]:
    """Checks this shard's cases. Gives the names of known gaps whose cases are gone."""
    log.start(backend.read(Path(_BACKEND.value)).name if _BACKEND.value else KERNEL)
    goldens, chunk = Path(_GOLDENS.value), Chunk.parse(_CHUNK.value)
    present: list[str] = []
    waiting: list[str] = []

    def choose(names: Sequence[str]) -> Sequence[str]:
        present.extend(names)
        log.left_out += test_environment.this_shard(
            [n for n in names if not test_environment.selected(n)]
        )
        waiting.extend(test_environment.this_shard(list(filter(test_environment.selected, names))))
        return waiting

    # Bazel leaves an empty folder out of runfiles, and only a chunk can be empty.
    if goldens.exists() or chunk.count == 1:
        for result in api.each_result(
            goldens,
            backends=_BACKEND.value,
            cases=choose,
            gaps=_GAPS.value or None,
            timeout=_TIMEOUT.value,
            keep_warm=False,
            as_suite=True,
        ):
            if not isinstance(result, Result):  # A golden is never refused, but a reference may be.
                log.add_problem(result.case, str(result))
                continue
            # A kernel's own command names files in the sandbox, so Bazel's takes its place.
            log.add(dataclasses.replace(result, message=result.message.partition("\nrepeat: ")[0]))
            if log.unexpected and test_environment.fails_fast():
                log.left_out += waiting[waiting.index(result.case) + 1 :]
                break
    gaps = gap_file.read(Path(_GAPS.value)) if _GAPS.value else {}
    absent = sorted(gaps.keys() - present)
    vanished = [name for name in absent if chunk.holds(name) and test_environment.selected(name)]
    for name in test_environment.this_shard(vanished):
        message = api.StaleGap(name, _GAPS_SOURCE.value)
        log.add_problem(name, f"{message}\n    update the known gaps: {_update_command()}")
    return vanished


def _commands(result: Result) -> list[tuple[str, str]]:
    only = shlex.quote(f"--test_filter={result.case}")
    commands = [("rerun", f"{_BAZEL.value.format('test')} {_LABEL.value} {only}")]
    if result.verdict not in (Verdict.PASS, Verdict.UNAVAILABLE):
        explain = f"{_BAZEL.value.format('run')} {_LABEL.value}.explain"
        commands.append(("explain", f"{explain} -- {shlex.quote(result.case)}"))
    if result.verdict is not Verdict.UNAVAILABLE:
        commands.append(("update the known gaps", _update_command()))
    return commands


def _update_command() -> str:
    return f"{_BAZEL.value.format('run')} {_LABEL.value} -- --update_gaps"


def _update_gaps(unexpected: Sequence[Result], vanished: Sequence[str]) -> int:
    workspace = test_environment.path("BUILD_WORKSPACE_DIRECTORY")
    if not workspace:
        raise InputError(f"a test cannot write to the workspace; use `{_update_command()}`")
    unexplained = gap_update.update(workspace / _GAPS_SOURCE.value, unexpected, vanished)
    print(f"Updated {_GAPS_SOURCE.value}.")
    if unexplained:
        print(f"{unexplained} of its entries need a reason before the test can pass.")
    return 0


if __name__ == "__main__":
    app.run(main)
