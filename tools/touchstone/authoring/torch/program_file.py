"""A case from a `.pt2` file. Loading one runs code, so it must come from someone trusted."""

import dataclasses
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from touchstone.authoring.declaration import DEFAULT_OPSET, Declaration
from touchstone.authoring.file_case import FileOptions
from touchstone.authoring.torch import exporters, indices, module_ports
from touchstone.cases import graphs, torch_files, torch_tensors
from touchstone.cases.case import Case, Format
from touchstone.cases.decoding import decoder, first
from touchstone.cases.decoding.decoder import Decoder
from touchstone.cases.errors import InputError
from touchstone.cases.io import files, model_files
from touchstone.cases.signature import Port
from touchstone.cases.torch_programs import FlatProgram


def draft(
    path: Path, options: FileOptions, export_to: Path | None
) -> tuple[Case, FlatProgram, Decoder | None]:
    """The case, its module, and its cache. With `export_to`, it gets an ONNX model if it can."""
    program = _load(path)
    module = FlatProgram(program)
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
    inputs = [_port(name, examples[name]) for name in module.input_names]
    results = [r for r in program.graph_signature.user_outputs if r is not None]
    everything = pytree.tree_unflatten(
        program.graph_signature.user_outputs, program.call_spec.out_spec
    )
    names = module_ports.output_keys(
        everything, module.input_names
    ) or exporters.default_output_names(len(results))
    outputs = [_port(name, examples.get(str(r))) for name, r in zip(names, results, strict=True)]
    tensors = [t for t in pytree.tree_leaves(program.example_inputs) if torch.is_tensor(t)]
    stored = dict(zip(module.input_names, map(torch_tensors.to_numpy, tensors), strict=False))

    specs, interpreted = options.interpret(inputs, outputs, stored or None)
    declaration = Declaration(path.stem, str(path), interpreted)
    found = decoder.find(inputs, outputs)
    if options.steps:
        decoder.for_steps(found)
    plan = declaration.plan(specs)
    plan, moments = first.planned(found, plan, options.steps) if found else (plan, ())
    input_sets, notes = indices.draw(plan, inputs, lambda: module)
    case = Case(
        path.stem,
        {Format.PT2: path},
        input_sets,
        tuple(names),
        notes=(*moments, *notes),
        freedom=module_ports.float_freedom(plan, inputs, input_sets),
    )
    if export_to:
        case = _with_export(case, _load(path), export_to)
    return declaration.apply_options(case, outputs, "onnxscript", "torch"), module, found


def _load(path: Path) -> torch.export.ExportedProgram:
    with files.blame(path):
        if not zipfile.is_zipfile(path):
            files.read_bytes(path, 1 << 40)  # This names a missing file or a Git LFS pointer.
            raise InputError("empty, cut off, or not a .pt2 file")
        try:
            with exporters.quiet():  # torch logs a traceback when loading fails.
                return torch_files.load(path)
        except Exception as error:
            raise InputError(f"torch.export.load cannot read it: {error}") from error


def _with_export(case: Case, program: torch.export.ExportedProgram, path: Path) -> Case:
    no_names: exporters.DynamicAxes = {name: {} for name in case.input_sets[0]}
    try:
        exporters.dynamo(program, path, no_names, case.output_names, DEFAULT_OPSET)
        failure = model_files.full_check(path)
    except Exception as error:
        files.require_space(exporters.causes(error))
        failure = exporters.causes(error).partition("\n")[0]
    if failure:
        return dataclasses.replace(case, export_failures={Format.ONNX: failure})
    operators = graphs.operators(model_files.outline(path))
    return dataclasses.replace(case, models=case.models | {Format.ONNX: path}, operators=operators)


def _port(name: str, example: Any) -> Port:
    if not torch.is_tensor(example):
        return Port(name)
    dtype = torch_tensors.to_numpy(torch.empty(0, dtype=example.dtype)).dtype
    shape = tuple(size if isinstance(size, int) else str(size) for size in example.shape)
    return Port(name, dtype=dtype, shape=shape)
