"""Measures whether a pass is proof, on graphs of kinds that the corpus lacks, with drawn inputs.

A mutant of a graph stands for a backend with a gross fault: it must fail the graph's golden, or
pass with a weak note. Exits with 1 if a target is missed.
"""

import collections
import dataclasses
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from absl import app, flags

from benchmarks.blind_spots.graphs import (
    control_flow,
    detection,
    float16,
    indices,
    losses,
    masks,
    quantised,
)
from benchmarks.blind_spots.graphs.builder import Input, WrittenGraph
from benchmarks.blind_spots.mutants import mutants
from touchstone.authoring import file_case
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import NoteKind
from touchstone.cases.verdict import Verdict
from touchstone.check import harness
from touchstone.goldens import golden
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Tensor, Values
from touchstone.runtimes import backend
from touchstone.runtimes.process import Process, RunFailed
from touchstone.verdicts.result import Result

_SEED = flags.DEFINE_integer("seed", 0, "Seeds the drawn inputs.")
_FILTER = flags.DEFINE_string("filter", "", "Runs only the graphs whose kind/name matches this.")
_HALF = flags.DEFINE_enum("half", None, ["tuned", "held_out"], "Runs only every other graph.")

_KINDS = (masks, indices, losses, detection, control_flow, float16, quantised)
# The ranges on which a mutant must agree with its graph, to count as equivalent.
_RANGES = [(-1, 1), (0, 1), (-0.1, 0.1), (-4, 4), (0, 4), (-10, 10)] * 4
_GROSS = 0.05
_COLUMNS = ("graphs", "noted graphs", "alarms", "mutants", "caught", "noted", "missed")


class GraphResult:
    """One graph and its mutants, on onnxruntime."""

    def __init__(self, graph: WrittenGraph, process: Process, scratch: Path) -> None:
        self._graph, self._process = graph, process
        self._path, self._mutant_path = scratch / "model.onnx", scratch / "mutant.onnx"
        onnx.save(graph.model, self._path)
        rng = np.random.default_rng(zlib.crc32(graph.name.encode()))
        self._trial_sets: list[Values] = [
            {name: _valid_values(each, bounds, rng) for name, each in graph.inputs.items()}
            for bounds in _RANGES
        ]

    def outcomes(self) -> Iterator[tuple[str, str]]:
        """The name and the description of each outcome that is to be counted."""
        yield "graphs", ""
        options = file_case.FileOptions(seed=_SEED.value)
        draft = file_case.declare(self._graph.name, self._path, options).draft(self._path)
        try:
            case = golden.onnx_golden(draft)
        except Refused as refusal:
            yield "alarms", f"refused: {refusal}"
            return
        healthy = harness.check(case, self._process)
        if healthy.verdict is not Verdict.PASS:
            yield "alarms", f"{healthy.verdict}: {healthy.message}"
        if weak := _weak_notes(healthy):
            yield "noted graphs", "; ".join(weak)
        yield from self._judge_mutants(case)

    def _judge_mutants(self, case: Case) -> Iterator[tuple[str, str]]:
        right = self._process.run(self._path, self._trial_sets, case.output_names)
        faulty = dataclasses.replace(case, models={Format.ONNX: self._mutant_path})
        for kind, place, mutant in mutants(self._graph.model):
            onnx.save(mutant, self._mutant_path)
            try:
                outputs = self._process.run(self._mutant_path, self._trial_sets, case.output_names)
            except RunFailed:
                yield "invalid", ""
                continue
            if all(map(_alike, right, outputs)):
                yield "equivalent", ""
                continue
            yield "mutants", ""
            result = harness.check(faulty, self._process)
            if result.verdict is not Verdict.PASS:
                yield "caught", ""
            else:
                yield ("noted", "") if _weak_notes(result) else ("missed", f"{kind} at {place}")


def _weak_notes(result: Result) -> list[str]:
    return [note.detail for note in result.notes if note.kind is NoteKind.WEAK_GOLDEN]


def _valid_values(spec: Input, bounds: tuple[float, float], rng: np.random.Generator) -> Tensor:
    shape = [size if isinstance(size, int) else 5 for size in spec.shape]
    values = rng.integers(*spec.valid, shape) if spec.valid else rng.uniform(*bounds, shape)
    return np.asarray(values).astype(onnx.helper.tensor_dtype_to_np_dtype(spec.element))


def _alike(right: Values, other: Values) -> bool:
    """Whether no element is off by a twentieth of its own size and the usual one."""
    for name, value in right.items():
        a, b = np.asarray(value, float), np.asarray(other[name], float)
        sizes = np.abs(a[np.isfinite(a) & (a != 0)])
        usual = float(np.median(sizes)) if sizes.size else 0
        if a.shape != b.shape or not np.allclose(b, a, _GROSS, _GROSS * usual, equal_nan=True):
            return False
    return True


def _chosen() -> list[WrittenGraph]:
    half = {None: slice(None), "tuned": slice(0, None, 2), "held_out": slice(1, None, 2)}
    graphs = [graph for kind in _KINDS for graph in kind.GRAPHS[half[_HALF.value]]]
    return [graph for graph in graphs if re.search(_FILTER.value, f"{graph.kind}/{graph.name}")]


def main(argv: Sequence[str]) -> int:
    if argv[1:] or not (graphs := _chosen()):
        raise app.UsageError("it takes only flags, which must leave a graph to run", exitcode=2)
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with Process(backend.resolve("onnxruntime")) as process, tempfile.TemporaryDirectory() as name:
        for graph in graphs:
            for outcome, detail in GraphResult(graph, process, Path(name)).outcomes():
                counts[graph.kind][outcome] += 1
                if detail:
                    print(f"{outcome}: {graph.kind}/{graph.name}: {detail}", flush=True)
    every = counts["all"] = sum(counts.values(), collections.Counter[str]())
    print(f"\n{'':14}", *(f"{column:>13}" for column in _COLUMNS))
    for kind, count in counts.items():
        print(f"{kind:14}", *(f"{count[column]:13}" for column in _COLUMNS))
    print(f"Left out: {every['equivalent']} equivalent mutants, and {every['invalid']} invalid")
    seen, noted = 1 - every["missed"] / every["mutants"], every["noted graphs"] / every["graphs"]
    targets = {
        f"at least 99% of the mutants caught or noted ({seen:.1%})": seen >= 0.99,
        f"at most 10% of the graphs noted ({noted:.1%})": noted <= 0.1,
        f"no alarm on a healthy graph ({every['alarms']})": not every["alarms"],
    }
    for target, met in targets.items():
        print(f"{'Met' if met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    app.run(main)
