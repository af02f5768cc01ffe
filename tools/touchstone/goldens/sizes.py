"""Finds sizes for the dimensions that a case leaves open.

The first ones must fit the model. A further input set has small, odd ones, since a size of 1 hides
every fault between rows, and a round one every fault in a kernel's remainder.
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import onnx

from touchstone.cases import input_hints, signature
from touchstone.cases.case import Case, Format, OpenSizes
from touchstone.cases.draws import Draw
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.inputs import MAX_INPUT_SETS, InputPlan
from touchstone.cases.io import model_files
from touchstone.cases.signature import Port
from touchstone.goldens.input_space import InputSpace, Sizes
from touchstone.numerics.refusals import RandomModel, Refused
from touchstone.numerics.values import Value, Values, is_float
from touchstone.oracle.graph.evaluator import Evaluator, Step

# For the first axis, the second and so on. They differ, so that no axis can pass for another.
_ODD = (3, 5, 7, 9)
_LARGER_ODD = (3, 5, 17, 33, 65)
_STRIDES = (2, 4, 8, 16, 32)
_USUAL = (2, 3, 4, 8, 16, 28, 64, 96, 128, 224, 256, 299, 384, 512, 1024)
# A search ends after so many runs, or once they have made so many elements.
_MOST_RUNS, _MOST_WORK = 200, 3 * 10**8
# No input grows past so many elements.
_LARGEST = 2**22

# A node costs the oracle as much time as so many elements do.
_NODE_WORK = 1000
# A constant with more elements is no shape, and a larger number in one is no size.
_LONGEST_SHAPE, _LARGEST_HINT = 8, 8192
_WINDOWS = ("AveragePool", "Conv", "LpPool", "MaxPool", "Slice")


class Fit(NamedTuple):
    """How well a model takes one input set.

    Attributes:
        nodes: How many nodes ran.
        misfits: How many nodes and outputs have too little to work on, or a shape that the model
            rules out.
        work: How many elements the run made.
        hints: Sizes that the node at which the run stopped may be asking for.
    """

    runs: bool
    nodes: int = 0
    misfits: int = 0
    work: int = 0
    hints: Sequence[int] = ()

    @property
    def rank(self) -> tuple[bool, int]:
        """A higher rank is nearer to fitting."""
        return self.runs, -self.misfits if self.runs else self.nodes


class Model(Protocol):
    """What a search needs of an ONNX graph or a torch module."""

    def draw(self, plan: InputPlan, ports: Sequence[Port]) -> Values:
        """The plan's first input set, with valid indices and masks."""

    def fit(self, inputs: Values) -> Fit: ...


def settled(draft: Case, model: Model, take_steps: Callable[[Case], Case]) -> Case:
    """The draft at sizes that fit, with its decoding steps and then an input set at odd sizes."""
    if not draft.freedom.sizes or draft.keeps_its_inputs:
        return take_steps(draft)
    draft = fitted(draft, model)
    case = _with_odd_set(take_steps(draft), draft, model)
    return dataclasses.replace(case, freedom=dataclasses.replace(case.freedom, sizes={}))


def fitted(draft: Case, model: Model) -> Case:
    """The draft, with other sizes in place of chosen ones that the model does not take."""
    input_sets, notes, found = list(draft.input_sets), list(draft.notes), dict[object, Sizes]()
    open_sizes = dict(draft.freedom.sizes)
    for index, first in draft.freedom.sizes.items():
        search = _SizeSearch(draft, index, model)
        if (key := repr((first.stated, first.chosen))) not in found:
            found[key] = search.fitting()
        if (sizes := found[key]) != first.chosen:
            input_sets[index] = search.draw(sizes)
            open_sizes[index] = dataclasses.replace(first, chosen=sizes)
            new = {_note({name: first.chosen[name]}): _note({name: sizes[name]}) for name in sizes}
            notes = [new.get(note, note) for note in notes]
    freedom = dataclasses.replace(draft.freedom, sizes=open_sizes)
    if open_sizes != draft.freedom.sizes:  # An axis that was 1 may now have to stay as it is.
        freedom = dataclasses.replace(freedom, inputs=dict.fromkeys(freedom.inputs, ()))
    return dataclasses.replace(
        draft, input_sets=tuple(input_sets), notes=tuple(notes), freedom=freedom
    )


def fitted_to_graph(draft: Case) -> Case:
    """`fitted`, for a caller that goes on with the first sizes if the oracle refuses the model."""
    if Format.ONNX in draft.models and draft.freedom.sizes and not draft.keeps_its_inputs:
        with contextlib.suppress(Refused):
            evaluator = Evaluator(model_files.outline(draft.models[Format.ONNX]))
            return fitted(draft, OnnxModel(evaluator))
    return draft


