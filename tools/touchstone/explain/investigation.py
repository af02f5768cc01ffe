"""Decides who is at fault, by experiment. The first of these that holds gives the culprit.

- The expected values disagree with the oracle: the golden.
- The torch model does not export, its export has no result by the spec, or on the oracle the export
  departs from torch by enough to account for the mismatch: the exporter.
- The case, or its smallest failing piece, passes with the optimiser off: the optimiser.
- The optimiser cannot be wholly turned off, no node fails alone, and the failing nodes pass once
  the values between them are outputs, or are multiplied by an input of 1: the optimiser.
- A piece gives wrong values, crashes or is unsupported; or it is valid, and raises or hangs: the
  kernel.
"""

import contextlib
from collections.abc import Sequence

import onnx

from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.cases.io import model_files
from touchstone.cases.rewriting import single_sets
from touchstone.cases.verdict import Verdict
from touchstone.explain import (
    behaviour,
    localize,
    optimizer,
    oracle_checks,
    other_cpus,
    precision,
    screen,
    symptom,
)
from touchstone.explain.backend_runner import BackendRunner, Options, identity_model
from touchstone.explain.explanation import Culprit, Explanation
from touchstone.explain.reduction import FailingCase, Reduction
from touchstone.explain.symptom import Symptom
from touchstone.numerics.refusals import Refused
from touchstone.reduce.onnx_graph import OnnxGraph
from touchstone.reduce.onnx_piece import OnnxPiece
from touchstone.reduce.pieces import Cuttable
from touchstone.verdicts.result import Result

# These are the backend's fault whatever the model. An error or a hang may be fair if it is invalid.
_ALWAYS_THE_BACKENDS = (Verdict.MISMATCH, Verdict.CRASH, Verdict.UNSUPPORTED)
_INCONCLUSIVE = (
    "Rounding alone could give these outputs, so they show no fault of the backend, and rule none "
    "out. The model is unstable on these inputs: give others, or write it in a stable form."
)


