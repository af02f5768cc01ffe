"""The right answers for an ONNX model, with the error that each is allowed."""

import functools
from collections.abc import Sequence

import onnx

from touchstone.cases.golden import Answer
from touchstone.cases.values import Values
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.noise.allowance import derive_answer
from touchstone.oracle.noise.onnx_operations import hook_for
from touchstone.oracle.noise.runs import Visitor


def onnx_answer(model: onnx.ModelProto, input_sets: Sequence[Values]) -> list[Answer]:
    """One answer for each input set.

    Raises:
        Refused: The oracle cannot stand by an answer for this model.
    """
    evaluator = Evaluator(model)

    def run(inputs: Values, visitor: Visitor) -> Values:
        return evaluator.run_wide(inputs, hook_for(visitor))

    return [
        derive_answer(evaluator.run(inputs), functools.partial(run, inputs))
        for inputs in input_sets
    ]