def _with_odd_set(case: Case, draft: Case, model: Model) -> Case:
    """`case` with one more input set, at small and odd sizes, if the model takes any such.

    Args:
        draft: The case before it took any decoding steps, which settle its sizes.
    """
    is_full = len(case.input_sets) >= MAX_INPUT_SETS or not draft.freedom.more_sets
    if is_full or not draft.freedom.sizes:
        return case
    search = _SizeSearch(draft, min(draft.freedom.sizes), model)
    if (sizes := search.odd()) == search.first:
        return case
    note = _note(sizes, f"input set {len(case.input_sets)} has ")
    return dataclasses.replace(
        case,
        input_sets=(*case.input_sets, search.draw(sizes)),
        answers=(),
        notes=(*case.notes, note),
    )


def _odd(names: Sequence[str]) -> Iterator[Sizes]:
    return (dict.fromkeys(names, size) for size in _LARGER_ODD)


def _odd_multiples(names: Sequence[str]) -> Iterator[Sizes]:
    """For a model that halves a size and doubles it again, as a U-Net does."""
    for stride in _STRIDES:
        yield {name: stride * odd for name, odd in zip(names, itertools.cycle(_ODD))}


def _note(sizes: Sizes, start: str = "") -> Note:
    return Note(NoteKind.CHOSEN_INPUT, start + ", ".join(f"{n} = {x}" for n, x in sizes.items()))


class _SizeSearch:
    """Tries one input set at other sizes."""

    def __init__(self, draft: Case, index: int, model: Model) -> None:
        self._open: OpenSizes = draft.freedom.sizes[index]
        self._like, self._model = draft.input_sets[index], model
        self._seed = (draft.seed or 0) + MAX_INPUT_SETS + index
        self._tried: dict[tuple[int, ...], Fit] = {}
        self.first: Sizes = self._open.chosen
        self._space = InputSpace(self._like, self._chosen_dimension)

    def draw(self, sizes: Sizes) -> Values:
        """Draws by the case's own plan, which keeps a decoder's inputs in agreement.

        Raises:
            InputError: Such sizes cannot be drawn.
        """
        draws, tensors = self._open.draws, self._space.tensors
        ports = [
            Port(name, dtype=x.dtype, shape=tuple(draws.get(name, x).shape or ()))
            for name, x in tensors.items()
        ]
        names = {size for port in ports for size in port.shape or ()}
        dims = {name: size for name, size in self._open.stated.items() if name in names}
        plan = InputPlan([{**tensors, **draws}], {**dims, **sizes}, seed=self._seed)
        return {**self._like, **self._model.draw(plan, ports)}

    def fitting(self) -> Sizes:
        """Changes sizes while that takes the model further. If it never runs, they all stay."""
        sizes = self.first
        while (fit := self._fit(sizes)).rank < (True, 0):
            usual = () if fit.runs else _USUAL
            values = dict.fromkeys((*fit.hints, *sizes.values(), *_LARGER_ODD[:2], *usual, 1))
            changes = self._changes(sizes, values)
            if not (better := next((x for x in changes if self._fit(x).rank > fit.rank), None)):
                break
            sizes = better
        return sizes if self._fit(sizes).runs else self.first

    def odd(self) -> Sizes:
        """Makes as many of the sizes odd as the model takes, and the rest odd times a stride."""
        first = self._fit(self.first)

        def fits(sizes: Sizes) -> bool:
            return self._fit(sizes).rank >= first.rank

        if not first.runs:
            return self.first
        by_axis = {name: _ODD[self._axis(name) % len(_ODD)] for name in self.first}
        for sizes in (by_axis, dict.fromkeys(self.first, _ODD[0])):
            if sizes != self.first and fits(sizes):
                return sizes
        found = self.first
        for options, group in itertools.product((_odd, _odd_multiples), self._groups(self.first)):
            if all(found[name] == self.first[name] for name in group):
                changed = ({**found, **option} for option in options(group))
                found = next((x for x in changed if x != found and fits(x)), found)
        return found

    def _changes(self, sizes: Sizes, values: Iterable[int]) -> Iterator[Sizes]:
        for value, group in itertools.product(values, self._groups(sizes)[::-1]):
            yield {**sizes, **dict.fromkeys(group, value)}

    def _groups(self, sizes: Sizes) -> list[tuple[str, ...]]:
        """The dimensions that may have to change together, most first; and then each alone."""
        alike = [tuple(name for name in sizes if sizes[name] == size) for size in sizes.values()]
        spatial = [tuple(name for name in group if self._axis(name) > 1) for group in alike]
        by_axis = [tuple(n for n in sizes if self._axis(n) == self._axis(name)) for name in sizes]
        groups = dict.fromkeys(filter(None, (*alike, *spatial, *by_axis, *zip(sizes))))
        return sorted(groups, key=len, reverse=True)

    def _axis(self, name: str) -> int:
        shapes = (list(draw.shape or ()) for draw in self._open.draws.values())
        return next(shape.index(name) for shape in shapes if name in shape)

    def _chosen_dimension(self, name: str, axis: int) -> str | None:
        shape = self._open.draws.get(name, Draw()).shape
        return str(shape[axis]) if shape and shape[axis] in self.first else None

    def _is_small(self, sizes: Sizes) -> bool:
        return not self._space.oversized(self._space.shapes(sizes), 1, _LARGEST)

    def _fit(self, sizes: Sizes) -> Fit:
        key, spent = tuple(sizes.values()), sum(fit.work for fit in self._tried.values())
        has_budget = len(self._tried) < 3 or (len(self._tried) < _MOST_RUNS and spent < _MOST_WORK)
        if key not in self._tried and has_budget and self._is_small(sizes):
            self._tried[key] = Fit(False)
            with contextlib.suppress(InputError):  # Such sizes cannot be drawn.
                inputs = self._like if sizes == self.first else self.draw(sizes)
                self._tried[key] = self._model.fit(inputs)
        return self._tried.get(key, Fit(False))