class Investigation:
    """The search for a culprit. If it is stopped, its best answer so far is in the attributes.

    Attributes:
        found: That answer.
        reduction: The search for a small repro, once there is a failure to show.
        cause: The same for a node whose wrong values make a later node fail.
    """

    def __init__(
        self, runner: BackendRunner, found: Explanation, likely_passes: Sequence[str] = ()
    ) -> None:
        self._likely_passes = likely_passes
        self.reduction: Reduction | None = None
        self.cause: Reduction | None = None
        self._runner, self.found = runner, found
        self._kind = runner.backend.format

    def run(self, case: Case) -> None:
        """Investigates a golden, or a case with no answers because the oracle refuses it."""
        runner, found = self._runner, self.found
        runner.tell(f"Running {case.name} on {runner.backend.name}")
        case = runner.asked(case)
        found.result = runner.judge(case)
        if found.result.verdict is Verdict.INCONCLUSIVE:
            found.evidence.append(_INCONCLUSIVE)
            return
        runner.adapts |= found.result.verdict is not Verdict.UNSUPPORTED
        if not (failing := behaviour.examine_noise(case, found.result, runner, found)):
            return
        case, result = failing
        if result.verdict is Verdict.UNAVAILABLE:
            found.evidence.append("The backend cannot run, so there is nothing to try.")
        elif self._kind in case.export_failures:
            found.blame(Culprit.EXPORTER, f"The model does not export to {self._kind.file_name}.")
            self._narrow_export(case)
        elif self._kind not in case.models:
            found.blame(Culprit.NONE, "The case is not written in the form that this backend runs.")
        elif result.verdict is Verdict.PASS:
            if not (case.has_supplied_values and self._golden_is_wrong(case, result)):
                found.blame(Culprit.NONE, "The backend gives the expected values.")
        elif not self._settled_on_oracle(case, result):
            self._examine_backend(case, result)
        for reduction in filter(None, (self.reduction, self.cause)):
            reduction.shrink()
        if self.reduction and found.culprit in (Culprit.KERNEL, Culprit.OPTIMIZER):
            other_cpus.examine(self.reduction, found)

    def keep_whole(self, case: Case, result: Result) -> None:
        """Makes the case itself the repro."""
        self._reduce(FailingCase(case, result))

    def _settled_on_oracle(self, case: Case, result: Result) -> bool:
        """Whether a failure is explained with no fault of the backend."""
        from_torch = case.is_from_torch
        if result.verdict in (Verdict.ERROR, Verdict.CRASH):
            return from_torch and self._export_is_undefined(case)
        if result.verdict is not Verdict.MISMATCH:
            return False
        self._runner.tell("Comparing the expected values with the oracle's")
        if (case.has_supplied_values or not from_torch) and self._golden_is_wrong(case, result):
            return True
        try:
            if from_torch and self._export_is_wrong(case, result):
                return True
            if case.has_supplied_values or case.tolerances or from_torch:
                return self._is_within_rounding(case)
        except Refused:
            return from_torch and self._export_is_undefined(case)
        return False

    def _golden_is_wrong(self, case: Case, result: Result) -> bool:
        found = self.found
        source = Format.PT2 if case.is_from_torch else Format.ONNX
        if source not in case.models:
            found.evidence.append("With no model.pt2, the expected values cannot be checked.")
            return False
        try:
            right = oracle_checks.model_outputs(case, source)
        except Refused as refusal:
            found.evidence.append(f"The oracle cannot check the expected values: {refusal}")
            return False
        if not (departure := oracle_checks.departure(case, right, result.backend)):
            return False
        found.blame(Culprit.GOLDEN, f"The oracle departs from the expected values: {departure}")
        second = self._runner.check(oracle_checks.from_oracle(case, source))
        if second.verdict is Verdict.PASS:
            found.evidence.append("The backend agrees with the oracle.")
        else:
            advice = "explain the model without these expected values to see why"
            found.evidence.append(f"The backend departs from the oracle too; {advice}.")
        if source is Format.ONNX and case.has_supplied_values:
            advice = "explain its .pt2 file or source, which can show a fault of the exporter"
            found.evidence.append(f"If the values came from a torch model, {advice}.")
        return True

    def _export_is_wrong(self, case: Case, result: Result) -> bool:
        outputs = oracle_checks.model_outputs(case, self._kind)
        if not (departure := oracle_checks.departure(case, outputs, self._runner.backend.name)):
            self.found.evidence.append(f"On the oracle, {self._kind.file_name} agrees with torch.")
            return False
        if case.has_supplied_values and Format.PT2 not in case.models:
            self.found.evidence.append(f"Either they or the export is wrong: {departure}")
            return True
        because = f"On the oracle, {self._kind.file_name} departs from torch: {departure}"
        self.found.evidence.append(because)
        if not symptom.accounts_for(outputs, case, result) and self._departs_from_model(case):
            self.found.evidence.append("That is too little to account for the backend's values.")
            return False
        self.found.culprit = Culprit.EXPORTER
        self._narrow_export(case)
        return True

    def _departs_from_model(self, case: Case) -> bool:
        """Whether the backend is wrong about the very model that it ran."""
        return (
            self._runner.check(oracle_checks.from_oracle(case, self._kind)).verdict
            is not Verdict.PASS
        )

    def _export_is_undefined(self, case: Case) -> bool:
        """Whether torch runs the model, and yet the spec gives its export no result."""
        found = self.found
        if self._kind is not Format.ONNX or not case.answers:
            return False
        for index, single in enumerate(single_sets(case)):
            if refusal := oracle_checks.why_undefined(single):
                because = f"torch runs input set {index}, but model.onnx has no result on it"
                found.blame(Culprit.EXPORTER, f"{because}: {refusal}")
                self._narrow_export(single)
                model = model_files.load(case.models[Format.ONNX])
                if not found.node and _fits_one_file(model):
                    graph = OnnxGraph(model, single.input_sets[0], lambda piece: {})
                    found.node = next((graph.nodes[i] for i in graph.undefined), None)
                return True
        return False

    def _is_within_rounding(self, case: Case) -> bool:
        """Whether the backend is right about the model that it ran, and yet fails the case."""
        found, backend = self.found, self._runner.backend.name
        if self._departs_from_model(case):
            return False
        found.evidence.append(f"The backend is within rounding error of {self._kind.file_name}.")
        if case.has_supplied_values or case.tolerances:
            found.evidence.append(
                "Either the tolerance is too tight, or it asks for rare accuracy."
            )
        elif self._kind is Format.ONNX:
            rounded = oracle_checks.graph_outputs(case, rounded=True)
            if departure := oracle_checks.departure(case, rounded, backend):
                because = "The graph is right only in exact arithmetic. Rounded at each node"
                found.blame(Culprit.EXPORTER, f"{because}: {departure}")
        return True

    def _narrow_export(self, case: Case) -> None:
        if self._kind is not Format.ONNX:
            return
        if Format.PT2 not in case.models:
            self.found.evidence.append("With no model.pt2 to cut, there is no repro.")
            return
        from touchstone.reduce import torch_graph

        self._runner.tell("Exporting the torch program piece by piece")
        exporter = torch_graph.Exporter.of(case)
        for whole in oracle_checks.failing_exports(single_sets(case)):
            graph = torch_graph.TorchGraph(whole.case, exporter)
            everything = range(len(graph.nodes))
            if failure := oracle_checks.reproduce_export(
                graph.cut(everything), whole, self._runner
            ):
                alike = Symptom(failure.result, graph.names)
                self.reduction = Reduction(self._runner, failure, alike, oracle_checks.judge_export)
                kept = self.reduction.cut(graph, whole, everything)
                how = "does not export" if case.export_failures else "is exported wrongly"
                if kept:
                    self._name_node(graph, kept, self.reduction, f"{how} even on its own")
                return
        self.found.evidence.append("A new export of model.pt2 does not fail so: there is no repro.")

    def _examine_backend(self, whole: Case, result: Result) -> None:
        runner, found = self._runner, self.found
        found.evidence += behaviour.session_faults(result)
        reduction = self._reduce(FailingCase(whole, result))
        if len(whole.input_sets) > 1:
            attempts = (FailingCase(case, runner.check(case)) for case in single_sets(whole))
            alike = (each for each in attempts if each.result.verdict is result.verdict)
            if result.verdict is Verdict.MISMATCH:
                alone = max(alike, key=lambda failure: failure.severity, default=None)
            else:
                alone = next(alike, None)
            if not alone:
                found.evidence.append("Each input set passes alone: one run affects the next.")
                return
            reduction = self._reduce(alone)
        case, result = reduction.best.case, reduction.best.result
        is_of_values = result.verdict is Verdict.MISMATCH and not behaviour.session_faults(result)
        if is_of_values and not runner.reuses_fork:
            precision.examine(case, result, runner, found)
        self._try_optimizer(reduction)
        if not (graph := self._graph(case, result)):
            return
        reduction.symptom = Symptom(result, graph.names)
        runner.tell("Cutting the graph")
        nodes, suspects = set(range(len(graph.nodes))), []
        if isinstance(graph, OnnxGraph) and result.verdict is Verdict.MISMATCH:
            nodes -= graph.refused
            if found.culprit is not Culprit.OPTIMIZER:
                suspects = screen.suspects(graph, runner)
        if not (kept := reduction.cut(graph, reduction.best, sorted(nodes), suspects)):
            found.evidence.append("No piece of the model that can be judged fails in the same way.")
            return
        tripping = None
        if len(kept) > 1 and result.verdict is not Verdict.MISMATCH:
            tripping = next((i for i in kept if self._gives_wrong_values(graph, i)), None)
        if found.culprit is not Culprit.OPTIMIZER:
            self._blame_piece(graph, kept, reduction, case)
        self._find_node(graph, kept, tripping, reduction, case)

    def _reduce(self, failure: FailingCase) -> Reduction:
        self.reduction = Reduction(
            self._runner, failure, Symptom(failure.result), self._runner.check
        )
        return self.reduction

    def _try_optimizer(self, reduction: Reduction) -> bool:
        runner, found, case = self._runner, self.found, reduction.best.case
        if not (off := optimizer.off(runner)):
            return False
        if (result := runner.check(case, off)).verdict is not Verdict.PASS:
            if result.verdict is Verdict.ERROR and not reduction.symptom.shown_by(result):
                self._require_accepted(off, result)
            if not reduction.best.piece:
                how = "off" if optimizer.has_full_switch(runner) else "as far off as it goes,"
                found.evidence.append(f"It fails with the optimiser {how} too.")
            return False
        subject = "The failing piece" if reduction.best.piece else "It"
        outcome = "passes" if case.answers else "runs"
        found.blame(Culprit.OPTIMIZER, f"{subject} {outcome} with the optimiser off.")
        reduction.is_cured = lambda case: optimizer.cured_by(runner, case, found.workaround)
        optimizer.find_passes(runner, case, found, self._likely_passes)
        return True

    def _require_accepted(self, off: Options, failure: Result) -> None:
        """Raises InputError if the backend rejects the options that turn its optimiser off.

        A mistyped switch would otherwise read as a fault that the optimiser has no part in.
        """
        runner = self._runner
        if (
            self._kind is Format.ONNX
            and runner.outputs(identity_model())
            and not runner.outputs(identity_model(), off)
        ):
            raise InputError(f"{runner.backend.name} rejects its optimizer.off: {failure.message}")

    def _graph(self, case: Case, result: Result) -> Cuttable | None:
        """The model, ready to cut, unless nothing could be learned that way."""
        runner, found = self._runner, self.found
        if self._kind is Format.PT2:
            from touchstone.reduce import torch_graph  # torch is optional.

            return torch_graph.TorchGraph(case)
        model = model_files.load(case.models[Format.ONNX])
        if not _fits_one_file(model):
            found.evidence.append("A model of over 2 GB cannot be cut.")
            return None
        if result.verdict is not Verdict.MISMATCH and found.culprit is Culprit.UNKNOWN:
            trivial = "Identity" not in case.operators and runner.check_piece(identity_model(model))
            if trivial and Symptom(result).shown_by(trivial):
                found.evidence.append("A lone Identity node of this opset fails just the same.")
                return None
        runner.restamp(model)
        runner.tell("Computing each node's right value")
        return OnnxGraph(model, case.input_sets[0], runner.outputs)

    def _blame_piece(
        self, graph: Cuttable, kept: tuple[int, ...], reduction: Reduction, whole: Case
    ) -> None:
        found, case, verdict = self.found, reduction.best.case, reduction.best.result.verdict
        if self._try_optimizer(reduction):
            if not optimizer.cured_by(self._runner, whole, found.workaround):
                found.evidence.append("The workaround cures the piece, but not the whole model.")
            return
        path = case.models.get(Format.ONNX) if self._kind is Format.ONNX else None
        invalid = path and model_files.full_check(path)
        if verdict not in _ALWAYS_THE_BACKENDS and (invalid or not case.answers):
            why = invalid or "has no answer on the oracle either"
            found.evidence.append(f"The model or its inputs may be invalid: the piece {why}.")
        elif len(kept) > 1 and not self.cause and not optimizer.has_full_switch(self._runner):
            self._blame_together(graph, kept)
        elif verdict is Verdict.UNSUPPORTED:
            found.blame(Culprit.KERNEL, "The backend lacks a kernel: a limit, not a wrong answer.")
        else:
            found.culprit = Culprit.KERNEL

    def _blame_together(self, graph: Cuttable, kept: tuple[int, ...]) -> None:
        """Tells a bad fusion from wrong kernels, where the optimiser cannot be turned off."""
        runner, found = self._runner, self.found
        runner.tell("Making the values between those nodes outputs")
        with contextlib.suppress(Refused):
            opened = graph.cut_open(kept)
            trials = {"made outputs": opened}
            if runner.description.optimizer and isinstance(
                opened, OnnxPiece
            ):  # It is known to fuse.
                trials["multiplied by an input of 1"] = opened.kept_apart()
            for how, piece in trials.items():
                if (
                    runner.check(piece.complete(piece.draft(runner.new_folder()))).verdict
                    is Verdict.PASS
                ):
                    because = f"The failing nodes pass when the values between them are {how}."
                    found.blame(Culprit.OPTIMIZER, because)
                    return
        found.evidence.append(
            "The nodes fail only together, and the backend has no switch for an optimiser: "
            "nothing shows whether that or a kernel is at fault."
        )

    def _find_node(
        self,
        graph: Cuttable,
        kept: tuple[int, ...],
        suspect: int | None,
        reduction: Reduction,
        whole: Case,
    ) -> None:
        runner, found = self._runner, self.found
        if suspect is not None:
            found.node = graph.nodes[suspect]
            because = f"{found.node} gives wrong values on right inputs, which trips a later node."
            found.evidence.append(because)
        else:
            alone = "fails on its own, given the oracle's inputs"
            suspect = self._name_node(graph, kept, reduction, alone)
        if isinstance(graph, OnnxGraph) and (rest := graph.without(suspect)):
            runner.tell(f"Replacing {found.node} in the whole model")
            cured = runner.check_piece(rest, whole).verdict is Verdict.PASS
            outcome = "no longer fails" if cured else "still fails, so it has further faults"
            found.evidence.append(f"With the right value in its place, the model {outcome}.")

    def _gives_wrong_values(self, graph: Cuttable, index: int) -> bool:
        """Whether a node mismatches on its own. If so, it becomes the `cause`."""
        runner, piece = self._runner, graph.cut([index])
        with contextlib.suppress(Refused):
            case = piece.complete(piece.draft(runner.new_folder()))
            if (result := runner.check(case)).verdict is Verdict.MISMATCH:
                self.cause = Reduction(
                    runner, FailingCase(case, result, piece), Symptom(result), runner.check
                )
        return self.cause is not None

    def _name_node(
        self, graph: Cuttable, kept: tuple[int, ...], reduction: Reduction, alone: str
    ) -> int:
        found = self.found
        index, because = kept[0], alone
        if len(kept) > 1:
            together = ", ".join(graph.nodes[index].op_type for index in kept)
            found.evidence.append(f"No node fails on its own, but these do together: {together}.")
            self._runner.tell("Looking for the guilty node among them")
            index, because = localize.faulty_node(graph, kept, reduction)
        found.node = graph.nodes[index]
        found.evidence.append(f"{found.node} {because}.")
        return index


def _fits_one_file(model: onnx.ModelProto) -> bool:
    weights = sum(tensor.ByteSize() for tensor in model.graph.initializer)
    return weights < 0.95 * model_files.MAX_PROTO_BYTES
