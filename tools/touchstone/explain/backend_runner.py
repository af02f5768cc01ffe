"""Runs experiments on one backend."""

import contextlib
import dataclasses
import functools
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper

from touchstone.cases.case import Case, Format
from touchstone.cases.graphs import declare
from touchstone.cases.verdict import Verdict
from touchstone.check import harness, losses, older_version, running, writes
from touchstone.explain import deadline
from touchstone.numerics.values import Values
from touchstone.reduce.onnx_piece import OnnxPiece
from touchstone.reduce.pieces import Piece
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.description import Description
from touchstone.runtimes.process import Job, Process, PythonInterpreter, RunFailed
from touchstone.verdicts.result import Result

Options = Mapping[str, object]


class _TimedProcess(Process):
    """Waits for no greeting or answer past the time limit."""

    def _receive(self, timeout: float, request: bytes = b"") -> dict[str, Any]:
        with deadline.waiting(timeout) as seconds:
            return super()._receive(seconds, request)


class BackendRunner:
    """A backend's process and a scratch folder, within a `with` block.

    Attributes:
        tell: A function that is given each line of progress.
        reuses_fork: See `Process`. Searches then also screen pieces, and shrink less far.
        adapts: Whether a model may run at an older opset, or on constant inputs. Pieces and
            generated graphs may, since nobody ships them.
    """

    def __init__(
        self,
        backend: Backend,
        timeout: float,
        tell: Callable[[str], None] = lambda step: None,
        start_timeout: float | None = None,
    ) -> None:
        self.backend, self.timeout, self.tell = backend, timeout, tell
        self.reuses_fork = self.adapts = False
        self._start_timeout, self._full_timeout = start_timeout, timeout
        self._running = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._scratch = tempfile.mkdtemp(prefix="touchstone-")
        self.restart()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
        shutil.rmtree(self._scratch)

    def restart(self) -> None:
        """Starts a new process. An interrupted run needs that, since its answer may still come."""
        self._running.close()
        process = _TimedProcess(self.backend, self.timeout, self._start_timeout)
        self._process = self._running.enter_context(process)

    @contextlib.contextmanager
    def paced(self, *, reuses_fork: bool, timeout: float = math.inf) -> Iterator[None]:
        """Sets `reuses_fork` for the block, which may also have a shorter timeout."""
        before = self.reuses_fork, self.timeout
        self.reuses_fork, self.timeout = reuses_fork, min(timeout, self._full_timeout)
        try:
            yield
        finally:
            self.reuses_fork, self.timeout = before

    def greet(self) -> Mapping[str, str]:
        """The engine's versions. Raises RunFailed if it does not start."""
        self._process.wait_until_ready()
        return self._process.versions

    @functools.cached_property
    def passes(self) -> list[str]:
        """The names of the optimiser's passes, likelier culprits first."""
        switches = self.description.optimizer
        assert switches
        listed = (
            self.outputs(identity_model(), switches.list_passes) if switches.list_passes else {}
        )
        return list(dict.fromkeys((*switches.passes, *pass_names(listed))))

    @property
    def description(self) -> Description:
        return self._process.description

    @property
    def interpreter(self) -> PythonInterpreter | None:
        return self._process.interpreter

    def asked(self, case: Case) -> Case:
        """The case with the outputs that the backend must give, which may include writes."""
        return writes.asked_of(self._process, case)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def check(self, case: Case, options: Options | None = None) -> Result:
        """The result of an experiment, in which an inconclusive result shows no fault."""
        result = self.judge(case, options)
        if result.verdict is Verdict.INCONCLUSIVE:
            return dataclasses.replace(result, verdict=Verdict.PASS, message="", differences=())
        return result

    def judge(self, case: Case, options: Options | None = None) -> Result:
        """The result that `touchstone check` gives. A case with no answers passes if it runs."""
        with self._tuned(options or {}) as process:
            if case.answers:
                return harness.check(case, process)
            ran = Result(case.name, self.backend.name, Verdict.PASS, versions=process.versions)
            return harness.failure(case, process) or ran

    def documented_losses(self, case: Case, result: Result) -> list[str]:
        """What `check` notes if a mismatch comes of precision that the engine gives up by design.

        Each note names the switch that keeps that precision.
        """
        with self._tuned({}) as process:
            notes = losses.with_cure(result, case, process).notes
        return [note.detail for note in notes[len(result.notes) :]]

    def check_piece(self, piece: Piece, whole: Case | None = None) -> Result:
        """Whether a piece runs, and gives what `whole` expects of the outputs that they share."""
        with self._drafted(piece) as draft:
            if whole is None:
                return self.check(draft)
            names = draft.output_names
            answers = tuple(
                dataclasses.replace(answer, expected={n: answer.expected[n] for n in names})
                for answer in whole.answers
            )
            judged = dataclasses.replace(draft, oracle=whole.oracle, tolerances=whole.tolerances)
            return self.check(dataclasses.replace(judged, answers=answers))

    def outputs(self, piece: Piece, options: Options | None = None) -> Values:
        """What the backend gives for a piece, which is nothing if it fails."""
        with self._drafted(piece) as draft:
            try:
                return self.run(draft, options)[0]
            except RunFailed:
                return {}

    def run(self, case: Case, options: Options | None = None) -> list[Values]:
        """The outputs for each input set. Raises RunFailed."""
        with self._tuned(options or {}) as process:
            return running.run(case, process).output_sets

    def run_all(self, cases: Sequence[Case]) -> Sequence[list[Values] | RunFailed | None]:
        """Runs ONNX cases in one request. It gives None for a case that must be run by itself."""
        jobs = [Job(c.models[Format.ONNX], c.input_sets, c.output_names) for c in cases]
        with self._tuned({}) as process:
            outcomes = None if self.description.rewrites else process.run_all(jobs)
        if outcomes is None:
            return [None] * len(cases)
        retried = self.description.fallbacks or self.description.needs_constants
        return [
            None if isinstance(x, RunFailed) and (x.accepts or retried) else x for x in outcomes
        ]

    def as_run(self, case: Case) -> Case:
        """The case with any fallback applied, so that a repro runs without the harness."""
        with self._tuned({}) as process:
            return running.as_run(case, process, self.new_folder())

    def restamp(self, model: onnx.ModelProto) -> None:
        """Lowers a model's versions as the harness would, so that a repro runs without it."""
        with self._drafted(identity_model(model)) as draft:
            try:
                self._process.run(draft.models[Format.ONNX], draft.input_sets, draft.output_names)
            except RunFailed as failure:
                older_version.restamp(model, failure.accepts)

    @contextlib.contextmanager
    def _drafted(self, piece: Piece) -> Iterator[Case]:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            yield piece.draft(Path(folder))

    @contextlib.contextmanager
    def _tuned(self, options: Options) -> Iterator[Process]:
        """The process, with the options set for every run that the block makes."""
        tuned = {**self.backend.options, **options}
        described = {**self.backend.described, **({"adapt": True} if self.adapts else {})}
        self._process.backend = dataclasses.replace(
            self.backend, options=tuned, described=described
        )
        self._process.reuses_fork, self._process.timeout = self.reuses_fork, self.timeout
        try:
            yield self._process
        finally:
            self._process.backend = self.backend


def pass_names(listed: Values) -> list[str]:
    """The names of passes, which a runtime gives in place of outputs when asked to list them."""
    items = (item for value in listed.values() for item in np.ravel(np.asarray(value)).tolist())
    return [item for item in items if isinstance(item, str)]


def identity_model(like: onnx.ModelProto | None = None) -> OnnxPiece:
    """A lone Identity, which any backend can run unless it lacks the versions of `like`."""
    x = np.ones(1, np.float32)
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    graph = helper.make_graph(nodes, "control", [declare("x", x)], [declare("y", x)])
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    if like and any(entry.domain in ("", "ai.onnx") for entry in like.opset_import):
        model = helper.make_model(
            graph, ir_version=like.ir_version, opset_imports=like.opset_import
        )
    return OnnxPiece(model, {"x": x})
