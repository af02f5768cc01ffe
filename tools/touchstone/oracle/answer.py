"""The right answers for an ONNX model, and for any model on a backend of reduced precision."""

import collections
import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from touchstone.cases import graphs, progress, traits
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.numerics.derivation import derive
from touchstone.numerics.floats import Precision
from touchstone.numerics.operation import Bounds
from touchstone.numerics.reduced_precision import ReducedPrecision
from touchstone.numerics.refusals import Refused
from touchstone.numerics.runs import GoldenRun, OneByOne, Results, Run, Runner, Visitor
from touchstone.numerics.values import Values, leaves
from touchstone.oracle.graph.evaluator import Evaluator, Follower, GraphOutputs, Hook, Step
from touchstone.oracle.graph.operations import hook_for, is_visited
from touchstone.oracle.graph.operators import table

# For the time left: about how many runs an input set takes, and how many to find its blind spots.
_RUNS, _LOOKS = 8, 4


def onnx_answer(model: onnx.ModelProto | Evaluator, input_sets: Sequence[Values]) -> list[Answer]:
    """One answer for each input set.

    Raises:
        Refused: The oracle cannot stand by an answer for this model.
    """
    evaluator, answers = model if isinstance(model, Evaluator) else Evaluator(model), []
    ranges = dict(_output_ranges(evaluator.model))
    for index, inputs in enumerate(input_sets):
        progress.expect(_RUNS * (len(input_sets) - index) + _LOOKS * len(input_sets))
        answers.append(Answer.of(derive(GraphRunner(evaluator, inputs))).within(ranges))
    return answers


def _output_ranges(model: onnx.ModelProto) -> Iterator[tuple[str, Bounds]]:
    """The range of each output whose values are those of an operator that has one."""
    makers = {node.output[0]: node for node in model.graph.node if node.output}
    for info in model.graph.output:
        node = makers.get(info.name)
        while node and (traits.of(node.op_type).moves_values or node.op_type == "Cast"):
            node = makers.get(node.input[0])
        records = table.records(node.domain, node.op_type) if node else {}
        if records and (bounds := records[max(records)].bounds):
            yield info.name, bounds


class GraphRunner(Runner):
    """Runs an ONNX model. `change` may replace each step before a visitor sees it."""

    def __init__(
        self, evaluator: Evaluator, inputs: Values, change: Callable[[Step], Step] | None = None
    ) -> None:
        super().__init__()
        self._evaluator, self._inputs, self._change = evaluator, inputs, change

    def start(self, visitors: Sequence[Visitor]) -> tuple[Values, Values, Results]:
        outputs, results = self._together(visitors, self.golden)
        return outputs.declared(), outputs.wide(), results

    def follow(self, visitors: Sequence[Visitor], golden: GoldenRun | None = None) -> Results:
        if self.golden.is_whole or (len(visitors) < 2 and not golden):
            run = functools.partial(self._evaluator.run_wide, self._inputs)
            return [functools.partial(run, self._hook(visitor)) for visitor in visitors]
        return self._together(visitors, golden)[1]

    def _together(
        self, visitors: Sequence[Visitor], golden: GoldenRun | None
    ) -> tuple[GraphOutputs, Results]:
        return self._evaluator.run_together(
            self._inputs,
            self._hook(golden or (lambda operation: operation.outputs)),
            [self._follower(visitor) for visitor in visitors],
            golden.forget_passed if golden else lambda: None,
        )

    def _follower(self, visitor: Visitor) -> Follower:
        hook = self._hook(visitor)
        return Follower(hook) if self._change else Follower(hook, acts_on=is_visited)

    def _hook(self, visitor: Visitor) -> Hook:
        hook, change = hook_for(visitor), self._change
        return (lambda step: hook(change(step))) if change else hook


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


def reduced_graph_answers(
    model: onnx.ModelProto, input_sets: Sequence[Values], kind: Precision
) -> Iterator[Answer]:
    """What a backend that computes in `kind` is allowed on a graph. Raises Refused."""
    evaluator, names = Evaluator(model), {info.name for info in model.graph.input}

    def run(inputs: Values, visitor: Visitor) -> Values:
        return evaluator.run_wide(inputs, hook_for(visitor))

    for given in input_sets:
        used = {name: value for name, value in given.items() if name in names}
        yield _reduced_answer(evaluator.run(used), functools.partial(run, used), kind)


def reduced_program_answers(
    path: Path, input_sets: Sequence[Values], output_names: Sequence[str], kind: Precision
) -> Iterator[Answer]:
    """What a backend that computes in `kind` is allowed on a `.pt2` program. Raises Refused."""
    if not importlib.util.find_spec("torch"):
        raise Refused("the case has no ONNX graph, and there is no torch here to run its program")
    from touchstone.cases import torch_files, torch_programs
    from touchstone.oracle.eager.program import Program

    program = Program(torch_programs.FlatProgram(torch_files.load(path)), output_names)
    for inputs in input_sets:
        yield _reduced_answer(
            program.run(inputs), functools.partial(program.run_wide, inputs), kind
        )


def _reduced_answer(expected: Values, run: Run, kind: Precision) -> Answer:
    """For a model that gives `expected`, and that `run` shows to a visitor in float64."""
    coarse = ReducedPrecision(kind)
    answer = Answer.of(
        derive(OneByOne(expected, lambda visitor: run(coarse(visitor))), precision=kind)
    )
    allowances = dict(answer.allowances)
    for label, tensor in leaves(expected):
        if tensor.dtype == np.float32 and (error := allowances[label].error) is not None:
            wider = np.asarray(error + coarse.last_places(tensor))
            allowances[label] = dataclasses.replace(allowances[label], error=wider)
    return dataclasses.replace(answer, allowances=allowances)
