"""The right answers for a torch module, with the error that each is allowed."""

import dataclasses
import functools
from collections.abc import Sequence

import onnx
import torch

from touchstone.cases import writes
from touchstone.cases.golden import Answer
from touchstone.numerics.derivation import derive
from touchstone.numerics.runner import OneByOne
from touchstone.numerics.values import Values
from touchstone.oracle.eager.program import Program
from touchstone.oracle.exports import with_export_noise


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
    answers = [_answer(program, inputs) for inputs in input_sets]
    if export is not None:
        answers = with_export_noise(answers, export, input_sets)
    # Writes get runs of their own, so that they have no bearing on what the outputs are allowed.
    writer = Program(module, [*output_names, *program.written]) if program.written else None
    return [
        dataclasses.replace(answer, writes=_writes(writer, inputs, answer))
        for answer, inputs in zip(answers, input_sets, strict=True)
    ]


def _answer(program: Program, inputs: Values) -> Answer:
    runner = OneByOne(program.run(inputs), functools.partial(program.run_wide, inputs))
    return Answer.of(derive(runner, other_ways=program.other_orders(inputs)))


def _writes(writer: Program | None, inputs: Values, of_outputs: Answer) -> Answer:
    if writer is None:
        return Answer({})
    answer = _answer(writer, inputs)
    notes = tuple(note for note in answer.notes if note not in of_outputs.notes)
    return dataclasses.replace(writes.part(answer, written=True), notes=notes)