class OnnxModel:
    """A `Model` that is an ONNX graph."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._model = evaluator, evaluator.model

    def draw(self, plan: InputPlan, ports: Sequence[Port]) -> Values:
        plan, _ = input_hints.for_decoder(plan, self._model, steps=0)
        return input_hints.make(plan, ports, self._model)[0][0]

    def fit(self, inputs: Values) -> Fit:
        """Raises RandomModel, since no other size would cure that."""
        made: set[str] = set()
        lacking: list[int] = []
        work = 0

        def watch(step: Step) -> list[Value]:
            nonlocal work
            made.update(step.node.output)
            lacking.extend(_lacking(step))
            work += _NODE_WORK + sum(getattr(x, "size", 0) for x in (*step.inputs, *step.outputs))
            return step.outputs

        try:
            outputs = self._evaluator.run(inputs, watch)
        except RandomModel:
            raise
        except Refused:
            return Fit(False, len(made), 0, work, list(self._hints(made)))
        wrong = [
            port
            for port in signature.outputs(self._model)
            if isinstance(y := outputs[port.name], np.ndarray) and not port.fits_shape(y.shape)
        ]
        declared = [size for port in wrong for size in port.shape or () if isinstance(size, int)]
        return Fit(True, len(made), len(lacking) + len(wrong), work, lacking + declared)

    def _hints(self, made: set[str]) -> Iterator[int]:
        """The fixed sizes in the operands of the first node that did not run."""
        graph = self._model.graph
        constants = {tensor.name: tensor for tensor in graph.initializer}
        constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
        waiting = (node for node in graph.node if made.isdisjoint(node.output))
        data = made | {info.name for info in graph.input}
        stuck = next((n for n in waiting if (data - constants.keys()).intersection(n.input)), None)
        if not stuck:
            return
        makers = {name: node for node in graph.node for name in node.output}
        near = [*stuck.input, *(x for n in stuck.input if n in makers for x in makers[n].input)]
        groups = next((each.i for each in stuck.attribute if each.name == "group"), 1)
        found: list[int] = []
        for tensor in (constants[name] for name in near if name in constants):
            found += [size * groups for size in tensor.dims[1:2]] + list(tensor.dims)
            if tensor.data_type == tensor.INT64 and math.prod(tensor.dims) <= _LONGEST_SHAPE:
                numbers = onnx.numpy_helper.to_array(tensor).ravel().tolist()
                found += [abs(math.prod(numbers)), *numbers, *(each + 1 for each in numbers)]
        for port in (port for port in signature.inputs(self._model) if port.name in near):
            found += [size for size in port.shape or () if isinstance(size, int)]
        yield from (size for size in found if 1 < size <= _LARGEST_HINT)


def _lacking(step: Step) -> list[int]:
    """For each axis on which a node has too little data to work on, a size that may do.

    The oracle has an answer for such a node, but few engines do.
    """
    x, y = (next(iter(values), None) for values in (step.inputs, step.outputs))
    if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and x.size):
        return []
    if step.node.op_type in _WINDOWS:
        return [4 * max(x.shape)] if is_float(x.dtype) and not y.size else []
    attributes = {each.name: each for each in step.node.attribute}
    if step.node.op_type != "Pad" or "mode" not in attributes or attributes["mode"].s != b"reflect":
        return []
    _, pads, _, axes = (*step.inputs, None, None, None)[:4]
    ends = np.reshape(attributes["pads"].ints if pads is None else np.asarray(pads), (2, -1))
    sizes = np.array(x.shape) if axes is None else np.take(x.shape, np.asarray(axes))
    return [int(pad) + 1 for pad, size in zip(ends.max(0), sizes, strict=True) if pad >= size]
