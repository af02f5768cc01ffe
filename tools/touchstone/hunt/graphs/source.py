"""Generated graphs, as trials."""

import dataclasses
import functools
import itertools
import re
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.cases.case import Case, Format, Scratch
from touchstone.explain.explanation import Explanation
from touchstone.goldens import golden
from touchstone.hunt import causes
from touchstone.hunt.graphs import growing, plans
from touchstone.hunt.knobs import Invalid, Knobs
from touchstone.hunt.outcome import Cause
from touchstone.hunt.trials import Trial
from touchstone.oracle.answer import precision_notes
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.reduce import onnx_names

_PLACE = re.compile(r"^step \d\.|(?<=[a-zA-Z]) \d+(?=\.|$)")


class Graphs:
    """See `trials.Source`."""

    noun = "graph"
    makes_graphs = True
    cases: Sequence[str] = ()
    plan = staticmethod(plans.plan)
    are_alike = staticmethod(causes.are_alike)

    def __init__(self) -> None:
        self._scratch, self._numbers = Scratch(), itertools.count()

    def make(self, choices: Knobs) -> Trial:
        model, inputs = growing.build(choices)
        evaluator = Evaluator(model)
        estimate = evaluator.run(inputs)
        for info in model.graph.output:
            if np.ndim(np.asarray(estimate[info.name])) != len(info.type.tensor_type.shape.dim):
                raise Invalid("an output's rank was guessed wrongly")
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

        names = functools.cache(lambda: set(onnx_names.local_names(model)))
        traits = frozenset(_traits(choices))
        return Trial(choices.recipe, traits, draft, names, estimate, complete, validate)

    def blame(self, found: Explanation, cause: Cause) -> str:
        return ""  # A node's name means nothing in another graph.


def _validate(model: onnx.ModelProto) -> None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Invalid(str(error)) from error


def _traits(choices: Knobs) -> Iterator[str]:
    """The turned knobs, whichever step or twin they belong to. An operator counts by its name."""
    for name, option in choices.chosen.items():
        if name in growing.STEPS or name.endswith("operator"):
            yield f"{growing.TAIL}.{option}" if name.startswith(growing.TAIL) else str(option)
        elif name not in plans.EVEN_ODDS:
            yield _PLACE.sub("", name)
