"""The program behind `popart_debug_info_test`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from absl import app, flags

from touchstone.bazel import test_environment
from touchstone.cases.errors import InputError
from touchstone.cases.io import folder
from touchstone.check import harness
from touchstone.popart.debug_info import capture, checks
from touchstone.report.junit import JUnitSuite
from touchstone.runtimes import backend
from touchstone.verdicts import terminal

_BACKEND = flags.DEFINE_string("backend", None, "The backend's file.", required=True)
_GOLDENS = flags.DEFINE_string("goldens", None, "Goldens fitted to PopART.", required=True)
_CASE = flags.DEFINE_string("case", None, "The one of them to run.", required=True)
_LABEL = flags.DEFINE_string("label", "", "This test's label.")
_FORMAT = flags.DEFINE_enum("format", "json", ["json", "cbor"], "The format to capture in.")
_BUILDER = flags.DEFINE_bool("builder", False, "Make the model anew with PopART's Builder.")
_EXPECT = flags.DEFINE_multi_string("expect", [], "A name that some context must have.")
_MIN_CONTEXTS = flags.DEFINE_integer("min_contexts", 1, "The fewest contexts allowed.")
_TIMEOUT = flags.DEFINE_float("case_timeout", 600, "Seconds allowed for the case.")


def main(argv: Sequence[str]) -> int:
    if argv[1:]:
        raise app.UsageError(f"unexpected arguments {argv[1:]}")
    junit = JUnitSuite(_LABEL.value)
    with tempfile.TemporaryDirectory() as fallback:
        outputs = test_environment.path("TEST_UNDECLARED_OUTPUTS_DIR") or Path(fallback)
        try:
            passed = _check(outputs / f"debug.{_FORMAT.value}", junit)
        except InputError as error:
            print(terminal.printable(f"ERROR: {error}"))
            junit.add_failure("bad input", str(error))
            passed = False
    if xml := test_environment.path("XML_OUTPUT_FILE"):
        junit.write(xml)
    return int(not passed)


def _check(path: Path, junit: JUnitSuite) -> bool:
    case = Path(_GOLDENS.value, _CASE.value)
    if not case.is_dir():
        raise InputError(f"{case.parent.name} has no case {_CASE.value!r}")
    result, inspection = capture.capture(
        folder.read(case),
        backend.read(Path(_BACKEND.value)),
        path,
        checks.Expectation(_MIN_CONTEXTS.value, _EXPECT.value),
        harness.check,
        builder=_BUILDER.value,
        timeout=_TIMEOUT.value,
    )
    print(details := terminal.describe(result))
    junit.add(result, details)
    if inspection is None:
        return False
    print(terminal.printable(inspection.describe(path.name)))
    for problem in inspection.problems:
        junit.add_failure(path.name, problem)
    return result.expected and not inspection.problems


if __name__ == "__main__":
    app.run(main)
