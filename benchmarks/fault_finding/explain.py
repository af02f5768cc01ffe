"""Plants one fault at a random node of a model, and sees whether `touchstone explain` finds it.

Takes a case folder. Each trial runs the command as a user would, and is timed from start to exit.
A fault that the case does not show is drawn again. Exits with 1 if a target is missed.
"""

import dataclasses
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

from touchstone.cases.case import Format
from touchstone.cases.io import folder, model_files
from touchstone.explain import testing
from touchstone.numerics.values import Value
from touchstone.oracle.graph.evaluator import Evaluator, Step

_SEED = flags.DEFINE_integer("seed", 2026, "Seeds the nodes and the faults.")
_TRIALS = flags.DEFINE_integer("trials", 20, "How many faults to plant.", 1)
_FAULTS = flags.DEFINE_list(
    "faults",
    "scale,offset,float16,error,crash",
    "The kinds to draw from; there is also off_by_one.",
)

NEEDS_OUTPUT = {
    "scale": "float32",
    "offset": "float32",
    "float16": "float32",
    "off_by_one": "int64",
}
MIN_FOUND = 19 / 20
MAX_SECONDS = 60
MAX_NODES = 3


@dataclasses.dataclass(frozen=True)
class Attempt:
    fault: str
    node: str
    verdict: str
    found: bool
    nodes: int
    seconds: float

    def __str__(self) -> str:
        return (
            f"{'found' if self.found else 'MISSED':<7}{self.seconds:5.1f} s "
            f" repro of {self.nodes}  "
            f"{self.fault:<11}{self.verdict:<9}{self.node}"
        )


def plantings(case_folder: Path, rng: random.Random) -> Iterator[tuple[str, str]]:
    """Without end: any node, each as likely as another, and a fault that suits its output."""
    case, dtypes = folder.read(case_folder), {}

    def note(step: Step) -> list[Value]:
        dtypes[step.node.name] = np.dtype(step.output_dtypes[0]).name
        return step.outputs

    Evaluator(model_files.load(case.models[Format.ONNX])).run(case.input_sets[0], note)
    while True:
        node, dtype = rng.choice(list(dtypes.items()))
        if faults := [f for f in _FAULTS.value if NEEDS_OUTPUT.get(f, dtype) == dtype]:
            yield rng.choice(faults), node


def run_trial(case_folder: Path, fault: str, node: str) -> Attempt:
    with tempfile.TemporaryDirectory() as scratch:
        backend = testing.backend_file(Path(scratch), fault, node)
        command = [sys.executable, "-m", "touchstone.cli.main", "explain", str(case_folder)]
        command += [f"--backend={backend}", f"--out={scratch}/repro", "--json"]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        started = time.monotonic()
        run = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
        seconds = time.monotonic() - started
    if not run.stdout:
        raise RuntimeError(f"{fault} at {node}: {run.stderr}")
    answer = json.loads(run.stdout)
    found = (answer["culprit"], answer["node"], answer["script_fails"]) == ("kernel", node, True)
    return Attempt(fault, node, answer["verdict"], found, answer["repro_nodes"] or 0, seconds)


def main(argv: Sequence[str]) -> int:
    if len(argv) != 2:
        raise app.UsageError("give one case folder")
    trials: list[Attempt] = []
    unseen = 0
    for fault, node in plantings(Path(argv[1]), random.Random(_SEED.value)):
        trial = run_trial(Path(argv[1]), fault, node)
        if trial.verdict == "pass":
            unseen += 1
            print(f"unseen {fault} at {node}", flush=True)
            continue
        print(trial, flush=True)
        trials.append(trial)
        if len(trials) == _TRIALS.value:
            break
    found, seconds = sum(t.found for t in trials), [t.seconds for t in trials]
    nodes = max(t.nodes for t in trials)
    print(
        f"Found {found} of {len(trials)}; median {np.median(seconds):.1f} s, longest "
        f"{max(seconds):.1f} s; largest repro {nodes}; {unseen} faults drawn again."
    )
    return int(found < MIN_FOUND * len(trials) or max(seconds) >= MAX_SECONDS or nodes > MAX_NODES)


if __name__ == "__main__":
    app.run(main)
