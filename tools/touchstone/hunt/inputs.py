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

from touchstone.cases import graphs, inputs, signature, sizes
from touchstone.cases.case import Case, Format
from touchstone.cases.draws import Draw, Indices, Shape, Uniform
from touchstone.cases.errors import InputError
from touchstone.cases.input_hints import Hints
from touchstone.cases.io import model_files
from touchstone.check.subjects import Subject
from touchstone.explain.explanation import Explanation
from touchstone.goldens import golden
from touchstone.hunt import causes, knobs, styles
from touchstone.hunt.knobs import Invalid, Knobs, Recipe
from touchstone.hunt.outcome import Cause
from touchstone.hunt.steering import RIVALS, SEEDS_PER_HUNT, Plan
from touchstone.hunt.trials import Trial
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Tensor, Values, is_float
from touchstone.oracle.answer import precision_notes
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.reduce import onnx_names

Ranges = Mapping[str, tuple[float, float]]

_START, _SIZE, _VALUES = "input set", "size of ", "values of "
_AS_GIVEN, _ANEW, _LAST = "as given", "drawn anew", "the last index"
# Small ones, and those on either side of a vector's or a block's length.
_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 33, 63, 65, 127, 129)
# An input may grow so many times; or, in a model with few weights, to so many elements.
_GROWTH, _ALWAYS_SMALL, _FEW_WEIGHTS = 8, 1 << 14, 1 << 20
# The inputs of each that set how much there is to compute.
_SIZING = {
    **dict.fromkeys(("Expand", "Tile", "Pad", "OneHot", "CenterCropPad", "Upsample"), (1,)),
    **dict.fromkeys(("ConstantOfShape", "Loop", "HannWindow", "HammingWindow"), (0,)),
    **dict.fromkeys(("Range", "MelWeightMatrix", "BlackmanWindow"), (0, 1, 2)),
    **dict.fromkeys(("Resize", "DFT", "STFT", "Col2Im", "AffineGrid"), (1, 2, 3)),
    "MaxUnpool": (2,),
}


