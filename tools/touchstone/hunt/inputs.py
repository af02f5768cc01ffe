"""Trials of a user's own models: other sizes, and other kinds of values."""

import copy
import dataclasses
import functools
import itertools
import math
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx

from touchstone.cases import graphs, signature, traits
from touchstone.cases.case import Case, Format
from touchstone.cases.draws import Draw, Indices, Shape, Uniform
from touchstone.cases.errors import InputError
from touchstone.cases.input_hints import Hints
from touchstone.cases.io import model_files
from touchstone.cases.signature import is_formula
from touchstone.check.subjects import Subject
from touchstone.explain.explanation import Explanation
from touchstone.goldens import golden, input_space, sizes
from touchstone.goldens.input_space import LAST_INDEX, InputSpace
from touchstone.hunt import causes, knobs
from touchstone.hunt.knobs import RIVALS, SEEDS_PER_HUNT, InvalidChoices, Knobs, Plan, Recipe
from touchstone.hunt.outcome import Cause
from touchstone.hunt.trials import Trial
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Tensor, Values
from touchstone.oracle.answer import precision_notes
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.reduce import onnx_piece

Ranges = Mapping[str, tuple[float, float]]

_START, _SIZE, _VALUES = "input set", "size of ", "values of "
_AS_GIVEN, _ANEW = "as given", "drawn anew"
# Small ones, and those on either side of a vector's or a block's length.
_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 33, 63, 65, 127, 129)
# An input may grow `_GROWTH` times; or, in a model with few weights, to `_ALWAYS_SMALL` elements.
_GROWTH, _ALWAYS_SMALL, _FEW_WEIGHTS = 8, 1 << 14, 1 << 20


