"""The rows of the speed table, and timing a Python command for one."""

import dataclasses
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks.timing.checkout import pinned_to

TOUCHSTONE = ("-m", "touchstone.cli.main")
POLYGRAPHY = ("-c", "import sys; from polygraphy.tools._main import main; sys.exit(main())")


@dataclasses.dataclass(frozen=True)
class Row:
    work: str
    measured: str
    target: str = ""
    met: bool = True


@dataclasses.dataclass(frozen=True)
class Cost:
    """The cost of a command and its children. The peak memory is the largest process's."""

    seconds: float
    cpu_seconds: float
    peak_gib: float
    printed: str


def speedup(work: str, ours: float, theirs: float, target: float) -> Row:
    measured = f"{ours:.2f} s against {theirs:.2f} s: {theirs / ours:.2f} times faster"
    return Row(work, measured, f"{target:g} times", theirs / ours >= target)


def at_most(work: str, ours: float, theirs: float, times: float) -> Row:
    measured = f"{ours:.3g} s against {theirs:.3g} s: {ours / theirs:.2f} times"
    return Row(work, measured, f"{times:g} times", ours <= times * theirs)


def print_table(rows: Iterable[Row]) -> int:
    """Prints each row as it comes. Gives the exit status, which is 1 if a target is missed."""
    print("| Work | Measured | Target | |\n|---|---|---|---|")
    missed = False
    for row in rows:
        outcome = row.target and ("met" if row.met else "**missed**")
        print(f"| {row.work} | {row.measured} | {row.target} | {outcome} |", flush=True)
        missed |= not row.met
    return int(missed)


def in_turns(turns: int, *timers: Callable[[], float]) -> list[float]:
    """The median of each timer. They take turns, so that a slow minute is slow for all."""
    times = [[timer() for timer in timers] for _ in range(turns)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def python(folder: Path, *arguments: str | Path, status: int | None = 0, cores: int = 2) -> Cost:
    """Runs a Python command with this process's libraries. A `status` of None takes any."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "ORT_DISABLE_TELEMETRY": "1"}
    env["BUILD_WORKING_DIRECTORY"] = str(folder)  # Else `touchstone` goes to where this was typed.
    command = [*pinned_to(cores), sys.executable, *arguments]
    os.sync()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=log)
        _, ending, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - started, os.waitstatus_to_exitcode(ending)
        out.seek(0)
        log.seek(0)
        if status not in (None, process.returncode):
            said = (out.read() + log.read())[-4000:]
            raise RuntimeError(f"{arguments} gave {process.returncode}:\n{said}")
        return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20, out.read())
