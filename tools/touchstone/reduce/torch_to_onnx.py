"""Exports the pieces of a torch program to ONNX, in the way that the whole was."""

import dataclasses
import re

import torch

from touchstone.authoring.declaration import DEFAULT_OPSET
from touchstone.authoring.torch import exporters
from touchstone.cases import graphs
from touchstone.cases.case import Case, Format
from touchstone.cases.io import model_files
from touchstone.cases.torch_tensors import from_numpy


@dataclasses.dataclass(frozen=True)
class Exporter:
    """One of torch's two ONNX exporters, and the opset that it is asked for."""

    dynamo: bool
    opset: int

    @classmethod
    def of(cls, case: Case) -> "Exporter":
        """The exporter that made the case's ONNX model, or failed to."""
        if Format.ONNX not in case.models:
            suffix = re.search(r"_opset(\d+)$", case.name)  # As a source names such variants.
            return cls(False, int(suffix[1])) if suffix else cls(True, DEFAULT_OPSET)
        model = model_files.load_graph(case.models[Format.ONNX])
        on_inputs = (entry for info in model.graph.input for entry in info.metadata_props)
        remarks = (entry.key for entry in (*model.graph.metadata_props, *on_inputs))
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