class Inputs:
    """The `trials.Source` of a hunt in the user's models. The cases take turns.

    Args:
        ranges: The user's ranges, which hold beside those of a case's source.
        pinned: The inputs and dimensions whose sizes must stay.
        kind: The backend's format. A case that lacks it gets no trial.
    """

    noun = "input set"
    makes_graphs = False
    are_alike = staticmethod(causes.are_alike_in_a_model)

    def __init__(
        self,
        subjects: Sequence[Subject],
        ranges: Ranges,
        pinned: Collection[str],
        kind: Format = Format.ONNX,
    ) -> None:
        self.cases: Sequence[str] = [each.draft.name for each in subjects]
        runnable = (each for each in subjects if kind in each.draft.models)
        self._searches = {
            x.draft.name: _InputSearch(x, ranges, pinned).of_each_set() for x in runnable
        }

    def plan(self, seed: int) -> Plan:
        chance = random.Random(seed)
        turn, case = divmod(seed % SEEDS_PER_HUNT // RIVALS, len(self._searches))
        name, searches = list(self._searches.items())[case]
        if turn < len(searches):  # The case's own inputs come first.
            return Plan(Knobs(Recipe(name, {_START: turn})), [])
        search = searches[start := turn % len(searches)]
        counts = {knob: len(options) for knob, options in search.options.items() if options[1:]}
        picked = chance.sample(list(counts), min(chance.choice((1, 1, 2, 3)), len(counts)))
        turned = {knob: chance.randrange(1, counts[knob]) for knob in picked}
        if chance.random() < 1 / 4:  # Some faults need all inputs to be large, or all zero.
            style = next((search.options[k][i] for k, i in turned.items() if _VALUES in k), None)
            turned |= {k: x.index(style) for k, x in search.options.items() if style in x}
        singles = sorted(f"{name} {knob} {index}" for knob, index in turned.items())
        features = [*singles, *map(" ".join, itertools.combinations(singles[:4], 2))]
        recipe = Recipe(name, {_START: start, **turned})
        return Plan(Knobs(recipe, chance, search.options), features)

    def make(self, choices: Knobs) -> Trial:
        searches = self._searches[choices.recipe.subject]
        return searches[choices.pick(_START, range(len(searches)))].make(choices)

    def blame(self, found: Explanation, cause: Cause) -> str:
        return f"{found.culprit} {found.node}"


class _InputSearch:
    """The inputs of one case, starting from one of its input sets.

    Attributes:
        options: The options of each knob.
    """

    def __init__(self, subject: Subject, ranges: Ranges, pinned: Collection[str]) -> None:
        draft = subject.draft
        self._by_torch = subject.complete if draft.is_from_torch and not draft.oracle else None
        if not self._by_torch:
            if Format.ONNX not in draft.models:
                raise InputError(f"{draft.name} has no {Format.ONNX.file_name}; name its program")
            only_onnx = {Format.ONNX: draft.models[Format.ONNX]}
            draft = golden.lifted(dataclasses.replace(draft, models=only_onnx, export_failures={}))
            draft = sizes.fitted_to_graph(draft)
        if draft.steps:
            draft = _with_steps(draft, self._by_torch)
        path = draft.models.get(Format.ONNX)
        self._model = model_files.outline(path) if path else onnx.ModelProto()
        self._draft, self._original = _bare(draft, self._model), draft.original
        self._declared = {port.name: port.shape for port in signature.all_inputs(self._model)}
        weights = sum(math.prod(tensor.dims) for tensor in self._model.graph.initializer)
        self._always_small = _ALWAYS_SMALL if weights <= _FEW_WEIGHTS else 0
        self._ranges, self._hints = {**subject.ranges, **ranges}, Hints(self._model)
        self._sets, self._pinned = draft.input_sets, pinned
        self._evaluator = functools.cache(lambda: Evaluator(self._model))
        self._start_from(self._sets[0])

    def of_each_set(self) -> list["_InputSearch"]:
        """A search for each input set. They share the model and its evaluator."""
        searches = [copy.copy(self) for _ in self._sets]
        for search, values in zip(searches[1:], self._sets[1:], strict=True):
            search._start_from(values)
        return searches

    def _start_from(self, given: Values) -> None:
        self._space = space = InputSpace(given, functools.partial(self._dimension, given))
        pinned = self._pinned
        fixed = {*pinned, *(dim for name in pinned for dim in space.dimensions.get(name, ()))}
        self.options: dict[str, Sequence[object]] = {
            _SIZE + dim: [size, *(other for other in _SIZES if other != size)]
            for dim, size in space.sizes.items()
            if dim not in fixed and not is_formula(dim, space.sizes)
        }
        self.options |= {_VALUES + name: each for name, each in self._styles()}

    def make(self, choices: Knobs) -> Trial:
        seed = choices.pick(knobs.DATA, knobs.DATA_SEEDS)
        chosen = {knob: choices.pick(knob, options) for knob, options in self.options.items()}
        values = self._draw(chosen, seed)
        # The case's own inputs always get the whole check, with that of the backend's generators.
        is_as_given = self.options.keys().isdisjoint(choices.chosen)
        original = self._original if is_as_given else None
        draft = dataclasses.replace(self._draft, input_sets=(values,), original=original)
        if self._by_torch:
            complete = functools.cache(functools.partial(self._by_torch, draft))
            estimate, evaluator = complete().answers[0].expected, None
        else:
            evaluator = self._evaluator()
            complete = functools.cache(functools.partial(golden.onnx_answers, draft, evaluator))
            estimate = evaluator.run(values)
        turned = (k if k.startswith(_SIZE) else f"{k}: {x}" for k, x in choices.chosen.items())
        return Trial(
            choices.recipe,
            frozenset(trait for trait in turned if not trait.startswith(knobs.DATA)),
            draft,
            lambda: set(onnx_piece.local_names(self._model)),
            estimate,
            complete,
            evaluator=None if is_as_given or _rounds_inside(draft) else evaluator,
        )

    def _dimension(self, given: Values, name: str, axis: int) -> str | None:
        """A dynamic size with no name goes with the others that have the same axis and size."""
        shape = np.shape(np.asarray(given[name]))
        declared = (self._declared.get(name) or shape)[axis]
        if isinstance(declared, int):
            return None
        return declared or f"axis {axis}, given as {shape[axis]}"

    def _styles(self) -> Iterator[tuple[str, Sequence[str]]]:
        tensors = self._space.tensors
        hints = self._hints.for_inputs({name: x.shape for name, x in tensors.items()})
        sizing = _sizing_values(self._model)
        for name, x in tensors.items():
            more = input_space.styles_for(x.dtype, may_be_large=name not in sizing)
            if name in hints and name not in self._ranges and x.dtype.kind != "f":
                is_free = isinstance(hint := hints[name], Indices) and hint == Indices(hint.ends)
                more = ["zeros", LAST_INDEX] * is_free
            yield name, [_AS_GIVEN, _ANEW, *more]

    def _shapes(self, chosen: Mapping[str, object]) -> dict[str, Shape]:
        space = self._space
        asked = {dim: int(str(chosen[_SIZE + dim])) for dim in space.sizes if _SIZE + dim in chosen}
        shapes = space.shapes(asked)
        oversized = space.oversized(shapes, _GROWTH, self._always_small)
        for name, shape in shapes.items():
            if min(shape, default=0) < 0 or name in oversized:
                raise InvalidChoices(f"{name} would be {shape}")
        return shapes

    def _draw(self, chosen: Mapping[str, object], seed: int) -> Values:
        """An input stays as given, unless it has a style or a new size may make it invalid."""
        shapes, tensors = self._shapes(chosen), self._space.tensors
        hints = self._hints.for_inputs(shapes)
        resized = {name for name, shape in shapes.items() if shape != tensors[name].shape}
        stale = {*resized, *hints} if resized else set()
        styles = {name: str(chosen[_VALUES + name]) for name in shapes}

        def how(name: str, rng: np.random.Generator) -> Draw:
            style = None if styles[name] in (_AS_GIVEN, _ANEW) else styles[name]
            bounds = self._ranges.get(name)
            plain = Uniform(*bounds) if bounds else hints.get(name) or _like(tensors[name])
            return input_space.Styled(plain, style, bounds)

        drawn = {n: shape for n, shape in shapes.items() if styles[n] != _AS_GIVEN or n in stale}
        return self._space.draw(drawn, [seed], how)


def _rounds_inside(draft: Case) -> bool:
    """Whether a rounding may hide a wrong inner tensor, which only the whole check looks at."""
    return any(each.quantises or each.rounds_to_whole for each in map(traits.of, draft.operators))


def _like(given: Tensor) -> Draw:
    """Integers keep their given range: they may be token ids, whose limit only a module knows."""
    if given.dtype.kind in "iu" and given.size:
        return Uniform(int(given.min()), int(given.max()) + 1)
    return Draw()


def _with_steps(draft: Case, by_torch: Callable[[Case], Case] | None) -> Case:
    """The draft with a decoder's steps among its input sets."""
    try:
        stepped = by_torch(draft) if by_torch else golden.with_steps(draft)
    except Refused as refusal:
        raise InputError(f"{draft.name} cannot take steps: {refusal}") from refusal
    return dataclasses.replace(draft, input_sets=stepped.input_sets, steps=0)


def _bare(draft: Case, model: onnx.ModelProto) -> Case:
    """The draft without anything that is true only of its own inputs."""
    return Case(
        draft.name,
        draft.models,
        draft.input_sets[:1],
        draft.output_names,
        libraries=draft.libraries,
        export_failures=draft.export_failures,
        notes=precision_notes(model),
        operators=draft.operators,
        adapt=draft.adapt,
        masks=draft.masks,
        scratch=draft.scratch,
    )


def _sizing_values(model: onnx.ModelProto) -> set[str]:
    """The values that a size may be computed from. Large ones there could take all memory."""
    graph, operands = graphs.Graph(model), set[str]()
    for node in graphs.all_nodes(model):
        operands.update(x for i, x in enumerate(node.input) if i in traits.of(node.op_type).sizing)
    for node, reads in zip(graph.nodes, graph.reads, strict=True):
        inner = (each for body in graphs.subgraphs(node) for each in body.node)
        if any(traits.of(each.op_type).sizing for each in inner):  # Any operand may reach that.
            operands.update(reads)
    return graph.sources(operands, graph.holds_values)
