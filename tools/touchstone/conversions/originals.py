"""The original's side of a comparison: its graph, its input sets, and what they allow."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from touchstone.cases import signature
from touchstone.cases.case import Case, Format, Freedom
from touchstone.cases.errors import InputError
from touchstone.cases.graphs import declare
from touchstone.cases.io import model_files, tensor_files
from touchstone.cases.signature import Port
from touchstone.check.subjects import Subject
from touchstone.conversions.pair import LoadedModel
from touchstone.goldens import golden
from touchstone.numerics.floats import round_to
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Value, Values, is_inexact, leaves
from touchstone.verdicts import outputs


class InputSet:
    """One input set. Its allowance costs a dozen runs, so it is found only when it is needed."""

    def __init__(self, subject: Subject, case: Case, index: int) -> None:
        self.inputs = case.input_sets[index]
        self._subject, self._index = subject, index
        self.case = case

    @functools.cached_property
    def golden(self) -> Case:
        """The original's golden for this input set alone. Raises Refused."""
        case = self.case
        answers = case.answers[self._index :][:1]
        alone = dataclasses.replace(case, input_sets=(self.inputs,), answers=answers)
        if case.oracle:
            return alone
        return self._subject.complete(dataclasses.replace(alone, freedom=Freedom()))

    def allows(self, actual: Values) -> bool:
        """Whether wide outputs are within the original's allowance, once they have its types."""
        expected = self.golden.answers[0].expected
        typed = {name: _typed(actual.get(name), like) for name, like in expected.items()}
        return not outputs.compare(self.golden, [typed], None)


def input_sets(
    subject: Subject, more: Iterable[Sequence[tensor_files.Source]], *, may_redraw: bool
) -> Iterator[InputSet]:
    """The subject's own input sets, and then those of `more`, which are read one by one.

    Args:
        may_redraw: Whether drawn inputs may be made more searching, as they are for a golden.
    """
    draft = subject.draft
    yield from _input_sets(subject, draft, may_redraw)
    inputs = ports(draft)[0]
    for sources in more:
        for each in tensor_files.read_sets(sources, inputs, "input"):
            yield from _input_sets(subject, dataclasses.replace(draft, input_sets=(each,)), False)


def _input_sets(subject: Subject, draft: Case, may_redraw: bool) -> Iterator[InputSet]:
    if not (may_redraw or draft.is_from_torch):
        case = golden.with_steps(golden.lifted(draft))
    else:
        freedom = draft.freedom if may_redraw else Freedom()
        case = subject.complete(dataclasses.replace(draft, freedom=freedom))
    return (InputSet(subject, case, index) for index in range(len(case.input_sets)))


def ports(case: Case) -> tuple[list[Port], list[Port]]:
    """A case's inputs and its outputs."""
    if case.is_from_torch:
        given = case.input_sets[0].items()
        inputs = [Port(n, dtype=x.dtype, shape=(None,) * x.ndim) for n, x in leaves(dict(given))]
        return inputs, list(map(Port, case.output_names))
    model = model_files.outline(case.models[Format.ONNX])
    return signature.all_inputs(model), signature.outputs(model)


def export(input_set: InputSet) -> onnx.ModelProto | None:
    """A torch module's ONNX export, if that gives the module's own outputs."""
    if Format.ONNX not in input_set.case.models:
        return None
    model = model_files.outline(input_set.case.models[Format.ONNX])
    try:
        side = LoadedModel(model)
        is_right = input_set.allows(side.evaluator.run_wide(side.taken(input_set.inputs)))
    except Refused:
        return None
    return model if is_right else None


def stand_in(input_set: InputSet) -> onnx.ModelProto:
    """A graph that gives a torch module's outputs for one input set, whatever it is fed."""
    given = [declare(name, x) for name, x in input_set.inputs.items()]
    graph = helper.make_graph([], "module", given, [])
    for name, y in input_set.golden.answers[0].expected.items():
        if not isinstance(y, np.ndarray):
            raise InputError(f"output {name!r} of the original is no tensor")
        value = numpy_helper.from_array(y)
        graph.node.append(helper.make_node("Constant", [], [name], value=value))
        graph.output.append(declare(name, y))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def _typed(value: Value, like: Value) -> Value:
    if isinstance(value, list) and isinstance(like, list) and len(value) == len(like):
        return list(map(_typed, value, like))
    if not (isinstance(value, np.ndarray) and isinstance(like, np.ndarray)):
        return value
    typed = round_to(value, like.dtype)
    return typed if is_inexact(like.dtype) or np.array_equal(typed, value) else value
