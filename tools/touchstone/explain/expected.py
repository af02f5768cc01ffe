"""Experiments on the oracle alone: whether the expected values and the export are right."""

import dataclasses
from collections.abc import Sequence

from touchstone.cases.case import PENDING, Case, Format
from touchstone.cases.io import model_files
from touchstone.goldens import golden
from touchstone.numerics.refusals import Refused, Undefined
from touchstone.numerics.runs import stepwise_run
from touchstone.numerics.values import Values
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.operations import hook_for
from touchstone.verdicts import outputs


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
