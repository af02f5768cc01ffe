"""The error that a model is allowed on a backend that computes in less than float32."""

import dataclasses
import functools
import importlib.util
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from touchstone.cases.golden import Answer
from touchstone.numerics.derivation import derive
from touchstone.numerics.floats import Precision
from touchstone.numerics.reduced_precision import ReducedPrecision
from touchstone.numerics.refusals import Refused
from touchstone.numerics.runner import OneByOne
from touchstone.numerics.runs import Run, Visitor
from touchstone.numerics.values import Values, leaves
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.operations import hook_for


def graph_answers(
    model: onnx.ModelProto, input_sets: Sequence[Values], kind: Precision
) -> Iterator[Answer]:
    """Raises Refused."""
    evaluator, names = Evaluator(model), {info.name for info in model.graph.input}

    def run(inputs: Values, visitor: Visitor) -> Values:
        return evaluator.run_wide(inputs, hook_for(visitor))

    for given in input_sets:
        used = {name: value for name, value in given.items() if name in names}
        yield _answer(evaluator.run(used), functools.partial(run, used), kind)


def program_answers(
    path: Path, input_sets: Sequence[Values], output_names: Sequence[str], kind: Precision
) -> Iterator[Answer]:
    """Raises Refused."""
    if not importlib.util.find_spec("torch"):
        raise Refused("the case has no ONNX graph, and there is no torch here to run its program")
    from touchstone.cases import torch_files, torch_programs
    from touchstone.oracle.eager.program import Program

    program = Program(torch_programs.FlatProgram(torch_files.load(path)), output_names)
    for inputs in input_sets:
        yield _answer(program.run(inputs), functools.partial(program.run_wide, inputs), kind)


def _answer(expected: Values, run: Run, kind: Precision) -> Answer:
    """For a model that gives `expected`, and that `run` shows to a visitor in float64."""
    coarse = ReducedPrecision(kind)
    answer = Answer.of(derive(OneByOne(expected, lambda visitor: run(coarse(visitor)))))
    allowances = dict(answer.allowances)
    for label, tensor in leaves(expected):
        if tensor.dtype == np.float32 and (error := allowances[label].error) is not None:
            wider = np.asarray(error + coarse.last_places(tensor))
            allowances[label] = dataclasses.replace(allowances[label], error=wider)
    return dataclasses.replace(answer, allowances=allowances)