class Inputs:
    """See `trials.Source`. The cases take turns.

    Args:
        ranges: They hold beside those of a case's source.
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
        self._searches = {x.draft.name: _Search(x, ranges, pinned).of_each_set() for x in runnable}

    def plan(self, seed: int) -> Plan:
        chance = random.Random(seed)
        turn, case = divmod(seed % SEEDS_PER_HUNT // RIVALS, len(self._searches))
        name, searches = list(self._searches.items())[case]
        if turn < len(searches):  # Its own inputs come first.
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


class _Search:
    """The inputs of one case, starting from one of its input sets.

    Attributes:
        options: Of each knob.
    """

    def __init__(self, subject: Subject, ranges: Ranges, pinned: Collection[str]) -> None:
        draft = subject.draft
        self._by_torch = subject.complete if draft.is_from_torch and not draft.oracle else None
        if not self._by_torch:
            if Format.ONNX not in draft.models:
                raise InputError(f"{draft.name} has no {Format.ONNX.file_name}; name its program")
            only_onnx = {Format.ONNX: draft.models[Format.ONNX]}
            draft = golden.lifted(dataclasses.replace(draft, models=only_onnx, export_failures={}))
        if draft.steps:
            draft = _with_steps(draft, self._by_torch)
        path = draft.models.get(Format.ONNX)
        self._model = model_files.outline(path) if path else onnx.ModelProto()
        self._draft = _bare(draft, self._model)
        weights = sum(math.prod(tensor.dims) for tensor in self._model.graph.initializer)
        self._always_small = _ALWAYS_SMALL if weights <= _FEW_WEIGHTS else 0
        self._ranges, self._hints = {**subject.ranges, **ranges}, Hints(self._model)
        self._sets, self._pinned = draft.input_sets, pinned
        self._evaluator = functools.cache(lambda: Evaluator(self._model))
        self._start_from(self._sets[0])

    def of_each_set(self) -> list["_Search"]:
        """They share the model and its evaluator."""
        searches = [copy.copy(self) for _ in self._sets]
        for search, values in zip(searches[1:], self._sets[1:], strict=True):
            search._start_from(values)
        return searches

    def _start_from(self, given: Values) -> None:
        self._given, pinned = given, self._pinned
        self._tensors = {n: x for n, x in self._given.items() if isinstance(x, np.ndarray)}
        self._dims = dict(self._dimensions())
        self._sizes = {
            dim: size
            for name, dims in self._dims.items()
            for dim, size in zip(dims, self._tensors[name].shape, strict=True)
            if isinstance(dim, str)
        }
        fixed = {*pinned, *(dim for name in pinned for dim in self._dims.get(name, ()))}
        self.options: dict[str, Sequence[object]] = {
            _SIZE + dim: [size, *(other for other in _SIZES if other != size)]
            for dim, size in self._sizes.items()
            if dim not in fixed and not sizes.is_formula(dim, self._sizes)
        }
        self.options |= {_VALUES + name: each for name, each in self._styles()}

    def make(self, choices: Knobs) -> Trial:
        seed = choices.pick(knobs.DATA, knobs.DATA_SEEDS)
        chosen = {knob: choices.pick(knob, options) for knob, options in self.options.items()}
        shapes = self._shapes(chosen)
        hints, values = self._hints.for_inputs(shapes), dict(self._given)
        is_resized = any(shape != self._tensors[name].shape for name, shape in shapes.items())
        for name, shape in shapes.items():
            rng, style = inputs.stream([seed], name), str(chosen[_VALUES + name])
            is_stale = is_resized and (name in hints or shape != self._tensors[name].shape)
            if style != _AS_GIVEN or is_stale:
                values[name] = self._draw(name, shape, style, hints.get(name), rng)
        draft = dataclasses.replace(self._draft, input_sets=(values,))
        complete = functools.cache(
            lambda: (
                self._by_torch(draft)
                if self._by_torch
                else golden.onnx_answers(draft, self._evaluator())
            )
        )
        is_eager = self._by_torch is not None
        estimate = complete().answers[0].expected if is_eager else self._evaluator().run(values)
        traits = (k if k.startswith(_SIZE) else f"{k}: {x}" for k, x in choices.chosen.items())
        return Trial(
            choices.recipe,
            frozenset(trait for trait in traits if not trait.startswith(knobs.DATA)),
            draft,
            lambda: set(onnx_names.local_names(self._model)),
            estimate,
            complete,
        )

    def _dimensions(self) -> Iterator[tuple[str, Sequence[int | str]]]:
        """A dynamic size with no name goes with the others that have the same place and size."""
        declared = {port.name: port.shape for port in signature.all_inputs(self._model)}
        for name, x in self._tensors.items():
            dims = declared.get(name) or x.shape
            unnamed = (f"axis {axis}, given as {size}" for axis, size in enumerate(x.shape))
            yield (
                name,
                [own if dim is None else dim for dim, own in zip(dims, unnamed, strict=True)],
            )

    def _styles(self) -> Iterator[tuple[str, Sequence[str]]]:
        hints = self._hints.for_inputs({name: x.shape for name, x in self._tensors.items()})
        sizing = _sizing_values(self._model)
        for name, x in self._tensors.items():
            more = styles.names(x.dtype, may_be_large=name not in sizing)
            if name in hints and name not in self._ranges and x.dtype.kind != "f":
                is_free = isinstance(hint := hints[name], Indices) and hint == Indices(hint.ends)
                more = ["zeros", _LAST] * is_free
            yield name, [_AS_GIVEN, _ANEW, *more]

    def _shapes(self, chosen: Mapping[str, object]) -> dict[str, Shape]:
        def size(dim: int | str) -> int:
            if isinstance(dim, int):
                return dim
            formula = sizes.evaluate(dim, self._sizes, size)
            return int(str(chosen.get(_SIZE + dim, formula or self._sizes[dim])))

        shapes = {name: tuple(map(size, dims)) for name, dims in self._dims.items()}
        for name, shape in shapes.items():
            most = max(_GROWTH * self._tensors[name].size, self._always_small)
            if min(shape, default=0) < 0 or math.prod(shape) > most:
                raise Invalid(f"{name} would be {shape}")
        return shapes

    def _draw(
        self, name: str, shape: Shape, style: str, hint: Draw | None, rng: np.random.Generator
    ) -> Tensor:
        given, bounds = self._tensors[name], self._ranges.get(name)
        if bounds or hint or given.dtype.kind not in "iu" or not given.size:
            draw = Uniform(*bounds) if bounds else hint or Draw()
        else:  # Such as token ids, of which only a module knows the end.
            draw = Uniform(int(given.min()), int(given.max()) + 1)
        plain = np.asarray(draw.sample(rng, shape, given.dtype))
        if style == _LAST and isinstance(hint, Indices):
            return np.full_like(plain, min(*hint.ends, np.iinfo(plain.dtype).max) - 1)
        drawn = (
            plain if style in (_AS_GIVEN, _ANEW, _LAST) else styles.draw(style, rng, plain, bounds)
        )
        return styles.within(drawn, *bounds) if bounds and is_float(drawn.dtype) else drawn


def _with_steps(draft: Case, by_torch: Callable[[Case], Case] | None) -> Case:
    """With a decoder's steps among its input sets."""
    try:
        stepped = by_torch(draft) if by_torch else golden.with_steps(draft)
    except Refused as refusal:
        raise InputError(f"{draft.name} cannot take steps: {refusal}") from refusal
    return dataclasses.replace(draft, input_sets=stepped.input_sets, steps=0)


def _bare(draft: Case, model: onnx.ModelProto) -> Case:
    """Without all that is true only of its own inputs."""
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
        scratch=draft.scratch,
    )


def _sizing_values(model: onnx.ModelProto) -> set[str]:
    """The values that a size may be computed from. Large ones there could take all memory."""
    nodes = list(graphs.all_nodes(model))
    found = {n.input[i] for n in nodes for i in _SIZING.get(n.op_type, ()) if i < len(n.input)}
    for node in reversed(model.graph.node):
        inside = {n.op_type for graph in graphs.subgraphs(node) for n in graph.node}
        is_opaque = bool(inside & _SIZING.keys())
        if is_opaque or (node.op_type not in ("Shape", "Size") and found & {*node.output}):
            found.update(graphs.names_read(node))
    return found
