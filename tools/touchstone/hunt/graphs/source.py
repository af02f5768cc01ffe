"""Generated graphs as trials: which graph a seed stands for, and how it becomes a case."""

import dataclasses
import functools
import itertools
import random
import re
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.cases.case import Case, Format, Scratch
from touchstone.explain.explanation import Explanation
from touchstone.goldens import golden
from touchstone.hunt import causes, knobs
from touchstone.hunt.graphs import growing, tensors
from touchstone.hunt.graphs.patterns.family import OPSETS
from touchstone.hunt.graphs.patterns.table import PATTERNS
from touchstone.hunt.knobs import RIVALS, InvalidChoices, Knobs, Plan, Recipe
from touchstone.hunt.outcome import Cause
from touchstone.hunt.trials import Trial
from touchstone.oracle.answer import precision_notes
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.reduce import onnx_piece

EVEN_ODDS = (knobs.DATA, growing.FOLLOWED)  # Turning these leaves a pattern intact.

_RANDOM_ONE_IN = 4
_TURNS = (1, 2, 2, 2, 3, 3, 3, 4, 5)
_RARE_WEIGHT = 0.25
_PATTERN_WEIGHTS = list(itertools.accumulate(each.weight for each in PATTERNS.values()))
# Engines lack most kernels for the later types, and one missing kernel wastes a graph.
_TYPE_WEIGHTS = (24, 4, 4, 3, 3, *[0.5] * (len(tensors.TYPES) - 5))

_PLACE = re.compile(r"^step \d\.|(?<=[a-zA-Z]) \d+(?=\.|$)")


def plan_graph(seed: int) -> Plan:
    """Seeds that compete for one trial all plan patterns, or all plan random graphs."""
    chance = random.Random(seed)
    is_random = seed // RIVALS % _RANDOM_ONE_IN == 0
    return (_random if is_random else _near_miss)(chance)


def _random(chance: random.Random) -> Plan:
    steps = growing.STEPS[: chance.randint(2, len(growing.STEPS))]
    turned = {step: chance.randrange(1, len(growing.STEP_OPTIONS)) for step in steps}
    operators = list(turned.values())
    turned[growing.OPSET] = opset = chance.randrange(len(OPSETS))
    turned[growing.TYPE] = dtype = chance.choices(range(len(tensors.TYPES)), _TYPE_WEIGHTS)[0]
    features = [f"{first} before {second}" for first, second in itertools.pairwise(operators)]
    features += [f"{each} {what}" for each in operators for what in (f"in {opset}", f"on {dtype}")]
    settled = {*growing.STEPS, *turned}
    return Plan(Knobs(Recipe(growing.RANDOM, turned), chance, settled), features)


def _near_miss(chance: random.Random) -> Plan:
    (name,) = chance.choices(list(PATTERNS), cum_weights=_PATTERN_WEIGHTS)
    sizes, weights = _knobs_of(name)
    picked = chance.choices(list(sizes), cum_weights=weights, k=chance.choice(_TURNS))
    turned = {knob: chance.randrange(1, sizes[knob]) for knob in picked}
    singles = sorted(f"{name} {knob} {index}" for knob, index in turned.items())
    features = [*singles, *map(" ".join, itertools.combinations(singles, 2))]
    return Plan(Knobs(Recipe(name, turned), chance, sizes), features)


@functools.cache
def _knobs_of(pattern: str) -> tuple[dict[str, int], list[float]]:
    """A plain pattern's knobs: how many options each has, and how often to turn it.

    Others, which appear only once one of these is turned, are left to chance.
    """
    growing.build(dry := Knobs(Recipe(pattern)))
    sizes = {knob: size for knob, size in dry.met.items() if size > 1 and knob not in EVEN_ODDS}
    weights = (
        (size - 1) ** 0.7 * (_RARE_WEIGHT if k in dry.rare else 1) for k, size in sizes.items()
    )
    return sizes, list(itertools.accumulate(weights))


class Graphs:
    """The `trials.Source` of a hunt with no model."""

    noun = "graph"
    makes_graphs = True
    cases: Sequence[str] = ()
    plan = staticmethod(plan_graph)
    are_alike = staticmethod(causes.are_alike)

    def __init__(self) -> None:
        self._scratch, self._numbers = Scratch(), itertools.count()

    def make(self, choices: Knobs) -> Trial:
        model, inputs = growing.build(choices)
        evaluator = Evaluator(model)
        estimate = evaluator.run(inputs)
        for info in model.graph.output:
            if np.ndim(np.asarray(estimate[info.name])) != len(info.type.tensor_type.shape.dim):
                raise InvalidChoices("an output's rank was guessed wrongly")
        name, outputs = choices.recipe.subject, tuple(estimate)
        path = self._scratch.path / f"{next(self._numbers)}.onnx"
        path.write_bytes(model.SerializeToString())
        draft = Case(
            name, {Format.ONNX: path}, (inputs,), outputs, operators=graphs.operators(model)
        )
        weakref.finalize(draft, path.unlink, missing_ok=True)
        validate = functools.cache(lambda: _validate(model))

        @functools.cache
        def complete() -> Case:
            validate()
            noted = dataclasses.replace(draft, notes=precision_notes(model))
            return golden.onnx_answers(noted, evaluator)

        names = functools.cache(lambda: set(onnx_piece.local_names(model)))
        traits = frozenset(_traits(choices))
        return Trial(choices.recipe, traits, draft, names, estimate, complete, validate, evaluator)

    def blame(self, found: Explanation, cause: Cause) -> str:
        return ""  # A node's name means nothing in another graph.


def _validate(model: onnx.ModelProto) -> None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InvalidChoices(str(error)) from error


def _traits(choices: Knobs) -> Iterator[str]:
    """The turned knobs, whichever step or twin they belong to. An operator counts by its name."""
    for name, option in choices.chosen.items():
        if name in growing.STEPS or name.endswith("operator"):
            yield f"{growing.TAIL}.{option}" if name.startswith(growing.TAIL) else str(option)
        elif name not in EVEN_ODDS:
            yield _PLACE.sub("", name)
