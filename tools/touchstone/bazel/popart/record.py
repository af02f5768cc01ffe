"""The program behind `popart_record`: runs every case, and writes what PopART did as known gaps."""

import collections
import concurrent.futures
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from absl import app, flags

from touchstone.bazel import test_environment
from touchstone.cases.errors import InputError
from touchstone.cases.io import folder
from touchstone.check import harness
from touchstone.runtimes import backend
from touchstone.runtimes.process import Process, RunFailed
from touchstone.verdicts import gap_file, gap_update, terminal
from touchstone.verdicts.result import Result

_TIMEOUT = flags.DEFINE_float("case_timeout", 600, "Seconds allowed for each case.")
_JOBS = flags.DEFINE_integer("jobs", os.cpu_count(), "Suites to run at once.", lower_bound=1)


def main(argv: Sequence[str]) -> int:
    """The arguments come in threes: a known-gap file, its backend, and some of its goldens."""
    workspace = test_environment.path("BUILD_WORKSPACE_DIRECTORY")
    if not workspace:
        raise app.UsageError("start this with `bazel run`")
    suites: dict[tuple[Path, Path], list[Path]] = collections.defaultdict(list)
    for gaps, described, goldens in zip(argv[1::3], argv[2::3], argv[3::3], strict=True):
        suites[workspace / gaps, Path(described)].append(Path(goldens))
    with concurrent.futures.ThreadPoolExecutor(_JOBS.value) as pool:
        runs = [pool.submit(_record, *key, parts) for key, parts in suites.items()]
        try:
            unexplained = sum(run.result() for run in runs)
        except (InputError, RunFailed) as error:
            sys.exit(terminal.printable(f"ERROR: {error}"))
        finally:
            pool.shutdown(cancel_futures=True)
    if unexplained:
        print(f"{unexplained} entries need a reason before the tests can pass.")
    return 0


def _record(path: Path, described: Path, parts: Sequence[Path]) -> int:
    gaps = gap_file.read(path) if path.exists() else {}
    cases = [case for part in parts if part.exists() for case in folder.find(part)]
    seen: list[Result] = []
    with Process(backend.read(described), _TIMEOUT.value) as process:
        process.wait_until_ready()  # An engine that does not start has done nothing to record.
        for case in map(folder.read, cases):
            if case.models:  # PopART sees no other.
                seen.append(harness.check(case, process, gaps.get(case.name)).without_tensors())
    news = [r for r in seen if not r.expected or (r.gap and r.gap.predicted)]
    unexplained = gap_update.update(path, news, gaps.keys() - {result.case for result in seen})
    totals = terminal.totals(result.verdict for result in seen)
    print(f"{path.stem} on {process.backend.name}: {totals}", flush=True)
    return unexplained


if __name__ == "__main__":
    app.run(main)
