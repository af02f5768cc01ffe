"""Makes room for an export that rounds more often than the module that it came from.

Torch computes a fused float16 operator in float32 and rounds once. Its export may be five nodes,
each of which rounds to float16. In float32 the rule for fused operators already covers that.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx

from touchstone.cases.golden import Answer
from touchstone.numerics.judge import agree
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Tensor, Values, describe, leaves
from touchstone.oracle.answer import onnx_answer

# An export may widen an allowance this many times at most: an unstable one is a wrong one.
MOST_GROWTH = 4

_HALF_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def with_export_noise(
    answers: list[Answer], export: onnx.ModelProto, input_sets: Sequence[Values]
) -> list[Answer]:
    """`answers`, with more error allowed only if the export, run exactly, already passes them."""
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
        label: dataclasses.replace(own, error=_larger(own.error, exported.allowances[label].error))
        for label, own in answer.allowances.items()
    }
    return dataclasses.replace(answer, allowances=allowances)


def _larger(own: Tensor | None, exported: Tensor | None) -> Tensor | None:
    if own is None or exported is None:
        return own
    with np.errstate(over="ignore"):
        return np.asarray(np.clip(exported, own, MOST_GROWTH * own))
