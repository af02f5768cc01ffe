"""The right answers for a torch module, with the error that each is allowed."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import onnx
import torch

from touchstone.cases import writes
from touchstone.cases.golden import Answer
from touchstone.numerics.derivation import derive
from touchstone.numerics.judge import Allowance, agree
from touchstone.numerics.refusals import Refused
from touchstone.numerics.runs import OneByOne
from touchstone.numerics.values import Tensor, Values, describe, leaves
from touchstone.numerics.whole_error import Limits
from touchstone.oracle.answer import onnx_answer
from touchstone.oracle.eager.program import Program

# An export may widen an allowance this many times at most: an unstable one is a wrong one.
MOST_GROWTH = 4

_HALF_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def torch_answer(
    module: torch.nn.Module,
    input_sets: Sequence[Values],
    output_names: Sequence[str],
    export: onnx.ModelProto | None = None,
) -> list[Answer]:
    """One answer for each input set, from torch's own operators in float64.

    Args:
        input_sets: Each is passed positionally, in order.
        output_names: One for each leaf of the module's result that is not None.
        export: The graph that backends will run. It never changes the expected values.

    Raises:
        RandomModel: The module draws random numbers.
        Refused: It uses something that does not run in float64.
    """
    program = Program(module, output_names)
    answers = [answer_of(program, inputs) for inputs in input_sets]
    if export is not None:
        answers = _with_export_noise(answers, export, input_sets)
    # Writes get runs of their own, so that they have no bearing on what the outputs are allowed.
    writer = Program(module, [*output_names, *program.written]) if program.written else None
    return [
        dataclasses.replace(answer, writes=_writes(writer, inputs, answer))
        for answer, inputs in zip(answers, input_sets, strict=True)
    ]


def answer_of(program: Program, inputs: Values) -> Answer:
    runner = OneByOne(program.run(inputs), functools.partial(program.run_wide, inputs))
    return Answer.of(derive(runner, other_ways=program.other_orders(inputs))).within(program.bounds)


def _writes(writer: Program | None, inputs: Values, of_outputs: Answer) -> Answer:
    if writer is None:
        return Answer({})
    answer = answer_of(writer, inputs)
    notes = tuple(note for note in answer.notes if note not in of_outputs.notes)
    return dataclasses.replace(writes.part(answer, written=True), notes=notes)


def _with_export_noise(
    answers: list[Answer], export: onnx.ModelProto, input_sets: Sequence[Values]
) -> list[Answer]:
    """`answers`, with more error allowed only if the export, run exactly, already passes them.

    Torch computes a fused float16 operator in float32 and rounds once. Its export may be five
    nodes, each of which rounds to float16. In float32 the rule for fused operators covers that.
    """
    if not _uses_half_precision(export):
        return answers
    names = {info.name for info in export.graph.input}  # Exporters drop unused inputs.
    used = [{name: x for name, x in inputs.items() if name in names} for inputs in input_sets]
    try:
        exported = onnx_answer(export, used)
    except Refused:
        return answers
    pairs = list(zip(answers, exported, strict=True))
    if not all(_agrees(*pair) for pair in pairs):
        return answers
    return [_widened(*pair) for pair in pairs]


def _uses_half_precision(model: onnx.ModelProto) -> bool:
    graph = model.graph
    types = {info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}
    types |= {tensor.data_type for tensor in graph.initializer}
    types |= {a.i for node in graph.node for a in node.attribute if a.name == "to"}
    return not types.isdisjoint(_HALF_TYPES)


def _agrees(answer: Answer, exported: Answer) -> bool:
    theirs = dict(leaves(exported.expected))
    for label, expected in leaves(answer.expected):
        if describe(theirs.get(label)) != describe(expected):
            return False
        error = answer.allowances[label].error
        if error is not None and not agree(theirs[label], expected, error).all():
            return False
    return True


def _widened(answer: Answer, exported: Answer) -> Answer:
    allowances = {
        label: _joined(own, exported.allowances[label]) for label, own in answer.allowances.items()
    }
    return dataclasses.replace(answer, allowances=allowances)


def _joined(own: Allowance, exported: Allowance) -> Allowance:
    whole = own.whole
    if whole and exported.whole:
        spread = _larger(whole.spread, exported.whole.spread)
        whole = Limits(spread, np.maximum(whole.table, exported.whole.table))
    error = (
        own.error
        if own.error is None or exported.error is None
        else _larger(own.error, exported.error)
    )
    return dataclasses.replace(own, error=error, whole=whole)


def _larger(own: Tensor, exported: Tensor) -> Tensor:
    with np.errstate(over="ignore"):
        return np.asarray(np.clip(exported, own, MOST_GROWTH * own))
