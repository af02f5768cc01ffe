"""The right answers for an ONNX model, with the error that each is allowed."""

import collections
import functools
from collections.abc import Callable, Sequence

import onnx

from touchstone.cases import graphs, progress
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.numerics.derivation import derive
from touchstone.numerics.runner import Results, Runner
from touchstone.numerics.runs import GoldenRun, Visitor
from touchstone.numerics.values import Values
from touchstone.oracle.graph.evaluator import Evaluator, Follower, Hook, Outputs, Step
from touchstone.oracle.graph.operations import hook_for
from touchstone.oracle.graph.operators import table

# For the time left: about how many runs an input set takes, and how many to find its blind spots.
_RUNS, _LOOKS = 8, 4


def onnx_answer(model: onnx.ModelProto | Evaluator, input_sets: Sequence[Values]) -> list[Answer]:
    """One answer for each input set.

    Raises:
        Refused: The oracle cannot stand by an answer for this model.
    """
    evaluator, answers = model if isinstance(model, Evaluator) else Evaluator(model), []
    for index, inputs in enumerate(input_sets):
        progress.expect(_RUNS * (len(input_sets) - index) + _LOOKS * len(input_sets))
        answers.append(Answer.of(derive(GraphRunner(evaluator, inputs))))
    return answers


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
    ) -> tuple[Outputs, Results]:
        return self._evaluator.run_together(
            self._inputs,
            self._hook(golden or (lambda operation: operation.outputs)),
            [Follower(self._hook(visitor)) for visitor in visitors],
            golden.forget_passed if golden else lambda: None,
        )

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
