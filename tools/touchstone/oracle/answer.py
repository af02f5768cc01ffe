"""The right answers for an ONNX model, with the error that each is allowed."""

import collections
import functools
from collections.abc import Sequence

import onnx

from touchstone.cases import graphs
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.values import Values
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.operators import table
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


def precision_notes(model: onnx.ModelProto) -> tuple[Note, ...]:
    """A note for each way in which nodes ask for less precision than their types have."""
    nodes = collections.defaultdict(list)
    for node in graphs.all_nodes(model):
        records = table.records(node.domain, node.op_type).values()
        for words in {each.coarseness(node) for each in records} - {None}:
            nodes[words].append(graphs.describe(node))
    return tuple(
        Note(NoteKind.LOWER_PRECISION, f"{first}{f' and {len(rest)} more' * bool(rest)}: {words}")
        for words, (first, *rest) in nodes.items()
    )
