"""Puts torch's ONNX exporters on trial, with the oracle in place of a backend."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable
from importlib import metadata

import torch

from touchstone.authoring.declaration import DEFAULT_OPSET
from touchstone.authoring.torch import exporters
from touchstone.cases import graphs
from touchstone.cases.case import Case, Format
from touchstone.cases.io import model_files
from touchstone.cases.torch_tensors import from_numpy
from touchstone.cases.verdict import Verdict
from touchstone.explain import expected
from touchstone.explain.lab import Lab
from touchstone.explain.pieces import Piece
from touchstone.explain.reduction import Failure
from touchstone.explain.symptom import UNDEFINED, Symptom
from touchstone.oracle.graph.errors import Refused, Undefined
from touchstone.verdicts import outputs
from touchstone.verdicts.result import Result


@dataclasses.dataclass(frozen=True)
class Exporter:
    dynamo: bool
    opset: int

    @classmethod
    def of(cls, case: Case) -> "Exporter":
        """The one that made the case's ONNX model, or failed to."""
        if Format.ONNX not in case.models:
            suffix = re.search(r"_opset(\d+)$", case.name)  # As a source names such variants.
            return cls(False, int(suffix[1])) if suffix else cls(True, DEFAULT_OPSET)
        model = model_files.load_graph(case.models[Format.ONNX])
        remarks = (entry.key for info in model.graph.input for entry in info.metadata_props)
        opsets = {entry.domain: entry.version for entry in model.opset_import}
        return cls(any(key.startswith("pkg.torch") for key in remarks), opsets[""])

    def add_export(
        self, case: Case, module: torch.nn.Module, program: torch.export.ExportedProgram
    ) -> Case:
        path = case.models[Format.PT2].with_name(Format.ONNX.file_name)
        static: exporters.DynamicAxes = {name: {} for name in case.input_sets[0]}
        names = case.output_names
        try:
            if self.dynamo:
                exporters.dynamo(program, path, static, names, self.opset)
            else:
                example = [from_numpy(value) for value in case.input_sets[0].values()]
                exporters.torchscript(module, example, path, static, names, self.opset)
            failure = model_files.full_check(path)
        except Exception as error:
            failure = exporters.causes(error)
        if failure:
            return dataclasses.replace(case, export_failures={Format.ONNX: failure})
        operators = graphs.operators(model_files.load_graph(path))
        models = case.models | {Format.ONNX: path}
        return dataclasses.replace(case, models=models, operators=operators)


def judge(case: Case) -> Result:
    """Whether the export exists and, on the oracle, gives torch's values. Raises Refused."""
    versions = {name: metadata.version(name) for name in ("torch", "onnxscript")}
    result = Result(case.name, "torch.onnx.export", Verdict.PASS, versions=versions)
    if failure := case.export_failures.get(Format.ONNX):
        innermost = failure.partition("\n")[0].removeprefix("fails ONNX's full check: ")
        return dataclasses.replace(result, verdict=Verdict.ERROR, message=innermost, log=failure)
    try:
        actual = expected.graph_outputs(case)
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


def failures(sets: Iterable[Case]) -> list[Failure]:
    """Those of a case's input sets on which its export fails, the grossest first."""
    found = []
    for case in sets:
        with contextlib.suppress(Refused):
            if (result := judge(case)).verdict is not Verdict.PASS:
                found.append(Failure(case, result))
    return sorted(found, key=lambda failure: -failure.severity)


def reproduce(piece: Piece, original: Failure, lab: Lab) -> Failure | None:
    """The failure of a new export of `piece`, if it is like that of the original's export."""
    with contextlib.suppress(Refused):
        case = piece.draft(lab.new_folder())
        if recorded := original.case.export_failures.get(Format.ONNX):  # A part of the message.
            result = judge(case)
            recorded = recorded.removeprefix("the model ")
            told = Symptom(dataclasses.replace(result, message=recorded)).told_in(result.log)
            alike = result.verdict is Verdict.ERROR and (told or recorded in result.log)
        else:
            result = judge(case := piece.complete(case))
            alike = Symptom(original.result).shown_by(result)
        return Failure(case, result, piece) if alike else None
    return None
