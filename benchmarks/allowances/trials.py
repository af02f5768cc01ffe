"""Runs healthy and faulty models on onnxruntime, and records what each rule makes of them."""

import collections
import contextlib
import dataclasses
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx

from benchmarks.allowances import faults
from touchstone.cases.case import Case, Format, Tolerance
from touchstone.cases.io import model_files
from touchstone.check import inner_tensors, replays
from touchstone.check.evidence import Evidence
from touchstone.check.running import Run
from touchstone.numerics.values import Values, leaves
from touchstone.oracle.replay import expose
from touchstone.runtimes import backend
from touchstone.runtimes.process import Process, RunFailed
from touchstone.verdicts import outputs

DERIVED = "derived"
FIXED = {"1e-3/1e-7": (1e-3, 1e-7), "1e-3/1e-5": (1e-3, 1e-5), "1e-5/1e-5": (1e-5, 1e-5)}
RULES = (DERIVED, *FIXED)


@dataclasses.dataclass
class Count:
    """How many runs each rule judged, and how many of them it failed."""

    judged: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    failed: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def add(self, fails: Mapping[str, bool]) -> None:
        self.judged.update(fails.keys())
        self.failed.update(rule for rule, failed in fails.items() if failed)

    def share(self, rule: str = DERIVED) -> float:
        return self.failed[rule] / self.judged[rule] if self.judged[rule] else float("nan")


class Trials:
    """The counts so far, by the title of their row.

    Attributes:
        alarms: Of healthy runs.
        catches: Of faulty runs, for the rules that pass the healthy model on the same input.
        derived_alarms: What the derived rule said of each healthy run that it failed.
        true_alarms: How many of those came from an export that is wrong on that input, by label.
        left_out: How many runs could not be made, by the reason.
    """

    def __init__(self, process: Process, scratch: Path) -> None:
        self.alarms: dict[str, Count] = collections.defaultdict(Count)
        self.catches: dict[str, Count] = collections.defaultdict(Count)
        self.derived_alarms: list[str] = []
        self.true_alarms: dict[str, int] = {}
        self.left_out: collections.Counter[str] = collections.Counter()
        self._process = process
        self._faulty_path = scratch / "faulty.onnx"

    def healthy(self, case: Case, label: str, rows: Iterable[str]) -> "Baseline | None":
        """Runs a case with the optimiser off and on."""
        for level in ("disable", "all"):
            try:
                actual, fails = self._judge(case, case.models[Format.ONNX], level)
            except RunFailed as failure:
                self.left_out[f"onnxruntime's verdict on {case.name} is {failure.verdict}"] += 1
                return None
            for row in rows:
                self.alarms[row].add(fails)
            if fails[DERIVED]:
                why = next(iter(outputs.compare(case, [actual], None)), "the replay differs")
                self.derived_alarms.append(f"{label}: {why}")
        return Baseline(case, actual, [rule for rule, failed in fails.items() if not failed])

    def faulty(
        self, baseline: "Baseline", fault: faults.Fault, rng: np.random.Generator, rows: list[str]
    ) -> None:
        model = model_files.load(baseline.case.models[Format.ONNX])
        try:
            fault(model, baseline.outputs, rng)
            onnx.save(model, self._faulty_path)
            actual, fails = self._judge(baseline.case, self._faulty_path, "all")
        except faults.NotApplicable:
            return
        except RunFailed:
            self.left_out["onnxruntime cannot run the faulty model"] += 1
            return
        if _bits(actual) == _bits(baseline.outputs):
            self.left_out["the fault changes no bit of the outputs"] += 1
            return
        for row in rows:
            self.catches[row].add({rule: fails[rule] for rule in baseline.passing_rules})

    def _judge(self, case: Case, path: Path, level: str) -> tuple[Values, dict[str, bool]]:
        """Runs the model in `path` as if it were how a backend computes `case`."""

        def run(model: Path, names: Iterable[str]) -> list[Values]:
            return self._process.run(
                model, case.input_sets, [*names], {"optimization_level": level}
            )

        def run_exposed(exposed: Case) -> Run:
            model = expose(model_files.load(path))
            assert model is not None
            onnx.save(model, exposed.models[Format.ONNX])
            return Run(run(exposed.models[Format.ONNX], exposed.output_names))

        actual = run(path, case.output_names)
        found = Evidence(case, actual)
        if not case.is_from_torch and (replay := replays.of_quantisers(found, "")):
            found = inner_tensors.replayed(replay, found, run_exposed)
        fails = {DERIVED: bool(found.faults or outputs.compare(found.case, actual, None))}
        for rule, (rtol, atol) in FIXED.items():
            fixed = dataclasses.replace(
                case,
                answers=tuple(dataclasses.replace(a, allowances={}) for a in case.answers),
                tolerances=(Tolerance(rtol, atol, "for comparison"),),
            )
            fails[rule] = bool(outputs.compare(fixed, actual, None))
        return actual[0], fails


@dataclasses.dataclass(frozen=True)
class Baseline:
    """A healthy run, with the optimiser on."""

    case: Case
    outputs: Values
    passing_rules: list[str]


@contextlib.contextmanager
def trials() -> Iterator[Trials]:
    with Process(backend.resolve("onnxruntime")) as process, tempfile.TemporaryDirectory() as name:
        process.wait_until_ready()
        yield Trials(process, Path(name))


def _bits(values: Values) -> list[bytes]:
    return [tensor.tobytes() for _, tensor in leaves(values)]
