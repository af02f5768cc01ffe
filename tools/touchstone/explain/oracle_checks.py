"""Experiments on the oracle alone: whether the expected values and the export are right.

To judge torch's ONNX exporters, the oracle takes the place of a backend.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from importlib import metadata

from touchstone.cases.case import PENDING, Case, Format
from touchstone.cases.io import model_files
from touchstone.cases.verdict import Verdict
from touchstone.explain.backend_runner import BackendRunner
from touchstone.explain.reduction import FailingCase
from touchstone.explain.symptom import UNDEFINED, Symptom
from touchstone.goldens import golden
from touchstone.numerics.refusals import Refused, Undefined
from touchstone.numerics.runs import stepwise_run
from touchstone.numerics.values import Values
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.operations import hook_for
from touchstone.reduce.pieces import Piece
from touchstone.verdicts import outputs
from touchstone.verdicts.result import Result


def from_oracle(case: Case, kind: Format) -> Case:
    """The case with the oracle's answers for one of its models. Raises Refused."""
    draft = dataclasses.replace(case, answers=(), oracle=PENDING, tolerances=(), notes=(), gaps={})
    if kind is Format.PT2:
        from touchstone.reduce import torch_graph  # torch is optional, and slow to import.

        return torch_graph.program_golden(draft)
    return golden.onnx_answers(dataclasses.replace(draft, models={kind: case.models[kind]}))


def graph_outputs(case: Case, *, rounded: bool = False) -> list[Values]:
    """What the ONNX graph gives on the oracle: exactly, or `rounded` to its type at each node."""
    model = model_files.load(case.models[Format.ONNX])
    evaluator, names = Evaluator(model), {info.name for info in model.graph.input}
    hook = hook_for(stepwise_run) if rounded else None
    used = ({k: v for k, v in inputs.items() if k in names} for inputs in case.input_sets)
    return [evaluator.run(inputs, hook) for inputs in used]


def why_undefined(case: Case) -> Undefined | None:
    """Why the spec gives the ONNX graph no result, if the oracle gets far enough to see that."""
    try:
        graph_outputs(case)
    except Refused as refusal:
        return refusal if isinstance(refusal, Undefined) else None
    return None


def model_outputs(case: Case, kind: Format) -> list[Values]:
    if kind is Format.ONNX:
        return graph_outputs(case)
    return [answer.expected for answer in from_oracle(case, kind).answers]


def departure(case: Case, output_sets: Sequence[Values], backend: str | None) -> str | None:
    """How some outputs first differ from what the case expects, if they do."""
    return next(map(str, outputs.compare(case, output_sets, backend)), None)


def judge_export(case: Case) -> Result:
    """Whether the export exists and, on the oracle, gives torch's values. Raises Refused."""
    versions = {name: metadata.version(name) for name in ("torch", "onnxscript")}
    result = Result(case.name, "torch.onnx.export", Verdict.PASS, versions=versions)
    if failure := case.export_failures.get(Format.ONNX):
        innermost = failure.partition("\n")[0].removeprefix("fails ONNX's full check: ")
        return dataclasses.replace(result, verdict=Verdict.ERROR, message=innermost, log=failure)
    try:
        actual = graph_outputs(case)
    except Undefined as refusal:
        return dataclasses.replace(result, verdict=Verdict.ERROR, message=f"{UNDEFINED}{refusal}")
    if case.answers and (found := outputs.compare(case, actual, None)):
        return dataclasses.replace(
            result,
            verdict=Verdict.MISMATCH,
            message=str(found[0]),
            differences=found,
            actual=actual,
        )
    return result


def failing_exports(sets: Iterable[Case]) -> list[FailingCase]:
    """Those of a case's input sets on which its export fails, the grossest first."""
    found = []
    for case in sets:
        with contextlib.suppress(Refused):
            if (result := judge_export(case)).verdict is not Verdict.PASS:
                found.append(FailingCase(case, result))
    return sorted(found, key=lambda failure: -failure.severity)


def reproduce_export(
    piece: Piece, original: FailingCase, runner: BackendRunner
) -> FailingCase | None:
    """The failure of a new export of `piece`, if it is like that of the original's export."""
    with contextlib.suppress(Refused):
        case = piece.draft(runner.new_folder())
        if recorded := original.case.export_failures.get(Format.ONNX):  # A part of the message.
            result = judge_export(case)
            recorded = recorded.removeprefix("the model ")
            told = Symptom(dataclasses.replace(result, message=recorded)).told_in(result.log)
            alike = result.verdict is Verdict.ERROR and (told or recorded in result.log)
        else:
            result = judge_export(case := piece.complete(case))
            alike = Symptom(original.result).shown_by(result)
        return FailingCase(case, result, piece) if alike else None
    return None
