"""Measures how quickly a large report is written, opened and searched. It needs Chromium."""

import functools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from tests.report.browser import Browser
from touchstone.cases.verdict import Gap, Verdict
from touchstone.numerics.judge import Errors
from touchstone.report import records
from touchstone.verdicts.outputs import Difference
from touchstone.verdicts.result import Result

_CASES = flags.DEFINE_integer("cases", 10_000, "Cases, each of which is on every backend.", 1)
_BACKENDS = flags.DEFINE_integer("backends", 10, "Backends.", 1)

REPEATS = 5
STEPS = {
    "search": "#view=cases&q=case_123",
    "filter": "#view=cases&show=backends+differ",
    "operators view": "#view=operators",
    "known gaps view": "#view=known+gaps",
}


def made_up_results() -> Iterator[dict[str, Any]]:
    """Of every hundred, one is a mismatch with a full-size picture and nine are known gaps."""
    rng = random.Random(0)
    errors = Errors(np.random.default_rng(0).exponential(size=(64, 64)), np.ones((64, 64)))
    for number in range(_CASES.value):
        operators = tuple(f"Op{n}" for n in rng.sample(range(200), rng.randint(1, 6)))
        for backend in range(_BACKENDS.value):
            draw, message = rng.random(), f"what went wrong in case {number}"
            outcome: dict[str, Any] = {"verdict": Verdict.PASS}
            if draw < 0.01:
                outcome = {"verdict": Verdict.MISMATCH, "message": message}
                outcome["differences"] = [Difference(0, "y", message, errors)]
            elif draw < 0.1:
                gap = Gap((Verdict.UNSUPPORTED,), "wrong", f"It has no {operators[0]}.")
                outcome = {"verdict": Verdict.UNSUPPORTED, "message": message, "gap": gap}
            names = f"case_{number}", f"backend_{backend}"
            result = Result(*names, operators=operators, seconds=rng.random(), **outcome)
            yield records.record(result) | {"suite": f"suite_{number % 50}"}


def write_page(results: Path, page: Path) -> None:
    command = [sys.executable, "-m", "touchstone.cli.main", "report", str(results), f"--out={page}"]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    started = time.monotonic()
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as child:
        usage = os.wait4(child.pid, 0)[2]
    seconds, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    print(
        f"write: {seconds:.1f} s, {cpu:.1f} s of CPU,"
        f" {usage.ru_maxrss / 1024:.0f} MiB; the page is {page.stat().st_size / 1e6:.1f} MB"
    )


def measure(browser: Browser, step: Callable[[], object]) -> tuple[float, float]:
    """Milliseconds until the step is drawn, and of CPU on the page's thread since it opened."""
    started = time.monotonic()
    step()
    browser.settle()
    seconds = time.monotonic() - started
    metrics = {m["name"]: m["value"] for m in browser.devtools("Performance.getMetrics")["metrics"]}
    return 1000 * seconds, 1000 * metrics["TaskDuration"]


def use_page(page: Path) -> None:
    browser = Browser()
    steps: dict[str, Callable[[], object]] = {"open": functools.partial(browser.open, page)}
    for name, fragment in STEPS.items():
        steps[name] = functools.partial(browser.evaluate, "location.hash = arguments[0]", fragment)
    try:
        browser.devtools("Performance.enable", timeDomain="threadTicks")
        rounds = np.array([[measure(browser, s) for s in steps.values()] for _ in range(REPEATS)])
        if errors := browser.errors():
            raise RuntimeError(errors)
    finally:
        browser.close()
    rounds[..., 1] = np.diff(rounds[..., 1], prepend=0)
    for name, (clock, cpu) in zip(steps, np.median(rounds, axis=0), strict=True):
        print(f"{name}: {clock:.0f} ms, {cpu:.0f} ms of CPU")


def main(argv: Sequence[str]) -> None:
    if argv[1:]:
        raise app.UsageError(f"unexpected arguments {argv[1:]}")
    print(f"{_CASES.value:,} cases on {_BACKENDS.value} backends; load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        results, page = Path(folder, "results.json"), Path(folder, "report.html")
        results.write_text(json.dumps({"results": list(made_up_results())}))
        write_page(results, page)
        use_page(page)


if __name__ == "__main__":
    app.run(main)
