"""Runs a case on PopART with its debug info captured, and checks both."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from touchstone.cases import graphs
from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.cases.io import model_files
from touchstone.cases.verdict import Verdict
from touchstone.popart.debug_info import checks
from touchstone.popart.graph import attributes, opset_of
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.process import PATIENT_START, Process
from touchstone.verdicts.result import Result

# PopART computes these as it reads the model, and makes no op of them.
_WITHOUT_CONTEXT = ("Constant", "ConstantOfShape", "Shape")


def capture(
    case: Case,
    backend: Backend,
    path: Path,
    expectation: checks.Expectation,
    check: Callable[[Case, Process], Result],
    *,
    builder: bool,
    timeout: float,
) -> tuple[Result, checks.Inspection | None]:
    """The case's result, and if it ran, what the checks find in the debug info left at `path`.

    Args:
        case: One that has been fitted to PopART.
        path: Ends in `.json` or `.cbor`, which chooses the format.
        check: Runs and judges a case.
        builder: Whether to make the model anew with PopART's Builder, once capture has started.
    """
    if Format.ONNX not in case.models:
        raise InputError(f"{case.name} does not fit PopART: {case.export_failures[Format.ONNX]}")
    model = model_files.load(case.models[Format.ONNX])
    options = {
        **backend.options,
        "debug_info": str(path.absolute()),
        "debug_format": path.suffix[1:],
    }
    if builder:
        options["builder"] = _recipe(model)
    path.unlink(missing_ok=True)
    with Process(dataclasses.replace(backend, options=options), timeout, PATIENT_START) as process:
        result = check(dataclasses.replace(case, gaps={}), process)
    if result.verdict is not Verdict.PASS and not result.verdict.has_differences:
        return result, None
    # The Builder chooses names of its own, so only a loaded model can be traced.
    return result, checks.check(path, expectation if builder else _traced(expectation, model))


def _traced(expectation: checks.Expectation, model: onnx.ModelProto) -> checks.Expectation:
    nodes = [
        n.name for n in graphs.all_nodes(model) if n.name and n.op_type not in _WITHOUT_CONTEXT
    ]
    tensors = [each.name for each in model.graph.input] + [t.name for t in model.graph.initializer]
    return dataclasses.replace(expectation, nodes=nodes, tensors=tensors)


def _recipe(model: onnx.ModelProto) -> dict[str, Any]:
    """The model as JSON, since PopART's process cannot have onnx to read it with."""
    graph = model.graph
    for node in graph.node:
        if len(node.output) > 1 or not all(node.input) or any(graphs.subgraphs(node)):
            raise InputError(
                f"`builder` cannot make this {node.op_type}: it takes only nodes with one output, "
                "no subgraph and no input left out"
            )
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return {
        "opset": opset_of(model),
        "inputs": [
            {
                "name": each.name,
                "type": onnx.TensorProto.DataType.Name(each.type.tensor_type.elem_type),
                "shape": [size.dim_value for size in each.type.tensor_type.shape.dim],
            }
            for each in graph.input
        ],
        "initializers": [
            {"name": name, "dtype": value.dtype.name, "values": value.tolist()}
            for name, value in weights.items()
        ],
        "nodes": [
            {
                "name": node.name,
                "operator": node.op_type,
                "inputs": list(node.input),
                "output": node.output[0],
                "attributes": attributes(node),
            }
            for node in graph.node
        ],
        "outputs": [each.name for each in graph.output],
    }
