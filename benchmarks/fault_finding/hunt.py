"""Measures a hunt on onnxruntime: its yield, its rate and its memory. Exits with 1 on a miss."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from absl import app, flags

from touchstone import api
from touchstone.cases.verdict import Verdict
from touchstone.hunt import stored
from touchstone.hunt.outcome import Finding, Outcome

_SECONDS = flags.DEFINE_integer("seconds", 300, "How long the hunt is.")
_SEED = flags.DEFINE_integer("seed", 0, "The hunt's seed.")
_OUT = flags.DEFINE_string("out", None, "Where to keep the findings.")

_SHORTER = 10


def main(argv: Sequence[str]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        _, _, first_memory = _hunt(_SECONDS.value / _SHORTER, Path(scratch, "short"))
        found, cpu, memory = _hunt(_SECONDS.value, Path(_OUT.value or Path(scratch, "long")))
        blamed = [each for each in found.findings if each.culprit == "optimizer"]
        holding = sum(map(_is_the_optimisers, blamed))
    passes = {name for each in blamed for name in each.causes[0].passes or ()}
    nodes = statistics.median(each.repro_nodes for each in found.findings)
    rate, growth = found.tried / cpu, memory / first_memory
    rows = [
        ("Findings", f"{len(found.findings)}", "30", len(found.findings) >= 30),
        ("Passes blamed", f"{len(passes)}", "12", len(passes) >= 12),
        (
            "Fail, and pass unoptimised",
            f"{holding} of {len(blamed)}",
            "all",
            holding == len(blamed),
        ),
        ("Nodes in the median repro", f"{nodes:g}", "5", nodes <= 5),
        ("Graphs a CPU second", f"{found.tried:,} in {cpu:.0f} s: {rate:.0f}", "100", rate >= 100),
        ("Peak memory", f"{memory} MB, {growth:.2f} times a tenth's", "1.25", growth <= 1.25),
    ]
    print("| Work | Measured | Target | |\n|---|---|---|---|")
    for *cells, is_met in rows:
        print("|", " | ".join([*cells, "met" if is_met else "**missed**"]), "|")
    return int(not all(row[-1] for row in rows))


def _hunt(seconds: float, out: Path) -> tuple[Outcome, float, int]:
    """Runs a hunt. Gives its outcome, its CPU seconds, and its largest process's megabytes."""
    command = [sys.executable, "-m", "touchstone.cli.main", "hunt", f"--out={out}"]
    process = subprocess.Popen(
        [*command, f"--seconds={seconds}", f"--seed={_SEED.value}"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.DEVNULL,
    )
    _, process.returncode, usage = os.wait4(process.pid, 0)
    return stored.read(out), usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10


def _is_the_optimisers(finding: Finding) -> bool:
    off = {"optimization_level": "disable"}
    on_verdict, off_verdict = (api.check(finding.repro, options=x)[0].verdict for x in (None, off))
    return on_verdict is not Verdict.PASS and off_verdict is Verdict.PASS


if __name__ == "__main__":
    app.run(main)
